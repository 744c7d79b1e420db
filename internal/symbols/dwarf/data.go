// Package dwarf reads the functions, inlined calls and lines in DWARF 2 to 5.
//
// debug/dwarf allocates for every attribute of every entry, follows no reference
// into a supplementary file, and has no bound on the work that a damaged file
// can ask for. This reader keeps the few attributes that name code, and passes
// over the rest.
package dwarf

import (
	"bytes"
	"errors"
	"fmt"
	"sort"
	"sync/atomic"
	"unsafe"

	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
)

// Sections are the contents of the .debug_ sections. Any may be empty.
type Sections struct {
	Info, Abbrev, Line, Addr, Ranges, Rnglists, StrOffsets, Str, LineStr []byte
	BigEndian                                                            bool
}

// Data is one file's debug information. Several Readers may use it at once. All
// that grows with the file is in a scratch space, so all calls need its Guard.
type Data struct {
	Sections
	supplement *Data
	// skeleton is nil unless this is split DWARF, whose units then build on it.
	skeleton *header
	space    *scratch.Space

	units   []header
	abbrevs []abbrev
	fields  []field
	// work is how many more bytes or entries may be read. Tables can be shared,
	// so a damaged file could otherwise ask for the square of its size.
	work *atomic.Int64
}

var errTooMuchWork = fmt.Errorf("DWARF: %w: its parts refer to the same bytes too many times", cursor.ErrCorrupt)

// New reads the headers of the units, and tells warn of those that are damaged.
func New(space *scratch.Space, s Sections, warn func(error)) *Data {
	return newData(space, s, nil, newBudget(s), warn)
}

// passes is how many times over a file's bytes may be read.
const passes = 32

func newBudget(s Sections) *atomic.Int64 {
	const floor = 1 << 20
	work := new(atomic.Int64)
	work.Store(floor + passes*int64(len(s.Info)+len(s.Abbrev)+len(s.Line)+len(s.Ranges)+len(s.Rnglists)))
	return work
}

// Allow adds to the work that may be done, for a SplitFile of this size.
func (d *Data) Allow(fileSize int64) { d.work.Add(passes * fileSize) }

func newData(space *scratch.Space, s Sections, skeleton *header, budget *atomic.Int64, warn func(error)) *Data {
	d := &Data{Sections: s, space: space, skeleton: skeleton, work: budget}
	work := &meter{left: d.work}
	tables := scratch.NewMap[abbrevKey, abbrevTable](space)
	c := d.cursor(".debug_info", s.Info)
	for c.Left() > 0 {
		offset := c.Offset()
		body, offsetSize := lengthAndBody(&c)
		if body.Left() == 0 {
			continue
		}
		u := unit{header: header{offset: uint64(offset), end: uint64(c.Offset())}, data: d, work: work}
		u.offsetSize = offsetSize
		u.readHeader(&body, tables)
		d.units = scratch.Append(space, d.units, u.header)
		if IsFinal(body.Err()) {
			c.Abort(body.Err())
		} else if body.Err() != nil {
			warn(body.Err())
		}
	}
	if c.Err() != nil {
		warn(c.Err())
	}
	return d
}

// SetSupplement gives the file that dwz moved shared entries and strings into.
// Without it, the names that are there are empty.
func (d *Data) SetSupplement(s *Data) {
	d.work.Add(s.work.Load())
	d.supplement = s
}

// In returns a copy of d that takes nothing from d's space or from the work that d may do. It lasts no longer than d.
func (d *Data) In(space *scratch.Space) *Data {
	moved := *d
	moved.space, moved.work = space, newBudget(d.Sections)
	return &moved
}

// UnitsWithCode numbers the units that may describe code, in the order of the file.
// It leaves out those that say where their code is, if none of that is wanted.
func (d *Data) UnitsWithCode(wanted func(Range) bool) (numbers []int) {
	work := &meter{left: d.work}
	for i, h := range d.units {
		u := unit{h, d, work}
		if h.hasCode && u.mayCover(wanted) {
			numbers = scratch.Append(d.space, numbers, i)
		}
	}
	return numbers
}

// IsFinal reports whether an error from one unit would come from all later ones too.
func IsFinal(err error) bool { return errors.Is(err, errTooMuchWork) }

func (d *Data) cursor(name string, data []byte) cursor.Cursor {
	return cursor.New(name, data, d.BigEndian)
}

func (d *Data) cursorAt(name string, data []byte, offset uint64) cursor.Cursor {
	c := d.cursor(name, data)
	return c.At(offset)
}

// meter counts the work of one goroutine, and takes it from the shared count in batches.
type meter struct {
	left    *atomic.Int64
	pending int64
}

// spend fails c once the work is used up.
func (m *meter) spend(c *cursor.Cursor, work int) {
	const batch = 4096
	m.pending += int64(work)
	if m.pending < batch {
		return
	}
	if m.left.Add(-m.pending) < 0 {
		c.Abort(errTooMuchWork)
	}
	m.pending = 0
}

// unitAt returns the last unit that starts at or before an offset of .debug_info, or nil.
func (d *Data) unitAt(offset uint64) *header {
	if i := sort.Search(len(d.units), func(i int) bool { return d.units[i].offset > offset }); i > 0 {
		return &d.units[i-1]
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

const longestString = 16 << 10

// stringAt is empty for an offset outside the section. The string shares the section's bytes.
func stringAt(section []byte, offset uint64) string {
	rest := section[min(offset, uint64(len(section))):]
	text, _, _ := bytes.Cut(rest[:min(len(rest), longestString)], []byte{0})
	return unsafe.String(unsafe.SliceData(text), len(text)) //nolint:gosec // sections never change
}
