package symbols

import (
	"cmp"
	"slices"

	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile/pdbfile"
)

// rearrange takes all that has been read from the linker's addresses to those of the image.
func (r *pdbReader) rearrange(moves pdbfile.Moves) {
	l := r.layer
	r.movedLabels = r.movedLabels.fill(r.space, flatten(r.space, r.moveFunctions(moves, r.publicFunctions())))
	l.functions = r.moveFunctions(moves, l.functions)
	l.calls, l.lines = move(r, moves, l.calls), move(r, moves, l.lines)
}

// publicFunctions gives each public name its code. That must be done before the code is
// moved: afterwards, what follows a name may be a part of any function.
func (r *pdbReader) publicFunctions() (functions []span[function]) {
	sortRanges(r.packaged)
	publics := slices.CompactFunc(r.publics, func(a, b function) bool { return a.start == b.start })
	known := flatten(r.space, r.layer.functions)
	for i, public := range publics {
		if public.name == 0 || known.at(public.start) != (function{}) {
			continue
		}
		end := cmp.Or(code(r.packaged).endOf(public.start), public.start+1)
		if next := known.after(public.start); next < len(known) {
			end = min(end, known[next].address)
		}
		if i+1 < len(publics) {
			end = min(end, publics[i+1].start)
		}
		functions = scratch.Append(r.space, functions, span[function]{public.start, end, public})
	}
	return functions
}

func (r *pdbReader) moveFunctions(moves pdbfile.Moves, functions []span[function]) []span[function] {
	moved := move(r, moves, functions)
	for i := range moved {
		f := &moved[i].value
		entry, isKept := moves.Whole(f.start-r.base, 1)
		f.start = r.base + uint64(entry)
		if !isKept {
			f.start = moved[i].start
		}
	}
	return moved
}

// move flattens the spans first, so that there are no more pieces than spans and moves together.
func move[T comparable](r *pdbReader, moves pdbfile.Moves, spans []span[T]) (moved []span[T]) {
	for _, s := range flatten(r.space, spans).appendSpans(r.space, nil) {
		for m := range moves.Within(s.start-r.base, s.end-r.base) {
			start := r.base + uint64(m.To)
			moved = scratch.Append(r.space, moved, span[T]{start, start + uint64(m.Size), s.value})
		}
	}
	return moved
}
