package analysis

import (
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
)

// Some formats give one row for a whole function, which is true at its calls but
// not in its prologue or epilogues. Their code is analysed as if it had no rows.
var trueAtCallsOnly = []table.Source{table.SourceARMExidx, table.SourceCompactUnwind}

// isTrueAtCallsOnly adds Apple's DWARF and symbol files, which leave out epilogues and, on arm64,
// the steps of prologues. It adds DWARF on 32-bit Arm too, where Clang describes no epilogues.
// Rules that no compiler writes are taken as meant.
func (p *program) isTrueAtCallsOnly(rules *table.Rules) bool {
	isDWARF := rules.Source == table.SourceEHFrame || rules.Source == table.SourceDebugFrame
	if p.image.file.MachO != nil && (isDWARF || rules.Source == table.SourceBreakpad) || p.thumbBit != 0 && isDWARF {
		return rules.CFA.Kind == table.Value && rules.RA.Kind != table.Undefined && rules.Flags&table.Signal == 0
	}
	return slices.Contains(trueAtCallsOnly, rules.Source) && rules.Flags&table.Signal == 0
}

// hasEHABIRow tells an audit that the stated row claims nothing but at a call.
func (p *program) hasEHABIRow(pc uint64) bool {
	if p.thumbBit == 0 {
		return false
	}
	rules := p.known.RulesAt(pc)
	return rules != nil && rules.Source == table.SourceARMExidx
}

// inexact returns the parts of code that have no rows, or only such ones.
func (p *program) inexact(code table.Range) []table.Range {
	hasArmDWARF := p.thumbBit != 0 && (p.known.Has(table.SourceEHFrame) || p.known.Has(table.SourceDebugFrame))
	if p.image.file.MachO == nil && !hasArmDWARF && !slices.ContainsFunc(trueAtCallsOnly, p.known.Has) {
		return p.gaps(code)
	}
	p.correcting = true
	var parts []table.Range
	at := code.Start
	for row := range p.known.Rows(code) {
		if !p.isTrueAtCallsOnly(row.Rules) {
			parts, at = append(parts, table.Range{Start: at, End: row.Start}), row.End
		}
	}
	parts = append(parts, table.Range{Start: at, End: code.End})
	return slices.DeleteFunc(parts, func(r table.Range) bool { return r.Start == r.End })
}

// correct returns the stated rules if they hold at an instruction, else those of the state.
func (f *flow) correct(in *lift.Insn, pc uint64) *table.Rules {
	stated := f.known.RulesAt(pc)
	switch {
	case stated == nil || f.m.outermost:
		return f.rules
	case in.Flow == lift.Call && f.rules != nil && f.holdsAtCall(stated):
		if f.out.confirmed = true; f.out.body.rules == nil { // unlike the state's rules, these place FP
			f.out.body = frame{stated, f.m.regs[f.sp]}
		}
		return stated
	case in.Flow == lift.Call && f.start.trust != trusted && f.compareCFA(&f.m.state, stated.CFA, pc) == differs:
		f.mismatch(frame{rules: stated})
	case f.rules == nil && f.fork.predicate != 0 && in.Flow != lift.Call:
		return undecided
	case f.rules == nil && f.image.file.MachO != nil: // withdrawUnfollowed decides.
		return nil
	// Clang does not save LR in a function that neither returns nor throws, and its CFI still points there.
	case f.rules == nil && stated.RA == table.ValueOf(f.arch.Link, 0) && !f.isAt(f.ra, stated.RA):
		return undecided
	case f.rules == nil || f.holds(stated):
		return stated
	}
	return f.rules
}

// straddlesEntry shows that an instruction is data, such as the jump tables that
// Apple's compiler puts after a function. Rows for it would undo the next one's.
func (r *region) straddlesEntry(pc uint64, in *lift.Insn) bool {
	return r.hasAny(table.Range{Start: pc + 1, End: pc + uint64(in.Len)}, markNamed)
}

// holdsAtCall is false for a call that is part of a prologue, such as a stack probe's.
func (f *flow) holdsAtCall(stated *table.Rules) bool {
	return f.compareCFA(&f.m.state, stated.CFA, f.m.pc) == agrees && f.isAt(f.ra, stated.RA)
}

// holds reports whether every stated rule is true in the machine's state. A save
// is believed if the analysis has lost track of the register.
func (f *flow) holds(stated *table.Rules) bool {
	// The answer lasts until the frame moves, unless it depends on another register than SP or FP.
	if base := stated.CFA.Base; stated != f.judged || base != f.arch.SP && base != f.arch.FP {
		f.judged, f.judgedTrue = stated, f.judge(stated)
	}
	return f.judgedTrue
}

func (f *flow) judge(stated *table.Rules) bool {
	if !f.holdsAtCall(stated) {
		return false
	}
	for _, r := range f.preserved {
		if rule, ok := f.statedRule(stated, r); ok && !f.isAt(r, rule) && (rule.Kind != table.Memory || f.find(&f.m.state, r).Kind != table.Undefined) {
			return false
		}
	}
	return true
}

// statedRule returns what rules say of r, by a rule or by their silence.
func (c *abi) statedRule(rules *table.Rules, r lift.Reg) (table.Rule, bool) {
	if r == c.ra {
		return rules.RA, true
	}
	if rule, ok := rules.Reg(c.dwarf(r)); ok {
		return rule, true
	}
	return table.ValueOf(c.dwarf(r), 0), rules.Flags&table.OthersUnknown == 0
}

// isAt reports whether a rule finds the original value of r.
func (f *flow) isAt(r lift.Reg, rule table.Rule) bool {
	m := &f.m
	switch {
	case rule.Kind == table.Memory && rule.Base == arch.CFA:
		return m.load(fromCFA(rule.Offset)) == originalOf(r)
	case rule != table.ValueOf(rule.Base, 0):
		return false
	case rule.Base < arch.Reg(lift.Temp):
		return m.regs[rule.Base] == originalOf(r)
	}
	return r >= lift.Float && !m.isSaved(originalOf(r))
}
