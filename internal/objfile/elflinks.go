package objfile

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
)

// elfLinks fills in a Links.
type elfLinks struct {
	*elfReader
	links   *Links
	keep    func(uint64) bool
	symbols elfSymbolTable
	imports map[uint64]Import // those read so far, by symbol number
	arrays  []table.Range     // of constructors and destructors
}

func readELFLinks(f *File, links *Links, keep func(uint64) bool) error {
	l := &elfLinks{elfReader: newELFReader(f), links: links, keep: keep, imports: map[uint64]Import{}}
	links.elf, links.unread = l, map[uint64]uint64{}
	l.symbols = l.dynamicSymbols()
	links.Fixed = f.ELF.Type == elf.ET_EXEC
	links.GOT = cmp.Or(l.dynamic[elf.DT_PLTGOT], f.sectionAddress(".got.plt"), f.sectionAddress(".got"))
	links.EntryIsRoot = f.Entry != 0 && (l.isExecutable() || l.isLoader())
	l.readInitialisers()
	l.readRelocations()
	if links.Fixed {
		for _, e := range l.data() {
			l.addWords(&links.Pointers, e)
		}
	}
	return l.err
}

func (f *File) sectionAddress(name string) uint64 {
	if s := f.Section(name); s != nil {
		return s.Address
	}
	return 0
}

func (l *elfLinks) add(list *[]uint64, address uint64) {
	if address != 0 && l.keep(address) {
		*list = append(*list, address)
	}
}

func (l *elfLinks) addWords(list *[]uint64, e extent) {
	for word := range l.records(e, l.wordSize) {
		l.add(list, l.number(word))
	}
}

// addPointer notes that a slot holds an address once it is relocated.
func (l *elfLinks) addPointer(slot, address uint64) {
	if address == 0 || !l.keep(address) {
		return
	}
	l.links.Pointers = append(l.links.Pointers, address)
	if slices.ContainsFunc(l.arrays, func(a table.Range) bool { return a.Start <= slot && slot < a.End }) {
		l.links.Starts = append(l.links.Starts, address)
	}
}

func (l *elfLinks) isExecutable() bool {
	// A static PIE from before DF_1_PIE still has DT_DEBUG, which no library gets.
	_, hasDebug := l.dynamic[elf.DT_DEBUG]
	return l.links.Fixed || hasDebug || l.file.Prog(elf.PT_INTERP) != nil ||
		elf.DynFlag1(l.dynamic[elf.DT_FLAGS_1])&elf.DF_1_PIE != 0
}

// debuggerHooks are the functions that dynamic loaders export for a debugger to
// break on: in glibc and musl, in bionic, and in the BSDs.
var debuggerHooks = []string{"_dl_debug_state", "rtld_db_dlactivity", "r_debug_state", "_rtld_debug_state"}

// isLoader needs more than the headers. They look the same in the i386 vDSO,
// whose entry point is an ordinary function.
func (l *elfLinks) isLoader() bool {
	if _, needsOthers := l.dynamic[elf.DT_NEEDED]; needsOthers {
		return false
	}
	exported := l.functions(nil, l.countedDynamicSymbols(), func(uint64) bool { return true })
	return slices.ContainsFunc(exported, func(s Symbol) bool { return slices.Contains(debuggerHooks, s.Name) })
}

func (l *elfLinks) readInitialisers() {
	f, starts := l.file, &l.links.Starts
	for _, address := range []uint64{l.dynamic[elf.DT_INIT], l.dynamic[elf.DT_FINI], f.sectionAddress(".init"), f.sectionAddress(".fini")} {
		l.add(starts, address)
	}
	for _, array := range []struct {
		address, size elf.DynTag
		section       elf.SectionType
	}{
		{elf.DT_PREINIT_ARRAY, elf.DT_PREINIT_ARRAYSZ, elf.SHT_PREINIT_ARRAY},
		{elf.DT_INIT_ARRAY, elf.DT_INIT_ARRAYSZ, elf.SHT_INIT_ARRAY},
		{elf.DT_FINI_ARRAY, elf.DT_FINI_ARRAYSZ, elf.SHT_FINI_ARRAY},
	} {
		address, e := l.dynamic[array.address], l.tagged(array.address, array.size)
		if s := f.ELF.SectionByType(array.section); address == 0 && s != nil {
			address, e = s.Addr, sectionExtent(s)
		}
		l.arrays = append(l.arrays, table.Range{Start: address, End: address + e.size})
		if l.links.Fixed { // otherwise each entry has a relocation
			l.addWords(starts, e)
		}
	}
}

// Unwind tables hold offsets, some of which would pass for addresses.
var unwindSections = []string{".eh_frame", ".eh_frame_hdr", ".gcc_except_table", ".sframe", ".ARM.extab"}

// data returns the program's own data, from word boundaries.
func (l *elfLinks) data() []extent {
	var parts []extent
	add := func(address uint64, e extent) {
		if skip := -address % l.wordSize; skip < e.size {
			parts = append(parts, extent{e.offset + skip, e.size - skip})
		}
	}
	if l.file.hasCodeSections() {
		for _, s := range l.file.ELF.Sections {
			isData := s.Type == elf.SHT_PROGBITS && s.Flags&(elf.SHF_ALLOC|elf.SHF_EXECINSTR) == elf.SHF_ALLOC
			if isData && !slices.Contains(unwindSections, s.Name) {
				add(s.Addr, sectionExtent(s))
			}
		}
	} else {
		for _, s := range l.file.Segments {
			if !s.Executable {
				add(s.Address, extent{s.Offset, s.FileSize})
			}
		}
	}
	return withoutOverlaps(parts)
}

// withoutOverlaps keeps damaged headers from having the same bytes read many times.
func withoutOverlaps(parts []extent) []extent {
	slices.SortFunc(parts, func(a, b extent) int { return cmp.Compare(a.offset, b.offset) })
	var apart []extent
	var reach uint64
	for _, e := range parts {
		if e.offset >= reach {
			apart, reach = append(apart, e), e.offset+e.size
		}
	}
	return apart
}
