package unwind

import "github.com/unwindd/unwindd/decoder/table"

// Breakpad's dump_syms gives a Windows x64 function the size of its fixed frame, also where alloca or a
// realignment moves SP below that. The row then names a slot in the new space, which may hold a stale return
// address. Such a function keeps rbp within its fixed frame, so the row is certain if rbp cannot point into one.

// framePointerSighting is the last frame of a walk in which FP was known.
type framePointerSighting struct {
	fp Word
	sp uint64
}

func (s *framePointerSighting) update(m *machine) {
	if fp, ok := m.regs.Get(m.arch.FP); ok {
		*s = framePointerSighting{Word{fp, true}, m.sp().Value}
	}
}

// mayHaveAllocated tries each value that FP can have in this frame: its last known one, or any that a callee has saved since.
func (g *guesser) mayHaveAllocated(rules *table.Rules) bool {
	const homeSpace = 32 // where a callee may save registers, above its return address
	sp, last := g.machine.sp().Value, g.lastFP
	if !last.fp.Known || sp-last.sp > 8*maxCheckedWords || g.pointsIntoFrame(last.fp.Value, rules) {
		return true
	}
	for at := last.sp; last.sp != sp && at < sp+homeSpace; at += 8 {
		if saved, ok := g.machine.Load(at, 8); ok && g.pointsIntoFrame(saved, rules) {
			return true
		}
	}
	return false
}

// pointsIntoFrame reports whether fp is within a frame of the row's size that lies above SP and may end in a return address.
func (g *guesser) pointsIntoFrame(fp uint64, rules *table.Rules) bool {
	// UNWIND_INFO has FP's distance from the start of the frame in four bits, which count this many bytes.
	const unit, farthest = 16, 15 * 16
	sp, size := g.machine.sp().Value, uint64(rules.CFA.Offset)
	if fp <= sp || fp-sp > maxFrameSize || (fp-sp)%unit != 0 {
		return false
	}
	for distance := uint64(0); distance <= farthest && distance+unit <= size && fp-distance > sp; distance += unit {
		if word, ok := g.machine.Load(fp-distance+size-8, 8); !ok || g.isReturnAddress(word) || g.mayBeInUnlistedCode(word) {
			return true
		}
	}
	return false
}

// mayBeInUnlistedCode allows for a caller that a JIT has made. Windows keeps a process's memory below 128 TiB.
func (g *guesser) mayBeInUnlistedCode(word uint64) bool {
	return g.Coverage != CoverageAll && word >= nullRegion && word < 1<<47 && !isOnStack(word, g.machine.sp().Value) && g.space.find(word) < 0
}

// isTakenForALeaf reports a frame at a call that has the row of a Windows x64 function without a record.
// Some writers leave out the functions that keep a frame pointer.
func (m *machine) isTakenForALeaf(t *table.Table, rules *table.Rules) bool {
	return rules.Source == table.SourceBreakpad && !t.KeepsFrameChain() && !t.IgnoresAlloca(rules) && m.callsMisaligned(rules)
}
