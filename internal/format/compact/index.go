// Package compact decodes Apple's compact unwind information, the section
// __unwind_info of a Mach-O file (<mach-o/compact_unwind_encoding.h>):
//
//	header:          | version | common encodings | personalities | index |  (each an offset and a count)
//	index entry:     | first function | page | LSDAs |  (the last one only marks the end)
//	regular page:    | 2 | entries | ... | function | encoding | ...
//	compressed page: | 3 | entries | own encodings | ... | encoding's number (8 bits), distance (24) | ...
//
// Functions are offsets from the Mach-O header. An entry lasts until the next,
// and linkers merge equal neighbours. Its 32-bit encoding describes the frame
// once it is complete, so the analysis corrects prologues and epilogues.
//
// A large frameless function has its size in a sub instruction. If the encoding points at anything else, as it
// does after a stack probe, the function is left to the analysis.
package compact

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/format/builder"
)

const (
	sectionName    = "__unwind_info"
	indexEntrySize = 12
	regularPage    = 2
	compressedPage = 3
)

// Section is the bytes to decode and what they refer to.
type Section struct {
	Data []byte
	Arch *arch.Arch
	Base uint64 // the address of the Mach-O header
	// Code is where the functions are, in order. Entries also span what lies between.
	Code []table.Range
	// SignsReturns marks arm64e, where a function signs the return address that it saves.
	SignsReturns bool
	EHFrameSize  uint64
	// Read returns up to limit bytes of the image.
	Read func(address, limit uint64) ([]byte, error)
}

// entry is an encoding and the address at which it starts to hold.
type entry struct {
	address  uint64
	encoding uint32
	at       int // in the section
	err      error
}

type decoder struct {
	*Section
	out     *builder.Builder
	common  []byte
	known   map[uint32]builder.RulesID // by encoding
	entries []entry                    // of one page
	allowed int                        // entries, since pages could be listed over and over
	err     error                      // from Read
}

// AddRows adds the section's rows to out. A damaged page or entry is a warning there.
func (s *Section) AddRows(ctx context.Context, out *builder.Builder) error {
	d := decoder{Section: s, out: out, known: map[uint32]builder.RulesID{}, allowed: len(s.Data) / 4}
	c := cursor.New(sectionName, s.Data, false)
	if version := c.U32(); version != 1 {
		c.Unsupportedf("version %d", version)
	}
	common := c.At(uint64(c.U32()))
	d.common = common.Bytes(4 * uint64(c.U32()))
	out.Warn(common.Err())
	c.Skip(8)
	index := c.At(uint64(c.U32()))
	count := index.Count(uint64(c.U32()), indexEntrySize)
	if c.Abort(index.Err()); c.Err() != nil {
		return c.Err()
	}
	for ; count > 1 && d.err == nil; count-- {
		if err := ctx.Err(); err != nil {
			return err
		}
		start, page, _ := s.Base+uint64(index.U32()), c.At(uint64(index.U32())), index.U32()
		next := index
		end := s.Base + uint64(next.U32())
		if d.readPage(&page, start); page.Err() != nil {
			out.Warn(page.Err())
			continue
		}
		d.addEntries(table.Range{Start: start, End: end})
	}
	return d.err
}

func (d *decoder) readPage(c *cursor.Cursor, first uint64) {
	page := uint64(c.Offset())
	list := func(size int) cursor.Cursor {
		items := c.At(page + uint64(c.U16()))
		items = items.Sub(uint64(size) * uint64(c.U16()))
		c.Abort(items.Err())
		return items
	}
	d.entries = d.entries[:0]
	switch kind := c.U32(); {
	case d.allowed < 0:
		c.Failf("the pages have more entries than the section has room for")
	case kind == regularPage:
		for items := list(8); items.Left() > 0; {
			d.entries = append(d.entries, entry{at: items.Offset(), address: d.Base + uint64(items.U32()), encoding: items.U32()})
		}
	case kind == compressedPage:
		items, encodings := list(4), list(4)
		own := encodings.Bytes(uint64(encodings.Left()))
		for items.Left() > 0 {
			at, word := items.Offset(), items.U32()
			e := entry{at: at, address: first + uint64(word&0xffffff)}
			switch i := 4 * int(word>>24); {
			case i < len(d.common):
				e.encoding = uint32(cursor.Uint(d.common[i:][:4], false))
			case i < len(d.common)+len(own):
				e.encoding = uint32(cursor.Uint(own[i-len(d.common):][:4], false))
			default:
				e.err = corrupt("there is no encoding number %d", word>>24)
			}
			d.entries = append(d.entries, e)
		}
	default:
		c.Unsupportedf("page kind %d", kind)
	}
	d.allowed -= len(d.entries)
}

// addEntries adds the rows of the page that was just read.
func (d *decoder) addEntries(page table.Range) {
	d.entries = append(d.entries, entry{address: page.End})
	// Of two addresses out of order, either may be the wrong one. Each bounds two entries.
	isSound := func(i int) bool {
		around := d.entries[max(i-1, 0):min(i+2, len(d.entries))]
		return page.Start <= d.entries[i].address && d.entries[i].address <= page.End &&
			slices.IsSortedFunc(around, func(a, b entry) int { return cmp.Compare(a.address, b.address) })
	}
	for i, e := range d.entries[:len(d.entries)-1] {
		var id builder.RulesID
		end := d.entries[i+1].address
		switch {
		case e.err != nil:
		case !isSound(i) || !isSound(i+1):
			e.err = corrupt("the entries are out of order")
		case e.address < end:
			id, e.err = d.rulesOf(e)
		}
		if e.err != nil {
			d.out.Warn(fmt.Errorf("%s+%#x: function %#x: %w", sectionName, e.at, e.address, e.err))
		} else if id != 0 {
			d.addWithinCode(e.address, end, id)
		}
	}
}

func (d *decoder) addWithinCode(start, end uint64, id builder.RulesID) {
	first := sort.Search(len(d.Code), func(i int) bool { return d.Code[i].End > start })
	// A function ends with its section, and a linker that has merged entries across sections is
	// not told from one that has left the later sections out.
	if first < len(d.Code) && d.Code[first].Start <= start {
		d.out.Add(start, min(end, d.Code[first].End), id)
	}
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", table.ErrCorrupt, fmt.Sprintf(format, args...))
}
