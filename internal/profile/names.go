package profile

import (
	"cmp"
	"path/filepath"
	"slices"
	"sort"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/perfdata"
)

// location is a distinct place in a profile.
type location struct {
	place
	address   uint64     // in the binary, as objdump prints it; the offset if the file is missing
	functions []function // innermost first; empty if none is known
}

type function struct{ name, symbol string }

// layout tells tools which file the addresses of locations are in, and where.
type layout struct {
	buildID            string
	start, end, offset uint64 // of the code; zero if the addresses are offsets
}

// name gives locations their addresses and functions. It reads each binary once.
func (f *finder) name(info *perfdata.Info, locations []location) map[*binary]layout {
	byBinary := map[*binary][]*location{}
	for i := range locations {
		if l := &locations[i]; l.binary != nil {
			byBinary[l.binary] = append(byBinary[l.binary], l)
		}
	}
	layouts := map[*binary]layout{}
	for b, wanted := range byBinary {
		slices.SortFunc(wanted, func(x, y *location) int { return cmp.Compare(x.offset, y.offset) })
		placed := layout{buildID: b.recordedID}
		switch b.kind {
		case jitCode:
			b.unnamed = nameFromJITMap(b.path, wanted)
		case kernelCode:
			b.unnamed = f.nameFromKallsyms(info, wanted)
		default:
			b.unnamed = f.nameFromFile(b, wanted, &placed)
		}
		layouts[b] = placed
	}
	return layouts
}

func (f *finder) nameFromFile(b *binary, wanted []*location, placed *layout) error {
	found, err := b.open()
	if err != nil {
		return err
	}
	defer found.Close()
	files, err := objfile.Open(found, found.Size())
	if err != nil {
		return err
	}
	file := files[0]
	placed.buildID = file.BuildID
	for _, s := range file.Segments {
		if !s.Executable {
			continue
		}
		if placed.end == 0 {
			placed.start, placed.offset = s.Address, s.Offset
		}
		placed.end = s.Address + s.Size
		for _, l := range between(wanted, s.Offset, s.FileSize) {
			l.address = l.offset - s.Offset + s.Address
		}
	}
	if !file.HasSymbols {
		if debug, closeDebug := f.openDebugFile(file.BuildID); debug != nil {
			defer closeDebug()
			file = debug
		}
	}
	return nameFromSymbols(file, wanted)
}

// openDebugFile returns nil unless one with this ID and a symbol table is installed or cached.
func (f *finder) openDebugFile(id string) (*objfile.File, func() error) {
	var places []string
	if installed := byBuildID(f.DebugDir, id); installed != "" {
		places = append(places, installed+".debug")
	}
	if cached := byBuildID(f.Cache, id); cached != "" {
		places = append(places, filepath.Join(cached, "debug"))
	}
	for _, place := range places {
		image, _, err := openRegular(place)
		if err != nil {
			continue
		}
		if files, err := objfile.Open(image, image.Size()); err == nil && files[0].BuildID == id && files[0].HasSymbols {
			return files[0], image.Close
		}
		image.Close()
	}
	return nil, nil
}

// nameFromSymbols is the one step that goes from a file's addresses to functions.
func nameFromSymbols(file *objfile.File, wanted []*location) error {
	symbols, err := file.Functions(func(uint64) bool { return true })
	if file.Arch == arch.ARM {
		for i := range symbols {
			symbols[i].Address &^= 1 // Thumb
		}
	}
	// Of the names at one address, the best comes last.
	underscores := func(s objfile.Symbol) int { return len(s.Name) - len(strings.TrimLeft(s.Name, "_")) }
	slices.SortStableFunc(symbols, func(a, b objfile.Symbol) int {
		if a.Address != b.Address {
			return cmp.Compare(a.Address, b.Address)
		}
		return cmp.Or(cmp.Compare(a.Size, b.Size), cmp.Compare(underscores(b), underscores(a)), cmp.Compare(len(b.Name), len(a.Name)))
	})
	named := map[int][]function{}
	for _, l := range wanted {
		i := sort.Search(len(symbols), func(i int) bool { return symbols[i].Address > l.address }) - 1
		if i < 0 || !covers(file, symbols[i], l.address) {
			continue
		}
		if named[i] == nil {
			named[i] = []function{{demangle.Filter(symbols[i].Name, demangle.NoParams), symbols[i].Name}}
		}
		l.functions = named[i]
	}
	return err
}

// covers lets a symbol without a size run to the next one in its section, if the file has all its symbols.
func covers(file *objfile.File, s objfile.Symbol, address uint64) bool {
	if s.Size > 0 || !file.HasSymbols {
		return address-s.Address < max(s.Size, 1)
	}
	return slices.ContainsFunc(file.Sections, func(in *objfile.Section) bool {
		return in.Executable && s.Address >= in.Address && address-in.Address < in.Size
	})
}

// between returns those of the sorted locations whose offsets are in a range.
func between(sorted []*location, start, size uint64) []*location {
	sorted = sorted[sort.Search(len(sorted), func(i int) bool { return sorted[i].offset >= start }):]
	return sorted[:sort.Search(len(sorted), func(i int) bool { return sorted[i].offset-start >= size })]
}
