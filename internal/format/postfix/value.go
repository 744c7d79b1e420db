package postfix

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// Value is what a program computes, in terms of the callee's registers and
// memory. It keeps the constant part aside, so that most values turn out to be
// plain rules.
type Value struct {
	term   dwarfexpr.Expr // empty in a constant
	offset int64
	reg    arch.Reg // if term is just that register, else arch.None
	from   *Value   // if term is just the word at this address
}

// Const returns a number.
func Const(n int64) Value { return Value{offset: n, reg: arch.None} }

// Register returns a register of the callee, or the CFA.
func Register(r arch.Reg) Value {
	if r == arch.CFA {
		return Value{term: dwarfexpr.Expr("").Op(dwarfexpr.OpCallFrameCFA), reg: r}
	}
	return Value{term: dwarfexpr.Expr("").Reg(uint16(r), 0), reg: r}
}

// Plus returns v + w.
func (v Value) Plus(w Value) Value {
	if v.term == "" {
		v, w = w, v
	}
	if w.term != "" {
		v = Value{term: (v.term + w.term).Op(dwarfexpr.OpPlus), offset: v.offset, reg: arch.None}
	}
	v.offset += w.offset
	return v
}

// Load returns the word in memory at v.
func (v Value) Load() Value {
	return Value{term: v.expr().Op(dwarfexpr.OpDeref), reg: arch.None, from: &v}
}

func (v Value) combine(w Value, ops ...dwarfexpr.Op) Value {
	return Value{term: (v.expr() + w.expr()).Op(ops...), reg: arch.None}
}

func (v Value) expr() dwarfexpr.Expr {
	switch {
	case v.term == "":
		return v.term.Const(v.offset)
	case v.reg < arch.None:
		return dwarfexpr.Expr("").Reg(uint16(v.reg), v.offset)
	}
	return v.term.Add(v.offset)
}

// Rule returns the plainest rule for v on a.
func (v Value) Rule(a *arch.Arch) table.Rule {
	plain, general := table.Value, table.ValueExpr
	if v.from != nil && v.offset == 0 {
		v, plain, general = *v.from, table.Memory, table.MemoryExpr
	}
	if v.reg == arch.None {
		return table.Rule{Kind: general, Expr: string(v.expr())}
	}
	if a.WordSize == 4 {
		v.offset = int64(int32(v.offset)) // some writers print -4 as 4294967292
	}
	return table.Rule{Kind: plain, Base: v.reg, Offset: v.offset}
}

// FromCFA restates v, or the address that it is loaded from, as an offset from
// the CFA if it is a fixed distance from cfa.
func (v Value) FromCFA(cfa Value) Value {
	switch {
	case v.term == cfa.term:
		return Register(arch.CFA).Plus(Const(v.offset - cfa.offset))
	case v.from != nil && v.from.term == cfa.term:
		return v.from.FromCFA(cfa).Load().Plus(Const(v.offset))
	}
	return v
}
