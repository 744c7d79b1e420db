package analysis

import (
	"cmp"
	"context"
	"maps"
	"math/bits"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
)

// Hand-written assembly calls its own helpers by no ABI. It misaligns the stack, lets
// them overwrite preserved registers, and keeps its CFA or return address in a scratch
// register that they leave alone. At a call that shows such a sign, the callee is read to
// learn which registers it writes. A walk forgets scratch registers at each step, so the
// helper's rows must then name those that its caller's rows depend on.

const (
	maxHelperSteps = 1 << 14
	// A helper is read once and called often, so each call is charged for this part of the reading.
	helperStepShare  = 32
	maxCachedHelpers = 1 << 14
)

// regSet holds general registers, as bits.
type regSet uint64

func (s regSet) has(r lift.Reg) bool { return s&(1<<r) != 0 }

// helper is what a callee does, together with all that it calls directly.
type helper struct {
	writes, stores regSet
	// open says that it leads to code that was not read, and partial that the reading was cut short.
	open, partial bool
	returns       bool
	steps         int
}

// carried says that a caller's rows depend on scratch registers during a call.
type carried struct {
	callee uint64 // 0 for a call through a pointer
	regs   regSet
}

// readHelper passes each of a callee's instructions to visit, unless that is nil.
// With wholly false, it gives up as soon as the callee is known to be open.
func (r *reader) readHelper(entry uint64, wholly bool, visit func(pc, next uint64)) (h helper) {
	r.seen.reset()
	for paths := []uint64{entry}; len(paths) > 0; {
		pc := paths[len(paths)-1]
		paths = paths[:len(paths)-1]
		for r.seen.add(pc) {
			in := r.insn(pc)
			h.steps++
			if in == nil || h.steps > maxHelperSteps || h.open && !wholly {
				h.open, h.partial = true, true
				return h
			}
			next := pc + uint64(in.Len)
			if visit != nil {
				visit(pc, next)
			}
			h.include(in)
			if in.Flow == lift.Call && !r.pushes {
				h.writes |= 1 << r.ra
			}
			if in.Via == lift.PC && (in.Flow == lift.Call || in.Flow == lift.Jump || in.Flow == lift.Branch) {
				paths = append(paths, r.address(int64(pc)+in.Offset))
			}
			if in.Ends() {
				break
			}
			pc = next
		}
	}
	return h
}

func (h *helper) include(in *lift.Insn) {
	for _, op := range in.Ops {
		switch {
		case op.Dst >= lift.Temp || op.Kind == lift.Compare:
		case op.Kind == lift.Store:
			h.stores |= 1 << op.Dst
		default:
			h.writes |= 1 << op.Dst
		}
	}
	h.returns = h.returns || in.Flow == lift.Return
	h.open = h.open || in.Flow == lift.Syscall || in.Via != lift.PC && (in.Flow == lift.Call || in.Flow == lift.Jump)
}

// helperCall is how the call being run departs from the ABI. The zero value is the ABI's plain call.
type helperCall struct {
	keeps    regSet // scratch registers
	destroys regSet // preserved ones
	// closed says that all of the callee was read, and that it returns.
	closed bool
}

// prepareCall looks at a call before its row is derived, since that row must also hold while the callee runs.
func (f *flow) prepareCall(in *lift.Insn, pc uint64) {
	m := &f.m
	f.helperCall = helperCall{}
	if m.outermost || f.calleesPop || f.thumbBit != 0 || f.readsPC(in) {
		return
	}
	if d, ok := f.depths[pc]; ok {
		f.out.carried = append(f.out.carried, carried{f.directCallee(in, pc), d.counters() &^ regSet(f.kept)})
	}
	holders, needed := f.holdersOfFrame()
	counts := f.counts()
	if !needed && counts == 0 && !f.isMisaligned() && !m.odd && f.start.trust != retraced {
		return
	}
	callee, h := f.directCallee(in, pc), helper{open: true}
	if via := m.get(in.Via); callee == 0 && len(in.Ops) == 0 && f.isLabel(via) {
		callee = f.address(via.n)
	}
	unwritten := ^regSet(0)
	if !f.pushes {
		unwritten &^= 1 << f.ra
	}
	if callee != 0 { // All of an open one is read only if some register depends on it.
		h = f.helperAt(callee, (holders|counts)&unwritten != 0)
	}
	unwritten &^= h.writes
	survivors := holders & unwritten
	// Code that goes on counting after a call must know that the callee keeps the count.
	f.helperCall.keeps = counts & unwritten
	switch {
	case !h.open:
		f.helperCall = helperCall{keeps: unwritten, destroys: h.writes &^ h.stores &^ (1 << f.sp), closed: h.returns}
	case survivors&regSet(f.kept) != 0:
		survivors &= regSet(f.kept)
	// Code that has one copy left must know that its callee keeps it. The returns will tell.
	case bits.OnesCount64(uint64(survivors)) == 1 && !f.waryOfCallees:
		f.helperCall.keeps |= survivors | f.stackPointers()&unwritten
		f.out.reliesOnCallee = true
	default:
		return
	}
	if survivors == 0 {
		return
	}
	for r := range lift.Temp {
		if (holders &^ survivors).has(r) {
			m.regs[r], m.moved = value{}, true
		}
	}
	if c := (carried{callee, survivors &^ regSet(f.kept)}); c.regs != 0 && !slices.Contains(f.out.carried, c) {
		f.out.carried = append(f.out.carried, c)
	}
}

