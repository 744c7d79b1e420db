package unwind

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// frameChain is how an ABI links frames, for code that follows it.
type frameChain struct {
	head  arch.Reg
	rules table.Rules
}

var frameChains = map[*arch.Arch]*frameChain{
	arch.X86_64:  frameRecord(arch.X86_64, 16),
	arch.X86:     frameRecord(arch.X86, 8),
	arch.ARM64:   frameRecord(arch.ARM64, 16),
	arch.ARM:     frameRecord(arch.ARM, 8),
	arch.RISCV64: frameRecord(arch.RISCV64, 0),
	arch.PPC64LE: {arch.PPC64LE.SP, table.Rules{ // the back chain
		Flags: table.OthersUnknown, CFA: table.SavedAt(arch.PPC64LE.SP, 0), RA: table.SavedAt(arch.CFA, 16),
	}},
}

// frameRecord describes a saved FP and a return address just below the CFA.
func frameRecord(a *arch.Arch, cfaFromFP int64) *frameChain {
	word := int64(a.WordSize)
	return &frameChain{a.FP, table.Rules{
		Flags: table.OthersUnknown,
		CFA:   table.ValueOf(a.FP, cfaFromFP),
		RA:    table.SavedAt(arch.CFA, -word),
		Regs:  []table.RegRule{{Reg: a.FP, Rule: table.SavedAt(arch.CFA, -2*word)}},
	}}
}

// FrameAt tells by the rows whether the frame pointer is at the function's own record, and whether that has no caller.
// The address is the process's, and the mapping may be nil.
func (m *Mapping) FrameAt(address uint64) (keepsRecord, isRoot bool) {
	if m == nil || m.Table == nil || !m.placed {
		return false, false
	}
	a := m.Table.Arch()
	rules := m.rulesAt((address - m.Bias) & a.WordMask())
	if rules == nil || rules.Flags&(table.Signal|table.StackSwitch) != 0 {
		return false, false
	}
	if rules.RA.Kind == table.Undefined {
		return false, true
	}
	saved, _ := rules.Reg(a.FP)
	hasRecord := saved == table.SavedAt(arch.CFA, saved.Offset) && rules.RA == table.SavedAt(arch.CFA, saved.Offset+int64(a.WordSize))
	// Go's rows and arm64's count from SP even so. x86 code that only saves the register may use it for anything.
	pointsAtIt := rules.CFA.Base == a.FP || rules.Source == table.SourceGoPclntab || a == arch.ARM64
	return hasRecord && pointsAtIt, false
}

// A link is one step along a frame chain.
type link struct{ returnAddress, sp, head uint64 }

// firstLink returns where the machine's own frame pointer leads.
func (m *machine) firstLink(space *Space) (link, bool) {
	chain, sp := frameChains[m.arch], m.sp()
	if chain == nil || !sp.Known {
		return link{}, false
	}
	head, isKnown := m.regs.Get(chain.head)
	if !isKnown {
		return link{}, false
	}
	return m.nextLink(link{sp: sp.Value, head: head}, space)
}

// nextLink reads the record at a link's head, if that looks like one.
func (m *machine) nextLink(from link, space *Space) (link, bool) {
	a, rules := m.arch, &frameChains[m.arch].rules
	if from.head < from.sp || from.head%uint64(a.WordSize) != 0 {
		return link{}, false
	}
	var to link
	if isBackChain := rules.CFA.Kind == table.Memory; isBackChain {
		to.sp, _ = m.Load(from.head, a.WordSize)
		to.head = to.sp
	} else {
		to.sp = (from.head + uint64(rules.CFA.Offset)) & a.WordMask()
		to.head, _ = m.Load(to.sp+uint64(rules.Regs[0].Offset), a.WordSize)
	}
	saved, isSaved := m.Load(to.sp+uint64(rules.RA.Offset), a.WordSize)
	pc, isKnown := m.stripSignature(codeAddress(a, saved), false, space)
	to.returnAddress = pc
	return to, isSaved && isKnown && pc != 0 && to.sp > from.sp
}

// isAtLastRecord reports whether the frame pointer leads to the two zeros that end a chain.
func (m *machine) isAtLastRecord() bool {
	chain := frameChains[m.arch]
	if chain == nil || len(chain.rules.Regs) == 0 {
		return false
	}
	fp, known := m.regs.Get(chain.head)
	word := m.arch.WordSize
	record := fp + uint64(chain.rules.CFA.Offset) - 2*uint64(word)
	next, hasNext := m.Load(record, word)
	ra, hasRA := m.Load(record+uint64(word), word)
	// A register in general use may point at zeros too, but seldom so near.
	const near = 256
	return known && hasNext && hasRA && next == 0 && ra == 0 && record-m.sp().Value < near
}

// correctGuessedSP reports whether rules, which hold in a frame that the frame
// pointer led to, can be trusted with its SP.
//
// On Arm a frame record may lie anywhere in its frame, so the guess gives only
// the least that SP can be. If this function keeps a record too, FP points at
// it, and its row tells how far that is from SP.
func (m *machine) correctGuessedSP(rules *table.Rules) bool {
	a := m.arch
	if rules == nil || a != arch.ARM64 && a != arch.ARM || rules.CFA.Kind != table.Value || rules.CFA.Base != a.SP {
		return true
	}
	fp, known := m.regs.Get(a.FP)
	saved, _ := rules.Reg(a.FP)
	if known && saved == table.SavedAt(arch.CFA, saved.Offset) && rules.RA == table.SavedAt(arch.CFA, saved.Offset+int64(a.WordSize)) {
		if sp := (fp - uint64(saved.Offset+rules.CFA.Offset)) & a.WordMask(); sp >= m.sp().Value && sp <= fp {
			m.regs.Set(a.SP, sp)
			return true
		}
	}
	return false
}
