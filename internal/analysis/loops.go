package analysis

import (
	"maps"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// x86 assembly may push in one loop what it pops in another, with no frame pointer, as
// dav1d does to transpose a block. The depth of the frame then depends on the loops'
// counters. It is worked out backward from the returns, on the supposition that each
// counter runs exactly to its end. The result is believed only if it gives the depth
// that the code has as it enters the first loop.

const (
	maxLoopSteps  = 4096
	maxLoopPasses = 3
	maxLoopTries  = 16 // for one function
	x86Registers  = 16
)

// depth is the CFA less SP: n plus a multiple of each register, modulo 2^32.
type depth struct {
	n     int32
	times [x86Registers]int32
}

func (d depth) counters() (regs regSet) {
	for r, k := range d.times {
		if k != 0 {
			regs |= 1 << r
		}
	}
	return regs
}

func (d depth) rule(c *abi) table.Rule {
	expr := dwarfexpr.Expr("").Const(int64(d.n))
	for r, k := range d.times {
		if k != 0 {
			expr = expr.Reg(uint16(r), 0).Const(int64(k)).Op(dwarfexpr.OpMul).Op(dwarfexpr.OpPlus)
		}
	}
	expr = expr.Const(1<<32-1).Op(dwarfexpr.OpAnd).Reg(uint16(c.arch.SP), 0).Op(dwarfexpr.OpPlus)
	return table.Rule{Kind: table.ValueExpr, Expr: string(expr)}
}

// before returns the depth before an instruction that leaves d, and whether that can be told.
func (d depth) before(c *abi, in *lift.Insn) (depth, bool) {
	for _, op := range slices.Backward(in.Ops) {
		switch {
		case op.Kind == lift.Store || op.Kind == lift.Compare || op.Dst >= x86Registers:
		case op.Dst == c.sp && isIncrement(op):
			d.n += int32(op.Imm)
		case op.Dst == c.sp:
			return d, false
		case d.times[op.Dst] == 0:
		case op.Kind == lift.Set && op.B == lift.None && op.A < x86Registers && op.A != c.sp:
			k := d.times[op.Dst]
			d.times[op.Dst] = 0
			d.times[op.A] += k
			d.n += k * int32(op.Imm)
		default:
			return d, false
		}
	}
	return d, true
}

func isIncrement(op lift.Op) bool { return op.Kind == lift.Set && op.A == op.Dst && op.B == lift.None }

// differsByCounter reports whether other is d with a fixed value in place of one register.
func (d depth) differsByCounter(other depth) bool {
	for r, k := range d.times {
		if k != 0 && other.times[r] == 0 {
			d.times[r] = 0
			return d.times == other.times && (d.n-other.n)%k == 0
		}
	}
	return false
}

// loops is the code from the head of a loop that moves SP to the returns.
type loops struct {
	*flow
	code   map[uint64]*lift.Insn
	order  []uint64
	depths map[uint64]depth
}

// explainCountedLoop is called at a branch back to top, when an instruction since then has moved SP.
// It catches a loop on its first turn, before a wrong SP is taken to the code after it.
func (f *flow) explainCountedLoop(top uint64) {
	const shortLoop = 256
	m := &f.m
	counted := f.counts() != 0
	followsCall := m.pc-top <= shortLoop && m.lastCall.address >= max(top, f.node.address) && m.lastCall.address < m.pc
	if !counted && !followsCall || f.netMove(top, m.pc) == 0 {
		return
	}
	// Only the call leads to this branch, so it returns. Blaming it for the next turn's
	// other SP would leave the loop with the rows of its first turn.
	if followsCall {
		m.lastCall = callSite{}
	}
	if counted && f.explainDrift(m.pc, &m.state) {
		f.applyDepth(m.pc)
	}
}

// counts returns the registers that may be counting up to 0. Small positive numbers
// are not followed beyond a block, and the first two registers take a call's result.
func (f *flow) counts() (regs regSet) {
	const maxTurns, firstCounter = 256, 2
	for r := firstCounter; r < x86Registers && f.pushes; r++ {
		if v := f.m.regs[r]; v.kind == constant && v.n < -1 && v.n >= -maxTurns {
			regs |= 1 << r
		}
	}
	return regs
}

// netMove adds up what the instructions of a range add to SP.
func (f *flow) netMove(pc, end uint64) (moved int64) {
	for pc < end {
		f.out.steps++
		in := f.insn(pc)
		if in == nil {
			return 0
		}
		for _, op := range in.Ops {
			if op.Dst == f.sp && isIncrement(op) {
				moved += op.Imm
			}
		}
		pc += uint64(in.Len)
	}
	return moved
}

// explainDrift reports whether it found the depths from head on, a place in a loop
// that moves SP. entered is the state in which the code first came there.
func (f *flow) explainDrift(head uint64, entered *state) bool {
	if !f.pushes || f.calleesPop || !entered.regs[f.sp].isFromCFA() || f.loopTries == maxLoopTries {
		return false
	}
	f.loopTries++
	l := loops{flow: f, code: map[uint64]*lift.Insn{}, depths: map[uint64]depth{}}
	if !l.read(head) {
		return false
	}
	for range maxLoopPasses {
		for i, pc := range slices.Backward(l.order) {
			if d, ok := l.depthAt(i); ok {
				l.depths[pc] = d
			}
		}
	}
	// A counter is a constant, or else those of the loops that push and that pop start as copies of one number.
	first := l.depths[head]
	n, others := first.n, int32(0)
	for r, k := range first.times {
		if v := entered.regs[r]; v.kind == constant {
			n += k * int32(v.n)
		} else {
			others += k
		}
	}
	if first.counters() == 0 || others != 0 || int64(n) != -entered.regs[f.sp].n || !l.isConsistent() {
		return false
	}
	if f.depths == nil {
		f.depths = map[uint64]depth{}
	}
	maps.Copy(f.depths, l.depths)
	return true
}

func (l *loops) read(head uint64) bool {
	r := l.secondReader()
	for paths := []uint64{head}; len(paths) > 0; {
		pc := paths[len(paths)-1]
		paths = paths[:len(paths)-1]
		if l.code[pc] != nil {
			continue
		}
		l.out.steps++
		in := r.insn(pc)
		if in == nil || len(l.code) == maxLoopSteps {
			return false
		}
		kept := *in
		kept.Ops = slices.Clone(in.Ops)
		l.code[pc] = &kept
		paths = append(paths, l.successors(pc)...)
	}
	l.order = slices.Sorted(maps.Keys(l.code))
	return true
}

func (l *loops) successors(pc uint64) (next []uint64) {
	in := l.code[pc]
	if !in.Ends() {
		next = append(next, pc+uint64(in.Len))
	}
	if in.Via == lift.PC && (in.Flow == lift.Branch || in.Flow == lift.Jump) {
		next = append(next, l.address(int64(pc)+in.Offset))
	}
	return next
}

// depthAt returns the depth before the i-th instruction, from what is known of its successors.
func (l *loops) depthAt(i int) (after depth, known bool) {
	pc := l.order[i]
	in := l.code[pc]
	if in.Flow == lift.Return {
		return depth{n: int32(l.word)}, true
	}
	if in.Flow == lift.Branch && in.Offset < 0 {
		if d, ok := l.depthAtLoopEnd(i); ok {
			return d, true
		}
	}
	// On the other side of a branch, a counter has some fixed value.
	for _, next := range l.successors(pc) {
		if d, ok := l.depths[next]; ok && (!known || d.counters()&^after.counters() != 0) {
			after, known = d, true
		}
	}
	if !known {
		return after, false
	}
	return after.before(l.abi, in)
}

// depthAtLoopEnd adds to the depth after a counted loop what its remaining turns will do to SP.
func (l *loops) depthAtLoopEnd(i int) (depth, bool) {
	pc := l.order[i]
	branch := l.code[pc]
	d, ok := l.depths[pc+uint64(branch.Len)]
	top := l.address(int64(pc) + branch.Offset)
	// The count sets the flags, and only stores and moves may come after it.
	count := lift.Op{Kind: lift.Store}
	for j := i - 1; j >= 0 && l.order[j] >= top && count.Kind == lift.Store; j-- {
		l.out.steps++
		if ops := l.code[l.order[j]].Ops; len(ops) > 0 && (ops[0].Kind != lift.Set || ops[0].A == ops[0].Dst) {
			count = ops[len(ops)-1]
		}
	}
	if !ok || !isIncrement(count) || count.Dst == l.sp || count.Dst >= x86Registers || int32(count.Imm) == 0 {
		return d, false
	}
	moved := int32(l.netMove(top, pc))
	step := -int32(count.Imm)
	if moved == 0 || moved%step != 0 {
		return d, false
	}
	d.times[count.Dst] += moved / step
	if l.isTakenAtZero(pc) {
		d.n += moved
	}
	return d, true
}

// isTakenAtZero is true of jae, jns, jge and jle, whose loops end one turn later than those of jg, jl and jne.
func (l *loops) isTakenAtZero(branch uint64) bool {
	code := l.bytes(branch)
	if code[0] == 0x0f {
		code = code[1:]
	}
	condition := code[0] & 15
	return condition == 0x3 || condition == 0x9 || condition == 0xd || condition == 0xe
}

// isConsistent reports whether every path from the head has a depth, which each instruction keeps true.
func (l *loops) isConsistent() bool {
	for pc, in := range l.code {
		here, ok := l.depths[pc]
		if !ok {
			return false
		}
		if callee := l.directCallee(in, pc); in.Flow == lift.Call && callee != 0 && l.helperAt(callee, true).writes&here.counters() != 0 {
			return false
		}
		for _, next := range l.successors(pc) {
			wanted, ok := l.depths[next].before(l.abi, in)
			if !ok || wanted != here && (in.Flow != lift.Branch || !here.differsByCounter(wanted)) {
				return false
			}
		}
	}
	return true
}

// applyDepth gives the machine what explainDrift has found for an instruction.
func (f *flow) applyDepth(pc uint64) {
	m := &f.m
	m.moved, f.countedCFA = true, table.Rule{}
	d, ok := f.depths[pc]
	switch {
	case ok && d.counters() != 0:
		m.regs[f.sp], f.countedCFA = value{}, d.rule(f.abi)
	case ok && !m.regs[f.sp].isFromCFA():
		m.setSP(fromCFA(-int64(d.n)))
	}
}
