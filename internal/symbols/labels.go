package symbols

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sort"

	"github.com/unwindd/unwindd/decoder/table"
)

// code is where a binary's instructions are, in order.
type code []table.Range

// endOf returns the end of the code around an address, or 0 if there is none.
func (c code) endOf(address uint64) uint64 {
	if i := sort.Search(len(c), func(i int) bool { return c[i].End > address }); i < len(c) && c[i].Start <= address {
		return c[i].End
	}
	return 0
}

func (c code) has(address uint64) bool { return c.endOf(address) != 0 }

// extendLabels gives each label that is in no known function the code that is its
// own. Of those at one address, the first with a name counts.
func (b *builder) extendLabels(ctx context.Context, known steps[function]) (out steps[function], err error) {
	// A symbol table has static functions too. Exports and public names leave them out.
	namesAll := b.principal.HasSymbols && b.principal.Companion == ""
	labels := b.labels
	slices.SortStableFunc(labels, func(a, b function) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(min(b.name, 1), min(a.name, 1)))
	})
	for _, label := range labels {
		b.addName(namedStart{function: label})
	}
	labels = slices.CompactFunc(labels, func(a, b function) bool { return a.start == b.start })
	if len(labels) > 0 {
		sortRanges(b.extents)
	}
	out = makeSteps[function](b.space, 2*len(labels))
	reach := newReachReader(b.space, b.principal)
	for i, label := range labels {
		next := known.after(label.start)
		if label.name == 0 || next > 0 && known[next-1].value != (function{}) {
			continue
		}
		end := cmp.Or(b.code.endOf(label.start), math.MaxUint64)
		if next < len(known) {
			end = min(end, known[next].address)
		}
		if i+1 < len(labels) {
			end = min(end, labels[i+1].start)
		}
		end, isExact := b.limitByExtents(label.start, end)
		switch {
		case isExact || end <= label.start:
		case reach != nil:
			end, err = reach.end(label.start, end)
			if isFileFault(err) {
				b.warn(err)
			} else if err = cmp.Or(err, ctx.Err()); err != nil {
				return nil, err
			}
		case !namesAll || !b.code.has(label.start):
			end = label.start + 1 // Nothing shows that any more is its own.
		}
		if label.start < end {
			out.set(label.start, label)
			out.set(end, function{})
		}
	}
	return out, nil
}

func sortRanges(ranges []table.Range) {
	slices.SortStableFunc(ranges, func(a, b table.Range) int { return cmp.Compare(a.Start, b.Start) })
}

// limitByExtents ends code where the next extent starts, and where the one that it starts in ends.
func (b *builder) limitByExtents(start, limit uint64) (end uint64, isExact bool) {
	next := sort.Search(len(b.extents), func(i int) bool { return b.extents[i].Start > start })
	if next < len(b.extents) {
		limit = min(limit, b.extents[next].Start)
	}
	if next > 0 && start < b.extents[next-1].End {
		return min(limit, b.extents[next-1].End), true
	}
	return limit, false
}
