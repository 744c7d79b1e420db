package dwarfcfi

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// These turn an expression into the simplest rule that means the same.

func recognise(a *arch.Arch, expr string) dwarfexpr.Form {
	return dwarfexpr.Machine{WordSize: a.WordSize}.Recognise(expr)
}

// cfaRule leaves a plain sum as an expression, so that a dump shows what the
// producer wrote: one that wanted reg+N had DW_CFA_def_cfa for it.
func cfaRule(a *arch.Arch, expr string) table.Rule {
	f, word := recognise(a, expr), int64(a.WordSize)
	switch {
	case f.Shape == dwarfexpr.Stepped && arch.Reg(f.Reg) == a.SP && arch.Reg(f.Counter) == a.PC && f.Offset == word && f.Step == word:
		return table.Rule{Kind: table.PLT, Offset: f.Threshold}
	case f.Shape == dwarfexpr.Load:
		return table.SavedAt(arch.Reg(f.Reg), f.Offset)
	}
	return table.Rule{Kind: table.ValueExpr, Expr: expr}
}

func addressRule(a *arch.Arch, expr string) table.Rule {
	if f := recognise(a, expr); f.Shape == dwarfexpr.Sum {
		return table.SavedAt(arch.Reg(f.Reg), f.Offset)
	}
	return table.Rule{Kind: table.MemoryExpr, Expr: expr}
}

func valueRule(a *arch.Arch, expr string) table.Rule {
	switch f := recognise(a, expr); f.Shape {
	case dwarfexpr.Sum:
		return table.ValueOf(arch.Reg(f.Reg), f.Offset)
	case dwarfexpr.Load:
		return table.SavedAt(arch.Reg(f.Reg), f.Offset)
	}
	return table.Rule{Kind: table.ValueExpr, Expr: expr}
}
