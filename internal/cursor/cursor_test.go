package cursor_test

import (
	"bytes"
	"errors"
	"math"
	"testing"

	"github.com/unwindd/unwindd/internal/cursor"
)

func over(data ...byte) cursor.Cursor { return cursor.New(".s", data, false) }

func TestFixedSizes(t *testing.T) {
	data := []byte{0x81, 2, 3, 4, 5, 6, 7, 0x88}
	for _, tc := range []struct {
		size     int
		big      bool
		unsigned uint64
		signed   int64
	}{
		{1, false, 0x81, -0x7f},
		{2, false, 0x0281, 0x0281},
		{2, true, 0x8102, -0x7efe},
		{3, true, 0x810203, -0x7efdfd},
		{4, false, 0x04030281, 0x04030281},
		{4, true, 0x81020304, -0x7efdfcfc},
		{8, false, 0x8807060504030281, -0x77f8f9fafbfcfd7f},
		{8, true, 0x8102030405060788, -0x7efdfcfbfaf9f878},
	} {
		a, b := cursor.New("", data, tc.big), cursor.New("", data, tc.big)
		if u, s := a.Uint(tc.size), b.Int(tc.size); u != tc.unsigned || s != tc.signed || a.Offset() != tc.size {
			t.Errorf("%+v: got %#x and %#x", tc, u, s)
		}
	}
}

func TestLEB128(t *testing.T) {
	for _, tc := range []struct {
		data     []byte
		unsigned uint64
		signed   int64
	}{
		{[]byte{2}, 2, 2}, // the first five are from DWARF 5, tables 7.7 and 7.8
		{[]byte{0x7e}, 126, -2},
		{[]byte{0x80, 1}, 128, 128},
		{[]byte{0xff, 0x7e}, 16255, -129},
		{[]byte{0x80 + 57, 100}, 12857, 12857 - 1<<14},
		{[]byte{0x80, 0x80, 0x80, 0x80, 0x80, 0x7f}, 0x7f << 35, -1 << 35},
		{append(bytes.Repeat([]byte{0x80}, 9), 0x7f), 1 << 63, math.MinInt64},
		{append(append([]byte{0x85}, bytes.Repeat([]byte{0x80}, 12)...), 0), 5, 5}, // padded
	} {
		a, b := over(tc.data...), over(tc.data...)
		if u, s := a.ULEB(), b.SLEB(); u != tc.unsigned || s != tc.signed || a.Left()+b.Left() != 0 || a.Err() != nil {
			t.Errorf("%x: got %d and %d, %v", tc.data, u, s, a.Err())
		}
	}
}

func TestReadsPastTheEndFail(t *testing.T) {
	for name, read := range map[string]func(*cursor.Cursor){
		"U32":     func(c *cursor.Cursor) { c.U32() },
		"ULEB":    func(c *cursor.Cursor) { c.ULEB() },
		"SLEB":    func(c *cursor.Cursor) { c.SLEB() },
		"CString": func(c *cursor.Cursor) { c.CString() },
		"Skip":    func(c *cursor.Cursor) { c.Skip(math.MaxUint64) },
		"Sub":     func(c *cursor.Cursor) { *c = c.Sub(4) },
		"At":      func(c *cursor.Cursor) { *c = c.At(4) },
		"Count":   func(c *cursor.Cursor) { c.Count(1<<63, 2) },
	} {
		c := over(0x81, 0x82, 0x83)
		if read(&c); !errors.Is(c.Err(), cursor.ErrCorrupt) || c.Left() != 0 || c.U8() != 0 {
			t.Errorf("%s: %v, with %d bytes left", name, c.Err(), c.Left())
		}
	}
}

func TestFirstFailureWins(t *testing.T) {
	c := over(1, 2, 3)
	c.U16()
	c.Unsupportedf("version %d", 9)
	c.Failf("later")
	if moved := c.At(0); moved.U8() != 0 || !errors.Is(moved.Err(), cursor.ErrUnsupported) || c.Err().Error() != ".s+0x2: unsupported: version 9" {
		t.Errorf("got %v", c.Err())
	}
}

func TestSubIsBoundedAndKeepsOffsets(t *testing.T) {
	c := over('a', 0, 3, 4, 5)
	text, sub := c.CString(), c.Sub(2)
	if text != "a" || sub.Offset() != 2 || sub.Count(2, 1) != 2 || sub.U16() != 0x0403 || sub.U8() != 0 || sub.Err() == nil {
		t.Errorf("got %q and %+v", text, sub)
	}
	if c.U8() != 5 || c.Err() != nil {
		t.Errorf("the parent is %+v", c)
	}
}
