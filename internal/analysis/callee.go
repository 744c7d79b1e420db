package analysis

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
)

// callee is what a call does to its caller. The zero value is the ABI's plain call.
type callee struct {
	neverReturns bool
	loadsPC      bool // an i386 thunk, which only copies its return address into reg
	reg          lift.Reg
	pops         int32 // bytes of arguments, or unknownPops
	frameHelper  bool  // it builds or takes down its caller's frame
}

const (
	// Each round finds the functions that end in a call to one found in the round before.
	maxCalleeRounds = 10
	maxSearchSteps  = 2000
	maxStubLength   = 6
)

// classify works out the callees. One is taken to return unless no path can be
// found on which it does.
func (p *program) classify(ctx context.Context, pending []uint64) error {
	p.callees = map[uint64]callee{}
	var spent atomic.Int64
	spend := func(bytes int) {
		spent.Add(int64(bytes))
		p.memory.spend(bytes)
	}
	defer func() { p.memory.refund(int(spent.Load())) }()
	spend(calleeBytes * len(pending))
	if err := ctx.Err(); err != nil {
		return err
	}
	// searched has every callee so far, and needs the others on the way to the return of each.
	var searched, changed numbering
	var needs [][]uint64
	searched.reset()
	add := func(address uint64) bool {
		if !searched.add(address) {
			return false
		}
		needs = append(needs, nil)
		p.setCallee(address, callee{})
		return true
	}
	// These are found in file order, which is far quicker than at each call.
	retpolines, r := map[uint64]bool{}, p.newReader()
	for _, address := range pending {
		add(address)
		if r.dropsReturnAddress(address) {
			retpolines[address] = true
		}
	}
	for round := 0; round < maxCalleeRounds && len(pending) > 0; round++ {
		results := make([]searchResult, len(pending))
		err := inParallel(ctx, len(pending), 256, func() func(int) {
			s := searcher{reader: p.newReader(), retpolines: retpolines}
			return func(i int) {
				results[i] = s.classify(pending[i])
				spend(addressBytes * len(results[i].needs))
			}
		})
		if err != nil {
			return err
		}
		var next []uint64
		changed.reset()
		for i, address := range pending {
			if results[i].callee != p.callees[address] {
				p.setCallee(address, results[i].callee)
				changed.add(address)
			}
			list := &needs[searched.find(address)]
			spend(-addressBytes * len(*list))
			*list = results[i].needs
		}
		for _, result := range results {
			for _, need := range result.needs {
				if ctx.Err() == nil && add(need) {
					spend(calleeBytes)
					next = append(next, need)
				}
			}
		}
		for i, list := range needs {
			if slices.ContainsFunc(list, func(need uint64) bool { return changed.find(need) >= 0 }) {
				next = append(next, searched.addresses[i])
			}
		}
		slices.Sort(next) // so that neighbours share their blocks
		pending = next
	}
	p.memory.spend(mapEntryBytes * len(p.callees))
	return nil
}

// setCallee keeps only what differs from a callee that is not known. Most do not.
func (p *program) setCallee(address uint64, c callee) {
	if c == (callee{}) && !p.calleesPop {
		delete(p.callees, address)
	} else {
		p.callees[address] = c
	}
}

type searchResult struct {
	callee
	needs []uint64
}

// searcher looks for a path from a function's entry to a return, by control flow alone.
type searcher struct {
	reader
	retpolines map[uint64]bool
	paths      []uint64
	needs      []uint64
}

func (s *searcher) classify(address uint64) searchResult {
	unread := searchResult{callee: callee{pops: s.unreadPops()}}
	if imported, ok := s.links.Import(address); ok {
		imported.Target &^= s.thumbBit
		if neverReturns(imported.Name) || imported.Target == 0 {
			return searchResult{callee: callee{neverReturns: neverReturns(imported.Name), pops: s.unreadPops()}}
		}
		return s.sameAs(imported.Target)
	}
	if segment := s.image.file.SegmentAt(address); segment == nil || !segment.Executable {
		return unread
	}
	if slot, ok := s.stubSlot(address); ok {
		if imported, ok := s.links.Import(slot); ok && imported.Target&^s.thumbBit != address {
			return s.classify(slot)
		}
		return unread
	}
	if reg, ok := s.loadsPC(address); ok {
		return searchResult{callee: callee{loadsPC: true, reg: reg}}
	}
	if s.isFrameHelper(address) {
		return searchResult{callee: callee{frameHelper: true, pops: unknownPops}}
	}
	s.seen.reset()
	s.paths, s.needs = append(s.paths[:0], address), s.needs[:0]
	steps, result := maxSearchSteps, searchResult{callee: callee{neverReturns: true}}
	for len(s.paths) > 0 {
		pc := s.paths[len(s.paths)-1]
		s.paths = s.paths[:len(s.paths)-1]
		if pops, returns := s.follow(pc, &steps); returns {
			if result = (searchResult{callee{pops: pops}, slices.Clone(s.needs)}); pops != unknownPops {
				break
			}
		}
	}
	return result
}

func (s *searcher) sameAs(address uint64) searchResult {
	return searchResult{s.callees[address], []uint64{address}}
}

