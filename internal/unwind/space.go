package unwind

import (
	"iter"
	"slices"
	"sync/atomic"

	"github.com/unwindd/unwindd/decoder/table"
)

// Space is the mappings of one process. The zero value has none. It is for one
// goroutine at a time.
type Space struct {
	pieces  []piece // in order and apart
	added   []piece // since pieces was made
	version uint64  // unique to this state of this Space, for caches; 0 until it is next used

	bigEndian bool // as its binaries are
	isShared  bool // a fork has the same pieces, so they must not be changed in place
}

// piece is what later mappings have left of one.
type piece struct {
	start, end uint64
	mapping    *Mapping
}

var versions atomic.Uint64

// Map adds a mapping, which replaces whatever it overlaps.
func (s *Space) Map(m Mapping) {
	if m.Start < m.End {
		s.SetTable(&m, m.Table)
		s.added = append(s.added, piece{m.Start, m.End, &m})
	}
	// A JIT replaces its mappings for ever, and may never be sampled.
	const leastBatch = 1024
	if len(s.added) > len(s.pieces)+leastBatch {
		s.settle()
	}
}

// Fork returns a space that starts with the same mappings.
func (s *Space) Fork() *Space {
	s.settle()
	s.isShared = true
	child := *s
	return &child
}

// SetTable gives one of the space's mappings another table, or none.
func (s *Space) SetTable(m *Mapping, t *table.Table) {
	m.Table, s.version = t, 0
	if t == nil {
		m.Place(nil)
		return
	}
	m.Place(t.Image())
	s.bigEndian = t.Image().BigEndian
}

// Touch makes walkers forget the rows that they have looked up.
func (s *Space) Touch() { s.version = 0 }

// Mappings yields those that are still in force, in address order. One that a
// later mapping has split comes once for each part.
func (s *Space) Mappings() iter.Seq[*Mapping] {
	s.settle()
	return func(yield func(*Mapping) bool) {
		for _, p := range s.pieces {
			if !yield(p.mapping) {
				return
			}
		}
	}
}

// Parts is Mappings with the addresses that each still has.
func (s *Space) Parts() iter.Seq2[table.Range, *Mapping] {
	s.settle()
	return func(yield func(table.Range, *Mapping) bool) {
		for _, p := range s.pieces {
			if !yield(table.Range{Start: p.start, End: p.end}, p.mapping) {
				return
			}
		}
	}
}

// settle applies the new mappings. Many are applied at once, so that n of them cost
// n log n in any order. A JIT adds a few between walks, and those go in place.
func (s *Space) settle() {
	const few = 8
	switch {
	case len(s.added) == 0:
	case len(s.added) <= few && !s.isShared:
		for _, p := range s.added {
			s.insert(p)
		}
		s.added = nil
	default:
		s.pieces = overlay(flatten(s.added), s.pieces)
		s.added, s.isShared = nil, false
	}
	if s.version == 0 {
		s.version = versions.Add(1)
	}
}

func (s *Space) insert(p piece) {
	first := s.firstAfter(p.start)
	end := first
	for end < len(s.pieces) && s.pieces[end].start < p.end {
		end++
	}
	s.pieces = slices.Replace(s.pieces, first, end, overlay([]piece{p}, s.pieces[first:end])...)
}

func flatten(oldestFirst []piece) []piece {
	if len(oldestFirst) < 2 {
		return oldestFirst
	}
	half := len(oldestFirst) / 2
	return overlay(flatten(oldestFirst[half:]), flatten(oldestFirst[:half]))
}

// overlay returns top, and what it leaves visible of bottom.
func overlay(top, bottom []piece) []piece {
	out := make([]piece, 0, len(top)+len(bottom))
	var covered uint64 // everything below is done
	for _, p := range bottom {
		for ; len(top) > 0 && top[0].start < p.end; top = top[1:] {
			if start := max(p.start, covered); start < top[0].start {
				out = append(out, piece{start, top[0].start, p.mapping})
			}
			out, covered = append(out, top[0]), top[0].end
		}
		if start := max(p.start, covered); start < p.end {
			out = append(out, piece{start, p.end, p.mapping})
		}
	}
	return append(out, top...)
}

// firstAfter returns the index of the first piece that ends above address.
func (s *Space) firstAfter(address uint64) int {
	low, high := 0, len(s.pieces)
	for low < high {
		if middle := int(uint(low+high) >> 1); s.pieces[middle].end <= address {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// find returns the index of the piece that holds address, or -1.
func (s *Space) find(address uint64) int {
	i := s.firstAfter(address)
	if i < len(s.pieces) && s.pieces[i].start <= address {
		return i
	}
	return -1
}

// At returns the mapping in force at an address, or nil.
func (s *Space) At(address uint64) *Mapping {
	s.settle()
	return s.mappingAt(address)
}

// PartAt is At, and also returns the addresses around that one which are sure to have the same answer.
func (s *Space) PartAt(address uint64) (table.Range, *Mapping) {
	s.settle()
	if i := s.find(address); i >= 0 {
		return table.Range{Start: s.pieces[i].start, End: s.pieces[i].end}, s.pieces[i].mapping
	}
	return table.Range{}, nil
}

func (s *Space) mappingAt(address uint64) *Mapping {
	if i := s.find(address); i >= 0 {
		return s.pieces[i].mapping
	}
	return nil
}
