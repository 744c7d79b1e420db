package decoder

import (
	"cmp"
	"iter"
	"slices"
	"sort"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/objfile"
)

// names has one symbol for each named address, in order.
type names []objfile.Symbol

func readNames(files []*objfile.File) (names, error) {
	var all names
	for _, f := range files {
		symbols, err := f.Functions(func(uint64) bool { return true })
		if err != nil {
			return nil, err
		}
		all = append(all, symbols...)
	}
	// Of aliases, the shortest is most often the public one.
	slices.SortFunc(all, func(a, b objfile.Symbol) int {
		return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(b.Size, a.Size),
			cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
	})
	return slices.CompactFunc(all, func(a, b objfile.Symbol) bool { return a.Address == b.Address }), nil
}

// after returns the index of the first symbol above an address.
func (n names) after(address uint64) int {
	return sort.Search(len(n), func(i int) bool { return n[i].Address > address })
}

// place gives no name rather than a neighbour's, so a symbol without a size names only its own address.
func (n names) place(r table.Range) Place {
	if i := n.after(r.Start) - 1; i >= 0 && r.Start-n[i].Address < max(n[i].Size, 1) {
		return Place{r, n[i].Name, n[i].Address}
	}
	return Place{Range: r}
}

// split cuts r where functions start.
func (n names) split(r table.Range) iter.Seq[Place] {
	return func(yield func(Place) bool) {
		for i := n.after(r.Start); i < len(n) && n[i].Address < r.End; i++ {
			if !yield(n.place(table.Range{Start: r.Start, End: n[i].Address})) {
				return
			}
			r.Start = n[i].Address
		}
		yield(n.place(r))
	}
}
