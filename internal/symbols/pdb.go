package symbols

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/objfile/pdbfile"
)

// CodeView's numbers for records and subsections, as in Microsoft's cvinfo.h.
const (
	symThunk32       = 0x1102
	symPub32         = 0x110e
	symLProc32       = 0x110f
	symGProc32       = 0x1110
	symSepCode       = 0x1132
	symLProc32ID     = 0x1146
	symGProc32ID     = 0x1147
	symInlineSite    = 0x114d
	symInlineSiteEnd = 0x114e
	symInlineSite2   = 0x115d
	subLines         = 0xf2
	subChecksums     = 0xf4
	subInlinees      = 0xf6
	subImports       = 0xf7
	subExports       = 0xf8
	firstFakeLine    = 0xf00f00 // this and 0xfeefee tell debuggers how to step
)

type pdbReader struct {
	*builder
	ctx      context.Context
	pdb      *pdbfile.File
	layer    *layer
	base     uint64
	sections []pdbfile.Section
	strings  []byte
	failure  error // to read something that is read on first use

	publics []function
	// packaged are the contributions that hold one function each.
	packaged []table.Range
	// A linker that folds functions keeps the records of each. The first function
	// with lines has the address, with the first table of its own module.
	hasLines *scratch.Map[uint64, bool]

	ids          *pdbfile.IDs
	exports      *scratch.Map[export, uint32]
	inlineeNames *scratch.Map[uint32, uint32] // by ID
}

// pdbModule is what holds only within one object file.
type pdbModule struct {
	*pdbReader
	checksums cursor.Cursor
	places    *scratch.Map[uint64, pdbPlace]
	files     *scratch.Map[uint32, uint32] // by their offsets in the checksums
	inlinees  *scratch.Map[uint32, line]
	imports   *scratch.Map[uint32, export]
}

// pdbPlace is what a module has at an address.
type pdbPlace struct {
	functions, tables  int
	firstLine, endLine int // of the first table, in the layer
	awaitsCalls        bool
}

func readPDB(ctx context.Context, b *builder, f *objfile.File, l *layer) (err error) {
	if f.PDB == nil {
		return nil
	}
	r := pdbReader{
		builder: b, ctx: ctx, pdb: f.PDB, layer: l, base: f.Base, inlineeNames: scratch.NewMap[uint32, uint32](b.space),
		hasLines: scratch.NewMap[uint64, bool](b.space),
	}
	var moves pdbfile.Moves
	if f.PDB.IsRearranged() {
		moves, err = f.PDB.Moves()
		if err != nil {
			return err
		}
	}
	r.sections, err = f.PDB.LinkedSections()
	if err != nil {
		return err
	}
	globals, err := f.PDB.Globals()
	if err != nil {
		return err
	}
	r.readPublics(&globals, f.Arch)
	b.warn(globals.Err())
	err = r.readModules()
	r.preferDecoratedNames()
	err = cmp.Or(err, r.addContributionEnds())
	if f.PDB.IsRearranged() {
		r.rearrange(moves)
		return err
	}
	for _, public := range r.publics {
		b.addLabel(public)
	}
	for _, code := range r.packaged {
		b.addExtent(code.Start, code.End)
	}
	return err
}

