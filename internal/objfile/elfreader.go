package objfile

import (
	"debug/elf"
	"fmt"
	"iter"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
)

const (
	chunkSize = 64 << 10 // of a table that is read in order
	pageSize  = 8 << 10  // of one that is read here and there
	// A page runs on into the next, so that no record lies across two.
	longestRecord = 24
)

// extent is a part of the file.
type extent struct{ offset, size uint64 }

// elfReader reads the tables of symbols and relocations without holding them.
// Like a cursor, it remembers its first failure and yields nothing from then on.
type elfReader struct {
	file     *File
	dynamic  map[elf.DynTag]uint64
	wordSize uint64
	pages    [][]byte // by file offset
	names    nameBudget
	err      error
}

func newELFReader(f *File) *elfReader {
	r := &elfReader{file: f, wordSize: uint64(f.AddressSize), names: f.newNameBudget()}
	r.dynamic, r.err = f.Dynamic()
	return r
}

func (r *elfReader) failf(what, format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("%s: %w: %s", what, table.ErrCorrupt, fmt.Sprintf(format, args...))
	}
}

func (r *elfReader) number(b []byte) uint64 { return cursor.Uint(b, r.file.BigEndian) }

// from returns the file's part of a segment from an address on, which may be empty.
func (r *elfReader) from(address uint64) extent {
	s := r.file.SegmentAt(address)
	if s == nil || address-s.Address >= s.FileSize {
		return extent{}
	}
	return extent{s.Offset + address - s.Address, s.FileSize - (address - s.Address)}
}

// locate finds a table that must be in the file.
func (r *elfReader) locate(what string, address, size uint64) extent {
	e := r.from(address)
	if size > e.size {
		r.failf(what, "%d bytes at %#x are not all in the file", size, address)
		return extent{}
	}
	return extent{e.offset, size}
}

// tagged finds the table that two dynamic entries describe, if they are there.
func (r *elfReader) tagged(address, size elf.DynTag) extent {
	if r.dynamic[address] == 0 {
		return extent{}
	}
	return r.locate(address.String(), r.dynamic[address], r.dynamic[size])
}

// records yields a table's records, each valid until the next.
func (r *elfReader) records(e extent, size uint64) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		buffer := make([]byte, min(e.size, chunkSize))
		for left := e; left.size >= size && r.err == nil; {
			chunk := r.fill(buffer[:min(left.size, chunkSize)/size*size], left.offset)
			left = extent{left.offset + uint64(len(chunk)), left.size - uint64(len(chunk))}
			for ; len(chunk) > 0 && r.err == nil; chunk = chunk[size:] {
				if !yield(chunk[:size]) {
					return
				}
			}
		}
	}
}

func (r *elfReader) fill(buffer []byte, offset uint64) []byte {
	if n, err := r.file.r.ReadAt(buffer, int64(offset)); n < len(buffer) {
		r.err = fmt.Errorf("reading %d bytes at offset %d: %w", len(buffer), offset, err)
		return nil
	}
	return buffer
}

// peek returns bytes of e from skip on: at least longestRecord, if e has as many.
func (r *elfReader) peek(e extent, skip uint64) []byte {
	if skip >= e.size || r.err != nil {
		return nil
	}
	if r.pages == nil {
		r.pages = make([][]byte, r.file.size/pageSize+1)
	}
	offset := e.offset + skip
	page, start := &r.pages[offset/pageSize], offset&^(pageSize-1)
	if *page == nil {
		if *page = r.fill(make([]byte, min(pageSize+longestRecord, uint64(r.file.size)-start)), start); *page == nil {
			return nil
		}
	}
	data := (*page)[offset-start:]
	return data[:min(uint64(len(data)), e.size-skip)]
}

// load returns a number of the loaded image, or 0 if it is not in the file.
func (r *elfReader) load(address, size uint64) uint64 {
	if data := r.peek(r.from(address), 0); uint64(len(data)) >= size {
		return r.number(data[:size])
	}
	return 0
}

func (r *elfReader) word(address uint64) uint64 { return r.load(address, r.wordSize) }
