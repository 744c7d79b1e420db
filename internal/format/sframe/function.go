package sframe

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
)

const (
	infoStartWidth = 0x0f
	infoMask       = 0x10
	infoSignal     = 0x80 // from version 3
	info2Type      = 0x1f

	typeDefault  = 0
	typeFlexible = 1
)

// function is a descriptor.
type function struct {
	table.Range
	rowCount   uint64
	startWidth int
	// repeats says that the rows describe a block of blockSize bytes, as in a PLT.
	repeats          bool
	blockSize        uint64
	signal, flexible bool
}

// decodeFunction consumes the unit's next descriptor.
func (d *decoder) decodeFunction(u *unit) error {
	offset := u.descriptors.Offset()
	f, c := d.readDescriptor(u)
	if f.Start == f.End {
		return nil
	}
	if !d.touchesCode(f.Range) {
		c.Abort(faultAt(offset, table.ErrCorrupt, "the function at %#x-%#x is outside the code", f.Start, f.End))
	}
	d.readRows(&c, u, &f)
	defer func() { d.out.Warn(c.Err()) }()
	if c.Err() != nil {
		return nil
	}
	if done, err := d.addStubs(&c, &f); done || err != nil {
		return err
	}
	switch {
	case len(d.rows) == 0:
		// With the signal flag, it is a trampoline whose rules did not fit the format.
		if u.version >= 3 && !f.flexible && !f.signal {
			d.out.Add(f.Start, f.End, d.outermost())
		}
	case !f.repeats:
		d.addRows(f.Range)
	case f.blockSize == 0:
		c.Abort(faultAt(offset, table.ErrCorrupt, "the rows repeat, but their block has no size"))
	default:
		d.addRepeated(&c, &f)
	}
	return nil
}

// readDescriptor also returns a cursor at the function's rows, which holds any failure.
func (d *decoder) readDescriptor(u *unit) (f function, rows cursor.Cursor) {
	c := &u.descriptors
	offset, base, width := c.Offset(), u.offset, 4
	if u.fromField {
		base = offset
	}
	if u.version >= 3 {
		width = 8
	}
	f.Start = d.Address + uint64(base) + uint64(c.Int(width))
	f.End = f.Start + uint64(c.U32())
	rows = u.rowArea
	if skip := uint64(c.U32()); skip > uint64(rows.Left()) {
		rows.Abort(faultAt(offset, table.ErrCorrupt, "row offset %#x is past the row area's end, %#x", skip, rows.Left()))
	} else {
		rows.Skip(skip)
	}

	var info, info2 uint8
	switch u.version {
	case 1:
		f.rowCount, info = uint64(c.U32()), c.U8()
		if d.Arch == arch.X86_64 {
			f.blockSize = stubSize
		}
	case 2:
		f.rowCount, info, f.blockSize = uint64(c.U32()), c.U8(), uint64(c.U8())
		c.Skip(2)
	default:
		offset = rows.Offset()
		f.rowCount, info, info2, f.blockSize = uint64(rows.U16()), rows.U8(), rows.U8(), uint64(rows.U8())
		f.signal = info&infoSignal != 0
	}
	f.startWidth, f.repeats, f.flexible = 1<<(info&infoStartWidth), info&infoMask != 0, info2&info2Type == typeFlexible
	switch {
	case f.startWidth > 4:
		rows.Abort(faultAt(offset, table.ErrUnsupported, "row type %d", info&infoStartWidth))
	case !f.flexible && info2&info2Type != typeDefault:
		rows.Abort(faultAt(offset, table.ErrUnsupported, "descriptor type %d", info2&info2Type))
	}
	return f, rows
}

// addRows lays the current rows over a function or a block.
func (d *decoder) addRows(over table.Range) {
	for i, r := range d.rows {
		end := over.End - over.Start
		if i+1 < len(d.rows) {
			end = min(end, d.rows[i+1].start)
		}
		if r.start < end {
			d.out.Add(over.Start+r.start, over.Start+end, r.rules)
		}
	}
}

func (d *decoder) addRepeated(c *cursor.Cursor, f *function) {
	if len(d.rows) == 1 && d.rows[0].start == 0 {
		d.addRows(f.Range)
		return
	}
	size := f.End - f.Start
	if !d.spend(c, (size/f.blockSize+1)*uint64(len(d.rows))) {
		return
	}
	for at := uint64(0); at < size; at += f.blockSize {
		d.addRows(table.Range{Start: f.Start + at, End: f.Start + min(at+f.blockSize, size)})
	}
}
