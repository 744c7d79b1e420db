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

// Findings are the result of an audit. The lists are in address order.
type Findings struct {
	Disagreements []Disagreement
	// Missing is the code that has no stated row, without the padding around it.
	Missing []table.Range
	// CheckedBytes have both a stated row and one from the analysis.
	CheckedBytes uint64
}

// Disagreement is instructions at which a binary's rows do not say what its code does.
type Disagreement struct {
	table.Range
	About          string       // "cfa", "ra" or a register's name
	Stated, Actual *table.Rules // at the first instruction
	LeadIn         uint64       // a few instructions before Start, as far as they run on into it
}

// Audit analyses all of f's code, and finds where the stated rows cannot be
// right. Rules that differ but give the same value agree.
func Audit(ctx context.Context, f *objfile.File, stated *table.Builder) (*Findings, error) {
	p, err := analyse(ctx, f, stated, true)
	if p == nil {
		return &Findings{}, err
	}
	r := p.newReader()
	found := &Findings{Disagreements: r.disagreements()}
	for _, in := range p.regions {
		for gap := range stated.Gaps(in.Range) {
			if gap = r.withoutPadding(gap); gap.Start < gap.End {
				found.Missing = append(found.Missing, gap)
			}
		}
		for _, bucket := range in.pieces {
			for _, c := range bucket {
				if c.rules != nil {
					found.CheckedBytes += statedBytes(stated, table.Range{Start: c.start, End: c.end})
				}
			}
		}
	}
	return found, nil
}

func statedBytes(stated *table.Builder, r table.Range) uint64 {
	size := r.End - r.Start
	for gap := range stated.Gaps(r) {
		size -= gap.End - gap.Start
	}
	return size
}

// disagreements joins the disputes over single instructions into runs.
func (r *reader) disagreements() (joined []Disagreement) {
	slices.SortStableFunc(r.disputes, func(a, b Disagreement) int { return cmp.Compare(a.Start, b.Start) })
	for _, d := range r.disputes {
		owned := r.region(d.Start).pieceAt(d.Start)
		if owned.rules == nil {
			continue // another path to it disagreed
		}
		n := len(joined) - 1
		if n >= 0 && d.About == joined[n].About && r.marks(d.Start)&markEntry == 0 && d.Start <= r.skipPadding(joined[n].End) {
			joined[n].End = max(joined[n].End, d.End)
		} else if n < 0 || d.Start >= joined[n].End {
			d.LeadIn = r.leadIn(d.Start)
			joined = append(joined, d)
		}
	}
	return joined
}

// leadIn steps back over the instructions that the sweep found.
func (r *reader) leadIn(pc uint64) uint64 {
	const instructions, longest = 3, 15
	for at, n := pc-1, 0; n < instructions && pc-at <= longest && r.marks(pc)&markEntry == 0; at-- {
		if r.marks(at)&markStart == 0 {
			continue
		}
		if in := r.insn(at); in == nil || at+uint64(in.Len) != pc || in.Flow == lift.Jump || in.Flow == lift.Return || in.Flow == lift.Trap {
			break
		}
		pc, n = at, n+1
	}
	return pc
}

// withoutPadding trims both ends of a gap, which must lie in a region.
func (r *reader) withoutPadding(gap table.Range) (code table.Range) {
	for pc := gap.Start; pc < gap.End; {
		bytes := r.bytes(pc)[:gap.End-pc]
		if n := r.paddingAt(r.lift, bytes, pc); n > 0 {
			pc += uint64(n)
			continue
		}
		size := min(r.Align, gap.End-pc)
		if in := r.lift(bytes, pc); in != nil {
			size = uint64(in.Len)
			// Assemblers jump over a long stretch of padding.
			if in.Flow == lift.Jump && in.Via == lift.PC && pc+uint64(in.Offset) == gap.End && pc+size < gap.End &&
				r.marks(pc)&(markEntry|markTarget) == 0 && r.isAllPadding(r.lift, bytes[size:], pc+size) {
				break
			}
		}
		if code.End == 0 {
			code.Start = pc
		}
		pc += size
		code.End = pc
	}
	return code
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
	return append(found, Disagreement{Range: table.Range{Start: pc, End: next}, About: about, Stated: stated, Actual: f.rules})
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
