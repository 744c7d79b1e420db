// Package dwarf reads the functions, inlined calls and lines in DWARF 2 to 5.
//
// debug/dwarf allocates for every attribute of every entry, follows no reference
// into a supplementary file, and has no bound on the work that a damaged file
// can ask for. This reader keeps the few attributes that name code, and passes
// over the rest.
package dwarf

import (
	"errors"
	"fmt"
	"sort"
	"strings"

	"github.com/unwindd/unwindd/internal/cursor"
)

// Sections are the contents of the .debug_ sections. Any may be empty.
type Sections struct {
	Info, Abbrev, Line, Addr, Ranges, Rnglists, StrOffsets []byte
	Str, LineStr                                           string
	BigEndian                                              bool
}

// Data is one file's debug information. It serves one goroutine.
type Data struct {
	Sections
	supplement *Data

	units   []*Unit
	abbrevs map[uint64]*abbrevTable
	// work is how many more bytes or entries may be read. Tables can be shared,
	// so a damaged file could otherwise ask for the square of its size.
	work *int64
}

var errTooMuchWork = fmt.Errorf("DWARF: %w: its parts refer to the same bytes too many times", cursor.ErrCorrupt)

// New finds the units. With an error come the units before the damage.
func New(s Sections) (*Data, error) {
	const floor, passes = 1 << 20, 32
	d := &Data{Sections: s, abbrevs: map[uint64]*abbrevTable{}}
	d.work = new(floor + passes*int64(len(s.Info)+len(s.Abbrev)+len(s.Line)+len(s.Ranges)+len(s.Rnglists)))
	c := d.cursor(".debug_info", s.Info)
	for c.Left() > 0 {
		offset := c.Offset()
		if body, offsetSize := lengthAndBody(&c); body.Left() > 0 {
			d.units = append(d.units, &Unit{data: d, offset: uint64(offset), body: body, offsetSize: offsetSize})
		}
	}
	return d, c.Err()
}

// SetSupplement gives the file that dwz moved shared entries and strings into.
// Without it, the names that are there are empty.
func (d *Data) SetSupplement(s *Data) {
	*d.work += *s.work
	d.supplement, s.work = s, d.work
}

// Units returns the units in the order of the file.
func (d *Data) Units() []*Unit { return d.units }

// IsFinal reports whether an error from one unit would come from all later ones too.
func IsFinal(err error) bool { return errors.Is(err, errTooMuchWork) }

func (d *Data) cursor(name string, data []byte) cursor.Cursor {
	return cursor.New(name, data, d.BigEndian)
}

func (d *Data) cursorAt(name string, data []byte, offset uint64) cursor.Cursor {
	c := d.cursor(name, data)
	return c.At(offset)
}

// spend fails c once the work is used up.
func (d *Data) spend(c *cursor.Cursor, work int) {
	if *d.work -= int64(work); *d.work < 0 {
		c.Abort(errTooMuchWork)
	}
}

// unitAt returns the last unit that starts at or before an offset of .debug_info, or nil.
func (d *Data) unitAt(offset uint64) *Unit {
	if i := sort.Search(len(d.units), func(i int) bool { return d.units[i].offset > offset }); i > 0 {
		return d.units[i-1]
	}
	return nil
}

// lengthAndBody reads an initial length (DWARF 5, 7.4), which also tells 32-bit DWARF from 64-bit.
func lengthAndBody(c *cursor.Cursor) (body cursor.Cursor, offsetSize int) {
	length, offsetSize := uint64(c.U32()), 4
	if length == 0xffffffff {
		length, offsetSize = c.U64(), 8
	}
	return c.Sub(length), offsetSize
}

// stringAt is empty for an offset outside the section.
func stringAt(section string, offset uint64) string {
	const longest = 16 << 10
	rest := section[min(offset, uint64(len(section))):]
	text, _, _ := strings.Cut(rest[:min(len(rest), longest)], "\x00")
	return text
}
