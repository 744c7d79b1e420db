package ia64

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// location is where an item is. It never changes, so states share it. nil is
// the item's own register.
type location struct {
	rule *table.Rule // nil: the item's own register
	// With a predicate other than p0, rule holds only while that is set.
	predicate uint8
	otherwise *location
}

// saves is the state that prologues push and labels name.
type saves [itemCount]*location

func inRegister(r arch.Reg) *table.Rule { return new(table.ValueOf(r, 0)) }

func inGeneral(n uint8) *table.Rule { return inRegister(r0 + arch.Reg(n)) }

func atSP(offset uint64) *table.Rule { return new(table.SavedAt(arch.IA64.SP, 4*int64(offset))) }

// The 16 bytes above the previous SP are the callee's to use, and offsets count down from their top.
const scratchSize = 16

func atPSP(offset uint64) *table.Rule {
	return new(table.SavedAt(arch.CFA, scratchSize-4*int64(offset)))
}

// moved returns the location after a save or, with a nil rule, a restore.
func (l *location) moved(rule *table.Rule, predicate uint8) *location {
	var otherwise *location
	if predicate != 0 {
		otherwise = l.without(predicate)
	}
	if rule == nil && otherwise == nil {
		return nil
	}
	return &location{rule, predicate, otherwise}
}

// without drops the case of a predicate, which a newer one hides.
func (l *location) without(predicate uint8) *location {
	switch {
	case l == nil || l.predicate == 0:
		return l
	case l.predicate == predicate:
		return l.otherwise
	}
	return &location{l.rule, l.predicate, l.otherwise.without(predicate)}
}

func (s *saves) predicated() (n int) {
	for _, l := range s {
		for ; l != nil && l.predicate != 0; l = l.otherwise {
			n++
		}
	}
	return n
}

// offStack returns the location once the memory frame is gone: what was saved
// in it has been loaded back by then.
func (l *location) offStack() *location {
	if l == nil {
		return nil
	}
	rule := l.rule
	if rule != nil && rule.Kind == table.Memory && (rule.Base != arch.CFA || rule.Offset <= scratchSize) {
		rule = nil
	}
	return l.otherwise.offStack().moved(rule, l.predicate)
}

// toRule takes home to be the item's own register.
func (l *location) toRule(home arch.Reg) table.Rule {
	switch {
	case l == nil:
		return table.ValueOf(home, 0)
	case l.predicate != 0 && l.alwaysInMemory():
		return table.Rule{Kind: table.MemoryExpr, Expr: string(l.expr(home, false))}
	case l.predicate != 0:
		return table.Rule{Kind: table.ValueExpr, Expr: string(l.expr(home, true))}
	case *l.rule == table.ValueOf(r0, 0): // how start-up code says that it has no caller
		return table.Rule{Kind: table.Undefined}
	}
	return *l.rule
}

func (l *location) alwaysInMemory() bool {
	return l != nil && l.rule != nil && l.rule.Kind == table.Memory && (l.predicate == 0 || l.otherwise.alwaysInMemory())
}

// expr computes the item's address or, with load, its value.
func (l *location) expr(home arch.Reg, load bool) (x dwarfexpr.Expr) {
	switch {
	case l == nil || l.rule == nil:
		x = x.Reg(uint16(home), 0)
	case l.rule.Base == arch.CFA:
		x = x.Op(dwarfexpr.OpCallFrameCFA).Add(l.rule.Offset)
	case l.rule.Base == r0:
		x = x.Const(0)
	default:
		x = x.Reg(uint16(l.rule.Base), l.rule.Offset)
	}
	if l == nil {
		return x
	}
	if load && l.rule != nil && l.rule.Kind == table.Memory {
		x = x.Op(dwarfexpr.OpDeref)
	}
	if l.predicate == 0 {
		return x
	}
	isSet := dwarfexpr.Expr("").Reg(uint16(pr), 0).Const(int64(l.predicate)).Op(dwarfexpr.OpShr).Const(1).Op(dwarfexpr.OpAnd)
	return isSet.If(x, l.otherwise.expr(home, load))
}
