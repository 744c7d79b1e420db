package analysis

import (
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
	"github.com/unwindd/unwindd/internal/cursor"
)

// transfer follows an instruction that changes the flow, and reports whether
// the one at next can follow it. It may lift other instructions, which ends in's life.
func (f *flow) transfer(in *lift.Insn, next uint64) bool {
	m := &f.m
	target := m.get(in.Via).plus(in.Offset)
	switch in.Flow {
	case lift.Syscall:
		m.inChild = true
		return true
	case lift.Branch:
		compared, cond := m.compared, in.Cond
		if f.pushes && f.spMovedAt < m.pc && f.spMovedAt >= f.address(target.n) {
			f.explainCountedLoop(f.address(target.n))
		}
		switch {
		case cond == lift.Above && f.isImpossibleCase(f.address(target.n)):
		case compared.valid && cond != lift.Other:
			before := m.registers
			m.assume(compared, cond, true)
			f.edge(f.address(target.n), byJump)
			m.registers = before
		default:
			f.edge(f.address(target.n), byJump)
		}
		m.assume(compared, cond, false)
		return true
	case lift.Call:
		if f.readsPC(in) {
			m.setSP(m.regs[f.sp].plus(-f.word))
			m.keep(m.regs[f.sp], target)
			return true
		}
		return f.call(target, next)
	case lift.Jump, lift.Return:
		f.jump(in, target)
	}
	return false
}

func (f *flow) call(target value, next uint64) bool {
	m := &f.m
	c, known := callee{}, false
	if target.kind == constant || target.kind == pointer {
		c, known = f.callees[f.code(target.n)]
	}
	if !known {
		c.pops = f.unreadPops()
	}
	if f.auditing && c.pops == 0 {
		c.pops = f.statedPops(next)
	}
	if c.frameHelper && target.kind == constant {
		f.runHelper(f.code(target.n))
		return true
	}
	if c.loadsPC {
		m.set(c.reg, m.wrap(constantOf(int64(next))))
		return true
	}
	f.noteCall()
	for r := lift.Reg(0); f.helperCall.destroys>>r != 0; r++ {
		if f.helperCall.destroys.has(r) {
			m.set(r, value{})
		}
	}
	if f.helperCall.closed && !c.neverReturns {
		// Nothing is in doubt about such a call, so it is not the suspect for what follows.
		earlier := m.lastCall
		m.called(int64(c.pops), f.helperCall.keeps)
		m.lastCall = earlier
		return true
	}
	if c.neverReturns || slices.Contains(f.deadEnds, m.pc) || !f.goesOnAfterCall(next) {
		return false
	}
	if c.pops == unknownPops {
		f.calledUnread()
		return true
	}
	// A stack probe takes the frame's size in a register, and leaves it there.
	spared := f.helperCall.keeps
	if in := f.insn(next); in != nil && len(in.Ops) == 1 && in.Ops[0].Kind == lift.Sub && in.Ops[0].Dst == f.sp {
		spared |= 1 << in.Ops[0].B
	}
	m.called(int64(c.pops), spared)
	return true
}

// noteCall weighs a call as evidence, and remembers the frame for landing pads.
func (f *flow) noteCall() {
	sp := f.m.regs[f.sp]
	if f.m.outermost || f.helperCall.closed && f.rules != nil && f.isMisaligned() {
		return
	}
	if f.rules == nil || f.isMisaligned() || f.rules.RA == table.ValueOf(f.arch.Link, 0) {
		f.out.odd = true
		if f.out.callsSafely && (f.m.leap != 0 || len(f.deadEnds) > 0) {
			f.contradict(&f.m.state) // the rest of a path that went astray
		}
		return
	}
	f.out.callsSafely = true
	f.out.body.include(frame{f.rules, sp})
	f.node.body.include(frame{f.rules, sp})
}

