package symbols

import (
	"cmp"
	"iter"
	"math"
	"slices"
)

// steps gives each address a value: that of the last step at or before it. The
// zero value means that nothing is known.
type steps[T comparable] []step[T]

type step[T comparable] struct {
	address uint64
	value   T
}

// set gives a value to all addresses from one on, which is not below the last step's.
func (s *steps[T]) set(address uint64, value T) {
	if n := len(*s); n > 0 && (*s)[n-1].address == address {
		*s = (*s)[:n-1]
	}
	var last T
	if n := len(*s); n > 0 {
		last = (*s)[n-1].value
	}
	if value != last {
		*s = append(*s, step[T]{address, value})
	}
}

// span gives the addresses [start, end) a value.
type span[T comparable] struct {
	start, end uint64
	value      T
}

// flatten makes steps of spans, which it reorders. Where they overlap, the one
// that starts later wins, and of those that start together the last one given.
// So a span wins over the spans that it is nested in, if it is given after them.
func flatten[T comparable](spans []span[T]) steps[T] {
	slices.SortStableFunc(spans, func(a, b span[T]) int { return cmp.Compare(a.start, b.start) })
	out := make(steps[T], 0, len(spans)+len(spans)/8)
	var open []span[T]
	closeUpTo := func(address uint64) {
		for len(open) > 0 && open[len(open)-1].end <= address {
			end := open[len(open)-1].end
			for len(open) > 0 && open[len(open)-1].end <= end {
				open = open[:len(open)-1]
			}
			var outer T
			if len(open) > 0 {
				outer = open[len(open)-1].value
			}
			out.set(end, outer)
		}
	}
	for _, s := range spans {
		if s.start < s.end {
			closeUpTo(s.start)
			open = append(open, s)
			out.set(s.start, s.value)
		}
	}
	closeUpTo(math.MaxUint64)
	return out
}

// zip yields each address at which a or b changes, with what join makes of their values there.
func zip[A, B comparable, C any](a steps[A], b steps[B], join func(A, B) C) iter.Seq2[uint64, C] {
	return func(yield func(uint64, C) bool) {
		var valueA A
		var valueB B
		for a, b := a, b; len(a) > 0 || len(b) > 0; {
			var address uint64
			if len(b) == 0 || len(a) > 0 && a[0].address <= b[0].address {
				address, valueA, a = a[0].address, a[0].value, a[1:]
			} else {
				address = b[0].address
			}
			if len(b) > 0 && b[0].address == address {
				valueB, b = b[0].value, b[1:]
			}
			if !yield(address, join(valueA, valueB)) {
				return
			}
		}
	}
}

func combine[A, B, C comparable](a steps[A], b steps[B], join func(A, B) C) steps[C] {
	out := make(steps[C], 0, max(len(a), len(b)))
	for address, value := range zip(a, b, join) {
		out.set(address, value)
	}
	return out
}

// fill returns s, with the values of others where it has none.
func (s steps[T]) fill(others steps[T]) steps[T] {
	if len(s) == 0 {
		return others
	}
	if len(others) == 0 {
		return s
	}
	return combine(s, others, func(a, b T) T { return cmp.Or(a, b) })
}
