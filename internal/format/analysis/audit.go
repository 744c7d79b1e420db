package analysis

import (
	"cmp"
	"context"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/analysis/lift"
	"github.com/unwindd/unwindd/internal/objfile"
)

// Disagreement is instructions at which a binary's rows do not say what its code does.
type Disagreement struct {
	table.Range
	About          string // "cfa", "ra" or a register's name
	Stated, Actual *table.Rules
}

// Audit analyses all of f's code, and returns where the stated rows cannot be
// right, in order. Rules that differ but give the same value agree.
func Audit(ctx context.Context, f *objfile.File, stated *table.Builder) ([]Disagreement, error) {
	p, err := analyse(ctx, f, stated, true)
	if p == nil {
		return nil, err
	}
	found := slices.DeleteFunc(p.disputes, func(d Disagreement) bool { return p.regionAt(d.Start).pieceAt(d.Start).rules == nil })
	slices.SortStableFunc(found, func(a, b Disagreement) int { return cmp.Compare(a.Start, b.Start) })
	var joined []Disagreement
	for _, d := range found {
		if n := len(joined) - 1; n >= 0 && d.Start <= joined[n].End && d.About == joined[n].About {
			joined[n].End = max(joined[n].End, d.End)
		} else {
			joined = append(joined, d)
		}
	}
	return joined, nil
}

// audit compares the machine's state with the stated row of one instruction.
func (f *flow) audit(found []Disagreement, pc, next uint64) []Disagreement {
	stated := f.known.RulesAt(pc)
	if stated == nil || stated.RA.Kind == table.Undefined || stated.Flags&(table.Signal|table.StackSwitch) != 0 || f.m.outermost {
		return found
	}
	if _, switches := stated.Reg(f.arch.SP); switches && stated.CFA.Base != f.arch.SP {
		return found // it describes where it is going, as longjmp does
	}
	about := ""
	switch f.compareCFA(&f.m.state, stated.CFA, pc) {
	case differs:
		about = "cfa"
	case agrees:
		about = f.misplaced(stated)
	}
	if about == "" {
		return found
	}
	return append(found, Disagreement{table.Range{Start: pc, End: next}, about, stated, f.rules})
}

// misplaced names a value that is not where the stated rules look for it.
func (f *flow) misplaced(stated *table.Rules) string {
	if f.isElsewhere(f.ra, stated.RA) {
		return "ra"
	}
	for _, r := range f.preserved {
		rule, ok := stated.Reg(f.dwarf(r))
		if !ok && stated.Flags&table.OthersUnknown == 0 {
			rule = table.ValueOf(f.dwarf(r), 0)
		}
		if f.isElsewhere(r, rule) {
			return f.arch.RegName(f.dwarf(r))
		}
	}
	return ""
}

// isElsewhere is true only if r's original value is known to be in a slot. Once
// that is popped, compilers may leave its rule in force.
func (f *flow) isElsewhere(r lift.Reg, stated table.Rule) bool {
	m := &f.m
	if actual := f.find(&m.state, r); actual.Kind != table.Memory || actual.Base != arch.CFA {
		return false
	}
	switch {
	case stated.Kind == table.Memory && stated.Base == arch.CFA:
		return m.load(fromCFA(stated.Offset)) != originalOf(r)
	case stated == table.ValueOf(stated.Base, 0) && stated.Base < arch.Reg(lift.Temp):
		return m.regs[stated.Base] != originalOf(r)
	}
	return false
}
