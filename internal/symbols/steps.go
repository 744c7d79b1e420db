package symbols

import (
	"cmp"
	"container/heap"
	"iter"
	"math"
	"math/bits"
	"slices"
	"sort"

	"github.com/unwindd/unwindd/internal/diskfile/scratch"
)

// steps gives each address a value: that of the last step at or before it. The
// zero value means that nothing is known.
type steps[T comparable] []step[T]

type step[T comparable] struct {
	address uint64
	value   T
}

// makeSteps has room for n steps. Past that, set would move them to the heap.
func makeSteps[T comparable](space *scratch.Space, n int) steps[T] {
	return scratch.Make[step[T]](space, 0, n)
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

// after returns the index of the first step past an address.
func (s steps[T]) after(address uint64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].address > address })
}

func (s steps[T]) at(address uint64) (value T) {
	if i := s.after(address); i > 0 {
		return s[i-1].value
	}
	return value
}

// span gives the addresses [start, end) a value.
type span[T comparable] struct {
	start, end uint64
	value      T
}

func sortSpans[T comparable](spans []span[T]) {
	slices.SortStableFunc(spans, func(a, b span[T]) int { return cmp.Compare(a.start, b.start) })
}

// appendSpans appends the stretches that have a value.
func (s steps[T]) appendSpans(space *scratch.Space, spans []span[T]) []span[T] {
	var none T
	for i := 0; i+1 < len(s); i++ {
		if s[i].value != none {
			spans = scratch.Append(space, spans, span[T]{s[i].address, s[i+1].address, s[i].value})
		}
	}
	return spans
}

// flatten makes steps of spans. Where they overlap, the later in the list wins.
func flatten[T comparable](space *scratch.Space, spans []span[T]) steps[T] {
	waiting := orderOfStarts(space, spans)
	out := makeSteps[T](space, 2*len(spans))
	var open latestFirst // may keep spans that have ended, below the winner
	for len(waiting) > 0 || len(open) > 0 {
		address := uint64(math.MaxUint64)
		if len(open) > 0 {
			address = spans[open[0]].end
		}
		if len(waiting) > 0 && spans[waiting[0]].start <= address {
			address = spans[waiting[0]].start
			open, waiting = scratch.Append(space, open, waiting[0]), waiting[1:]
			heap.Fix(&open, len(open)-1)
		}
		for len(open) > 0 && spans[open[0]].end <= address {
			heap.Pop(&open)
		}
		var value T
		if len(open) > 0 {
			value = spans[open[0]].value
		}
		out.set(address, value)
	}
	return out
}

// orderOfStarts returns the indexes of spans. Where an index fits below its span's start in one
// number, it sorts those numbers, which is several times as fast as looking at the spans.
func orderOfStarts[T comparable](space *scratch.Space, spans []span[T]) []uint64 {
	order := scratch.Make[uint64](space, len(spans), len(spans))
	indexBits := bits.Len(uint(len(spans)))
	var differences uint64
	for i := range spans {
		order[i] = spans[i].start<<indexBits | uint64(i)
		differences |= spans[i].start ^ spans[0].start
	}
	slices.Sort(order)
	for i := range order {
		order[i] &= 1<<indexBits - 1
	}
	if bits.LeadingZeros64(differences) < indexBits {
		slices.SortFunc(order, func(a, b uint64) int { return cmp.Compare(spans[a].start, spans[b].start) })
	}
	return order
}

// latestFirst is a heap of indexes. Push and Pop pass no values, which would be allocated.
type latestFirst []uint64

func (h *latestFirst) Len() int           { return len(*h) }
func (h *latestFirst) Less(i, j int) bool { return (*h)[i] > (*h)[j] }
func (h *latestFirst) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *latestFirst) Push(any)           {}
func (h *latestFirst) Pop() any           { *h = (*h)[:len(*h)-1]; return nil }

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

func combine[A, B, C comparable](space *scratch.Space, a steps[A], b steps[B], join func(A, B) C) steps[C] {
	out := makeSteps[C](space, len(a)+len(b))
	for address, value := range zip(a, b, join) {
		out.set(address, value)
	}
	return out
}

// fill returns s, with the values of others where it has none.
func (s steps[T]) fill(space *scratch.Space, others steps[T]) steps[T] {
	if len(s) == 0 {
		return others
	}
	if len(others) == 0 {
		return s
	}
	return combine(space, s, others, func(a, b T) T { return cmp.Or(a, b) })
}

// only returns steps that keep the values of these addresses, which are in order, and no others.
func (s steps[T]) only(addresses []uint64) (out steps[T]) {
	var none T
	addresses = slices.Compact(slices.Clone(addresses))
	out = make(steps[T], 0, 2*len(addresses))
	for _, address := range addresses {
		if address < math.MaxUint64 { // which no span includes
			out.set(address, s.at(address))
			out.set(address+1, none)
		}
	}
	return out
}
