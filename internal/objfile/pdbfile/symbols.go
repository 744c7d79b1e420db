package pdbfile

import (
	"debug/pe"
	"iter"

	"github.com/unwindd/unwindd/internal/cursor"
)

// Module is what a PDB keeps of one object file, in CodeView's forms.
type Module struct {
	Name    string
	Symbols cursor.Cursor // records
	Lines   cursor.Cursor // subsections
}

// Globals returns the records that belong to no module, among them the public names.
func (f *File) Globals() (cursor.Cursor, error) {
	const streamField = 20
	c, err := f.readPart("PDB DBI stream", f.stream(dbiStream), streamField, streamField+2)
	if err != nil {
		return c, err
	}
	return f.read("PDB symbol records", f.stream(uint32(c.U16())))
}

// A Contribution is a part of a section that the linker placed whole. No function spans two.
type Contribution struct {
	Section      uint16
	Offset, Size uint32
	// IsPackaged says that it is a COMDAT, in which a compiler puts one function.
	IsPackaged bool
}

// Contributions calls use with each. A PDB of public names alone has them too.
func (f *File) Contributions(use func(Contribution)) error {
	const sizeFields, version1, version2 = 24, 0xeffe0000 + 19970605, 0xeffe0000 + 20140516
	dbi := f.stream(dbiStream)
	c, err := f.readPart("PDB DBI stream", dbi, sizeFields, sizeFields+8)
	if err != nil {
		return err
	}
	start, size := dbiHeaderSize+uint64(c.U32()), uint64(c.U32())
	c, err = f.readPart("PDB section contributions", dbi, start, start+size)
	if err != nil || size == 0 {
		return err
	}
	version := c.U32()
	entrySize, isKnown := map[uint32]int{version1: 28, version2: 32}[version]
	if !isKnown {
		c.Unsupportedf("version %#x", version)
	}
	for c.Err() == nil && c.Left() >= entrySize {
		entry := c.Sub(uint64(entrySize))
		section := entry.U16()
		entry.Skip(2)
		offset, size, characteristics := entry.U32(), entry.U32(), entry.U32()
		use(Contribution{section, offset, size, characteristics&pe.IMAGE_SCN_LNK_COMDAT != 0})
	}
	return c.Err()
}

// Modules yields the object files that have a stream. An error ends the list.
func (f *File) Modules() iter.Seq2[Module, error] {
	return func(yield func(Module, error) bool) {
		const sizeField, signatureSize = 24, 4
		dbi := f.stream(dbiStream)
		c, err := f.readPart("PDB DBI stream", dbi, sizeField, sizeField+4)
		if err == nil {
			c, err = f.readPart("PDB module list", dbi, dbiHeaderSize, dbiHeaderSize+uint64(c.U32()))
		}
		c.Abort(err)
		for allowed := f.size; c.Left() > 0; { // streams could share their blocks
			c.Skip(34) // its first contribution, and flags
			s := f.stream(uint32(c.U16()))
			symbolBytes, oldLineBytes, lineBytes := uint64(c.U32()), uint64(c.U32()), uint64(c.U32())
			c.Skip(16)
			name, _ := c.CString(), c.CString() // its own and its library's
			c.Skip(uint64(min(-c.Offset()&3, c.Left())))
			if s.size > allowed {
				c.Failf("the modules take more than the whole file")
			}
			if c.Err() != nil || s.size == 0 {
				continue
			}
			allowed -= s.size
			content, err := f.read("PDB module stream", s)
			m := Module{Name: name, Symbols: content.Sub(symbolBytes)}
			m.Symbols.Skip(min(signatureSize, symbolBytes))
			content.Skip(oldLineBytes)
			m.Lines = content.Sub(lineBytes)
			if c.Abort(err); err == nil && !yield(m, nil) {
				return
			}
		}
		if c.Err() != nil {
			yield(Module{}, c.Err())
		}
	}
}
