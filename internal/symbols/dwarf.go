package symbols

import (
	"cmp"
	"context"
	"slices"

	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/symbols/dwarf"
)

// dwarfReader fills a layer, a unit at a time.
type dwarfReader struct {
	*builder
	*layer
	// Where a linker keeps one of several copies of a function, it may point the
	// debug information of all at that one. The first unit to claim an address has it.
	functionStarts map[uint64]*dwarf.Unit
	sequenceStarts map[uint64]bool

	unit      *dwarf.Unit
	lineTable *dwarf.Lines
	files     map[uint64]uint32 // the texts of its paths
}

func readDWARF(ctx context.Context, b *builder, f *objfile.File, l *layer) error {
	if !f.HasDebugInfo || f.IsSupplement() {
		return nil
	}
	data, err := openDWARF(b, f)
	if err != nil {
		return err
	}
	if err := b.attachSupplement(data, f); isFileFault(err) {
		b.warn(err)
	} else if err != nil {
		return err
	}
	r := dwarfReader{builder: b, layer: l, functionStarts: map[uint64]*dwarf.Unit{}, sequenceStarts: map[uint64]bool{}}
	for _, unit := range data.Units() {
		err := r.readUnit(unit)
		if dwarf.IsFinal(err) || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		b.warn(err)
	}
	return nil
}

// openDWARF does without a section that is damaged.
func openDWARF(b *builder, f *objfile.File) (*dwarf.Data, error) {
	var failure error
	read := func(name string) []byte {
		name = ".debug_" + name
		// Mach-O cuts names short, and those of compressed sections shorter.
		section := cmp.Or(f.Section(name), f.Section(name[:min(len(name), 15)]), f.Section(name[:min(len(name), 14)]))
		if section == nil {
			return nil
		}
		data, err := section.Data()
		if isFileFault(err) {
			b.warn(err)
			return nil
		}
		failure = cmp.Or(failure, err)
		return data
	}
	data, err := dwarf.New(dwarf.Sections{
		Str: string(read("str")), LineStr: string(read("line_str")), StrOffsets: read("str_offsets"),
		Info: read("info"), Abbrev: read("abbrev"), Line: read("line"), Addr: read("addr"),
		Ranges: read("ranges"), Rnglists: read("rnglists"), BigEndian: f.BigEndian,
	})
	b.warn(err)
	return data, failure
}

func (b *builder) attachSupplement(data *dwarf.Data, f *objfile.File) error {
	id, path, err := f.Supplement()
	if id == "" || err != nil {
		return err
	}
	var other *objfile.File
	if b.opts.Supplement != nil {
		if other, err = b.opts.Supplement(id, path); err != nil {
			return err
		}
	}
	if other == nil || other.BuildID != id {
		b.missing = append(b.missing, id)
		return nil
	}
	b.allow(other.Size())
	supplement, err := openDWARF(b, other)
	data.SetSupplement(supplement)
	return err
}

func (r *dwarfReader) readUnit(unit *dwarf.Unit) error {
	if hasCode, err := unit.HasCode(); !hasCode {
		return err
	}
	if !unit.MayCover(func(code dwarf.Range) bool { return r.wants(code.Start, code.End) }) {
		return nil
	}
	var err error
	r.lineTable, err = unit.Lines()
	r.unit, r.files = unit, map[uint64]uint32{}
	// Linkers leave the code that they drop at or near address 0, or at the last.
	isKept := func(code dwarf.Range) bool { return r.code.has(code.Start) }
	return cmp.Or(err, r.lineTable.Sequences(r.addSequence), unit.Scopes(isKept, r.addScope))
}

func (r *dwarfReader) file(index uint64) uint32 {
	id, known := r.files[index]
	if !known {
		id = r.text(r.lineTable.Path(index))
		r.files[index] = id
	}
	return id
}

func (r *dwarfReader) addSequence(rows []dwarf.Row) {
	start := rows[0].Address
	if start >= rows[len(rows)-1].Address || !r.code.has(start) || r.sequenceStarts[start] {
		return
	}
	r.sequenceStarts[start] = true
	first := len(r.lines)
	for i, row := range rows[:len(rows)-1] {
		end := rows[i+1].Address
		if end <= row.Address {
			continue
		}
		at := line{r.file(uint64(row.File)), row.Line}
		if last := len(r.lines) - 1; last >= first && r.lines[last].value == at {
			r.lines[last].end = end
		} else {
			r.lines = append(r.lines, span[line]{row.Address, end, at})
		}
	}
}

func (r *dwarfReader) addScope(s *dwarf.Scope, outer uint32) (id uint32, enter bool) {
	if s.Inlined {
		id = r.call(call{r.text(s.Name), outer, r.file(s.CallFile), uint32(s.CallLine)})
		for _, code := range s.Ranges {
			r.layer.calls = append(r.layer.calls, span[uint32]{code.Start, code.End, id})
		}
		return id, true
	}
	if slices.ContainsFunc(s.Ranges, func(code dwarf.Range) bool { return cmp.Or(r.functionStarts[code.Start], r.unit) != r.unit }) {
		return 0, false
	}
	f := function{s.Ranges[0].Start, r.text(s.Name)}
	for _, code := range s.Ranges {
		if r.functionStarts[code.Start] != nil { // an alias, or an identical function: the later has it, with its own calls
			r.layer.calls = append(r.layer.calls, span[uint32]{code.Start, code.End, 0})
		}
		r.functionStarts[code.Start] = r.unit
		if f.name != 0 {
			r.functions = append(r.functions, span[function]{code.Start, code.End, f})
		}
	}
	return 0, true
}
