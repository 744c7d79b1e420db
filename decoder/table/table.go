package table

import (
	"encoding/binary"
	"iter"
	"sort"

	"github.com/unwindd/unwindd/decoder/arch"
)

// Table is the rows of one binary, packed for searching. It never
// changes, so any number of goroutines may use it.
type Table struct {
	packed       []byte
	image        Image
	covered      uint64
	rowsBySource []int
	rules        []Rules // by ID

	spans          []span
	index, entries []byte
	shift, idBits  uint
	width, count   int
	entryMask      uint64
}

type span struct {
	firstPage uint64 // as address >> shift
	pages     uint64
	firstSlot uint64 // in the page index
}

// Stats sums up a table.
type Stats struct {
	Rows     int
	BySource map[Source]int
	Coverage float64 // the share of the code's bytes that have a row
}

// Bytes returns the packed form, for Open. Do not change it.
func (t *Table) Bytes() []byte { return t.packed }

// Checksum returns the CRC-32 in the packed form's header. Equal rows and layouts have the same.
func (t *Table) Checksum() uint32 { return binary.LittleEndian.Uint32(t.packed[8:]) }

// Arch returns the binary's architecture.
func (t *Table) Arch() *arch.Arch { return t.image.Arch }

// Image returns the binary's layout. Do not change it.
func (t *Table) Image() *Image { return &t.image }

// Stats returns the table's figures.
func (t *Table) Stats() Stats {
	stats := Stats{BySource: map[Source]int{}}
	for source, rows := range t.rowsBySource {
		if rows > 0 {
			stats.Rows += rows
			stats.BySource[Source(source)] = rows
		}
	}
	var code uint64
	for _, r := range t.image.Code {
		code += r.End - r.Start
	}
	stats.Coverage = float64(t.covered) / float64(max(code, 1))
	return stats
}

// Boundaries counts the addresses at which a row or a gap starts.
func (t *Table) Boundaries() int { return t.count }

// Lookup returns the row at an address.
func (t *Table) Lookup(address uint64) (Row, bool) {
	i := t.search(address)
	id := t.rulesID(i)
	if id == 0 {
		return Row{}, false
	}
	return Row{t.addressNear(i, address), t.addressNear(i+1, address), &t.rules[id]}, true
}

// RulesAt returns the rules at an address, or nil. It is cheaper than Lookup.
func (t *Table) RulesAt(address uint64) *Rules {
	if id := t.rulesID(t.search(address)); id != 0 {
		return &t.rules[id]
	}
	return nil
}

// Rows yields the rows that end after from, in order.
func (t *Table) Rows(from uint64) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		first := max(t.search(from), 0)
		if first >= t.count {
			return
		}
		slot, s := t.place(first)
		var row Row
		for i := first; i < t.count; i++ {
			for t.firstEntry(slot+1) <= i {
				if slot++; slot == t.spans[s].firstSlot+t.spans[s].pages {
					s++
				}
			}
			row.End = t.addressIn(i, slot, s)
			if row.Rules != nil && !yield(row) {
				return
			}
			row = Row{Start: row.End}
			if id := t.rulesID(i); id != 0 {
				row.Rules = &t.rules[id]
			}
		}
	}
}

// A Boundary is where a row or a gap starts. Equal rules have one number, and a gap has 0.
type Boundary struct {
	Address uint64
	Number  int
}

// AllBoundaries yields them in order. It is cheaper than Rows for a caller that converts each set of rules once.
func (t *Table) AllBoundaries() iter.Seq[Boundary] {
	return func(yield func(Boundary) bool) {
		for s, in := range t.spans {
			for slot := in.firstSlot; slot < in.firstSlot+in.pages; slot++ {
				for i, end := t.firstEntry(slot), t.firstEntry(slot+1); i < end; i++ {
					if !yield(Boundary{t.addressIn(i, slot, s), t.rulesID(i)}) {
						return
					}
				}
			}
		}
	}
}

// NumberedRules returns the rules by their numbers. Do not change them.
func (t *Table) NumberedRules() []Rules { return t.rules }

// search returns the last entry at or before address, or -1.
func (t *Table) search(address uint64) int {
	page := address >> t.shift
	s := t.spanAt(page)
	if s < 0 {
		return -1
	}
	in := &t.spans[s]
	if page-in.firstPage >= in.pages {
		return t.firstEntry(in.firstSlot+in.pages) - 1
	}
	slot := in.firstSlot + page - in.firstPage
	low, high := t.firstEntry(slot), t.firstEntry(slot+1)
	beyond := (address - page<<t.shift + 1) << t.idBits
	for low < high {
		if middle := int(uint(low+high) >> 1); t.entry(middle) < beyond {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low - 1
}

// spanAt returns the last span that starts at or before a page, or -1.
func (t *Table) spanAt(page uint64) int {
	s := len(t.spans) - 1
	if s >= 0 && t.spans[s].firstPage > page {
		s = sort.Search(s, func(i int) bool { return t.spans[i].firstPage > page }) - 1
	}
	return s
}

func (t *Table) firstEntry(slot uint64) int { return int(binary.LittleEndian.Uint32(t.index[4*slot:])) }

func (t *Table) entry(i int) uint64 {
	return binary.LittleEndian.Uint64(t.entries[i*t.width:]) & t.entryMask
}

// rulesID checks the ID here so that Open need not read every entry.
func (t *Table) rulesID(i int) int {
	if i < 0 {
		return 0
	}
	if id := t.entry(i) & (1<<t.idBits - 1); id < uint64(len(t.rules)) {
		return int(id)
	}
	return 0
}

// place returns the page slot and the span that hold entry i.
func (t *Table) place(i int) (slot uint64, s int) {
	slot = uint64(sort.Search(len(t.index)/4-1, func(slot int) bool { return t.firstEntry(uint64(slot)+1) > i }))
	return slot, sort.Search(len(t.spans), func(s int) bool { return t.spans[s].firstSlot > slot }) - 1
}

// addressNear returns the address of entry i. It tries the pages around near before a search of them all.
func (t *Table) addressNear(i int, near uint64) uint64 {
	const reach = 4
	s := t.spanAt(near >> t.shift)
	in := &t.spans[s]
	page := near>>t.shift - in.firstPage
	for p := page - min(page, reach); p < min(page+reach, in.pages); p++ {
		if slot := in.firstSlot + p; t.firstEntry(slot) <= i && i < t.firstEntry(slot+1) {
			return t.addressIn(i, slot, s)
		}
	}
	slot, s := t.place(i)
	return t.addressIn(i, slot, s)
}

func (t *Table) addressIn(i int, slot uint64, s int) uint64 {
	return (t.spans[s].firstPage+slot-t.spans[s].firstSlot)<<t.shift | t.entry(i)>>t.idBits
}
