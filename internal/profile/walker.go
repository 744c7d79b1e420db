package profile

import (
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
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
	// These are the ways in which a walk in the kernel can fall short.
	isRemapped, isMisstated, isCutForRoom bool
}

// isUncertain reports whether any frame was guessed. The outermost inherits that.
func (s *stack) isUncertain() bool {
	return len(s.frames) > 0 && s.frames[len(s.frames)-1].IsUncertain
}

// walker feeds a recording's records to a tracer, and each sample's stack to a function.
type walker struct {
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
	recorded []unwind.Frame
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

func newWalker(bs *binaries, use func(*stack)) *walker {
	w := &walker{
		tracer: bs.tracer, binaries: bs, processes: newProcesses(bs.tracer), use: use,
		layouts: map[layoutKey]*perfdata.Layout{}, isPrefetched: map[*engine.Binary]bool{},
	}
	w.tracer.Guess, w.sample.Memory = unwind.GuessFramePointer, make([]unwind.Region, 1)
	return w
}

func (w *walker) apply(info *perfdata.Info, records []*perfdata.Record) error {
	w.prefetch(info, records)
	for _, r := range records {
		if err := w.applyOne(info, r); err != nil {
			return err
		}
	}
	return nil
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

func (w *walker) addMapping(info *perfdata.Info, r *perfdata.Record) {
	p := w.processes.thread(r.PID, r.TID).process
	if isJIT(info, r.Mapping) {
		w.adoptJIT(info, p)
		w.mapJIT(p, table.Range{Start: r.Mapping.Start, End: r.Mapping.End}, w.binaries.jitOf(info, p, r.Mapping.Held))
		return
	}
	m, b := w.binaries.mappedFile(info, r)
	w.tracer.Map(p.number, m, b)
}

// mapJIT adds code that has no file. Its names go by address.
func (w *walker) mapJIT(p *process, part table.Range, j *jit) {
	w.tracer.Map(p.number, unwind.Mapping{Start: part.Start, End: part.End, Placement: unwind.ByBias}, j.binary)
}

// adoptJIT makes a forked process's code its own, since it may compile other functions there than its parent does.
// Most children call exec first, and never need that.
func (w *walker) adoptJIT(info *perfdata.Info, p *process) {
	if p.inheritedJIT == nil {
		return
	}
	own := w.binaries.jitOf(info, p, p.ownJITMap)
	own.parent, p.inheritedJIT = p.inheritedJIT, nil
	var inherited []table.Range
	for part, m := range w.tracer.Code(p.number) {
		if engine.BinaryOf(m) == own.parent.binary {
			inherited = append(inherited, part)
		}
	}
	for _, part := range inherited {
		w.mapJIT(p, part, own)
	}
}

// startStack begins that of a sample, and returns its process.
func (w *walker) startStack(info *perfdata.Info, r *perfdata.Record) *process {
	t := w.processes.thread(r.PID, r.TID)
	w.adoptJIT(info, t.process)
	w.stack = stack{Record: r, thread: t.name, process: t.process.name}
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
		case r.Kind == perfdata.Map && !r.Mapping.InKernel && !isJIT(info, r.Mapping):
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
	s.frames, s.stop = frames, outcome.Stop
	return err
}

// readRecordedFrames takes what a sample says without unwinding: the kernel's walk by frame pointers, or else the PC.
func (w *walker) readRecordedFrames(process uint32) error {
	s := &w.stack
	w.recorded = w.recorded[:0]
	for i := range max(s.UserChain.Len(), 1) {
		pc := s.IP
		if i < s.UserChain.Len() {
			pc = s.UserChain.At(i)
		} else if s.InKernel {
			break
		}
		frame, err := w.tracer.Frame(process, pc, i > 0)
		if err != nil {
			return err
		}
		w.recorded = append(w.recorded, frame)
	}
	s.frames = w.recorded
	return nil
}
