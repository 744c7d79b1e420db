package pdata

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// place is an address, as a register of the callee plus an offset.
type place struct {
	base   arch.Reg // arch.None if the address cannot be known
	offset int64
}

func (p place) plus(n int64) place { return place{p.base, p.offset + n} }

// frame is a virtual unwind in progress.
type frame struct {
	sp    place
	saved []table.RegRule // a later rule for a register replaces an earlier one
	flags table.Flags
	// If a frame that the system pushed has been met, it holds the caller's SP and PC.
	interrupted bool
	spAt, pcAt  place
}

func newFrame(a *arch.Arch) frame { return frame{sp: place{a.SP, 0}} }

func (f *frame) restore(r arch.Reg, from place) {
	rule := table.SavedAt(from.base, from.offset)
	if from.base == arch.None {
		rule = table.Rule{}
	}
	f.saved = append(f.saved, table.RegRule{Reg: r, Rule: rule})
}

// register returns a frame pointer's value, which is lost once it has been restored.
func (f *frame) register(r arch.Reg) place {
	for _, s := range f.saved {
		if s.Reg == r {
			return place{base: arch.None}
		}
	}
	return place{r, 0}
}

// resume takes the caller's SP and PC from the stack.
func (f *frame) resume(spOffset, pcOffset int64) {
	f.interrupted, f.spAt, f.pcAt = true, f.sp.plus(spOffset), f.sp.plus(pcOffset)
	f.flags |= table.Signal
	f.sp.base = arch.None
}

// rules ends the unwind with a return, and reports whether the caller can be found.
func (f *frame) rules(a *arch.Arch, rules *table.Rules) bool {
	*rules = table.Rules{Source: table.SourcePEPdata, Flags: f.flags, Regs: rules.Regs[:0]}
	switch {
	case f.interrupted:
		rules.CFA, rules.RA = table.SavedAt(f.spAt.base, f.spAt.offset), table.SavedAt(f.pcAt.base, f.pcAt.offset)
		if a.Link != arch.None {
			rules.Set(a.Link, table.ValueOf(a.Link, 0))
		}
	case a.Link == arch.None:
		rules.CFA, rules.RA = table.ValueOf(f.sp.base, f.sp.offset+8), table.SavedAt(arch.CFA, -8)
	default:
		rules.CFA, rules.RA = table.ValueOf(f.sp.base, f.sp.offset), table.ValueOf(a.Link, 0)
	}
	for _, s := range f.saved {
		if !f.interrupted && s.Kind == table.Memory && s.Base == rules.CFA.Base {
			s.Rule = table.SavedAt(arch.CFA, s.Offset-rules.CFA.Offset)
		}
		if s.Reg == a.Link && !f.interrupted {
			rules.RA = s.Rule
		} else {
			rules.Set(s.Reg, s.Rule)
		}
	}
	return rules.CFA.Base != arch.None && rules.RA.Kind != table.Undefined
}
