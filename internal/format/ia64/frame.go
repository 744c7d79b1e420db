package ia64

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// frame is all that is known at one slot.
type frame struct {
	saves      *saves
	spRestored bool  // an epilogue has popped the memory frame
	link       uint8 // the branch register in which the return address came
	signal     bool  // Linux's signal trampoline
}

// fill overwrites rules with the frame's.
func (f *frame) fill(rules *table.Rules) {
	link := b0 + arch.Reg(f.link)
	*rules = table.Rules{Source: table.SourceIA64, Regs: rules.Regs[:0]}
	for i, l := range f.saves {
		if f.spRestored {
			if l = l.offStack(); item(i) == itemPSP {
				l = nil
			}
		}
		switch reg := itemRegisters[i]; {
		case item(i) == itemPSP:
			rules.CFA = l.toRule(reg)
		case item(i) == itemRP:
			rules.RA = l.toRule(link)
		case l != nil:
			rules.Set(reg, l.toRule(reg))
		}
	}
	if link != b0 {
		rules.Set(link, table.Rule{Kind: table.Undefined})
		if f.saves[itemPFS] == nil { // so there has been no call to overwrite b0
			rules.Set(b0, table.ValueOf(b0, 0))
		}
	}
	if f.signal {
		addSignalContext(rules)
	}
}

// Offsets in Linux's signal frame, from SP, and in its struct sigcontext.
const (
	contextPointer = scratchSize + 16
	contextPFS     = 112
	contextB0      = 136
)

// addSignalContext adds what descriptors cannot say. The trampoline's name the
// interrupted IP and frame marker as if they were rp and ar.pfs.
func addSignalContext(rules *table.Rules) {
	inContext := func(offset int64) table.Rule {
		address := dwarfexpr.Expr("").Reg(uint16(arch.IA64.SP), contextPointer).Op(dwarfexpr.OpDeref).Add(offset)
		return table.Rule{Kind: table.MemoryExpr, Expr: string(address)}
	}
	marker, _ := rules.Reg(pfs)
	rules.Flags |= table.Signal
	rules.Set(cfm, marker)
	rules.Set(pfs, inContext(contextPFS))
	rules.Set(b0, inContext(contextB0))
}