func (r *pdbReader) readModules() (err error) {
	// One with public names alone has no strings, and needs none.
	r.strings, err = r.pdb.Strings()
	if err != nil && !isFileFault(err) {
		return err
	}
	for m, err := range r.pdb.Modules() {
		if err == nil {
			r.readModule(m)
		}
		err = cmp.Or(err, r.failure, r.ctx.Err())
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *pdbReader) readModule(content pdbfile.Module) {
	m := pdbModule{
		pdbReader: r, places: scratch.NewMap[uint64, pdbPlace](r.space), files: scratch.NewMap[uint32, uint32](r.space),
		inlinees: scratch.NewMap[uint32, line](r.space), imports: scratch.NewMap[uint32, export](r.space),
	}
	first := len(r.layer.functions)
	functionsErr := m.readFunctions(content.Symbols)
	linesErr := m.readLines(content.Lines)
	for _, f := range r.layer.functions[first:] {
		place := m.places.Get(f.start)
		if 0 < place.tables && place.tables < place.functions { // the first table may be another's
			r.layer.addLine(f.start, f.end, line{})
			continue
		}
		r.hasLines.Set(f.start, place.tables > 0)
		place.awaitsCalls = true
		m.places.Set(f.start, place)
	}
	// These go over the same records again, so they would repeat a warning.
	inlineesErr := m.readInlinees(content.Lines)
	callsErr := m.readCalls(content.Symbols)
	r.warn(cmp.Or(functionsErr, callsErr))
	r.warn(cmp.Or(linesErr, inlineesErr))
}

// records yields each record's kind and its fields. Damage in one fails c.
func records(c *cursor.Cursor) iter.Seq2[uint16, *cursor.Cursor] {
	return func(yield func(uint16, *cursor.Cursor) bool) {
		for c.Left() > 0 {
			fields := c.Sub(uint64(c.U16()))
			if !yield(fields.U16(), &fields) {
				return
			}
			c.Abort(fields.Err())
		}
	}
}

// address is 0 for a place that is not in code.
func (r *pdbReader) address(offset uint32, section uint16) uint64 {
	if section == 0 || int(section) > len(r.sections) {
		return 0
	}
	if s := r.sections[section-1]; s.Executable && offset < s.Size {
		return r.base + uint64(s.Address) + uint64(offset)
	}
	return 0
}

func (r *pdbReader) readPublics(globals *cursor.Cursor, a *arch.Arch) {
	for kind, c := range records(globals) {
		if kind != symPub32 {
			continue
		}
		c.Skip(4) // flags, which linkers do not agree on
		start, name := r.address(c.U32(), c.U16()), c.CString()
		if a == arch.X86 {
			name = strings.TrimPrefix(name, "_")
		}
		if start != 0 {
			r.publics = scratch.Append(r.space, r.publics, function{start, r.text(name)})
		}
	}
}

// addContributionEnds adds public names that are empty, and so only end the one before.
// What follows in another contribution may be a static function, which has no public name.
func (r *pdbReader) addContributionEnds() error {
	err := r.pdb.Contributions(func(c pdbfile.Contribution) {
		start := r.address(c.Offset, c.Section)
		if start == 0 || c.Size == 0 {
			return
		}
		code := table.Range{Start: start, End: start + uint64(c.Size)}
		r.publics = scratch.Append(r.space, r.publics, function{start: code.End})
		if c.IsPackaged {
			r.packaged = scratch.Append(r.space, r.packaged, code)
		}
	})
	slices.SortStableFunc(r.publics, func(a, b function) int { return cmp.Compare(a.start, b.start) })
	return err
}

// readProcedure reads a function's record up to its name.
func (r *pdbReader) readProcedure(c *cursor.Cursor) (start, size uint64) {
	c.Skip(12) // links to other records
	size = uint64(c.U32())
	c.Skip(12) // the body's extent, and the type
	start = r.address(c.U32(), c.U16())
	c.Skip(1)
	return start, size
}

func (m *pdbModule) readFunctions(symbols cursor.Cursor) error {
	var last function
	for kind, c := range records(&symbols) {
		var start, size uint64
		switch kind {
		case symLProc32, symGProc32, symLProc32ID, symGProc32ID:
			start, size = m.readProcedure(c)
			last = function{start, m.text(c.CString())}
		case symThunk32:
			c.Skip(12)
			start, size = m.address(c.U32(), c.U16()), uint64(c.U16())
			c.Skip(1)
			last = function{start, m.text(c.CString())}
		case symSepCode: // a cold part of the function before
			c.Skip(8)
			size, _ = uint64(c.U32()), c.U32()
			offset, parentOffset := c.U32(), c.U32()
			start = m.address(offset, c.U16())
			if m.address(parentOffset, c.U16()) != last.start {
				continue
			}
		}
		if start == 0 || last.name == 0 || m.hasLines.Get(start) {
			continue
		}
		place := m.places.Get(start)
		place.functions++
		m.places.Set(start, place)
		if place.functions > 1 {
			continue
		}
		m.layer.addFunction(start, start+size, last)
		if _, isReplaced := m.hasLines.Find(start); isReplaced { // A function without lines may still have had calls.
			m.layer.addCall(start, start+size, 0)
			m.layer.addLine(start, start+size, line{})
		}
	}
	return symbols.Err()
}

// subsections yields the content of a module's subsections of one kind. Damage in one fails c.
func subsections(c *cursor.Cursor, wanted uint32) iter.Seq[*cursor.Cursor] {
	return func(yield func(*cursor.Cursor) bool) {
		for c.Left() > 0 {
			kind, content := c.U32(), c.Sub(uint64(c.U32()))
			c.Skip(uint64(min(-c.Offset()&3, c.Left())))
			if kind == wanted && !yield(&content) {
				return
			}
			c.Abort(content.Err())
		}
	}
}

// readLines gives inlined code the line of the outermost call, as the tables do.
func (m *pdbModule) readLines(c cursor.Cursor) error {
	for content := range subsections(new(c), subChecksums) {
		m.checksums = *content
	}
	for content := range subsections(&c, subLines) {
		m.readLineTable(content)
	}
	return c.Err()
}

// file returns the path in an entry of the checksums, and fails c if there is none.
func (m *pdbModule) file(c *cursor.Cursor, offset uint32) uint32 {
	path, isKnown := m.files.Find(offset)
	if isKnown {
		return path
	}
	entry := m.checksums.At(uint64(m.checksums.Offset()) + uint64(offset))
	name := m.stringAt(entry.U32())
	path = m.text(name)
	if m.noteSourceFile != nil && name != "" {
		_ = m.noteSourceFile(SourceFile{Path: name, Sum: readChecksum(entry)}) // It keeps its own failure.
	}
	c.Abort(entry.Err())
	if entry.Err() == nil {
		m.files.Set(offset, path)
	}
	return path
}

// readChecksum reads a size, a kind and a sum. It returns nil unless that is of MD5, SHA-1 or SHA-256.
func readChecksum(c cursor.Cursor) []byte {
	sizeOfKind := [...]uint8{1: 16, 2: 20, 3: 32}
	size, kind := c.U8(), int(c.U8())
	sum := c.Bytes(uint64(size))
	if c.Err() != nil || kind == 0 || kind >= len(sizeOfKind) || size != sizeOfKind[kind] {
		return nil
	}
	return sum
}

func (r *pdbReader) stringAt(offset uint32) string {
	text := r.strings[min(uint64(offset), uint64(len(r.strings))):]
	text, _, _ = bytes.Cut(text[:min(len(text), maxTextLength)], []byte{0})
	return string(text)
}

// readLineTable reads a function's blocks, each of one file.
func (m *pdbModule) readLineTable(c *cursor.Cursor) {
	const blockHeader, entrySize, lineMask = 12, 8, 1<<24 - 1
	start, _, size := m.address(c.U32(), c.U16()), c.U16(), uint64(c.U32())
	place := m.places.Get(start)
	place.tables++
	m.places.Set(start, place)
	if m.hasLines.Get(start) || place.tables > 1 {
		return
	}
	place.firstLine = len(m.layer.lines)
	for c.Left() > 0 && start != 0 {
		file := m.file(c, c.U32())
		count, block := uint64(c.U32()), c.Sub(uint64(c.U32())-blockHeader)
		if c.Err() != nil {
			break
		}
		for range block.Count(count, entrySize) {
			offset, number := uint64(block.U32()), block.U32()&lineMask
			if number >= firstFakeLine {
				number = 0
			}
			m.layer.addLine(start+offset, start+size, line{file, number})
		}
		c.Abort(block.Err())
	}
	place.endLine = len(m.layer.lines)
	m.places.Set(start, place)
	sortSpans(m.layer.lines[place.firstLine:]) // so that each line ends the one before
}
