package unwind

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// Go's morestack leaves no link to the goroutine whose stack it grows. But newstack, which it calls, has
// that goroutine in its frame, and the goroutine has where to resume. These fields of runtime.g and
// runtime.m, in words, are the same in all the releases whose tables are read.
const (
	gStackLow = iota
	gStackHigh
	gStackGuard
	gThread = iota + 3
	gSavedSP
	gSavedPC
	gSavedSelf
	_
	// This is the saved link register. Before Go 1.25 it is a field that holds 0 here, and that register follows.
	gSavedLink

	mSystemGoroutine = 0
)

// stackPreempt as the guard asks a goroutine to give up its thread, which may then run another.
const stackPreempt = 1<<64 - 1314

// resumeGoroutine steps from morestack, whose frame is at sp, to the function that called it.
func (w *Walker) resumeGoroutine(space *Space, calleeSP, sp Word) bool {
	const largestFrame = 1 << 10
	m := &w.machine
	if m.arch != arch.X86_64 && m.arch != arch.ARM64 || !calleeSP.Known || !sp.Known || sp.Value-calleeSP.Value > largestFrame {
		return false
	}
	for slot := calleeSP.Value; slot < sp.Value; slot += 8 {
		g := m.field(slot, 0)
		if !m.isGoroutineOfThread(g, sp.Value) {
			continue
		}
		pc := m.field(g, gSavedPC)
		rules, _ := w.rulesAt(w.mappingAt(space, pc), pc)
		// Any other function that leaves a goroutine, such as mcall, is called from a frame.
		if rules == nil || rules.Source != table.SourceGoPclntab || rules.CFA != entryRules(m.arch).CFA {
			return false
		}
		m.regs.Reset()
		m.unread.Reset()
		m.certain = regSet{}
		m.assign(m.arch.SP, Word{m.field(g, gSavedSP), true})
		if m.arch.Link != arch.None {
			link := m.field(g, gSavedLink)
			if link == 0 {
				link = m.field(g, gSavedLink+1)
			}
			m.assign(m.arch.Link, Word{link, link != 0})
		}
		// The row at the call does not hold, since the link register is by now as it was on entry.
		m.pc, m.isReturnAddress = Word{pc, true}, m.arch.Link == arch.None
		return true
	}
	return false
}

// isGoroutineOfThread reports whether g is the one that runs on the thread whose own stack has sp.
func (m *machine) isGoroutineOfThread(g, sp uint64) bool {
	if g == 0 || m.field(g, gSavedSelf) != g || m.field(g, gStackGuard) == stackPreempt {
		return false
	}
	system := m.field(m.field(g, gThread), mSystemGoroutine)
	hasInStack := func(g, sp uint64) bool { return m.field(g, gStackLow) < sp && sp < m.field(g, gStackHigh) }
	return system != g && hasInStack(system, sp) && hasInStack(g, m.field(g, gSavedSP))
}

// field returns 0 for one that cannot be read.
func (m *machine) field(structure uint64, index int) uint64 {
	value, ok := m.Load(structure+8*uint64(index), 8)
	if !ok {
		return 0
	}
	return value
}
