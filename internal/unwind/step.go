package unwind

import (
	"fmt"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// StepResult is what could be found of a frame's caller.
type StepResult struct {
	Row             table.Row // its Rules are nil if no row covers the PC
	CFA             Word
	PC, PCSavedAt   Word
	IsReturnAddress bool
	Uncertain       bool // the row may not hold at the PC
	Registers       Registers
	SavedAt         Registers // the addresses of the registers that are in memory
	Outcome                   // why PC is unknown
}

// A Stepper makes one step at a time. Reuse it: it costs more to make than a step does.
type Stepper struct {
	machine machine
	result  StepResult
}

// Step finds the caller of a sample taken in t's binary, loaded with this bias.
// The result lasts until the next.
func (st *Stepper) Step(t *table.Table, bias uint64, s *Sample) *StepResult {
	a := t.Arch()
	m, result := &st.machine, &st.result
	defer func() { m.memory, m.read = nil, nil }() // stack bytes are not kept
	m.bias, result.Row, result.IsReturnAddress = bias, table.Row{}, false
	result.CFA, result.PC, result.PCSavedAt = Word{}, Word{}, Word{}
	result.Uncertain = false
	result.Registers.Reset()
	result.SavedAt.Reset()
	m.start(a, t.Image().BigEndian, s)
	if m.addressBits == 0 && t.AddressBits() < 64 {
		m.addressBits = t.AddressBits()
	}
	if s.IsReturnAddress {
		m.pc.Value, _ = m.stripSignature(m.pc.Value, false, nil) // If that is wrong, no row covers it.
	}
	address := (lookupAddress(a, m.pc.Value, s.IsReturnAddress) - bias) & a.WordMask()
	row, ok := t.Lookup(address)
	if !ok || !s.IsReturnAddress && t.PrecedesTrampoline(row.Rules, address) {
		result.Outcome = Outcome{Stop: StopNoRule, address: address}
		if isOutside(t.Image(), address) {
			result.reason = fmt.Sprintf("%#x is outside the binary: send as bias how far it was moved when it was loaded", address)
		}
		return result
	}
	result.Row, result.Uncertain = row, m.scope(t, row.Rules) >= table.AtCalls
	if result.Uncertain && row.RA.Kind == table.Undefined {
		result.Outcome = ambiguousRoot
		return result
	}
	result.Uncertain = result.Uncertain || t.IgnoresAlloca(row.Rules) || m.isTakenForALeaf(t, row.Rules)
	result.PCSavedAt, result.Outcome = m.step(row.Rules, t.Image().AlsoPreserved, nil)
	m.withholdSplitStore()
	result.CFA, result.PC, result.IsReturnAddress = m.cfa, m.pc, m.isReturnAddress
	for _, r := range m.reported(make([]RegValue, 0, 32)) {
		result.Registers.Set(r.Reg, r.Value)
	}
	m.reportHandoff(&s.Registers, &result.Registers)
	for _, r := range m.pending {
		if r.at.Known {
			result.SavedAt.Set(r.reg, r.at.Value)
		}
	}
	return result
}

// step turns the machine into the caller's frame, as far as that can be known.
// The PC is known exactly if the outcome is StopNone. space may be nil.
func (m *machine) step(rules *table.Rules, alsoPreserved []arch.Reg, space *Space) (raAt Word, outcome Outcome) {
	a := m.arch
	calleePC, calleeSP := m.pc.Value, m.sp()
	calleeStack := m.calleeStack()
	m.cfa, m.pending = Word{}, m.pending[:0]
	m.cfa, _ = m.apply(rules.CFA, a.WordSize)
	cfaFailure := m.failure
	// Without the CFA, rules that do not use it still say where to read.
	ra, raAt, outcome := m.restore(rules, alsoPreserved)
	if !m.cfa.Known {
		outcome = cfaFailure
	}
	m.pc, m.isReturnAddress = Word{}, rules.Flags&table.Signal == 0
	var stackOutcome Outcome
	if a == arch.IA64 {
		stackOutcome = m.popRegisterStack(rules, calleeStack)
	}

	switch {
	case rules.RA.Kind == table.Undefined && rules.Flags&table.StackSwitch != 0:
		return raAt, Outcome{Stop: StopNoRule, HasSwitchedStacks: true, reason: "the code has switched stacks, and the caller's stack is not known"}
	case rules.RA.Kind == table.Undefined:
		return raAt, Outcome{Stop: StopRoot}
	case outcome.Stop != StopNone:
		outcome.HasSwitchedStacks = rules.Flags&table.StackSwitch != 0 && outcome.Stop == StopMissingMemory && isInOtherStack(outcome.address, calleeSP)
		return raAt, outcome
	}
	pc := codeAddress(a, ra.Value)
	if m.isReturnAddress {
		var isKnown bool
		pc, isKnown = m.stripSignature(pc, rules.Flags&table.SignedRA != 0, space)
		if !isKnown {
			return raAt, unknownAddressSize(space)
		}
		// Start-up code that has no row of its own marks the end this way.
		if pc == 0 {
			return raAt, Outcome{Stop: StopRoot}
		}
	}
	if stackOutcome.Stop != StopNone {
		return raAt, stackOutcome
	}
	if sp := m.sp(); calleeSP.Known && rules.Flags&(table.Signal|table.StackSwitch) == 0 {
		if sp.Value < calleeSP.Value {
			return raAt, badFrame("the caller's SP is below the callee's")
		}
		if sp.Value == calleeSP.Value && pc == calleePC && !m.registerStack.popped {
			return raAt, badFrame("the caller is the callee itself")
		}
	}
	m.pc = Word{pc, true}
	return raAt, Outcome{}
}

// isInOtherStack is false for an address that is just past the memory which the sample has above SP.
func isInOtherStack(address uint64, sp Word) bool {
	const largestSwitchingFrame = 4 << 10
	return !sp.Known || address-sp.Value > largestSwitchingFrame
}

// restore applies every rule to the callee's values, then replaces those.
func (m *machine) restore(rules *table.Rules, alsoPreserved []arch.Reg) (ra, raAt Word, outcome Outcome) {
	a := m.arch
	sp := Word{(m.cfa.Value + uint64(a.CallerSP)) & a.WordMask(), m.cfa.Known}
	for _, r := range rules.Regs {
		value, at := m.apply(r.Rule, a.RegSize(r.Reg))
		if m.isRestored(rules, r) {
			value.Value, value.Known = m.regs.Get(r.Reg)
			at = Word{}
		}
		if r.Reg == a.SP && (value.Known || !cfaImpliesSP(a, rules.Flags, r.Rule)) {
			if sp = value; !sp.Known {
				outcome = m.failure
			}
		}
		value.Known = value.Known && a.RegSize(r.Reg) > 0
		m.pending = append(m.pending, restored{r.Reg, value, at})
	}
	if ra, raAt = m.apply(rules.RA, a.WordSize); !ra.Known {
		outcome = m.failure
	}

	vectorLength, hasVectorLength := m.regs.Get(a.VectorLength)
	var preserved regSet
	if rules.Flags&table.OthersUnknown == 0 {
		preserved.add(a.Preserved...)
		preserved.add(alsoPreserved...)
	} else {
		m.regs.Reset()
	}
	m.certain.keepOnly(preserved)
	m.unread.known.keepOnly(preserved)
	if rules.Flags&table.Signal != 0 {
		// The caller made no call, so its row cannot vouch for scratch registers.
		m.regs.known.keepOnly(m.certain)
	}
	if !isAlternateLink(a, rules.RA) {
		m.regs.known.remove(a.Link) // the call overwrote it
	}
	if hasVectorLength { // It belongs to the thread, so only a rule can say that the caller's differs.
		m.assign(a.VectorLength, Word{vectorLength, true})
	}
	m.expireHandoff()
	for _, r := range m.pending {
		m.assign(r.reg, r.value)
		if r.at.Known && !r.value.Known && a.RegSize(r.reg) > 0 {
			m.unread.Set(r.reg, r.at.Value)
		}
	}
	m.assign(a.SP, sp)
	return ra, raAt, outcome
}

// cfaImpliesSP reports whether the rule for SP only names a copy of what the CFA
// already tells. On s390x, prologues save SP along with the other registers.
func cfaImpliesSP(a *arch.Arch, flags table.Flags, sp table.Rule) bool {
	return a == arch.S390X && flags&(table.Signal|table.StackSwitch) == 0 &&
		(sp.Kind == table.Memory && sp.Base == arch.CFA || sp.Kind == table.Value)
}

// isAlternateLink reports whether the return address is in a register that calls
// use to spare the usual link register. In any other, it is a copy of that one.
func isAlternateLink(a *arch.Arch, ra table.Rule) bool {
	const riscvT0, s390xR0 = 5, 0
	return a == arch.RISCV64 && ra == table.ValueOf(riscvT0, 0) || a == arch.S390X && ra == table.ValueOf(s390xR0, 0)
}

func (m *machine) assign(r arch.Reg, v Word) {
	m.unread.known.remove(r)
	if v.Known {
		m.regs.Set(r, v.Value)
		m.certain.add(r)
	} else {
		m.regs.known.remove(r)
		m.certain.remove(r)
	}
}

// RegValue is a register and its value.
type RegValue struct {
	Reg   arch.Reg
	Value uint64
}

// reported appends the registers whose values are certain.
func (m *machine) reported(list []RegValue) []RegValue {
	for r, v := range m.regs.All() {
		isFollowed := m.certain.has(r) && m.arch.RegSize(r) > 0 && !m.isHandedOn(r)
		if isFollowed || r == m.arch.VectorLength {
			list = append(list, RegValue{r, v})
		}
	}
	return list
}

func isOutside(image *table.Image, address uint64) bool {
	return len(image.Segments) > 0 && !slices.ContainsFunc(image.Segments, func(s table.Segment) bool { return address-s.Address < s.Size })
}
