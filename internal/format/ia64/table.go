// Package ia64 decodes Itanium's unwind table and the descriptors it points to.
//
//	entry:      | start | end | info block |    pointer-sized, from the text segment's base
//	info block: | version (16) flags (16) length (32) | descriptors | personality data |
//
// The block's header is one 64-bit word, and its length counts pointer-sized
// words. The descriptors cut a procedure into prologue and body regions, and
// tell time in instruction slots, three to a 16-byte bundle. A row's address is
// the bundle's plus the slot's number.
//
// Code with no entry is a leaf. A save that depends on a predicate is an expression that tests pr. Of the
// frames that P10 marks, only Linux's signal trampoline gets rows. NaT bits are not followed.
package ia64

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/format/builder"
)

// Area is a named part of the loaded image.
type Area struct {
	Name    string
	Address uint64
	Data    []byte
}

// Sections is the bytes to decode and what they refer to.
type Sections struct {
	Tables      []Area
	Info        Area   // holds the info blocks
	Base        uint64 // of the text segment
	BigEndian   bool
	AddressSize int
	Code        []table.Range // in order and apart
}

const (
	bundleSize     = 16
	slotsPerBundle = 3

	maxBlockSize = 256 << 10
	// Entries may share a block, which is then run once for each. This many
	// descriptor bytes an entry, beyond the blocks' own size, keeps that linear.
	sharedBytesPerEntry = 256
)

type decoder struct {
	*Sections
	out    *builder.Builder
	budget int // descriptor bytes that may still be run
	// claimed is the code that has an entry or may have had one, and so is no leaf.
	claimed []table.Range
}

// AddRows adds the rows of every entry to b, and a leaf's for the rest of the
// code. A damaged entry is a warning in b, and its code gets no rows; the only
// error is the context's.
func (s *Sections) AddRows(ctx context.Context, b *builder.Builder) error {
	d := decoder{Sections: s, out: b, budget: len(s.Info.Data)}
	for _, t := range s.Tables {
		if err := d.readTable(ctx, cursor.New(t.Name, t.Data, s.BigEndian)); err != nil {
			return err
		}
	}
	// With -z separate-code, GNU ld puts the table in a later segment than the
	// code, and writes each entry's range as 0-0.
	if len(s.Tables) > 0 && len(s.Code) > 0 && s.Code[0].Start < s.Base {
		b.Warn(fmt.Errorf("%s+0x0: %w: the table cannot describe the code below its segment, at %#x: link with -z noseparate-code",
			s.Tables[0].Name, table.ErrCorrupt, s.Base))
		d.claimed = append(d.claimed, table.Range{End: s.Base})
	}
	d.addLeaves()
	return nil
}

func (d *decoder) readTable(ctx context.Context, entries cursor.Cursor) error {
	// Entries are in address order, so one whose range is damaged was for some
	// code between its sound neighbours.
	var reach uint64
	var lost bool
	for entries.Left() > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		c := entries.Sub(uint64(3 * d.AddressSize))
		place := c
		start, end, info := c.Uint(d.AddressSize), c.Uint(d.AddressSize), c.Uint(d.AddressSize)
		code := table.Range{Start: d.Base + start, End: d.Base + end}
		if c.Err() == nil && start == end {
			continue // the linker dropped the procedure
		}
		if !d.isProcedure(code) {
			place.Failf("%#x-%#x is not a range of bundles in the code", code.Start, code.End)
		}
		if place.Err() != nil {
			d.out.Warn(place.Err())
			lost = true
			continue
		}
		if lost {
			d.claimed = append(d.claimed, table.Range{Start: reach, End: code.Start})
		}
		d.claimed, reach, lost = append(d.claimed, code), code.End, false
		d.out.Warn(d.addProcedure(code, d.descriptors(place, info)))
	}
	if lost {
		d.claimed = append(d.claimed, table.Range{Start: reach, End: math.MaxUint64})
	}
	return nil
}

func (d *decoder) isProcedure(r table.Range) bool {
	return len(d.Code) > 0 && r.Start < r.End && r.Start%bundleSize == 0 &&
		r.Start >= d.Code[0].Start && r.End <= d.Code[len(d.Code)-1].End
}

// descriptors returns those of the block that an entry points to, or a failed cursor.
func (d *decoder) descriptors(entry cursor.Cursor, info uint64) cursor.Cursor {
	offset := d.Base + info - d.Info.Address
	if offset >= uint64(len(d.Info.Data)) {
		entry.Failf("the info block at %#x is outside %s", d.Base+info, d.Info.Name)
		return entry
	}
	blocks := cursor.New(d.Info.Name, d.Info.Data, d.BigEndian)
	block := blocks.At(offset)
	c := block
	header := c.U64()
	version, size := header>>48, header&math.MaxUint32*uint64(d.AddressSize)
	descriptors := c.Sub(size)
	d.budget += sharedBytesPerEntry
	switch {
	case version != 1 && block.Left() >= 8:
		block.Unsupportedf("version %d", version)
	case descriptors.Err() != nil:
		return descriptors
	case size > maxBlockSize:
		block.Unsupportedf("%d bytes of descriptors for one procedure; the limit is %d", size, maxBlockSize)
	case int(size) > d.budget:
		block.Unsupportedf("too many entries share this block of %d bytes", size)
	default:
		d.budget -= int(size)
		return descriptors
	}
	return block
}

// addProcedure runs the descriptors twice, first to check them, so that a
// procedure has all its rows or none.
func (d *decoder) addProcedure(code table.Range, descriptors cursor.Cursor) error {
	slots := (code.End - code.Start) / bundleSize * slotsPerBundle
	if (code.End-code.Start)%bundleSize != 0 {
		slots += slotsPerBundle
	}
	if err := run(descriptors, slots, func(uint64, uint64, *frame) {}); err != nil {
		return err
	}
	address := func(slot uint64) uint64 {
		if slot == slots {
			return code.End
		}
		return min(code.Start+slot/slotsPerBundle*bundleSize+slot%slotsPerBundle, code.End)
	}
	var rules table.Rules
	return run(descriptors, slots, func(from, to uint64, f *frame) {
		f.fill(&rules)
		d.out.Add(address(from), address(to), d.out.Intern(&rules))
	})
}

// addLeaves covers the code that no entry claims. By convention it has no
// frame in memory, and leaves b0 and ar.pfs alone.
func (d *decoder) addLeaves() {
	var leaf table.Rules
	(&frame{saves: &saves{}}).fill(&leaf)
	id := d.out.Intern(&leaf)
	claimed := d.claimed
	slices.SortFunc(claimed, func(a, b table.Range) int { return cmp.Compare(a.Start, b.Start) })
	var at uint64
	for _, code := range d.Code {
		at = max(at, code.Start)
		for ; len(claimed) > 0 && claimed[0].Start < code.End; claimed = claimed[1:] {
			d.out.Add(at, claimed[0].Start, id)
			at = max(at, claimed[0].End)
		}
		d.out.Add(at, code.End, id)
	}
}