// directCallee returns 0 for a call through a pointer.
func (c *abi) directCallee(call *lift.Insn, pc uint64) uint64 {
	if call.Via != lift.PC {
		return 0
	}
	return c.address(int64(pc) + call.Offset)
}

// holdersOfFrame returns the registers with a copy of the CFA or the return address, if
// the rules take that from a register that the ABI lets a call change.
func (f *flow) holdersOfFrame() (holders regSet, needed bool) {
	rules := f.currentRules()
	if rules == nil {
		return 0, false
	}
	inScratch := func(rule table.Rule) bool {
		return rule.Kind == table.Value && rule.Base < arch.Reg(lift.Temp) && !f.isKept(lift.Reg(rule.Base))
	}
	cfa, ra := inScratch(rules.CFA), inScratch(rules.RA)
	for r := lift.Reg(0); r < lift.Temp && (cfa || ra); r++ {
		if v := f.m.regs[r]; cfa && v.isFromCFA() || ra && v == originalOf(f.ra) {
			holders |= 1 << r
		}
	}
	return holders, holders != 0
}

// stackPointers returns the registers from which code might restore SP, while SP itself gives the CFA.
func (f *flow) stackPointers() (regs regSet) {
	for r := range lift.Temp {
		if f.m.regs[r].isFromCFA() && f.m.regs[f.sp].isFromCFA() {
			regs |= 1 << r
		}
	}
	return regs
}

func (f *flow) isMisaligned() bool {
	sp := f.m.regs[f.sp]
	return f.pushes && !f.calleesPop && sp.isFromCFA() && sp.n%callAlignment != 0
}

type helperKey struct {
	entry  uint64
	wholly bool
}

// secondReader has another lifter than the flow's own, whose instruction may still be in use.
func (f *flow) secondReader() *reader {
	if f.second.program == nil {
		f.second = f.newReader()
	}
	return &f.second
}

func (f *flow) helperAt(entry uint64, wholly bool) helper {
	key := helperKey{entry, wholly}
	h, ok := f.helpers[key]
	if !ok {
		h = f.secondReader().readHelper(entry, wholly, nil)
		if len(f.helpers) == maxCachedHelpers {
			clear(f.helpers)
		}
		f.helpers[key] = h
	}
	f.out.steps += h.steps / helperStepShare
	return h
}

// nameCarriedRegisters adds to the helpers' rows the scratch registers that their callers depend on.
func (p *program) nameCarriedRegisters(ctx context.Context) {
	if len(p.carried) == 0 {
		return
	}
	r := p.newReader()
	byCallee := map[uint64]regSet{}
	for _, c := range p.carried {
		byCallee[c.callee] |= c.regs
	}
	variants := map[carryingRules]*table.Rules{}
	stepsLeft := spareAtLeast + 4*p.spareSteps
	var runs []table.Range
	name := func(entry uint64, regs regSet, mayBeOpen bool) helper {
		runs = runs[:0]
		h := r.readHelper(entry, mayBeOpen, func(pc, next uint64) {
			if n := len(runs); n > 0 && runs[n-1].End == pc && r.region(pc) == r.region(pc-1) {
				runs[n-1].End = next
			} else {
				runs = append(runs, table.Range{Start: pc, End: next})
			}
		})
		stepsLeft -= h.steps
		regs &^= h.writes
		if h.partial || h.open && !mayBeOpen {
			return h
		}
		for _, run := range runs {
			if in := r.region(run.Start); in != nil {
				in.addUnchanged(run, regs, variants)
			}
		}
		return h
	}
	throughPointers := byCallee[0]
	for _, callee := range slices.Sorted(maps.Keys(byCallee)) {
		if callee != 0 && stepsLeft > 0 && ctx.Err() == nil && name(callee, byCallee[callee], true).open {
			throughPointers |= byCallee[callee]
		}
	}
	for _, in := range p.regions {
		for entry := range in.marked(in.Range, markPointed) {
			if throughPointers == 0 || stepsLeft <= 0 || ctx.Err() != nil {
				return
			}
			name(entry, throughPointers, false)
		}
	}
}

type carryingRules struct {
	rules *table.Rules
	regs  regSet
}

// addUnchanged gives the pieces in some code a rule for each of the registers, which no path from there to a return writes.
func (r *region) addUnchanged(code table.Range, regs regSet, variants map[carryingRules]*table.Rules) {
	for at := code.Start; at < min(code.End, r.End); {
		c, isClaimed := r.nextPiece(at)
		c.start, c.end = at, min(c.end, code.End)
		at = c.end
		if !isClaimed {
			continue
		}
		key := carryingRules{c.rules, regs}
		rules, ok := variants[key]
		if !ok {
			r.catalog.memory.spend(mapEntryBytes)
			rules = r.catalog.kept(withUnchanged(c.rules, regs))
			variants[key] = rules
		}
		if rules != c.rules {
			c.rules = rules
			r.put(c)
		}
	}
}

func withUnchanged(rules *table.Rules, regs regSet) *table.Rules {
	if regs == 0 || rules == nil || rules.Source != table.SourceAnalysis || rules.RA.Kind == table.Undefined {
		return rules
	}
	more := *rules
	more.Regs = slices.Clone(rules.Regs)
	for r := range lift.Temp {
		if _, isNamed := rules.Reg(arch.Reg(r)); regs.has(r) && !isNamed {
			more.Regs = append(more.Regs, table.RegRule{Reg: arch.Reg(r), Rule: table.ValueOf(arch.Reg(r), 0)})
		}
	}
	slices.SortFunc(more.Regs, func(a, b table.RegRule) int { return cmp.Compare(a.Reg, b.Reg) })
	return &more
}
