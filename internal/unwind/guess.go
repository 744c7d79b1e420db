package unwind

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// Guess is what a walk may try where no row covers the PC. Each includes those before it.
type Guess uint8

// The guesses.
const (
	GuessNone Guess = iota
	GuessFramePointer
	GuessScan
)

// guess steps the machine without a row, and returns no source if it cannot.
// looseSP says that the caller's SP still needs correctGuessedSP.
func (w *Walker) guess(space *Space) (source table.Source, looseSP bool) {
	switch {
	case w.Guess == GuessScan:
		s := scanner{Walker: w, space: space}
		return s.findCaller()
	case w.Guess == GuessFramePointer && w.machine.followFramePointer(space):
		return table.SourceFramePointer, true
	}
	return 0, false
}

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

// followFramePointer steps by the frame chain, if that looks like one and leads into mapped code.
func (m *machine) followFramePointer(space *Space) bool {
	chain := frameChains[m.arch]
	if chain == nil {
		return false
	}
	head, ok := m.regs.Get(chain.head)
	sp := m.sp()
	if !ok || !sp.Known || head < sp.Value || head%uint64(m.arch.WordSize) != 0 {
		return false
	}
	_, outcome := m.step(&chain.rules, nil, space)
	// Code that keeps no chain may point the register at any data on the stack.
	return outcome.Stop == StopNone && m.sp().Value > sp.Value && space.find(m.pc.Value-1) >= 0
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
