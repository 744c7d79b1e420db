package analysis

import (
	"cmp"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
)

// This file is explore's short cut through what compilers write for x86-64. Its state is only a
// plainFrame, so most instructions need no more than a glance, and none is run twice. Where control
// goes is still decided in transfer.go. The short cut judges nothing: at anything odd, and where
// paths meet with different frames, it gives up, and the function is followed in full.

// Each piece may have a frame of its own, which takes over a kilobyte.
const maxPlainPieces = 1 << 14

// plainFlow is the state of the short cut.
type plainFlow struct {
	isActive, hasFailed bool
	frames              plainFrames
	places              numbering
	labels              []label // by the numbers of places
	pieces              []piece
	runs                []guest     // one more at each change of guest
	path                label       // the one being run, with the frame and the last call as they are now
	loaded              *plainFrame // what the machine has, or nil
}

// label is a place where paths may meet, as the first of them found it.
type label struct {
	address  uint64
	frame    *plainFrame
	guest    uint64
	lastCall uint64
	isRun    bool
}

// explorePlain reports whether it has found the outcome.
func (f *flow) explorePlain() bool {
	if f.arch != arch.X86_64 || f.auditing || f.correcting || f.start.state != &f.entry || f.start.trust == retraced {
		return false
	}
	p := &f.plain
	f.out, f.suspect, f.m.odd, f.m.keepsLabels, f.byPlace = outcome{}, 0, false, false, emptied(f.byPlace)
	p.places.reset()
	p.labels, p.pieces, p.runs, p.loaded = p.labels[:0], p.pieces[:0], append(p.runs[:0], guest{}), nil
	p.path = label{frame: f.entryFrame()}
	p.isActive, p.hasFailed = true, false
	f.load(f.start.address)
	f.reach(f.start.address)
	for i := 0; i < len(p.labels) && !p.hasFailed; i++ {
		for next := i; next >= 0 && !p.labels[next].isRun && !p.hasFailed; {
			next = f.runPlain(next)
			isOdd := f.out.odd || f.m.odd || f.out.contradicted
			p.hasFailed = p.hasFailed || isOdd || f.out.dispatch.rules != nil || len(f.out.continuations) > 0
		}
	}
	p.isActive = false
	return !p.hasFailed && f.collectPlainPieces()
}

// load gives the machine the state of the path.
func (f *flow) load(pc uint64) {
	p, m := &f.plain, &f.m
	if p.loaded != p.path.frame {
		m.copyFrom(&p.path.frame.state)
		p.loaded, f.rules, m.moved = p.path.frame, p.path.frame.rules, false
	}
	m.pc, m.guest, m.lastCall = pc, p.path.guest, callSite{p.path.lastCall, 1}
}

// reach is the short cut's merge.
func (f *flow) reach(address uint64) {
	p := &f.plain
	if p.places.add(address) {
		p.labels = append(p.labels, label{address: address, frame: p.path.frame, guest: f.m.guest, lastCall: p.path.lastCall})
		p.hasFailed = p.hasFailed || len(p.labels) > maxNodes
	} else if p.labels[p.places.find(address)].frame != p.path.frame {
		p.hasFailed = true
	}
}

// runPlain runs from a label to the next. It returns the number of the one that it falls into, or -1.
func (f *flow) runPlain(number int) int {
	p := &f.plain
	p.labels[number].isRun = true
	p.path = p.labels[number]
	from, r := p.path, f.region(p.path.address)
	if p.runs[len(p.runs)-1].Start != from.guest {
		p.runs = append(p.runs, guest{Range: table.Range{Start: from.guest}})
	}
	run, pc, described := &p.runs[len(p.runs)-1], from.address, from.address
	code := f.bytesIn(r, pc)
	for {
		if len(code) < lift.SkimSlack {
			code = f.bytesIn(r, pc)
		}
		before, g := p.path.frame, f.glance(code, lift.WithOperands)
		next, goesOn := pc+uint64(g.Len), true
		f.out.steps++
		if g.Kind == lift.Computes && before.ignores(g) && next < r.End && r.isPlain(next) && f.out.steps <= f.start.steps {
			pc, code = next, code[g.Len:] // as most instructions do
			continue
		}
		switch g.Kind {
		case lift.Computes, lift.TakesAddress:
			if !before.ignores(g) {
				p.path.frame = f.frameAfter(before, code, g.Len, pc)
			}
		case lift.Idles:
		default:
			next, goesOn = f.transferPlain(g, code, pc, &from)
			code = nil // It may have read other code.
		}
		if p.hasFailed || f.m.odd || p.path.frame == nil || f.out.steps > f.start.steps || len(p.pieces) > maxPlainPieces {
			p.hasFailed = true
			return -1
		}
		isLast := !goesOn || next >= r.End || !r.isPlain(next) && r.at(next)&(markTarget|markEntry|markClaimed) != 0
		if isLast || p.path.frame != before {
			p.pieces = appendPiece(p.pieces, piece{start: described, end: next, rules: before.rules})
			described, run.End = next, max(run.End, next)
		}
		if !goesOn {
			return -1
		}
		if isLast {
			return f.fallInto(next, pc)
		}
		if code != nil {
			code = code[g.Len:]
		}
		pc = next
	}
}

