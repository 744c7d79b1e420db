package symbols

import (
	"cmp"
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

// extendLabels gives each label that is in no known function the code up to the
// next label or function. Of those at one address, the first with a name counts.
func (b *builder) extendLabels(known steps[function]) (out steps[function]) {
	// A symbol file alone does not say where the code ends.
	const longestOutsideCode = 64 << 10
	labels := b.labels
	slices.SortStableFunc(labels, func(a, b function) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(min(b.name, 1), min(a.name, 1)))
	})
	labels = slices.CompactFunc(labels, func(a, b function) bool { return a.start == b.start })
	for i, label := range labels {
		next := known.after(label.start)
		if label.name == 0 || next > 0 && known[next-1].value != (function{}) {
			continue
		}
		end := cmp.Or(b.code.endOf(label.start), label.start+longestOutsideCode)
		if next < len(known) {
			end = min(end, known[next].address)
		}
		if i+1 < len(labels) {
			end = min(end, labels[i+1].start)
		}
		if label.start < end {
			out.set(label.start, label)
			out.set(end, function{})
		}
	}
	return out
}
