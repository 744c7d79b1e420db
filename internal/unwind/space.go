package unwind

import (
	"iter"
	"sync/atomic"

	"github.com/unwindd/unwindd/decoder/table"
)

// Placement says how a Mapping tells where its binary lies.
type Placement uint8

const (
	// ByImageBase means that Start is where the file's first byte is loaded.
	ByImageBase Placement = iota
	// ByFileOffset means that Start holds the byte at FileOffset.
	ByFileOffset
	// ByBias means that a process address less Bias is the binary's address.
	ByBias
)

// Mapping is code in a process.
type Mapping struct {
	Start, End       uint64
	Placement        Placement
	FileOffset, Bias uint64
	BuildID, Name    string
	Table            *table.Table // nil if the binary is missing or, with no BuildID, there is none
	Code             Reader       // of the binary, by its own addresses, for a scan; may be nil
	Owner            any          // for the caller's own use

	placed bool // Bias is known
}

// place works out the bias.
func (m *Mapping) place() {
	switch {
	case m.Placement == ByBias:
		m.placed = true
	case m.Table == nil:
	case m.Placement == ByImageBase:
		m.Bias, m.placed = m.Start-m.Table.Image().Base, true
	default:
		m.Bias, m.placed = m.biasFromOffset(m.Table.Image().Segments)
	}
}

// biasFromOffset finds the segment that is mapped. Segments differ in address
// less offset, and lld lets them share file pages, so the executable one that
// overlaps most wins.
func (m *Mapping) biasFromOffset(segments []table.Segment) (bias uint64, ok bool) {
	size := m.End - m.Start
	var best uint64
	for _, s := range segments {
		if !s.HasOffset {
			if fitted, fits := m.biasFromSize(s); fits && s.Executable {
				if ok && fitted != bias {
					return 0, false // it could be either of two
				}
				bias, ok = fitted, true
			}
			continue
		}
		start, end := max(s.Offset, m.FileOffset), min(s.Offset+s.Size, m.FileOffset+size)
		if start >= end {
			continue
		}
		score := end - start
		if s.Executable {
			score |= 1 << 63
		}
		if score > best {
			best, bias, ok = score, m.Start-m.FileOffset+s.Offset-s.Address, true
		}
	}
	return bias, ok
}

// biasFromSize places a segment whose offset is unknown, if the mapping is that
// whole segment and no more.
func (m *Mapping) biasFromSize(s table.Segment) (uint64, bool) {
	for _, page := range [...]uint64{4 << 10, 16 << 10, 64 << 10} {
		start, end := s.Address&-page, (s.Address+s.Size+page-1)&-page
		if end-start == m.End-m.Start && m.Start%page == 0 {
			return m.Start - start, true
		}
	}
	return 0, false
}

// Space is the mappings of one process. The zero value has none. It is for one
// goroutine at a time.
type Space struct {
	pieces  []piece // in order and apart
	added   []piece // since pieces was made
	version uint64  // unique to this state of this Space, for caches; 0 until it is next used

	bigEndian bool // as its binaries are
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
}

// SetTable gives one of the space's mappings another table, or none.
func (s *Space) SetTable(m *Mapping, t *table.Table) {
	m.Table, m.placed, s.version = t, false, 0
	if m.place(); t != nil {
		s.bigEndian = t.Image().BigEndian
	}
}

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

// settle applies all new mappings at once, so that n of them cost n log n in any order.
func (s *Space) settle() {
	if len(s.added) > 0 {
		s.pieces, s.added = overlay(flatten(s.added), s.pieces), nil
	}
	if s.version == 0 {
		s.version = versions.Add(1)
	}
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

// find returns the index of the piece that holds address, or -1.
func (s *Space) find(address uint64) int {
	low, high := 0, len(s.pieces)
	for low < high {
		if middle := int(uint(low+high) >> 1); s.pieces[middle].end <= address {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if low < len(s.pieces) && s.pieces[low].start <= address {
		return low
	}
	return -1
}

// At returns the mapping in force at an address, or nil.
func (s *Space) At(address uint64) *Mapping {
	s.settle()
	return s.mappingAt(address)
}

func (s *Space) mappingAt(address uint64) *Mapping {
	if i := s.find(address); i >= 0 {
		return s.pieces[i].mapping
	}
	return nil
}