func (f *flow) goesOnAfterCall(next uint64) bool {
	after := f.skipPadding(next)
	marks := f.marks(after)
	switch {
	case f.m.outermost:
		return marks&markCalled == 0
	case f.byPlace[after] != nil && after != f.start.address:
		return !f.auditing && !f.correcting || f.mayFallThrough(f.m.pc, next, after)
	case marks&markPointed != 0 && !f.links.Fixed:
		return false
	case f.isPaddingBeforeFunction(next, after):
		return false
	// Cold parts of different functions lie side by side, each ending in a call.
	case marks&markFar != 0 && !within(f.home, after):
		return false
	}
	return f.mayFallThrough(f.m.pc, next, after)
}

func (f *flow) jump(in *lift.Insn, target value) {
	m := &f.m
	// What a caller keeps in its registers is no place for a callee to go.
	m.odd = m.odd || target.kind == original && target != originalOf(f.ra)
	switch {
	case in.Links:
		f.edge(f.address(target.n), byLinking)
	case in.Via != lift.PC && f.cases[m.pc] != nil:
		f.out.steps += len(f.cases[m.pc])
		for _, to := range f.cases[m.pc] {
			f.edge(to, byLinking)
		}
	case target.kind == constant:
		to := f.code(target.n)
		if in.Via != lift.PC && f.isLabel(target) {
			f.out.continuations = append(f.out.continuations, to)
		}
		if in.Via != lift.PC && f.marks(to)&markEntry == 0 {
			f.edge(to, byLinking)
		} else {
			f.edge(to, byJump)
		}
	case in.Flow == lift.Return || target == originalOf(f.ra):
		f.leave(in, target)
	case target.kind == pointer && f.followLazySlot(f.address(target.n)):
	case target.kind == unknown && f.followGOTStub():
	case f.followCases(target, m.pc+uint64(in.Len)):
	case f.isAtEntry(&m.state):
		// A tail call, or a jump within a function that has no frame.
		f.out.jumpsAway = true
		f.out.dispatchesBare = f.out.dispatchesBare || target.kind == destination
		f.out.confirmed = f.out.confirmed || m.lastCall.address != 0 && !m.odd && !f.out.odd
	case m.regs[f.sp].isFromCFA() && m.regs[f.sp].n > f.entry.regs[f.sp].n && !m.outermost:
		f.mismatch(frame{rules: f.atEntry})
	default:
		f.out.jumpsAway = true
		if rules := f.currentRules(); target.kind != pointer && rules != nil && !m.outermost && f.out.dispatch.rules == nil {
			f.out.dispatch = frame{rules, m.regs[f.sp]}
		}
	}
}

// leave checks that a return leaves the stack as the call found it.
func (f *flow) leave(in *lift.Insn, target value) {
	m := &f.m
	f.out.returns = true
	sp := m.regs[f.sp]
	pops := int64(0)
	if f.pushes && in.Flow == lift.Return {
		pops = in.Ops[1].Imm - f.word
	}
	f.out.strays = f.out.strays || !sp.isFromCFA() || target != originalOf(f.ra)
	switch {
	case m.outermost:
	case !sp.isFromCFA():
		f.settle(sp, fromCFA(pops))
		f.out.odd = true
	case sp.n == pops && target == originalOf(f.ra):
		f.out.confirmed = true
	case sp.n == pops || f.pushes && sp.n == pops-f.word && f.start.trust == trusted && m.lastCall.address == 0:
		f.out.odd = true // it put another address there on purpose, as a context switch does
	default:
		m.regs[f.sp] = sp.plus(f.entry.regs[f.sp].n - pops) // as it was before the return
		f.mismatch(frame{rules: f.atEntry})
	}
}

// mismatch records that the code here needs another frame than the machine has,
// and works out the start that would have given it.
func (f *flow) mismatch(needed frame) {
	f.contradict(&f.m.state)
	if f.out.remedy != nil || f.start.trust == onTrial {
		return
	}
	remedy := new(state)
	if !f.resume(needed, remedy) {
		return
	}
	began, now := f.start.state.regs[f.sp], f.m.regs[f.sp]
	if wanted := remedy.regs[f.sp]; wanted.isFromCFA() && began.isFromCFA() && now.isFromCFA() {
		remedy.regs[f.sp] = wanted.plus(began.n - now.n)
	} else {
		remedy.regs[f.sp] = value{}
	}
	for r := range lift.Temp { // what the code set on the way was not yet there at the start
		if r != f.sp && f.m.regs[r] != f.start.state.regs[r] {
			remedy.regs[r] = value{}
		}
	}
	f.out.remedy = remedy
}

