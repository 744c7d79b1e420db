package dwarfcfi

import (
	"fmt"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
)

// index is where a section's entries are.
type index struct {
	fdes    []uint64
	cies    map[uint64]bool
	lastCIE uint64
}

// header is the start of an entry.
type header struct {
	padding bool // a zero length
	isCIE   bool
	cie     uint64 // an FDE's CIE, as a section offset
	body    uint64 // the offset after the mark or pointer
	end     uint64 // which may lie outside the section
}

// header reads the entry at offset. It is false if the section ends first.
func (s *Section) header(offset uint64) (h header, ok bool) {
	at := offset
	read := func(size uint64) uint64 {
		if at += size; at > uint64(len(s.Data)) || at < size {
			ok = false
			return 0
		}
		return cursor.Uint(s.Data[at-size:at], s.BigEndian)
	}
	ok = true
	length, idSize := read(4), uint64(4)
	if length == 0 {
		return header{padding: true, end: at}, ok
	}
	if length == 0xffffffff {
		length, idSize = read(8), 8
	}
	idAt := at
	h.end = at + min(length, uint64(len(s.Data))+1)
	if s.Source == table.SourceDebugFrame {
		h.cie = read(idSize)
		h.isCIE = h.cie == ^uint64(0)>>(64-8*idSize)
	} else {
		// The LSB and LLVM keep this field at 4 bytes after a 64-bit length, and
		// binutils makes it 8. Neither a version nor a function's start is 0.
		id := read(4)
		if idSize == 8 && at+4 <= uint64(len(s.Data)) {
			if wide := cursor.Uint(s.Data[idAt:at+4], s.BigEndian); wide>>32 == 0 && (wide == 0 || id != 0 || s.isCIE(idAt-wide)) {
				id, at = wide, at+4
			}
		}
		h.cie, h.isCIE = idAt-id, id == 0
	}
	h.body = at
	return h, ok
}

// isCIE reports whether a CIE's mark and version are at offset.
func (s *Section) isCIE(offset uint64) bool {
	size := uint64(len(s.Data))
	if offset >= size || size-offset < 9 {
		return false
	}
	mark := byte(0)
	if s.Source == table.SourceDebugFrame {
		mark = 0xff
	}
	rest := s.Data[offset+4:]
	switch cursor.Uint(s.Data[offset:offset+4], s.BigEndian) {
	case 0:
		return false
	case 0xffffffff:
		rest = rest[min(8, len(rest)):]
	}
	n := 0
	for n < len(rest) && n < 8 && rest[n] == mark {
		n++
	}
	return (n == 4 || n == 8) && n < len(rest) && knownVersion(rest[n])
}

// looksLikeEntry judges by all but the length.
func (s *Section) looksLikeEntry(offset uint64, h header, x *index) bool {
	if h.isCIE {
		return s.isCIE(offset)
	}
	return !h.padding && (h.cie == x.lastCIE || s.isCIE(h.cie))
}

// scan follows the chain of lengths. Where one is damaged, it searches for the
// next entry, so that the rest of the section is not lost.
func scan(s *Section, b *table.Builder) *index {
	x := &index{cies: map[uint64]bool{}, lastCIE: ^uint64(0), fdes: make([]uint64, 0, len(s.Data)/40)}
	size := uint64(len(s.Data))
	for offset := uint64(0); offset < size; {
		h, ok := s.header(offset)
		switch {
		case h.padding && (s.Unsized || s.isBoundary(h.end, x, 0)):
			if s.Unsized {
				return x
			}
		case !ok || h.padding || h.end < h.body || !s.isBoundary(h.end, x, 1):
			b.Warn(fmt.Errorf("%s+%#x: %w: the entry's length does not lead to another entry", s.Name, offset, table.ErrCorrupt))
			h.end = s.nextEntry(offset+1, x)
		case h.isCIE:
			x.cies[offset], x.lastCIE = true, offset
		default:
			x.fdes = append(x.fdes, offset)
		}
		offset = h.end
	}
	return x
}

// isBoundary reports whether the section ends, or padding or an entry starts,
// at offset. It looks past up to doubts entries whose CIE pointer is damaged.
func (s *Section) isBoundary(offset uint64, x *index, doubts int) bool {
	if offset >= uint64(len(s.Data)) {
		return offset == uint64(len(s.Data))
	}
	h, ok := s.header(offset)
	if h.padding || ok && s.looksLikeEntry(offset, h, x) {
		return true
	}
	return ok && doubts > 0 && s.isBoundary(h.end, x, doubts-1)
}

func (s *Section) nextEntry(offset uint64, x *index) uint64 {
	for ; offset < uint64(len(s.Data)); offset++ {
		if h, ok := s.header(offset); ok && h.end >= h.body && s.looksLikeEntry(offset, h, x) && s.isBoundary(h.end, x, 0) {
			break
		}
	}
	return offset
}
