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
	in, release, err := in.Spool()
	if err != nil {
		return nil, err
	}
	defer release()
	c := &conversion{Options: opts, in: in, writer: bufio.NewWriterSize(w, 128<<10)}
	summary, err := c.read(ctx)
	if errors.Is(err, errReadAgain) {
		summary, err = c.read(ctx)
	}
	if err != nil {
		return nil, err
	}
	if err := c.writer.Flush(); err != nil {
		return nil, err
	}
	return summary, nil
}

// A conversion reads its recording once, or twice if the first reading has to judge its build IDs.
type conversion struct {
	Options
	in     perfdata.Input
	writer *bufio.Writer
	// wrongIDs is nil during the first reading.
	wrongIDs map[string]bool
	// written counts the samples of a format that is written as they come.
	written int
}

var errReadAgain = errors.New("the recording must be read again")

func (c *conversion) read(ctx context.Context) (*Summary, error) {
	tracer := engine.NewTracer(ctx, c.Resolver)
	defer tracer.Close()
	binaries := newBinaries(tracer, &c.Options)
	binaries.wrongIDs = c.wrongIDs
	out, counted := newOutput(c.Format, binaries, c.writer)
	summary, check := newSummary(binaries, counted), newLaterIDCheck(binaries)
	walker := newWalker(ctx, binaries, func(s *stack) {
		summary.add(s)
		if c.wrongIDs == nil && c.in.File != nil { // A pipe has IDs only from perf inject, which reads them as the files run.
			check.add(s.frames)
		}
		if counted != nil {
			out.add(s)
		} else if summary.samples > c.written && !check.hasDoubts() { // A line cannot be taken back.
			out.add(s)
			c.written++
		}
	})
	info, err := perfdata.Read(c.in, func(info *perfdata.Info, records []*perfdata.Record) error {
		if err := walker.apply(info, records); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		return c.writer.Flush() // The reader may be live.
	})
	if err != nil {
		return nil, err
	}
	summary.info = info
	if summary.samples == 0 {
		return nil, errors.Join(info.Damage, errors.New("there are no samples: record for longer, or at a higher rate with -F"))
	}
	if wrong := check.wrongIDs(); len(wrong) > 0 || counted == nil && check.hasDoubts() {
		c.wrongIDs = wrong
		return nil, errReadAgain
	}
	return summary, out.finish(ctx, info)
}
