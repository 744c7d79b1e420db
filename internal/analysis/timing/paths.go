package timing

import (
	"cmp"
	"math"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

const unknownDepth = math.MinInt64

// A state is what has been done to the frame before an instruction.
type state struct {
	depth            int64 // how far SP has moved down
	stored, restored registers
	// linkCopy holds the return address on its way to the stack, which ppc64le cannot store directly.
	linkCopy registers
	// isInDoubt says that the path may have begun with another frame, or has left its stack.
	isInDoubt bool
}

type visit struct {
	state
	offset, size int
	isCall       bool
}

// A frame is a state with the CFA that is stated for it.
type frame struct {
	state
	cfa table.Rule
}

// paths is what has been found of one function. Compilers keep one frame at each instruction, so each is visited once.
type paths struct {
	visits    []visit
	isVisited []bool // by offset
	depths    map[int64]bool
	allStored registers
	// isConfused says that a call or a return has another frame than the paths lead to.
	isConfused bool
	// body is the state of a finished frame, at a call or at a jump through a table.
	body frame
	// jumpsEarly says that a jump through a register comes before the prologue.
	jumpsEarly bool
}

func (p *paths) reset(size int) {
	isVisited := slices.Grow(p.isVisited[:0], size)[:size]
	clear(isVisited)
	*p = paths{visits: p.visits[:0], isVisited: isVisited, depths: map[int64]bool{0: true}}
}

// follow visits what an instruction leads to. What comes after a call is left to the last, since the callee may never return.
func (f *function) follow(offset int, from state) {
	pending, afterCalls := []visit{{state: from, offset: offset}}, []visit(nil)
	for len(pending)+len(afterCalls) > 0 {
		if len(pending) == 0 {
			pending, afterCalls = afterCalls[:1:1], afterCalls[1:]
		}
		v := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if v.offset < 0 || v.offset >= len(f.code) || f.isVisited[v.offset] {
			continue
		}
		in := f.read(f.code[v.offset:])
		if in.size == 0 {
			continue
		}
		v.size, v.isCall, f.isVisited[v.offset] = in.size, in.flow == calls, true
		f.visits = append(f.visits, v)

		next := visit{state: f.run(&v, &in), offset: v.offset + in.size}
		if in.flow == jumps {
			pending = append(pending, visit{state: next.state, offset: v.offset + in.target})
		}
		if in.flow == calls {
			afterCalls = append(afterCalls, next)
		} else if in.flow == goesOn || in.isConditional {
			pending = append(pending, next)
		}
	}
}

// followTheRest takes the code that no path has reached for cases of a switch and for landing pads, if its row is the body's.
func (f *function) followTheRest() {
	first, body := len(f.visits), f.body
	for offset := 0; offset < len(f.code); {
		if f.statedAt(offset).CFA == body.cfa {
			f.follow(offset, body.state)
		}
		size := f.read(f.code[offset:]).size
		if size == 0 {
			break
		}
		offset += size
	}
	if f.isConfused || f.jumpsEarly && body.state != (state{}) { // Some of it may have no frame.
		for i := range f.visits[first:] {
			f.visits[first+i].isInDoubt = true
		}
	}
}

// run returns the state after an instruction.
func (f *function) run(v *visit, in *instruction) state {
	s, stated := v.state, f.statedAt(v.offset)
	if in.stores&s.linkCopy != 0 {
		in.stores, s.linkCopy = setOf(f.arch.Link), 0
	}
	f.allStored |= in.stores
	s.stored, s.restored = s.stored|in.stores, s.restored&^in.stores|in.restores
	s.linkCopy |= in.linkCopy
	if slot, _ := f.saves.Reg(in.loaded); s.depth == 0 && in.loadsFromSP && slot == table.SavedAt(arch.CFA, in.amount) {
		s.restored |= setOf(in.loaded)
	}
	if in.move != stays {
		s.depth = f.depthAfter(s.depth, in, stated.CFA)
		f.depths[s.depth], s.isInDoubt = true, s.isInDoubt || in.move == switches
	}

	switch {
	case in.flow == calls:
		f.isConfused = f.isConfused || f.cfaOf(v, stated) != stated.CFA
		s.stored |= f.savedBy(stated)
		f.body = frame{s, stated.CFA}
	case in.flow == returns:
		f.isConfused = f.isConfused || s.depth != 0
	case in.flow == jumpsByRegister && s.depth != 0:
		f.body = frame{s, stated.CFA}
	case in.flow == jumpsByRegister:
		f.jumpsEarly = f.jumpsEarly || s.stored&f.savedBy(&f.saves) == 0
		f.body = cmp.Or(f.body, frame{s, stated.CFA})
	}
	return s
}

func (f *function) depthAfter(depth int64, in *instruction, cfa table.Rule) int64 {
	switch {
	case in.move == pops:
		return 0
	case in.move == adds && in.base == f.arch.SP && depth != unknownDepth:
		return depth - in.amount
	case in.move == adds && in.base == cfa.Base:
		return cfa.Offset + f.arch.CallerSP - in.amount
	}
	return unknownDepth
}
