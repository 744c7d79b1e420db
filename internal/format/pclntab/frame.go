package pclntab

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// frame says where a caller's values are at one instruction. Its rules use
// arch.CFA for SP as it was on entry, which is the CFA only on some architectures.
// The zero value is a caller that cannot be found.
type frame struct {
	entrySP      table.Rule
	ra, fp, link table.Rule
}

func live(r arch.Reg) table.Rule { return table.ValueOf(r, 0) }

func onStack(offset int64) table.Rule { return table.SavedAt(arch.CFA, offset) }

func (f *frame) rules(a *abi, r role) *table.Rules {
	rules := &table.Rules{Source: table.SourceGoPclntab, Flags: table.OthersUnknown}
	if f.entrySP.Kind == table.Undefined || f.ra.Kind == table.Undefined {
		rules.CFA = live(a.SP)
		if r != root {
			rules.Flags |= table.StackSwitch
		}
		return rules
	}
	toCFA := -a.CallerSP
	if !a.hasLink() {
		toCFA += int64(a.WordSize)
	}
	if r == injectedCall {
		toCFA += a.injected
		rules.Flags |= table.Signal
	}
	if rules.CFA = f.entrySP; rules.CFA.Kind == table.ValueExpr {
		rules.CFA.Expr = string(dwarfexpr.Expr(rules.CFA.Expr).Add(toCFA))
	} else {
		rules.CFA.Offset += toCFA
	}
	if rules.CFA.Kind != table.Value || rules.CFA.Base != a.SP {
		rules.Flags |= table.StackSwitch
	}
	fromCFA := func(rule table.Rule) table.Rule {
		if rule.Base == arch.CFA {
			rule.Offset -= toCFA
		}
		return rule
	}
	rules.RA = fromCFA(f.ra)
	if f.fp.Kind != table.Undefined {
		rules.Set(a.FP, fromCFA(f.fp))
	}
	if f.link.Kind != table.Undefined {
		rules.Set(a.Link, fromCFA(f.link))
	}
	return rules
}
