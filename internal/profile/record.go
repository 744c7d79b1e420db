//go:build linux && (amd64 || arm64)

package profile

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/kernelwalk"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/profile/sampler"
	"github.com/unwindd/unwindd/internal/unwind"
)

// maxRecordedFrames bounds what an endless recursion can cost, since each distinct stack is kept.
const maxRecordedFrames = 16384

// A Sink takes the profiles of a recording, one after another.
type Sink interface {
	// Begin returns where the profile that starts at this time is written.
	Begin(start time.Time) (io.Writer, error)
	// End follows once it has been.
	End(*Summary) error
}

// recorder writes a Sampler's records as profiles, and teaches the kernel's walker along the way.
type recorder struct {
	*walker
	sampler *sampler.Sampler
	tables  *kernelwalk.Tables // nil if the kernel walks nothing
	sweeper sweeper
	sink    Sink
	every   uint64 // nanoseconds, or 0

	// These are of the profile in progress.
	start   uint64
	writer  *bufio.Writer
	out     output
	tally   *tally // nil if the output has none
	summary *Summary
	loss    sampler.Loss

	// These are reused.
	joiner  kernelwalk.Joiner
	frames  []unwind.Frame
	records []*perfdata.Record
}

// Record writes a profile for each interval until the sampler ends, or just one if every is 0.
func Record(ctx context.Context, s *sampler.Sampler, every time.Duration, sink Sink, opts Options) error {
	tracer := engine.NewTracer(ctx, opts.Resolver)
	defer tracer.Close()
	tracer.MaxFrames, tracer.WillNameAgain = maxRecordedFrames, every > 0
	r := &recorder{sampler: s, sink: sink, every: uint64(every)}
	r.walker = newWalker(ctx, newBinaries(tracer, &opts), func(st *stack) {
		r.summary.add(st)
		r.out.add(st)
	})
	r.binaries.started = s.Started
	if s.Program != nil {
		r.tables, r.binaries.askKernel = kernelwalk.NewTables(s.Program), s.Program.KernelFunction
		defer r.tables.Close()
	}
	r.sweeper = newSweeper(r.walker, r.tables, s.Started)
	if err := r.begin(s.Started); err != nil {
		return err
	}
	for {
		batch := s.Next()
		if err := r.addBatch(&batch); err != nil {
			return err
		}
		if batch.IsLast && r.start > s.Started && r.summary.samples == 0 && r.loss == (sampler.Loss{}) {
			return batch.Err // A sliver after the last whole interval is not worth a file.
		}
		if batch.IsLast {
			return cmp.Or(r.end(batch.Until), batch.Err)
		}
	}
}

func (r *recorder) addBatch(batch *sampler.Batch) error {
	r.loss.Add(batch.Loss)
	r.records = r.records[:0]
	for _, record := range batch.Records {
		r.records = append(r.records, &record.Record)
	}
	r.startRound(r.sampler.Info, r.records)
	clear(r.records)
	if r.tables != nil {
		r.tables.NextRound()
	}
	for _, record := range batch.Records {
		if err := r.advanceTo(min(record.Time, batch.Until)); err != nil {
			return err
		}
		if err := r.add(record); err != nil {
			return err
		}
	}
	if err := r.advanceTo(batch.Until); err != nil {
		return err
	}
	r.sweeper.sweep(batch.Until, r.tally)
	return cmp.Or(r.writer.Flush(), r.ctx.Err())
}

// advanceTo ends the intervals that are over by this time.
func (r *recorder) advanceTo(now uint64) error {
	for r.every > 0 && now >= r.start+r.every {
		boundary := r.start + r.every
		if err := r.end(boundary); err != nil {
			return err
		}
		if err := r.begin(boundary); err != nil {
			return err
		}
	}
	return nil
}

func (r *recorder) add(record *sampler.Record) error {
	if record.Walk != nil {
		return r.addWalked(record)
	}
	return r.applyOne(r.sampler.Info, &record.Record)
}

// addWalked takes a sample that the kernel has walked as far as it could.
func (r *recorder) addWalked(record *sampler.Record) error {
	walk, p, st := record.Walk, r.startStack(r.sampler.Info, &record.Record), &r.stack
	if p.hasStaleRegisters(record.InKernel, walk.HasStack()) {
		r.use(st)
		return nil
	}
	r.frames = walk.AppendFrames(r.frames[:0])
	if err := r.tracer.Locate(p.number, r.frames); err != nil {
		return err
	}
	if !r.tables.Confirms(walk, r.frames) {
		st.frames, st.isRemapped = r.frames[:1], true
		r.use(st)
		return nil
	}
	switch count, isAll := r.tables.SoundFrames(walk, r.frames); {
	case !isAll:
		r.frames, st.isMisstated = r.frames[:count], true
	case walk.Rest == nil:
		st.stop = unwind.StopRoot
		r.summary.walkedInKernel++
	default:
		frames, outcome, err := r.tracer.Resume(p.number, walk.Rest.Arch, r.frames, r.joiner.Join(walk.Rest))
		if err != nil {
			return err
		}
		r.frames, st.stop, st.hasSwitchedStacks = frames, outcome.Stop, outcome.HasSwitchedStacks
		st.isCutForRoom = walk.Rest.IsCut && st.stop == unwind.StopMissingMemory
		r.tables.Teach(walk, frames, r.tracer.Code(p.number))
	}
	st.frames = r.frames
	r.use(st)
	return nil
}

func (r *recorder) begin(start uint64) error {
	// The time of day is read anew, since it may be set during a long recording.
	date := originOf(r.sampler.Info.Events[0].ClockID).Add(time.Duration(start))
	w, err := r.sink.Begin(date)
	if err != nil {
		return err
	}
	r.start, r.writer, r.loss = start, bufio.NewWriter(w), sampler.Loss{}
	r.out, r.tally = newOutput(r.binaries.Format, r.binaries, r.writer)
	if r.tally != nil {
		r.tally.start = date
	}
	r.summary = newSummary(r.binaries, r.tally)
	r.summary.info = r.sampler.Info
	return nil
}

func (r *recorder) end(end uint64) error {
	if r.tally != nil {
		r.tally.firstTime, r.tally.lastTime = r.start, end
	}
	if err := r.out.finish(r.ctx, r.sampler.Info); err != nil {
		return err
	}
	if err := r.writer.Flush(); err != nil {
		return err
	}
	r.addWarnings()
	return r.sink.End(r.summary)
}

func (r *recorder) addWarnings() {
	warn := func(format string, args ...any) {
		r.summary.warnings = append(r.summary.warnings, Warning{"", fmt.Sprintf(format, args...)})
	}
	if r.loss.Samples > 0 {
		warn("%d samples were lost because the recorder fell behind: lower the rate with -F", r.loss.Samples)
	}
	if r.loss.Changes > 0 {
		warn("%d records of mappings and processes were lost because the recorder fell behind, so some stacks may be short", r.loss.Changes)
	}
	if r.loss.Programs > 0 {
		warn("the kernel stopped sampling %d programs that are setuid, setgid or have capabilities: sample them with --cgroup or --all", r.loss.Programs)
	}
	if r.loss.Throttles > 0 {
		warn("the kernel paused the sampling %d times, since it took too long: lower the rate with -F", r.loss.Throttles)
	}
	if r.tables == nil {
		return
	}
	if err := r.tables.TakeFailure(); err != nil {
		warn("some stacks were copied, which is slower, since the kernel refused %v", err)
	}
}
