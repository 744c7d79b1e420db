package symbols

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync/atomic"

	"github.com/unwindd/unwindd/internal/capacity"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/symbols/dwarf"
)

// dwarfReader fills a layer. Workers parse units at once, and take turns to add them in the order of the file.
type dwarfReader struct {
	*builder
	layer *layer
	split *splitUnits
	// Where a linker keeps one of several copies of a function, it may point the
	// debug information of all at that one. The first unit to claim an address has it.
	owners    *scratch.Map[uint64, owner]
	sequences *scratch.Map[uint64, sequence]

	// The rest is of the unit that is being added.
	parsed  *dwarf.Reader
	unit    int      // counts from 1
	files   []uint32 // the texts of its paths, plus one; 0 until needed
	callIDs []uint32 // of its scopes
	// cuts are the starts and ends of its functions whose code an earlier function has too.
	cuts []uint64
}

// owner is the function that has the code from some address on.
type owner struct {
	unit  int
	entry uint64
}

func readDWARF(ctx context.Context, b *builder, f *objfile.File, l *layer) error {
	if !f.HasDebugInfo || f.IsSupplement() {
		return nil
	}
	data, err := b.dwarfOf(f)
	if err != nil {
		return err
	}
	b.startAnswering(ctx, f, data)
	r := dwarfReader{builder: b, layer: l, owners: scratch.NewMap[uint64, owner](b.space), sequences: scratch.NewMap[uint64, sequence](b.space)}
	r.split, err = newSplitUnits(ctx, b, data)
	if err != nil {
		return err
	}
	err = r.readUnits(ctx, data)
	r.split.report()
	r.dropUnownedLines()
	return err
}

// dwarfOf returns a file's DWARF with its supplement.
func (b *builder) dwarfOf(f *objfile.File) (*dwarf.Data, error) {
	if b.expanded != nil {
		return b.expanded, nil
	}
	data, err := openDWARF(b, f)
	if err != nil {
		return nil, err
	}
	err = b.attachSupplement(data, f)
	if isFileFault(err) {
		b.warn(err)
		return data, nil
	}
	return data, err
}

