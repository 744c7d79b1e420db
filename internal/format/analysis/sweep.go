package analysis

import (
	"context"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/analysis/lift"
)

// The sweep reads all the code once in file order, only to learn which
// addresses are referred to and how. It may be misled by data among the code,
// so nothing that it finds becomes a row without the flow analysis.

const (
	sweepChunk = 256 << 10
	// x86 decoding falls into step within a few instructions of any start.
	sweepRunUp = 128
	// Shorter jumps are taken to stay within their function.
	nearJump          = 128
	functionAlignment = 16
)

type jump struct{ from, to uint64 }

type findings struct {
	called, slots, targets, addresses []uint64
	long                              []jump
}

// sweep marks the regions, and returns what the code calls: functions, and slots that hold them.
func (p *program) sweep(ctx context.Context) ([]uint64, error) {
	var chunks []table.Range
	for _, r := range p.regions {
		for start := r.Start; start < r.End; start += min(sweepChunk, r.End-start) {
			chunks = append(chunks, table.Range{Start: start, End: start + min(sweepChunk, r.End-start)})
		}
	}
	found := make([]findings, len(chunks))
	starts := make([][]mark, len(chunks))
	err := inParallel(ctx, len(chunks), 1, func() func(int) {
		r := p.newReader()
		return func(i int) { starts[i] = r.sweepChunk(chunks[i], &found[i]) }
	})
	if err != nil {
		return nil, err
	}

	var callees []uint64
	for i, f := range found {
		r := p.regionAt(chunks[i].Start)
		copy(r.marks[chunks[i].Start-r.Start:], starts[i])
		callees = append(append(callees, f.called...), f.slots...)
	}
	for _, f := range found {
		p.markStarts(f.called, markCalled)
		for _, address := range f.targets {
			p.mark(address, markTarget)
		}
		p.markStarts(f.addresses, markPointed)
		p.references = append(p.references, f.addresses...)
	}
	for _, targets := range p.cases {
		p.markStarts(targets, markTarget)
	}
	p.markStarts(p.links.Pointers, markPointed)
	slices.Sort(p.references)
	p.references = slices.Compact(p.references)
	for _, r := range p.regions {
		for i, m := range r.marks {
			if m&markEntry != 0 {
				p.entries = append(p.entries, r.Start+uint64(i))
			}
		}
	}
	for _, f := range found {
		for _, j := range f.long {
			if !within(p.home(j.from), j.to) {
				p.mark(j.to, markFar)
			}
		}
	}
	slices.Sort(callees)
	return slices.Compact(callees), nil
}

// markStarts ignores addresses inside an instruction, which data that looks like code yields.
func (p *program) markStarts(addresses []uint64, m mark) {
	for _, address := range addresses {
		if p.marksAt(address)&markStart != 0 {
			p.mark(address, m)
		}
	}
}

// sweepChunk returns the chunk's new marks.
func (r *reader) sweepChunk(chunk table.Range, found *findings) []mark {
	in := r.region(chunk.Start)
	marks := slices.Clone(in.marks[chunk.Start-in.Start : chunk.End-in.Start])
	var consts constants
	var runUp findings
	pc, unreached := chunk.Start-min(sweepRunUp, chunk.Start-in.Start), true
	for pc += -pc % r.Align; pc < chunk.End; {
		code := in.code[pc-in.Start:]
		if unreached && code[0] == 0 && in.at(pc)&markEntry == 0 && r.Align == 1 {
			pc++
			continue
		}
		insn := r.lift(code, pc)
		if insn == nil {
			pc, unreached = pc+r.Align, true
			continue
		}
		sink := &runUp
		if pc >= chunk.Start {
			sink = found
			marks[pc-chunk.Start] |= markStart
			if unreached && !insn.Padding && pc%functionAlignment == 0 {
				marks[pc-chunk.Start] |= markAligned
			}
		}
		r.note(insn, pc, &consts, sink)
		unreached = insn.Padding || insn.Ends()

		// A symbol inside an instruction shows that the sweep is out of step.
		end := pc + uint64(insn.Len)
		for pc += r.Align; pc < end && in.at(pc)&markEntry == 0; {
			pc += r.Align
		}
	}
	slices.Sort(found.called)
	found.called = slices.Compact(found.called)
	return marks
}

// constants follows the addresses that RISC code builds in two steps.
type constants struct {
	values [lift.Temp + 1]uint64
	known  uint64
}

func (c *constants) get(r lift.Reg, pc uint64) (uint64, bool) {
	switch {
	case r == lift.PC:
		return pc, true
	case r <= lift.Temp:
		return c.values[r], c.known&(1<<r) != 0
	}
	return 0, r == lift.None
}

func (r *reader) note(insn *lift.Insn, pc uint64, consts *constants, found *findings) {
	var slot uint64
	for i := range insn.Ops {
		op := &insn.Ops[i]
		if op.Dst > lift.Temp || op.Kind == lift.Store || op.Kind == lift.Compare {
			continue
		}
		base, ok := consts.get(op.A, pc)
		address := r.address(int64(base) + op.Imm)
		consts.known &^= 1 << op.Dst
		// On x86 an address may be a lone immediate; elsewhere that is only its upper part.
		whole := op.A != lift.None || r.pushes && r.links.Fixed && address >= lowestFixedAddress
		switch {
		case !ok:
		case op.Kind == lift.Set && op.B == lift.None:
			if !r.pushes {
				consts.values[op.Dst], consts.known = address, consts.known|1<<op.Dst
			}
			// Old Arm code calls by "mov lr, pc" and a jump, which points at no function.
			if whole && address >= lowestAddress && (r.thumbBit == 0 || op.Dst != r.ra) {
				found.addresses = append(found.addresses, address)
			}
		case op.Kind == lift.Load && op.B == lift.None:
			slot = address
		case op.Kind == lift.Load && op.A == lift.None && whole:
			found.addresses = append(found.addresses, address)
		}
	}
	target := r.address(int64(pc) + insn.Offset)
	switch direct := insn.Via == lift.PC; {
	case insn.Flow == lift.Return:
		consts.known = 0
	case insn.Flow == lift.Call && !direct && slot != 0:
		found.slots = append(found.slots, slot)
	case insn.Flow == lift.Call && direct && !r.readsPC(insn):
		found.called = append(found.called, target)
	case (insn.Flow == lift.Jump || insn.Flow == lift.Branch) && direct:
		found.targets = append(found.targets, target)
		if max(insn.Offset, -insn.Offset) > nearJump {
			found.long = append(found.long, jump{pc, target})
		}
	}
}

// readsPC reports a call to the next instruction, which 32-bit x86 makes to learn its address.
func (c *abi) readsPC(call *lift.Insn) bool {
	return c.pushes && c.word == 4 && call.Via == lift.PC && call.Offset == int64(call.Len)
}
