// Package profile turns a perf recording, or samples that it takes itself, into a profile.
//
//	records ─▶ processes and binaries ─▶ tracer ─▶ stacks ─▶ output, summary
package profile

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// Format is a kind of output.
type Format string

// The formats.
const (
	Pprof  Format = "pprof"
	Folded Format = "folded"
	PCs    Format = "pcs"
)

// Check returns an error unless f is one of the formats.
func (f Format) Check() error {
	if f != Pprof && f != Folded && f != PCs {
		return fmt.Errorf("unknown format %q: use pprof, folded or pcs", f)
	}
	return nil
}

// Options configure Convert.
type Options struct {
	Format Format
	// Resolver finds the binaries. It must be safe for concurrent use.
	Resolver engine.Resolver
	// Cache is perf's build-ID cache, for the kernel's symbols.
	Cache string
	// JITDir is the folder of perf-PID.map files.
	JITDir string
	// JITMaps has such files, or folders of them, that the user vouches for.
	JITMaps []string
	// IsForeign is for a recording that somebody has sent. Nothing of this machine is then read on its word.
	IsForeign bool
	// Written is when the recording was finished; zero if it is live.
	Written time.Time
}

// output is one Format.
type output interface {
	add(*stack)
	finish(context.Context, *perfdata.Info) error
}

// newOutput also returns the output's tally, if it has one.
func newOutput(format Format, bs *binaries, w *bufio.Writer) (output, *tally) {
	switch format {
	case PCs:
		return pcsOutput{w}, nil
	case Folded:
		t := newTally(bs, false)
		return foldedOutput{t, w}, t
	}
	t := newTally(bs, true)
	return pprofOutput{t, w}, t
}

// Convert unwinds a recording and writes it to w. The Summary is there, even
// with an error, if the profile was written.
func Convert(ctx context.Context, in perfdata.Input, w io.Writer, opts Options) (*Summary, error) {
	if err := opts.Format.Check(); err != nil {
		return nil, err
	}
	tracer := engine.NewTracer(ctx, opts.Resolver)
	defer tracer.Close()
	binaries := newBinaries(tracer, &opts)
	writer := bufio.NewWriterSize(w, 128<<10)
	out, _ := newOutput(opts.Format, binaries, writer)
	summary := newSummary(binaries)
	walker := newWalker(binaries, func(s *stack) {
		summary.add(s)
		out.add(s)
	})
	info, err := perfdata.Read(in, func(info *perfdata.Info, records []*perfdata.Record) error {
		if err := walker.apply(info, records); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		return writer.Flush() // The reader may be live.
	})
	if err != nil {
		return nil, err
	}
	summary.info = info
	if summary.samples == 0 {
		return nil, errors.Join(info.Damage, errors.New("there are no samples: record for longer, or at a higher rate with -F"))
	}
	if err := out.finish(ctx, info); err != nil {
		return nil, err
	}
	if err := writer.Flush(); err != nil {
		return nil, err
	}
	return summary, summary.failure()
}