type edgeKind uint8

const (
	byFalling edgeKind = iota
	byJump
	byLinking // to or from code that the function borrows, or through a table
)

// edge takes the machine's state to an address, in this function or not.
func (f *flow) edge(to uint64, kind edgeKind) {
	m := &f.m
	r := f.region(to)
	if r == nil {
		f.meetRules(f.known.RulesAt(to), to)
		return
	}
	marks := r.at(to)
	switch {
	case to%f.Align != 0:
		f.out.odd = true
	case f.start.trust == retraced:
		f.merge(to)
	case kind != byFalling && !m.outermost && !f.isAtEntry(&m.state) && f.isPastEnd(to):
	case marks&markClaimed != 0:
		f.meetRules(r.pieceAt(to).rules, to)
	case to == f.start.address:
		f.merge(to)
	case m.outermost && (marks&markCalled != 0 || marks&markNamed != 0 && kind != byFalling):
	case marks&markEntry != 0 && (f.isAtEntry(&m.state) || m.regs[f.sp] == f.entry.regs[f.sp] && f.start.trust == trusted):
		f.out.confirmed = f.out.confirmed || kind != byFalling
		// A helper that has overwritten preserved registers may run on into another, whose rows must not vouch for them.
		if m.odd && marks&markCalled != 0 && f.start.trust == trusted {
			f.merge(to)
		}
	case marks&markCalled != 0:
		// Visual C++ keeps its frame when it jumps to a function that never returns.
		if kind == byJump && (!f.calleesPop || !f.callees[to].neverReturns) {
			f.meetRules(f.atEntry, to)
		}
	case marks&markNamed != 0:
		if kind == byJump || m.lastCall.address == 0 {
			f.out.entered = append(f.out.entered, to)
			f.merge(to)
		}
	case kind == byJump && f.start.trust == trusted && !within(f.home, to) && within(f.home, m.pc) && f.isAtEntry(&m.state):
		f.out.tailCalls = append(f.out.tailCalls, to)
	case kind != byFalling && marks&(markPointed|markFar) != 0 && to%functionAlignment == 0 && !f.isAtEntry(&m.state):
		if !slices.Contains(f.deadEnds, to) {
			earlier := m.leap
			m.leap = to
			f.merge(to)
			m.leap = earlier
		}
	case kind == byJump && (marks&markAligned != 0 || to < f.start.address) && f.isAtEntry(&m.state):
		host := m.guest
		m.guest = to
		f.merge(to)
		m.guest = host
	// A cold part may end in any instruction, where the compiler saw that nothing can follow.
	// What comes next is left to the code that jumps to it.
	case kind == byFalling && marks&markFar != 0 && !within(f.home, to) && f.byPlace[to] == nil && f.start.trust != supposed:
	default:
		f.merge(to)
	}
}

// isPastEnd reports whether a jump's target is the end of the jumping function.
func (f *flow) isPastEnd(to uint64) bool {
	if to <= f.m.pc || to > f.home.End {
		return false
	}
	after := to
	if n := f.paddingAt(f.lift, f.bytes(to), to); n > 0 {
		after = f.skipPadding(to + uint64(n))
	}
	return after == f.home.End && f.marks(after)&markCalled != 0 || f.isPaddingBeforeFunction(to, after)
}

// isPaddingBeforeFunction relies on compilers aligning only functions and the targets of their own branches.
func (f *flow) isPaddingBeforeFunction(start, end uint64) bool {
	marks := f.marks(end)
	return end > start && marks&markEntry != 0 ||
		end-start > f.Align && end%functionAlignment == 0 && marks&(markTarget|markFar) != markTarget
}

