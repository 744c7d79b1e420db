package ia64

import (
	"strconv"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// item is a value that descriptors can say is saved.
type item uint8

// The last eleven are in the order in which X descriptors number them.
const (
	itemR4       item = 0  // r4-r7
	itemB1       item = 4  // b1-b5
	itemF2       item = 9  // f2-f5
	itemF16      item = 13 // f16-f31
	itemPR       item = 29
	itemPSP      item = 30 // the previous SP, which is the CFA
	itemPriUNaT  item = 31
	itemRP       item = 32
	itemBSP      item = 33
	itemBSPStore item = 34
	itemRNaT     item = 35
	itemUNaT     item = 36
	itemFPSR     item = 37
	itemPFS      item = 38
	itemLC       item = 39
	itemCount    item = 40
)

func register(name string) arch.Reg {
	r, _ := arch.IA64.ParseReg(name)
	return r
}

var (
	r0, f0, b0    = register("r0"), register("f0"), register("b0")
	pr, cfm, pfs  = register("pr"), register("cfm"), register("ar.pfs")
	itemRegisters = listItemRegisters()
)

func listItemRegisters() []arch.Reg {
	var regs []arch.Reg
	for _, bank := range []struct {
		prefix      string
		first, last int
	}{{"r", 4, 7}, {"b", 1, 5}, {"f", 2, 5}, {"f", 16, 31}} {
		for n := bank.first; n <= bank.last; n++ {
			regs = append(regs, register(bank.prefix+strconv.Itoa(n)))
		}
	}
	for _, name := range []string{"pr", "r12", "priunat", "b0", "ar.bsp", "ar.bspstore", "ar.rnat", "ar.unat", "ar.fpsr", "ar.pfs", "ar.lc"} {
		regs = append(regs, register(name))
	}
	return regs
}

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

func (l *location) predicates() (n int) {
	for ; l != nil && l.predicate != 0; l = l.otherwise {
		n++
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
