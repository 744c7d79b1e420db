package pclntab

import (
	"bytes"

	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/objfile"
)

const (
	// The places of inlining among a record's optional tables, as in internal/abi.
	pcdataInlTreeIndex = 2
	funcdataInlTree    = 3

	maxNameLength = 16 << 10
)

// Source is the part of a function's record that leads back to its source code.
type Source struct {
	Files, Lines PCTable
	// Inlined gives the index of the innermost call that is inlined at an address, or -1.
	Inlined PCTable

	unit uint32 // the index of its compilation unit's first file
	tree uint64 // the offset of its inlined calls from the table's funcData
}

// Source reads the rest of a function's record.
func (t *Table) Source(fn Func) (Source, error) {
	c := t.data.At(fn.record + 20)
	s := Source{Files: PCTable(c.U32()), Lines: PCTable(c.U32())}
	pcTables := uint64(c.U32())
	if s.unit = c.U32(); t.magic == magic120 {
		c.Skip(4)
	}
	c.Skip(3)
	if funcData := c.U8(); pcTables > pcdataInlTreeIndex && funcData > funcdataInlTree {
		c.Skip(4 * pcdataInlTreeIndex)
		s.Inlined = PCTable(c.U32())
		c.Skip(4 * (pcTables - pcdataInlTreeIndex - 1 + funcdataInlTree))
		s.tree = uint64(c.U32())
	}
	return s, c.Err()
}

// File returns the path, in place, for a value of Source.Files. It is empty if there is none.
func (t *Table) File(s Source, number int32) []byte {
	c := t.data.At(7)
	word := int(c.U8())
	c.Skip(4 * uint64(word))
	units, files := c.Uint(word), c.Uint(word)
	c = c.At(units + 4*(uint64(s.unit)+uint64(uint32(number))))
	return textAt(c.At(files + uint64(c.U32())))
}

// InlinedCall is a call that the compiler replaced with the callee's code.
type InlinedCall struct {
	Name []byte
	// Site is the address of an instruction that has the call's file, line and outer call.
	Site uint64
}

// InlinedCall returns the call for a value of Source.Inlined.
func (t *Table) InlinedCall(image *objfile.Loaded, fn Func, s Source, index int32) (InlinedCall, error) {
	size, nameField := uint64(16), uint64(4)
	if t.magic == magic118 {
		size, nameField = 20, 12
	}
	c := image.At(t.funcData+s.tree+size*uint64(uint32(index)), size)
	c.Skip(nameField)
	name, site := uint64(c.U32()), fn.Start+uint64(c.U32())
	// Nothing marks the layout of the module data, so make sure that this is a call.
	if before := t.data.At(t.names + name - 1); site >= fn.End || name > 0 && before.U8() != 0 {
		c.Failf("the inlined calls of the function at %#x are not as Go 1.18 to 1.26 write them", fn.Start)
	}
	return InlinedCall{textAt(t.data.At(t.names + name)), site}, c.Err()
}

// noteFuncData keeps the module's gofunc, which Go 1.20 moved by two words.
func (t *Table) noteFuncData(p *pointers, module []uint64) {
	field := moduleText + 18
	if t.magic == magic118 {
		field -= 2
	}
	if field < len(module) {
		t.funcData = p.target(module[field])
	}
}

func textAt(c cursor.Cursor) []byte {
	text, _, _ := bytes.Cut(c.Bytes(uint64(min(maxNameLength, c.Left()))), []byte{0})
	return text
}
