package analysis

import (
	"context"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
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

// findings are those of one chunk, apart from the starts and the targets within it, which are marked at once.
type findings struct {
	called, slots, targets, addresses, aligned []uint64
	long                                       []jump
}

// compacted returns a copy without repeats or spare room, and empties f.
func (f *findings) compacted() findings {
	take := func(list *[]uint64) []uint64 {
		slices.Sort(*list)
		distinct := slices.Clone(slices.Compact(*list))
		*list = (*list)[:0]
		return distinct
	}
	kept := findings{take(&f.called), take(&f.slots), take(&f.targets), take(&f.addresses), take(&f.aligned), slices.Clone(f.long)}
	f.long = f.long[:0]
	return kept
}

// bytes counts a second copy of each address, since the chunks' lists are joined.
func (f *findings) bytes() int {
	return 2 * addressBytes * (len(f.called) + len(f.slots) + len(f.targets) + len(f.addresses) + len(f.aligned) + len(f.long))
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
	if err := p.sweepChunks(ctx, chunks, found, func(table.Range) bool { return true }); err != nil {
		return nil, err
	}
	called := joined(found, func(f *findings) []uint64 { return f.called })
	hidden := p.markHiddenEntries(called, found)
	err := p.sweepChunks(ctx, chunks, found, func(chunk table.Range) bool {
		i, _ := slices.BinarySearch(hidden, chunk.Start)
		return i < len(hidden) && hidden[i] < chunk.End
	})
	if err != nil {
		return nil, err
	}

	if len(hidden) > 0 {
		called = joined(found, func(f *findings) []uint64 { return f.called })
	}
	p.markStarts(called, markCalled)
	for _, f := range found {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		for _, address := range f.targets {
			p.mark(address, markTarget)
		}
		p.markStarts(f.addresses, markPointed)
		p.markStarts(f.aligned, markAligned)
	}
	for _, targets := range p.cases {
		p.markStarts(targets, markTarget)
	}
	p.markStarts(p.links.Pointers, markPointed)
	p.references = referencesOf(found)
	for _, r := range p.regions {
		p.entries = slices.AppendSeq(p.entries, r.marked(r.Range, markEntry))
	}
	p.farSources = map[uint64]uint64{}
	for _, f := range found {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		for _, j := range f.long {
			if !within(p.home(j.from), j.to) {
				p.noteFarJump(j)
			}
		}
		p.memory.refund(f.bytes())
	}
	p.memory.spend(addressBytes * (len(p.references) + len(p.entries)))
	callees := slices.Concat(called, joined(found, func(f *findings) []uint64 { return f.slots }))
	slices.Sort(callees)
	return slices.Compact(callees), nil
}

// sweepChunks reads the wanted chunks, in place of any earlier reading.
func (p *program) sweepChunks(ctx context.Context, chunks []table.Range, found []findings, wanted func(table.Range) bool) error {
	return inParallel(ctx, len(chunks), 1, func() func(int) {
		r := p.newReader()
		var scratch findings
		return func(i int) {
			if wanted(chunks[i]) {
				p.memory.refund(found[i].bytes())
				r.sweepChunk(chunks[i], &scratch)
				found[i] = scratch.compacted()
				p.memory.spend(found[i].bytes())
			}
		}
	})
}

// joined returns one of the lists of all the chunks, in order and without repeats.
func joined(found []findings, list func(*findings) []uint64) []uint64 {
	lists := make([][]uint64, len(found))
	for i := range found {
		lists[i] = list(&found[i])
	}
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Clone(slices.Compact(all))
}

func referencesOf(found []findings) []uint64 {
	return joined(found, func(f *findings) []uint64 { return f.addresses })
}

// markHiddenEntries marks and returns the callees at which a jump table among x86 code
// has put the sweep out of step: those that come next after an address that code refers to.
func (p *program) markHiddenEntries(called []uint64, found []findings) (hidden []uint64) {
	const entrySize = 4
	isHidden := func(address uint64) bool {
		return address%entrySize == 0 && p.contains(address) && p.marksAt(address)&markStart == 0
	}
	if !p.pushes || !slices.ContainsFunc(called, isHidden) {
		return nil
	}
	references := referencesOf(found)
	for i, address := range called {
		j, _ := slices.BinarySearch(references, address)
		if j == 0 || !isHidden(address) {
			continue
		}
		if start := references[j-1]; start%entrySize == 0 && address-start <= entrySize*maxTableEntries &&
			p.regionAt(address).contains(start) && (i == 0 || called[i-1] < start) {
			p.mark(address, markCalled)
			hidden = append(hidden, address)
		}
	}
	return hidden
}

// markStarts ignores addresses inside an instruction, which data that looks like code yields.
func (p *program) markStarts(addresses []uint64, m mark) {
	for _, address := range addresses {
		if p.marksAt(address)&markStart != 0 {
			p.mark(address, m)
		}
	}
}

// sweepChunk marks the chunk's starts and its own targets. It is whole lines, so no other worker writes those.
func (r *reader) sweepChunk(chunk table.Range, found *findings) {
	in := r.region(chunk.Start)
	for at := chunk.Start; at < chunk.End; at += min(bytesPerLine, chunk.End-at) {
		l, _ := in.line(at)
		l.start, l.target = 0, 0
	}
	var consts constants
	var runUp findings
	pc, unreached := chunk.Start-min(sweepRunUp, chunk.Start-in.Start), true
	for pc += -pc % r.Align; pc < chunk.End; {
		code := r.bytesIn(in, pc)
		if unreached && len(code) > 0 && code[0] == 0 && !in.hasRare(pc, markEntry) && r.Align == 1 {
			pc++
			continue
		}
		if r.arch == arch.X86_64 && pc >= chunk.Start {
			from := pc
			pc, unreached = r.sweepQuickly(in, code, table.Range{Start: pc, End: chunk.End}, unreached, found)
			if pc > from {
				continue
			}
		}
		insn := r.lift(code, pc)
		if insn == nil {
			pc, unreached = pc+r.Align, true
			continue
		}
		sink := &runUp
		if pc >= chunk.Start {
			sink = found
			l, bit := in.line(pc)
			l.start |= bit
			if unreached && !insn.Padding && pc%functionAlignment == 0 {
				found.aligned = append(found.aligned, pc)
			}
		}
		if len(insn.Ops) > 0 || insn.Flow != lift.Next {
			r.note(insn, pc, &consts, sink)
		}
		unreached = insn.Padding || insn.Ends()

		// A symbol inside an instruction shows that the sweep is out of step.
		end := pc + uint64(insn.Len)
		if in.hasNoRare(pc+1, end) {
			pc = end
			continue
		}
		for pc += r.Align; pc < end && !in.hasRare(pc, markEntry); {
			pc += r.Align
		}
	}
	found.targets = slices.DeleteFunc(found.targets, func(target uint64) bool {
		if within(chunk, target) && target%r.Align == 0 {
			in.mark(target, markTarget)
		}
		return within(chunk, target)
	})
}

// sweepQuickly passes the instructions of x86-64 that need no lifting. It returns the address
// of the next, and whether control cannot fall in there.
func (r *reader) sweepQuickly(in *region, code []byte, rest table.Range, unreached bool, found *findings) (uint64, bool) {
	const shortestWithAddress, int3, ret = 5, 0xcc, 0xc3
	pc, isFixed := rest.Start, r.links.Fixed
	for pc < rest.End && len(code) > 0 && (code[0] != 0 || !unreached) {
		g, first := r.glance(code, lift.FlowOnly), code[0]
		if first == int3 || first == ret {
			g.Len = 1
		}
		end := pc + uint64(g.Len)
		l, bit := in.line(pc)
		mayHoldEntry := l.rare != 0 || bit<<g.Len == 0
		if mayHoldEntry && in.hasAny(table.Range{Start: pc + 1, End: end}, markEntry) {
			break
		}
		switch {
		case g.Kind == lift.Computes && (!isFixed || g.Len < shortestWithAddress), first == int3, first == ret:
		case g.Kind == lift.Branches, g.Kind == lift.Jumps:
			found.addJump(pc, end+uint64(g.Offset))
		case g.Kind == lift.Calls:
			found.called = append(found.called, end+uint64(g.Offset))
		default:
			return pc, unreached
		}
		if unreached && first != int3 && pc%functionAlignment == 0 {
			found.aligned = append(found.aligned, pc)
		}
		l.start |= bit
		pc, code, unreached = end, code[g.Len:], g.Kind == lift.Jumps || first == int3 || first == ret
	}
	return pc, unreached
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
		found.addJump(pc, target)
	}
}

func (f *findings) addJump(from, to uint64) {
	f.targets = append(f.targets, to)
	if distance := int64(to - from); max(distance, -distance) > nearJump {
		f.long = append(f.long, jump{from, to})
	}
}

// readsPC reports a call to the next instruction, which 32-bit x86 makes to learn its address.
func (c *abi) readsPC(call *lift.Insn) bool {
	return c.pushes && c.word == 4 && call.Via == lift.PC && call.Offset == int64(call.Len)
}
