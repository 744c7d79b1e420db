package unwind

import (
	"cmp"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// DefaultMaxFrames applies to a Walker with no MaxFrames.
const DefaultMaxFrames = 1024

// Frames that leave SP where it was hold their return addresses in registers,
// so few can follow one another. More are a loop.
const maxStalls = 4

// Frame is one frame of a stack.
type Frame struct {
	PC, SP          uint64
	HasSP           bool
	IsReturnAddress bool
	IsUncertain     bool         // it was guessed, or found from a frame that was
	Source          table.Source // how it was found from its callee
	Mapping         *Mapping     // nil if the PC is in none
	Registers       []RegValue   // only if the Walker has WithRegisters
}

// Address returns the PC as an address in its binary, if that can be known.
func (f *Frame) Address() (uint64, bool) {
	if f.Mapping == nil || !f.Mapping.placed {
		return 0, false
	}
	address := f.PC - f.Mapping.Bias
	if t := f.Mapping.Table; t != nil {
		address &= t.Arch().WordMask()
	}
	return address, true
}

// IsSignalReturn reports, from a frame's caller, whether the frame is a signal
// trampoline. No call put its address on the stack, so it is named at its exact PC.
func IsSignalReturn(callerIsReturnAddress bool, callerSource table.Source) bool {
	return !callerIsReturnAddress && callerSource.HasTrampolines()
}

// FollowsCall reports whether frame i of a stack is named by the byte before its PC.
func FollowsCall(stack []Frame, i int) bool {
	if i+1 < len(stack) && IsSignalReturn(stack[i+1].IsReturnAddress, stack[i+1].Source) {
		return false
	}
	return stack[i].IsReturnAddress
}

// Walker walks stacks, one at a time. Reuse it: it keeps buffers and a cache,
// but holds on to no table.
type Walker struct {
	Arch          *arch.Arch
	MaxFrames     int
	Guess         Guess
	Coverage      Coverage
	WithRegisters bool
	// Prepare, if set, sees each mapping without a table that a walk reaches, and may call SetTable.
	Prepare func(*Mapping)
	// Visit, if set, sees each frame, and only the last is returned. It takes the place of MaxFrames: false ends the walk.
	Visit func(Frame) bool

	machine   machine
	unstepped machine // a copy, to go back to if a row lacks a register
	guesser   guesser
	cache     pcCache
	cached    *arch.Arch // for which the cache was filled
}

// Walk appends the sample's frames to frames, innermost first.
func (w *Walker) Walk(space *Space, s *Sample, frames []Frame) ([]Frame, Outcome) {
	space.settle()
	if !w.WithRegisters && s.Read == nil && w.Visit == nil {
		if w.cached != w.Arch {
			w.cached, w.cache = w.Arch, pcCache{}
		}
		var outcome Outcome
		start := len(frames)
		if frames, outcome = w.walkShort(space, s, frames); outcome.Stop != StopNone {
			return frames, outcome
		}
		frames = frames[:start]
	}
	return w.walkFull(space, s, frames)
}

func (w *Walker) maxFrames() int { return cmp.Or(max(w.MaxFrames, 0), DefaultMaxFrames) }

// walkFull follows every register.
func (w *Walker) walkFull(space *Space, s *Sample, frames []Frame) ([]Frame, Outcome) {
	w.mappingAt(space, s.PC) // Its table tells the byte order.
	m, g := &w.machine, &w.guesser
	m.start(w.Arch, w.bigEndian(space), s)
	g.Walker, g.space, g.followed, g.chainEnd, g.lastFP = w, space, 0, 0, framePointerSighting{}
	defer w.forgetSample()
	if s.IsReturnAddress {
		m.pc.Value, _ = m.stripSignature(m.pc.Value, false, space)
	} else if space.find(m.pc.Value) < 0 {
		// A jump to a pointer that is still signed faults with that pointer as its PC.
		m.pc.Value, _ = stripByMappings(w.Arch, m.pc.Value, space)
	}
	frames, outcome := w.walkOn(space, frames)
	if outcome.Stop == StopRoot && frames[len(frames)-1].IsUncertain {
		outcome.Stop = StopUncertainEnd
	}
	return frames, outcome
}

// forgetSample lets go of the stack bytes and the mappings.
func (w *Walker) forgetSample() {
	for _, m := range [...]*machine{&w.machine, &w.unstepped, &w.guesser.trial} {
		m.memory, m.read = nil, nil
	}
	w.guesser.space = nil
}

// walkOn appends the machine's frame, and those of its callers.
func (w *Walker) walkOn(space *Space, frames []Frame) ([]Frame, Outcome) {
	m := &w.machine
	source, stalls, looseSP, isUncertain := table.SourceSample, 0, false, false
	var calleeSP Word
	for count := 1; ; count++ {
		at := m.instruction()
		mapping := w.mappingAt(space, at)
		rules, lack := w.rulesAt(mapping, at)
		if rules != nil && !m.isReturnAddress && mapping.Table.PrecedesTrampoline(rules, lack.address) {
			rules = nil
		}
		if rules == nil && count == 1 && !m.isReturnAddress {
			rules = w.rulesInSigreturn(mapping, at)
		}
		looseSP = looseSP && !m.correctGuessedSP(rules)
		isUncertain = isUncertain || source.IsGuess()
		sp := m.sp()
		frame := Frame{m.pc.Value, sp.Value, sp.Known, m.isReturnAddress, isUncertain, source, mapping, nil}
		if w.WithRegisters {
			frame.Registers = m.reported(nil)
		}
		isLast := count == w.maxFrames()
		if w.Visit != nil {
			frames, isLast = frames[:0], !w.Visit(frame)
		}
		frames = append(frames, frame)

		if looseSP && w.Guess == GuessScan && rules.RA.Kind != table.Undefined { // A checked guess beats a blind step.
			rules, lack = nil, badFrame("the last frame was guessed, and its SP is not known well enough to go on")
		}
		w.guesser.lastFP.update(m)
		var checked table.Source
		if rules != nil {
			rules, checked, lack = w.check(mapping.Table, rules)
		}
		if rules != nil {
			lack = w.stepByRow(rules, mapping, space)
			switch {
			case lack.Stop == StopNone && (checked.IsGuess() || !looseSP):
				source = checked
			case lack.Stop == StopNone:
			case lack.HasSwitchedStacks && rules.Source == table.SourceGoPclntab && w.resumeGoroutine(space, calleeSP, sp):
				source = rules.Source
			case lack.Stop == StopMissingRegister && w.Guess == GuessScan:
				rules, *m = nil, w.unstepped
			case lack.Stop == StopRoot && looseSP && rules.RA.Kind != table.Undefined:
				return frames, badFrame("the SP that the frame pointer suggested leads to no return address")
			default:
				return frames, lack
			}
		}
		if rules == nil {
			source, looseSP = w.guesser.findCaller()
			if source == 0 {
				return frames, lack
			}
		}
		calleeSP = sp
		stalls++
		if m.sp() != sp || m.registerStack.popped {
			stalls = 0
		}
		switch {
		case stalls > maxStalls:
			return frames, badFrame("the walk makes no progress")
		case isLast:
			return frames, Outcome{Stop: StopMaxFrames, size: count}
		}
	}
}

// rulesInSigreturn is for a thread that is in the system call which ends a signal trampoline. Its PC is just past that.
func (w *Walker) rulesInSigreturn(m *Mapping, at uint64) *table.Rules {
	if before, _ := w.rulesAt(m, at-1); before != nil && before.Flags&table.Signal != 0 && before.Source.HasTrampolines() {
		return before
	}
	return nil
}

func (w *Walker) stepByRow(rules *table.Rules, mapping *Mapping, space *Space) Outcome {
	w.machine.bias = mapping.Bias
	if w.Guess == GuessScan {
		w.unstepped = w.machine
	}
	_, outcome := w.machine.step(rules, mapping.Table.Image().AlsoPreserved, space)
	return outcome
}

func (w *Walker) mappingAt(space *Space, at uint64) *Mapping {
	m := space.mappingAt(at)
	if m != nil && m.Table == nil && w.Prepare != nil {
		w.Prepare(m)
	}
	return m
}

// rulesAt returns the rules at a process address, or why there are none.
func (w *Walker) rulesAt(m *Mapping, at uint64) (*table.Rules, Outcome) {
	switch {
	case m == nil:
		return nil, Outcome{Stop: StopUnmapped}
	case m.Table == nil && m.BuildID != "":
		return nil, Outcome{Stop: StopMissingBinary, name: m.BuildID}
	case m.Table == nil:
		return nil, Outcome{Stop: StopNoRule, reason: "the last frame is in code that has no file"}
	case m.Table.Arch() != w.Arch:
		return nil, Outcome{Stop: StopNoRule, reason: "the last frame's binary is for another architecture than the sample"}
	case !m.placed:
		return nil, Outcome{Stop: StopNoRule, reason: "the mapping's fileOffset matches no known segment of its binary: check it, or upload the executable"}
	}
	address := (at - m.Bias) & w.Arch.WordMask()
	return m.rulesAt(address), Outcome{Stop: StopNoRule, address: address}
}

func (w *Walker) bigEndian(space *Space) bool { return space.bigEndian || w.Arch == arch.S390X }
