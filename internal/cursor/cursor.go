// Package cursor reads binary records within bounds. A cursor remembers its
// first failure and yields zeros from then on, so a parser reads a record's
// fields in order and checks once.
package cursor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
)

// The two ways in which input is at fault.
var (
	ErrCorrupt     = errors.New("corrupt")
	ErrUnsupported = errors.New("unsupported")
)

// Cursor is a position in a section. It is a value: copy it to look ahead.
type Cursor struct {
	data      []byte // from the section's start, so that offsets are the section's, to the cursor's end
	pos       int
	name      string
	bigEndian bool
	err       error
}

// New starts at the first byte of data. Errors call the data name.
func New(name string, data []byte, bigEndian bool) Cursor {
	return Cursor{name: name, data: data, bigEndian: bigEndian}
}

// Err returns the first failure.
func (c *Cursor) Err() error { return c.err }

// BigEndian reports the byte order.
func (c *Cursor) BigEndian() bool { return c.bigEndian }

// Offset returns the position within the section.
func (c *Cursor) Offset() int { return c.pos }

// Left returns the number of unread bytes, which is 0 after a failure.
func (c *Cursor) Left() int { return len(c.data) - c.pos }

// Failf records that the data is corrupt here. An earlier failure wins.
func (c *Cursor) Failf(format string, args ...any) { c.fail(ErrCorrupt, format, args...) }

// Unsupportedf records that the data may be valid but is not understood.
func (c *Cursor) Unsupportedf(format string, args ...any) { c.fail(ErrUnsupported, format, args...) }

func (c *Cursor) fail(kind error, format string, args ...any) {
	if c.err == nil {
		c.Abort(fmt.Errorf("%s+%#x: %w: %s", c.name, c.pos, kind, fmt.Sprintf(format, args...)))
	}
}

// Abort adopts a failure that already says where it is, such as a sub-cursor's.
// It does nothing if err is nil.
func (c *Cursor) Abort(err error) {
	if c.err == nil && err != nil {
		c.err, c.data = err, c.data[:c.pos]
	}
}

// At returns a copy placed at an offset of the section.
func (c *Cursor) At(offset uint64) Cursor {
	moved := *c
	if offset > uint64(len(c.data)) {
		moved.Failf("offset %#x is past the end, %#x", offset, len(c.data))
	} else if c.err == nil {
		moved.pos = int(offset)
	}
	return moved
}

// Sub consumes n bytes and returns a cursor that is limited to them.
func (c *Cursor) Sub(n uint64) Cursor {
	start := c.pos
	c.Skip(n)
	sub := *c
	sub.data, sub.pos = c.data[:c.pos], start
	return sub
}

// Skip passes over n bytes.
func (c *Cursor) Skip(n uint64) { c.Bytes(n) }

// Bytes returns the next n bytes without copying them, or nil if there are fewer.
func (c *Cursor) Bytes(n uint64) []byte {
	if n > uint64(c.Left()) {
		c.short(n)
		return nil
	}
	start := c.pos
	c.pos += int(n)
	return c.data[start:c.pos:c.pos]
}

func (c *Cursor) short(n uint64) { c.Failf("needs %d bytes, but %d are left", n, c.Left()) }

// Count checks that n records of at least size bytes each can follow, so that
// n is safe to allocate for. It returns 0 if they cannot.
func (c *Cursor) Count(n uint64, size int) int {
	if n > uint64(c.Left()/size) {
		c.Failf("%d records of %d bytes do not fit in the %d bytes left", n, size, c.Left())
		return 0
	}
	return int(n)
}

// CString reads text up to a zero byte.
func (c *Cursor) CString() string {
	n := bytes.IndexByte(c.data[c.pos:], 0)
	if n < 0 {
		c.Failf("a string has no end")
		return ""
	}
	return string(c.Bytes(uint64(n) + 1)[:n])
}

// U8 reads a byte.
func (c *Cursor) U8() uint8 {
	if c.pos >= len(c.data) {
		c.short(1)
		return 0
	}
	c.pos++
	return c.data[c.pos-1]
}

// U16 reads 2 bytes in the cursor's byte order.
func (c *Cursor) U16() uint16 { return uint16(c.Uint(2)) }

// U32 reads 4 bytes in the cursor's byte order.
func (c *Cursor) U32() uint32 { return uint32(c.Uint(4)) }

// U64 reads 8 bytes in the cursor's byte order.
func (c *Cursor) U64() uint64 { return c.Uint(8) }

// Uint reads an unsigned number of 1 to 8 bytes.
func (c *Cursor) Uint(size int) uint64 { return Uint(c.Bytes(uint64(size)), c.bigEndian) }

// Int reads a signed number of 1 to 8 bytes.
func (c *Cursor) Int(size int) int64 {
	unused := 64 - 8*size
	return int64(c.Uint(size)<<unused) >> unused
}

// Uint returns the number that up to 8 bytes hold.
func Uint(b []byte, bigEndian bool) uint64 {
	var v uint64
	switch len(b) {
	case 8:
		v = binary.LittleEndian.Uint64(b)
	case 4:
		v = uint64(binary.LittleEndian.Uint32(b))
	default:
		for i, x := range b {
			v |= uint64(x) << (8 * i)
		}
	}
	if bigEndian {
		return bits.ReverseBytes64(v) >> (64 - 8*len(b))
	}
	return v
}

// ULEB reads an unsigned LEB128 number.
func (c *Cursor) ULEB() uint64 {
	if c.pos < len(c.data) && c.data[c.pos] < 0x80 {
		c.pos++
		return uint64(c.data[c.pos-1])
	}
	v, _ := c.leb()
	return v
}

// SLEB reads a signed LEB128 number.
func (c *Cursor) SLEB() int64 {
	v, width := c.leb()
	unused := max(64-width, 0)
	return int64(v<<unused) >> unused
}

// leb accepts padded numbers, which linkers leave where they relax code and
// binary.Uvarint refuses. Bits past the 64th are dropped.
func (c *Cursor) leb() (v uint64, width int) {
	const longest = 7 * 20
	for width < longest {
		b := c.U8()
		v |= uint64(b&0x7f) << width
		width += 7
		if b < 0x80 {
			return v, width
		}
	}
	c.Failf("a LEB128 number has no end")
	return 0, width
}
