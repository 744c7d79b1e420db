// Package profile turns a perf recording, or samples that it takes itself, into a profile.
//
//	records ─▶ processes and binaries ─▶ tracer ─▶ stacks ─▶ output, summary
package profile

import (
	"bufio"
	"context"
	"errors"
	"io"
	"time"

	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// Options configure Convert.
type Options struct {
	Format Format
	// Resolver finds the binaries. It must be safe for concurrent use.
	Resolver engine.Resolver
	// Cache is perf's build-ID cache, for the kernel's symbols.
	Cache string
	// JITDir is the folder of perf-PID.map files.
	JITDir string
	// JITFiles has the maps and jitdumps, or folders of them, that the user vouches for.
	JITFiles []string
	// IsForeign is for a recording that somebody has sent. Nothing of this machine is then read on its word.
	IsForeign bool
	// Written is when the recording was finished; zero if it is live.
	Written time.Time
}

// Convert unwinds a recording and writes it to w.
func Convert(ctx context.Context, in perfdata.Input, w io.Writer, opts Options) (*Summary, error) {
	if err := opts.Format.Check(); err != nil {
		return nil, err
	}
	tracer := engine.NewTracer(ctx, opts.Resolver)
	defer tracer.Close()
	binaries := newBinaries(tracer, &opts)
	writer := bufio.NewWriterSize(w, 128<<10)
	out, counted := newOutput(opts.Format, binaries, writer)
	summary := newSummary(binaries, counted)
	walker := newWalker(ctx, binaries, func(s *stack) {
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
	return summary, nil
}
