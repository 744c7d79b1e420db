package unwind

import (
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// Some rows are known not to hold at every instruction (table.Scope). Their caller is
// checked against the stack: it is certain only if no other place where the return
// address could be holds one.

const (
	// A frame that is known by its sizes is taken to have at most this many words of other arguments below it.
	maxPushedWords = 16
	// A prologue has pushed at most this many words, with the return address, before FP points at its record.
	// It is 3 for the two arguments of Visual C++'s __SEH_prolog.
	maxWordsBeforeRecord = 3
	// More of the stack than this is not searched, and so never passes for certain.
	maxCheckedWords = 16 * maxScanWords
)

// check returns the rules to step by, and the source of the caller that they give, which may be a guess.
// Without rules, it says why there are none.
func (w *Walker) check(t *table.Table, rules *table.Rules) (use *table.Rules, source table.Source, lack Outcome) {
	scope := w.machine.scope(t, rules)
	if scope == table.Exact {
		return rules, rules.Source, Outcome{}
	}
	if rules.RA.Kind == table.Undefined {
		return nil, 0, ambiguousRoot
	}
	if scope == table.AtCalls {
		rules = w.machine.withoutPendingSaves(rules)
	}
	if scope == table.AtCalls && t.SavesAfterFrame() {
		rules = w.machine.withoutLateSaves(rules)
	}
	c := checker{guesser: &w.guesser, table: t, rules: rules, scope: scope}
	result := c.run()
	switch {
	case result == holds && (!t.IgnoresAlloca(rules) || !c.mayHaveAllocated(rules)):
		return rules, rules.Source, Outcome{}
	case w.Guess == GuessNone:
	case result == holds:
		return rules, table.SourceFrameSize, Outcome{}
	case result == mayHold || scope == table.BySizes && c.findPushedArguments():
		return rules, table.SourceScan, Outcome{}
	}
	return nil, 0, Outcome{Stop: StopNoRule, reason: "the row does not hold at every instruction, and the stack does not confirm it here: upload the executable"}
}

var ambiguousRoot = Outcome{Stop: StopNoRule, reason: "the kernel marks this code both for the end of its stack and for a stack that cannot be unwound"}

// scope is the row's scope as it bears on this frame.
func (m *machine) scope(t *table.Table, rules *table.Rules) table.Scope {
	if m.isReturnAddress {
		return t.ScopeAtCall(rules)
	}
	return t.Scope(rules)
}

// withoutPendingSaves makes the registers undefined whose slots lie below SP, in a frame
// that is found from FP. The prologue has yet to push them, or the epilogue has popped them.
func (m *machine) withoutPendingSaves(rules *table.Rules) *table.Rules {
	fp, hasFP := m.regs.Get(m.arch.FP)
	if !hasFP || rules.CFA != table.ValueOf(m.arch.FP, rules.CFA.Offset) {
		return rules
	}
	kept := rules.Clone()
	for i, r := range kept.Regs {
		if r.Rule == table.SavedAt(arch.CFA, r.Offset) && fp+uint64(rules.CFA.Offset+r.Offset) < m.sp().Value {
			kept.Regs[i].Rule = table.Rule{}
		}
	}
	return &kept
}

// withoutLateSaves makes the registers undefined that a prologue may have yet to store, although its frame is
// complete. That spares those which it has pushed, and those whose slot holds what the register still does.
func (m *machine) withoutLateSaves(rules *table.Rules) *table.Rules {
	word := int64(m.arch.WordSize)
	lowestPush := -word
	for slices.ContainsFunc(rules.Regs, func(r table.RegRule) bool { return r.Rule == table.SavedAt(arch.CFA, lowestPush-word) }) {
		lowestPush -= word
	}
	cfa, _ := m.apply(rules.CFA, m.arch.WordSize)
	kept := rules.Clone()
	for i, r := range kept.Regs {
		if r.Rule != table.SavedAt(arch.CFA, r.Offset) || lowestPush <= r.Offset && r.Offset < 0 {
			continue
		}
		live, isLive := m.regs.Get(r.Reg)
		saved, isSaved := m.Load(cfa.Value+uint64(r.Offset), m.arch.WordSize)
		if !cfa.Known || !isLive || !isSaved || live != saved {
			kept.Regs[i].Rule = table.Rule{}
		}
	}
	return &kept
}

// checkResult is what the stack says of a row.
type checkResult uint8

const (
	fails checkResult = iota
	mayHold
	holds
)

// checker checks one row at the walker's frame.
type checker struct {
	*guesser
	table *table.Table
	rules *table.Rules
	scope table.Scope
}

func (c *checker) run() checkResult {
	m, caller := &c.machine, &c.trial
	*caller = *m
	slot, outcome := caller.step(c.rules, nil, c.space)
	if outcome.Stop != StopNone && outcome.Stop != StopRoot || !m.sp().Known {
		return holds // The step itself will stop, and say why.
	}
	pc := caller.pc.Value
	isMapped := outcome.Stop == StopNone && c.space.find(pc-1) >= 0
	switch {
	case m.isTakenForALeaf(c.table, c.rules):
		return fails
	case isMapped && c.scope == table.Copied:
		return holds
	case isMapped && c.isReturnAddress(pc):
		if c.hasRival(slot) {
			return mayHold
		}
		return holds
	case outcome.Stop == StopNone && c.scope == table.Copied && m.callsMisaligned(c.rules):
		// That is what a symbol file keeps of the code with which clone starts a thread: it has lost the mark of the outermost frame.
		return fails
	case !c.hasAnotherCaller(slot):
		return holds
	case c.scope == table.Copied && pc >= nullRegion && len(m.memory) > 0 && m.memory[0].bytes(pc, 1) == nil:
		return mayHold // It may be code that the walk was not told of, such as a JIT's.
	}
	return fails
}

func (c *checker) word() uint64 { return uint64(c.Arch.WordSize) }

// callsMisaligned reports whether a frame on x86 is at a call, with a row that leaves SP where no call may have it.
func (m *machine) callsMisaligned(rules *table.Rules) bool {
	const callAlignment = 16
	cfa := rules.CFA
	return m.isReturnAddress && m.arch.Link == arch.None && cfa == table.ValueOf(m.arch.SP, cfa.Offset) && cfa.Offset < callAlignment
}

// hasAnotherCaller reports whether the stack offers anything better than a row that leads to no return address.
func (c *checker) hasAnotherCaller(slot Word) bool {
	start := c.machine.sp().Value
	stated := max(start, slot.Value)
	if c.scope == table.Copied { // Such a row can only have missed a part of its frame.
		start = stated
	}
	return c.hasReturnAddress(start, stated+maxScanWords*c.word(), slot)
}

// hasRival reports whether the caller could be another than the trial machine, whose PC was read from slot.
func (c *checker) hasRival(slot Word) bool {
	a, m := c.Arch, &c.machine
	sp := m.sp().Value
	switch {
	case a.Link != arch.None:
		return c.linkDisagrees()
	case c.scope == table.BySizes:
		if m.isReturnAddress { // Only the size of the callee's arguments can have been too large.
			size, _ := m.Register(uint16(calleeArgs))
			sp = max(sp, slot.Value-size)
		}
		end := slot.Value + (1+maxPushedWords)*c.word()
		return c.hasReturnAddress(sp, end, append(c.slotsOfCallers(end), slot)...)
	case c.rules.CFA == table.ValueOf(a.FP, 2*int64(a.WordSize)):
		return c.hasReturnAddress(sp, min(slot.Value, sp+maxWordsBeforeRecord*c.word()))
	}
	return c.hasReturnAddress(sp, slot.Value)
}

// linkDisagrees is hasRival where the link register has the return address in a prologue or an epilogue.
func (c *checker) linkDisagrees() bool {
	a, m, caller := c.Arch, &c.machine, &c.trial
	if c.rules.RA == table.ValueOf(a.Link, 0) {
		// A frame of its own may be half built. And if the function has made a call, it is no leaf.
		callers, _ := c.rulesAt(c.mappingAt(c.space, caller.pc.Value-1), caller.pc.Value-1)
		return c.rules.CFA != entryRules(a).CFA || callers == c.rules
	}
	link, known := m.regs.Get(a.Link)
	return !known || c.asCodeAddress(link) != caller.pc.Value && c.looksLikeReturnAddress(link)
}

// slotsOfCallers walks on from the trial machine, and returns where it finds return addresses below end.
func (c *checker) slotsOfCallers(end uint64) (slots []Word) {
	caller := &c.trial
	for len(slots) < maxPushedWords && caller.sp().Value < end {
		rules, _ := c.rulesAt(c.mappingAt(c.space, caller.pc.Value-1), caller.pc.Value-1)
		if rules == nil {
			break
		}
		slot, outcome := caller.step(rules, nil, c.space)
		if outcome.Stop != StopNone {
			break
		}
		slots = append(slots, slot)
	}
	return slots
}

// hasReturnAddress searches the stack at [start, end), apart from some slots.
func (c *checker) hasReturnAddress(start, end uint64, except ...Word) bool {
	for n, at := 0, start; at < end; n, at = n+1, at+c.word() {
		value, ok := c.machine.Load(at, c.Arch.WordSize)
		if !ok {
			return false
		}
		if n == maxCheckedWords || !slices.Contains(except, Word{at, true}) && c.looksLikeReturnAddress(value) {
			return true
		}
	}
	return false
}

func (c *checker) looksLikeReturnAddress(value uint64) bool {
	return c.isReturnAddress(c.asCodeAddress(value))
}

// findPushedArguments corrects callee_args by the least that leads the row to a return address, if any does.
func (c *checker) findPushedArguments() bool {
	m := &c.machine
	stated, _ := m.Register(uint16(calleeArgs))
	for pushed := c.word(); pushed <= maxPushedWords*c.word(); pushed += c.word() {
		c.trial = *m
		c.trial.regs.Set(calleeArgs, stated+pushed)
		_, outcome := c.trial.step(c.rules, nil, c.space)
		if outcome.Stop == StopNone && c.isReturnAddress(c.trial.pc.Value) {
			m.regs.Set(calleeArgs, stated+pushed)
			return true
		}
	}
	return false
}
