// Package pclntab reads the table that Go's linker leaves in every binary for the
// runtime's own tracebacks, as Go 1.18 and later write it:
//
//	| header | names | compilation units | files | PC tables | index | functions |
//
// The header has the offsets of the parts. The index pairs each function's offset
// in the text with that of its record, and ends with the text's length. A record
// names PC tables, which give a value, such as the frame's size, at each address.
//
// Find and Table (locate.go, module.go, table.go) know nothing of rows, and
// Decode makes those.
//
// The table has only frame sizes, so assembly is also followed instruction by instruction. Where the runtime
// changes stacks, rows cross by what it saves: the frame pointer in systemstack, the depth in asmcgocall, the
// signal context in sigtramp, and the goroutine's record in morestack.
package pclntab

import (
	"bytes"
	"iter"
	"sort"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
)

const (
	magic118 = 0xfffffff0
	magic120 = 0xfffffff1 // a function's record gains its first line

	indexEntrySize = 8
)

// Table is a parsed header, and the way to all that it points at.
type Table struct {
	data      cursor.Cursor
	magic     uint32
	quantum   uint64 // the unit of addresses in PC tables
	functions int

	names, pcTables, index uint64 // offsets in data

	text     uint64 // the address that the index counts from
	sections []textSection
	funcData uint64 // the address that the records' other data counts from
}

// textSection places a part of the text. Where branches are short, large programs
// have several, and an external linker may put its own stubs between them.
type textSection struct{ offset, address uint64 }

// parse reads the header at the start of c.
func parse(c cursor.Cursor, pointerSize int) (*Table, error) {
	t := &Table{data: c, magic: c.U32()}
	if t.magic != magic118 && t.magic != magic120 {
		c.Unsupportedf("magic number %#x, which is not that of Go 1.18 to 1.27", t.magic)
	}
	padding, quantum, stated := c.U16(), c.U8(), c.U8()
	if padding != 0 || quantum != 1 && quantum != 2 && quantum != 4 || int(stated) != pointerSize {
		c.Failf("instructions of %d bytes and pointers of %d, after padding %#x", quantum, stated, padding)
	}
	word := func() uint64 { return c.Uint(pointerSize) }
	functions, _ := word(), word() // and files
	t.quantum, t.text, t.names = uint64(quantum), word(), word()
	_, _ = word(), word() // compilation units and files
	t.pcTables, t.index = word(), word()
	if t.names < uint64(c.Offset()) || t.pcTables < t.names || t.index < t.pcTables {
		c.Failf("its parts are out of order")
	}
	c = c.At(t.index)
	t.functions = c.Count(functions, indexEntrySize)
	return t, c.Err()
}

// Flags are what the assembler knew of a function.
type Flags uint8

const (
	// TopFrame marks a function at which the runtime ends a traceback.
	TopFrame Flags = 1 << iota
	// WritesSP marks one that sets SP in a way that its frame sizes do not show.
	WritesSP
	// Assembly marks one that the compiler did not write.
	Assembly
)

// Func is a function's record. Its range includes the padding after it.
type Func struct {
	table.Range
	Flags Flags
	// FrameSizes is the PC table of how far SP is below its value on entry. Code
	// that is not Go's has none.
	FrameSizes PCTable

	record uint64 // its offset
	name   uint32
}

// PCTable names a table of values by address. 0 is none.
type PCTable uint32

// Len returns the number of functions.
func (t *Table) Len() int { return t.functions }

// Func returns the function with an index below Len. They are in address order.
func (t *Table) Func(i int) (Func, error) {
	c := t.data.At(t.index + uint64(i)*indexEntrySize)
	start, record, end := c.U32(), t.index+uint64(c.U32()), c.U32()
	if end < start {
		c.Failf("a function ends at text+%#x, before its start, %#x", end, start)
	}
	c = c.At(record)
	if stated := c.U32(); stated != start {
		c.Failf("the function at text+%#x has the record of the one at %#x", start, stated)
	}
	fn := Func{record: record, name: c.U32()}
	c.Skip(8) // the arguments' size, and the call of deferreturn
	fn.FrameSizes = PCTable(c.U32())
	c.Skip(16) // the tables of files and lines, the count of other tables, and the compilation unit
	if t.magic == magic120 {
		c.Skip(4)
	}
	c.Skip(1) // the function's ID, whose meaning changes between releases
	fn.Flags = Flags(c.U8())
	fn.Start = t.address(uint64(start))
	fn.End = fn.Start + uint64(end-start)
	return fn, c.Err()
}

func (t *Table) address(offset uint64) uint64 {
	if i := sort.Search(len(t.sections), func(i int) bool { return t.sections[i].offset > offset }); i > 0 {
		return t.sections[i-1].address + offset - t.sections[i-1].offset
	}
	return t.text + offset
}

// Name returns up to limit bytes of a function's name, in place.
func (t *Table) Name(fn Func, limit int) []byte {
	c := t.data.At(t.names + uint64(fn.name))
	name, _, _ := bytes.Cut(c.Bytes(uint64(min(limit, c.Left()))), []byte{0})
	return name
}

// Run is a value, and the addresses at which it holds.
type Run struct {
	table.Range
	Value int32
}

// Runs yields one of a function's PC tables, from its entry on and without gaps.
// A damaged table ends with an error.
func (t *Table) Runs(fn Func, id PCTable) iter.Seq2[Run, error] {
	return func(yield func(Run, error) bool) {
		c := t.data.At(t.pcTables + uint64(id))
		run := Run{table.Range{End: fn.Start}, -1}
		for id != 0 {
			change := uint32(c.ULEB()) // zigzag; only the first may be 0
			var length uint64
			if change != 0 || run.End == fn.Start {
				length = uint64(uint32(c.ULEB())) * t.quantum
			}
			if length > fn.End-run.End {
				c.Failf("a PC table runs past the end of the function at %#x", fn.Start)
			}
			if c.Err() != nil {
				yield(Run{}, c.Err())
				return
			}
			run.Start, run.End = run.End, run.End+length
			run.Value += int32(change>>1) ^ -int32(change&1)
			if length == 0 || !yield(run, nil) {
				return
			}
		}
	}
}
