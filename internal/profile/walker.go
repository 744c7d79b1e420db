package profile

import (
	"context"
	"slices"

	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/unwind"
)

// stack is a walked sample. It is valid only while it is being added.
type stack struct {
	*perfdata.Record
	thread, process string         // their names
	frames          []unwind.Frame // in user space
	stop            unwind.Stop    // StopNone if it was not unwound
	jit             *jit           // that of its process, if that has one
	// hasSwitchedStacks says that the walk stopped for that, and isBeyondCopy that it wanted memory which no larger copy has.
	hasSwitchedStacks, isBeyondCopy bool
	// These are the ways in which a walk in the kernel can fall short.
	isRemapped, isMisstated, isCutForRoom bool
}

// isUncertain reports whether any frame was guessed. The outermost inherits that.
func (s *stack) isUncertain() bool {
	return len(s.frames) > 0 && s.frames[len(s.frames)-1].IsUncertain
}

// isCut reports whether the stack lacks its outer frames.
func (s *stack) isCut() bool {
	return len(s.frames) > 0 && s.stop != unwind.StopRoot && s.stop != unwind.StopUncertainEnd
}

// walker feeds a recording's records to a tracer, and each sample's stack to a function.
type walker struct {
	ctx       context.Context
	tracer    *engine.Tracer
	binaries  *binaries
	processes *processes
	layouts   map[layoutKey]*perfdata.Layout
	use       func(*stack)

	// unsampled has the latest mappings whose binaries have not been prefetched.
	unsampled    []unsampledMapping
	isPrefetched map[*engine.Binary]bool

	// These are reused from sample to sample.
	sample   unwind.Sample
	stack    stack
	recorded []uint64
}

type layoutKey struct {
	mask    uint64
	is32Bit bool
}

type unsampledMapping struct {
	pid        uint32
	start, end uint64
	binary     *engine.Binary
}

func newWalker(ctx context.Context, bs *binaries, use func(*stack)) *walker {
	w := &walker{
		ctx: ctx, tracer: bs.tracer, binaries: bs, processes: newProcesses(bs.tracer), use: use,
		layouts: map[layoutKey]*perfdata.Layout{}, isPrefetched: map[*engine.Binary]bool{},
	}
	w.tracer.Guess, w.tracer.NamesInParallel = unwind.GuessFramePointer, true
	w.sample.Memory = make([]unwind.Region, 1)
	return w
}

func (w *walker) apply(info *perfdata.Info, records []*perfdata.Record) error {
	w.startRound(info, records)
	for _, r := range records {
		if err := w.applyOne(info, r); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) startRound(info *perfdata.Info, records []*perfdata.Record) {
	w.binaries.round++
	w.prefetch(info, records)
}

func (w *walker) applyOne(info *perfdata.Info, r *perfdata.Record) error {
	switch {
	case r.Kind == perfdata.Sample:
		return w.addSample(info, r)
	case r.Kind != perfdata.Map:
		w.processes.apply(r)
	case r.Mapping.InKernel:
		w.binaries.addKernel(info, r.Mapping)
	default:
		w.addMapping(info, r)
	}
	return nil
}

// startStack begins that of a sample, and returns its process.
func (w *walker) startStack(info *perfdata.Info, r *perfdata.Record) *process {
	t := w.processes.thread(r.PID, r.TID)
	w.adoptJIT(info, t.process)
	w.stack = stack{Record: r, thread: t.name, process: t.process.name, jit: t.process.jit}
	if t.process.jit.startSample(r.Time, w.binaries.round) {
		w.tracer.ForgetRows(t.process.number)
	}
	return t.process
}

// prefetch looks ahead for the binaries that samples are in, so that other cores decode them.
func (w *walker) prefetch(info *perfdata.Info, records []*perfdata.Record) {
	const maxSearched = 128 // A miss only costs a wait later.
	for _, r := range records {
		if r.Time != 0 {
			w.binaries.firstTime.CompareAndSwap(0, r.Time)
		}
		switch {
		case r.Kind == perfdata.Map && !r.Mapping.InKernel && !isJIT(info, r.Mapping) && !r.Mapping.IsJITDump():
			m, b := w.binaries.mappedFile(info, r)
			if !w.isPrefetched[b] {
				w.unsampled = append(w.unsampled, unsampledMapping{r.PID, m.Start, m.End, b})
				w.unsampled = w.unsampled[max(len(w.unsampled)-maxSearched, 0):]
			}
		case r.Kind == perfdata.Sample && len(r.Registers) > 0:
			i := slices.IndexFunc(w.unsampled, func(m unsampledMapping) bool { return m.pid == r.PID && m.start <= r.IP && r.IP < m.end })
			if i >= 0 {
				b := w.unsampled[i].binary
				w.tracer.Prefetch(b)
				w.isPrefetched[b] = true
				w.unsampled = slices.DeleteFunc(w.unsampled, func(m unsampledMapping) bool { return m.binary == b })
			}
		}
	}
}

func (w *walker) addSample(info *perfdata.Info, r *perfdata.Record) error {
	p := w.startStack(info, r)
	var err error
	switch {
	case p.hasStaleRegisters(r.InKernel, len(r.Stack) > 0 || r.UserChain.Len() > 1):
	case r.Event.HasUserStacks() && len(r.Registers) > 0:
		err = w.unwind(info, p.number)
	default:
		err = w.readRecordedFrames(p.number)
	}
	if err == nil {
		w.use(&w.stack)
	}
	return err
}

func (w *walker) unwind(info *perfdata.Info, process uint32) (err error) {
	s := &w.stack
	key := layoutKey{s.Event.RegisterMask, s.Is32Bit}
	layout := w.layouts[key]
	if layout == nil {
		layout, err = info.Layout(s.Event, s.Is32Bit)
		if err != nil {
			return err
		}
		w.layouts[key] = layout
	}
	w.sample.PC = s.Registers.At(layout.PC)
	w.sample.Registers.Reset()
	for _, r := range layout.Registers {
		w.sample.Registers.Set(r.Reg, s.Registers.At(r.Index))
	}
	w.sample.Memory[0] = unwind.Region{Address: s.Registers.At(layout.SP), Data: s.Stack}
	frames, outcome, err := w.tracer.Walk(process, layout.Arch, &w.sample)
	s.frames, s.stop, s.hasSwitchedStacks = frames, outcome.Stop, outcome.HasSwitchedStacks
	// The kernel trims the largest copy to make room for the other fields. A shorter one has met the end of its memory.
	const mostTrimmed, largestFrame = 2 << 10, 8 << 20
	wanted := outcome.WantedAddress() - w.sample.Memory[0].Address
	s.isBeyondCopy = s.stop == unwind.StopMissingMemory && (len(s.Stack)+mostTrimmed < int(s.Event.StackSize) || wanted > largestFrame)
	return err
}

// readRecordedFrames takes what a sample says without unwinding: the kernel's walk by frame pointers, or else the PC.
func (w *walker) readRecordedFrames(process uint32) (err error) {
	s := &w.stack
	w.recorded = w.recorded[:0]
	for i := range s.UserChain.Len() {
		w.recorded = append(w.recorded, s.UserChain.At(i))
	}
	if len(w.recorded) == 0 && !s.InKernel {
		w.recorded = append(w.recorded, s.IP)
	}
	s.frames, s.stop, err = w.tracer.FollowChain(process, w.recorded)
	return err
}