func (f *flow) fallInto(address, pc uint64) int {
	p := &f.plain
	if i := p.places.find(address); i >= 0 && p.labels[i].frame == p.path.frame {
		return i
	}
	// What follows a call is judged by the padding in between, which the short cut does not count.
	if p.path.lastCall != 0 && (f.region(address) == nil || f.marks(address)&markClaimed != 0) {
		p.hasFailed = true
	}
	f.load(pc)
	f.edge(address, byFalling)
	return p.places.find(address)
}

// transferPlain runs an instruction that may change the flow. It returns its end, and whether control goes on there.
func (f *flow) transferPlain(g lift.Glance, code []byte, pc uint64, from *label) (next uint64, goesOn bool) {
	p := &f.plain
	next = pc + uint64(g.Len)
	target := next + uint64(g.Offset)
	switch {
	case g.Kind == lift.Calls:
		return next, f.callPlain(target, pc, next)
	case g.Kind == lift.Jumps || g.Kind == lift.Branches && within(f.home, target):
		if i := p.places.find(target); i < 0 || p.labels[i].frame != p.path.frame {
			f.load(pc)
			f.edge(target, byJump)
		}
		return next, g.Kind == lift.Branches
	}
	in := f.lift(code, pc)
	if in == nil || in.Flow == lift.Syscall { // which may start a thread
		p.hasFailed = true
		return 0, false
	}
	next = pc + uint64(in.Len)
	switch {
	case in.Flow == lift.Next:
		p.path.frame = f.frameAfter(p.path.frame, code, in.Len, pc)
		return next, true
	case in.Flow == lift.Trap:
		return next, false
	case in.Flow == lift.Jump && in.Via != lift.PC:
		f.jumpPlain(from, pc)
		return next, false
	}
	f.load(pc)
	p.loaded, f.spMovedAt = nil, pc // A loop that moves SP is not explained here.
	if in.Flow != lift.Call {
		return next, f.execute(in, next)
	}
	f.m.run(in)
	target = 0
	if v := f.m.get(in.Via).plus(in.Offset); v.kind == constant || v.kind == pointer {
		target = f.code(v.n)
	}
	return next, f.callPlain(target, pc, next)
}

// callPlain is call for a callee that keeps to the ABI. The target is 0 if it is not known.
func (f *flow) callPlain(target, pc, next uint64) bool {
	p := &f.plain
	c := f.callees[target]
	if c.loadsPC || p.path.frame.sp.n%callAlignment != 0 {
		p.hasFailed = true
	}
	f.out.callsSafely, p.path.lastCall = true, pc
	f.out.body.include(p.path.frame.frame)
	p.runs[len(p.runs)-1].body.include(p.path.frame.frame)
	f.m.pc = pc
	if c.neverReturns {
		return false
	}
	if f.goesOnAfterCall(next) {
		return true
	}
	// The answer would be another if this function jumps there too.
	p.hasFailed = p.hasFailed || f.marks(f.skipPadding(next))&(markTarget|markEntry|markAligned) == markTarget
	return false
}

// jumpPlain runs the code from the last label again on the machine, to learn where a computed jump goes.
func (f *flow) jumpPlain(from *label, end uint64) {
	p, m := &f.plain, &f.m
	m.copyFrom(&from.frame.state)
	p.loaded, m.moved, m.guest = nil, true, from.guest
	var loaded regSet // the registers that have a word from memory, and not from a table
	for pc := from.address; pc <= end; {
		in := f.insn(pc)
		if in == nil {
			break
		}
		m.pc = pc
		m.run(in)
		for _, op := range in.Ops {
			switch {
			case op.Dst > lift.Temp || op.Kind == lift.Store || op.Kind == lift.Compare:
			case op.Kind == lift.Load && op.B == lift.None && int64(op.Size) == f.word:
				loaded |= 1 << op.Dst
			default:
				loaded &^= 1 << op.Dst
			}
		}
		switch {
		case in.Flow == lift.Branch:
			m.assume(m.compared, in.Cond, false)
		case in.Flow == lift.Call:
			m.called(0, 0)
		case pc == end && (loaded.has(in.Via) || m.get(in.Via).kind >= element):
			m.lastCall = callSite{p.path.lastCall, 1}
			f.jump(in, m.get(in.Via))
			return
		}
		pc += uint64(in.Len)
	}
	p.hasFailed = true // The target may depend on earlier code.
}

// collectPlainPieces joins the pieces that overlap, as they do where one case of a table runs on into the next.
func (f *flow) collectPlainPieces() bool {
	found := f.plain.pieces
	slices.SortFunc(found, func(a, b piece) int { return cmp.Compare(a.start, b.start) })
	pieces := found[:0]
	for _, c := range found {
		switch last := len(pieces) - 1; {
		case last >= 0 && c.start <= pieces[last].end && c.rules == pieces[last].rules:
			pieces[last].end = max(pieces[last].end, c.end)
		case last >= 0 && c.start < pieces[last].end:
			return false
		default:
			pieces = append(pieces, c)
		}
		if within(f.home, c.start) {
			f.out.end = max(f.out.end, c.end)
		}
	}
	f.out.pieces = slices.Clone(pieces)
	if slices.ContainsFunc(f.plain.runs, func(g guest) bool { return g.Start != 0 && g.body.rules != nil }) {
		f.out.guests = f.joinGuests(f.plain.runs)
	}
	return true
}