// follow runs down one path, and leaves its branches for later. What it cannot follow, returns.
func (s *searcher) follow(pc uint64, steps *int) (pops int32, returns bool) {
	if !s.seen.add(pc) {
		return 0, false
	}
	movesReturn := false
	for ; *steps > 0; *steps-- {
		code := s.bytes(pc)
		for g := s.glance(code, lift.FlowOnly); (g.Kind == lift.Computes || g.Kind == lift.Branches) && *steps > 1; g = s.glance(code, lift.FlowOnly) {
			pc, code = pc+uint64(g.Len), code[g.Len:]
			if g.Kind == lift.Branches {
				s.paths = append(s.paths, pc+uint64(g.Offset))
			}
			*steps--
		}
		in := s.insn(pc)
		if in == nil {
			return s.unreadPops(), true
		}
		target, next, direct := s.address(int64(pc)+in.Offset), pc+uint64(in.Len), in.Via == lift.PC
		switch in.Flow {
		case lift.Next:
			movesReturn = s.calleesPop && s.storesAtSP(in)
		case lift.Trap:
			if in.Ends() {
				return 0, false
			}
		case lift.Return:
			if movesReturn {
				return unknownPops, true
			}
			if s.pushes && s.word == 4 {
				pops = int32(in.Ops[1].Imm - s.word)
			}
			return pops, true
		case lift.Branch:
			s.paths = append(s.paths, target)
		case lift.Jump:
			if !direct {
				return s.unreadPops(), true
			}
			if _, isStub := s.stubSlot(target); isStub {
				s.needs = append(s.needs, target)
				return s.callees[target].pops, !s.callees[target].neverReturns
			}
			s.paths = append(s.paths, target)
			return 0, false
		case lift.Call:
			movesReturn = false
			if s.readsPC(in) || in.If != 0 {
				break
			}
			if !direct {
				target = slotOf(in, pc)
			}
			if direct && (s.retpolines[target] || s.region(pc) == nil && s.dropsReturnAddress(target)) {
				return 0, true
			}
			if s.callees[target].neverReturns || !s.mayFallThrough(pc, next, s.skipPadding(next)) {
				return 0, false
			}
			if target != 0 {
				s.needs = append(s.needs, target)
			}
		}
		pc = next
	}
	return s.unreadPops(), true
}

// slotOf returns the fixed address that an x86 call takes its target from, or 0.
func slotOf(call *lift.Insn, pc uint64) uint64 {
	if len(call.Ops) == 1 && call.Ops[0].Kind == lift.Load && call.Ops[0].A == lift.PC {
		return pc + uint64(call.Ops[0].Imm)
	}
	return 0
}

// stubSlot recognises code that only jumps to what a fixed slot holds.
func (r *reader) stubSlot(pc uint64) (uint64, bool) {
	if g := r.glance(r.bytes(pc), lift.WithOperands); g.Uses&usesSP != 0 || g.Kind >= lift.CallsPointer {
		return 0, false
	}
	m := machine{abi: r.abi}
	m.regs[r.sp] = fromCFA(0)
	if r.pushes && r.word == 4 {
		const ebx = 3 // which the ABI points at the GOT for a call through the PLT
		m.regs[ebx] = m.wrap(constantOf(int64(r.links.GOT)))
	}
	for range maxStubLength {
		in := r.insn(pc)
		if in == nil || in.Flow != lift.Next && in.Flow != lift.Jump {
			break
		}
		m.pc = pc
		if m.run(in); m.regs[r.sp] != fromCFA(0) {
			break
		}
		if in.Flow == lift.Jump {
			target := m.get(in.Via)
			return r.address(target.n), target.kind == pointer
		}
		pc += uint64(in.Len)
	}
	return 0, false
}

func (r *reader) loadsPC(pc uint64) (lift.Reg, bool) {
	in := r.insn(pc)
	if !r.pushes || in == nil || len(in.Ops) != 1 || in.Flow != lift.Next {
		return 0, false
	}
	op := in.Ops[0]
	in = r.insn(pc + uint64(in.Len))
	return op.Dst, op.Kind == lift.Load && op.A == r.sp && op.B == lift.None && op.Imm == 0 && in != nil && in.Flow == lift.Return
}

// dropsReturnAddress recognises the inner call of a retpoline, which leaves its caller too.
func (r *reader) dropsReturnAddress(pc uint64) bool {
	if !r.pushes {
		return false
	}
	in := r.insn(pc)
	if in == nil || len(in.Ops) != 1 || in.Flow != lift.Next || in.Ops[0].A != r.sp {
		return false
	}
	op := in.Ops[0]
	return op.Kind == lift.Store && op.Imm == 0 || op.Kind == lift.Set && op.Dst == r.sp && op.Imm == r.word
}

// mayFallThrough is false if what follows a call is not more of its function. Any padding at next ends at after.
func (r *reader) mayFallThrough(call, next, after uint64) bool {
	marks := r.marks(after)
	if marks&markEntry != 0 || marks&markPointed != 0 && after != next || r.isData(after) {
		return false
	}
	if r.region(call) != nil && !r.auditing && (!r.correcting || r.known.RulesAt(call) == nil) {
		return r.region(after) != nil || after == next && r.known.RulesAt(next) != nil
	}
	before, later := r.known.RulesAt(call), r.known.RulesAt(after)
	if before == nil {
		return later == nil
	}
	// Only a callee that pops its arguments changes the rules.
	return later != nil && (before == later || r.pushes && r.word == 4 && before.CFA.Base == later.CFA.Base &&
		before.CFA.Kind == table.Value && before.CFA.Offset-later.CFA.Offset == r.word && later.CFA != r.atEntry.CFA)
}
