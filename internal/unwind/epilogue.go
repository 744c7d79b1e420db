package unwind

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// x86 compilers leave a register's rule in force after the epilogue has popped
// it. The register itself is then the place to look.

// isRestored reports whether the register of a rule already holds the caller's value.
func (m *machine) isRestored(rules *table.Rules, r table.RegRule) bool {
	return m.regs.known.has(r.Reg) && rules.IsPopped(r.Rule, m.arch) || r.Kind == table.Memory && r.Base == m.arch.FP && m.hasPoppedFP(rules)
}

// hasPoppedFP is for GCC's realigned frames, whose slots are all addressed from
// FP. Once FP is the caller's, it no longer points between SP and the CFA.
func (m *machine) hasPoppedFP(rules *table.Rules) bool {
	a := m.arch
	if saved, _ := rules.Reg(a.FP); a.Link != arch.None || saved != table.SavedAt(a.FP, 0) || rules.CFA.Kind != table.Value {
		return false
	}
	fp, known := m.regs.Get(a.FP)
	sp := m.sp()
	return known && sp.Known && m.cfa.Known && (fp < sp.Value || fp >= m.cfa.Value)
}