func (r *dwarfReader) readUnits(ctx context.Context, data *dwarf.Data) error {
	units := data.UnitsWithCode(func(code dwarf.Range) bool { return r.wants(code.Start, code.End) })
	// Linkers leave the code that they drop at or near address 0, or at the last.
	isKept := func(code dwarf.Range) bool { return r.code.has(code.Start) }
	// There are more workers than cores, since some wait for their turn.
	turns := make([]chan struct{}, min(len(units), 2*capacity.Cores(), maxWorkers))
	for i := range turns {
		turns[i] = make(chan struct{}, 1)
		if i == 0 {
			turns[i] <- struct{}{}
		}
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	return inParallel(r.space, len(turns), func(worker int) error {
		isDone := false
		defer func() {
			if !isDone { // the others would wait for their turns for ever
				stop()
			}
		}()
		parsed := data.NewReader(isKept, r.text)
		for i := worker; i < len(units); i += len(turns) {
			err := r.readUnit(ctx, parsed, units[i], turns[worker])
			if ctx.Err() != nil {
				return nil // The cause comes from the worker that stopped, or from the build's context.
			}
			if err != nil {
				return err
			}
			turns[(worker+1)%len(turns)] <- struct{}{}
		}
		isDone = true
		return nil
	})
}

// readUnit parses a unit, and adds it when its turn comes.
func (r *dwarfReader) readUnit(ctx context.Context, parsed *dwarf.Reader, number int, turn <-chan struct{}) error {
	damage := parsed.Read(number)
	// A .dwo file is needed only until its unit has been added.
	space := r.space.NewChild()
	defer space.Close()
	return space.Guard(func() error {
		fault, err := r.split.complete(ctx, space, parsed)
		if err != nil {
			return err
		}
		select {
		case <-turn:
		case <-ctx.Done():
			return ctx.Err()
		}
		r.addUnit(parsed)
		for _, err := range [...]error{damage, fault} {
			if dwarf.IsFinal(err) {
				return err
			}
			r.warn(err)
		}
		return nil
	})
}

// openDWARF does without a section that is damaged.
func openDWARF(b *builder, f *objfile.File) (*dwarf.Data, error) {
	s := dwarf.Sections{BigEndian: f.BigEndian}
	sections := []struct {
		name string
		data *[]byte
		err  error
	}{
		{name: "info", data: &s.Info}, // first, as it is most of the work
		{name: "str", data: &s.Str}, {name: "line_str", data: &s.LineStr}, {name: "str_offsets", data: &s.StrOffsets},
		{name: "abbrev", data: &s.Abbrev}, {name: "line", data: &s.Line}, {name: "addr", data: &s.Addr},
		{name: "ranges", data: &s.Ranges}, {name: "rnglists", data: &s.Rnglists},
	}
	var taken atomic.Int64
	err := inParallel(b.space, expanders, func(int) error {
		for i := taken.Add(1) - 1; i < int64(len(sections)); i = taken.Add(1) - 1 {
			section := &sections[i]
			*section.data, section.err = readDebugSection(f, ".debug_"+section.name)
			if section.err != nil && !isFileFault(section.err) {
				return section.err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, section := range sections {
		b.warn(section.err)
	}
	return dwarf.New(b.space, s, b.warn), nil
}

func readDebugSection(f *objfile.File, name string) ([]byte, error) {
	// Mach-O cuts names short, and those of compressed sections shorter.
	section := cmp.Or(f.Section(name), f.Section(name[:min(len(name), 15)]), f.Section(name[:min(len(name), 14)]))
	if section == nil {
		return nil, nil
	}
	data, err := section.Data()
	if err != nil {
		return nil, err
	}
	return data, nil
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
	supplement, err := openDWARF(b, other.In(b.space))
	if err != nil {
		return err
	}
	data.SetSupplement(supplement)
	return nil
}

// notEntered is the call ID of a function whose calls are not wanted, and of those calls.
const notEntered = math.MaxUint32

func (r *dwarfReader) addUnit(parsed *dwarf.Reader) {
	r.parsed, r.cuts = parsed, r.cuts[:0]
	r.unit++
	r.files = scratch.Grow(r.space, r.files[:0], parsed.Lines.Files())[:parsed.Lines.Files()]
	clear(r.files)
	// The functions come first, since they decide between sequences at one address.
	r.callIDs = scratch.Grow(r.space, r.callIDs[:0], len(parsed.Scopes))
	for i := range parsed.Scopes {
		s, id := &parsed.Scopes[i], uint32(notEntered)
		if s.Outer != 0 {
			id = r.addCall(s, r.callIDs[s.Outer-1])
		} else if r.addFunction(s) {
			id = 0
		}
		r.callIDs = append(r.callIDs, id)
	}
	if !r.split.linesAreUsable(parsed) {
		return
	}
	slices.Sort(r.cuts)
	for rows := range parsed.Lines.Sequences() {
		r.splitSequence(rows)
	}
}

func (r *dwarfReader) file(index uint32) uint32 {
	if uint64(index) >= uint64(len(r.files)) {
		return 0
	}
	if r.files[index] == 0 {
		r.files[index] = 1 + r.text(r.parsed.Lines.Path(index))
	}
	return r.files[index] - 1
}

func (r *dwarfReader) addCall(s *dwarf.Scope, outer uint32) (id uint32) {
	if outer == notEntered {
		return notEntered
	}
	id = r.call(call{s.Name, outer, r.file(s.CallFile), s.CallLine})
	for _, code := range r.parsed.Ranges(s) {
		r.layer.addCall(code.Start, code.End, id)
	}
	return id
}

// addFunction reports whether the function has code that no earlier unit has claimed.
func (r *dwarfReader) addFunction(s *dwarf.Scope) bool {
	ranges := r.parsed.Ranges(s)
	if len(ranges) == 0 {
		r.folding.codeless.Set(s.Name, true)
		return false
	}
	isTaken := false
	for _, code := range ranges {
		if earlier := r.owners.Get(code.Start).unit; earlier != 0 {
			r.cuts = append(scratch.Grow(r.space, r.cuts, 2), code.Start, code.End)
			isTaken = isTaken || earlier != r.unit
		}
	}
	if isTaken {
		return false
	}
	for _, code := range ranges {
		if r.owners.Get(code.Start).unit != 0 { // an alias, or an identical function: the later has it, with its own calls
			r.layer.addCall(code.Start, code.End, 0)
		}
		r.owners.Set(code.Start, owner{r.unit, s.Entry})
		if s.Name != 0 {
			r.layer.addFunction(code.Start, code.End, function{ranges[0].Start, s.Name})
		}
	}
	return true
}