// meetRules compares the state with the rules of code that it runs into.
func (f *flow) meetRules(rules *table.Rules, at uint64) {
	m := &f.m
	afterCall := m.lastCall.address != 0 && m.lastCall.since == 0
	if rules == nil || rules.RA.Kind == table.Undefined || rules.Flags&table.Signal != 0 || m.outermost || afterCall {
		return
	}
	switch f.compareCFA(&m.state, rules.CFA, at) {
	case agrees:
		f.out.confirmed = true
	case differs:
		f.mismatch(frame{rules: rules})
	}
}

// followLazySlot follows a PLT stub to the code that binds it, which its slot holds at first.
func (f *flow) followLazySlot(slot uint64) bool {
	word := f.fileBytes(slot)
	if _, imported := f.links.Import(slot); !imported || int64(len(word)) < f.word || !f.isAtEntry(&f.m.state) {
		return false
	}
	if binder := cursor.Uint(word[:f.word], f.image.file.BigEndian) &^ f.thumbBit; f.marks(binder)&(markStart|markEntry) == markStart {
		f.edge(binder, byLinking)
	}
	f.out.confirmed = true
	return true
}

// followGOTStub is followLazySlot for i386's PIC stubs, which find their slot by the caller's ebx.
func (f *flow) followGOTStub() bool {
	if !f.pushes || f.word != 4 || f.node.address != f.start.address {
		return false
	}
	slot, ok := f.stubSlot(f.start.address)
	return ok && f.followLazySlot(slot)
}

const maxTableEntries = 4096

// entryOf returns where a jump to v goes, for one entry of its table.
func (c *abi) entryOf(v value, entry uint64) uint64 {
	to := constantOf(int64(entry)).scaled(uint8(v.form.size()), v.form.signed(), v.form.shift()).n
	if v.kind == destination {
		to += v.n + int64(v.aux)
	}
	return c.code(to)
}

// followCases reports whether it found all the targets of a jump through a table.
//
// A table with no bound on its index may not lie at its address: x86inc's start some entries
// later, after other data. Of those, only the case that comes right after the jump is certain.
func (f *flow) followCases(v value, next uint64) bool {
	const maxFirstIndex = 8
	if v.kind != destination || v.count != 0 {
		return f.followTable(v)
	}
	size, after := v.form.size(), f.skipPadding(next)
	var leading []uint64
	for i := range maxFirstIndex {
		if data := f.fileBytes(f.address(v.n + int64(i*size))); len(data) >= size {
			leading = append(leading, f.entryOf(v, cursor.Uint(data[:size], f.image.file.BigEndian)))
		}
	}
	if !slices.Contains(leading, after) {
		return f.followTable(v)
	}
	if !f.waryOfTables && leading[0] >= f.start.address && f.followTable(v) {
		f.out.guessedTable = true
		return true
	}
	f.edge(after, byLinking)
	return false
}

// followTable follows a jump through a table, and reports whether it found any target.
func (f *flow) followTable(v value) (found bool) {
	if v.kind != destination && (v.kind != element || int64(v.form.size()) != f.word) {
		return false
	}
	at, size := f.address(v.n), uint64(v.form.size())
	// With no bound on the index, the table ends where other data starts or
	// at the first entry that leads somewhere unlikely.
	count, near := uint64(v.count), f.program.home(f.m.pc)
	mayLeave := count > 0
	if count == 0 {
		count = maxTableEntries
		if i, _ := slices.BinarySearch(f.references, at+1); i < len(f.references) && f.references[i]-at <= count*size {
			count, mayLeave = (f.references[i]-at)/size, v.kind == destination && v.aux == 0
		}
	}
	for previous := uint64(0); count > 0; count, at = count-1, at+size {
		data := f.fileBytes(at)
		if f.out.steps++; uint64(len(data)) < size {
			break
		}
		target := f.entryOf(v, cursor.Uint(data[:size], f.image.file.BigEndian))
		if f.marks(target)&markStart == 0 || !mayLeave && !within(near, target) && !within(f.home, target) {
			break
		}
		if found = true; target != previous && (f.marks(target)&markEntry == 0 || f.isAtEntry(&f.m.state)) && !f.isImpossibleCase(target) {
			f.edge(target, byLinking)
		}
		previous = target
	}
	return found
}
