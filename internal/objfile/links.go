package objfile

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/unwindd/unwindd/decoder/table"
)

// Import is the symbol whose address the loader puts in a slot.
type Import struct {
	Name string
	// Target is the address if this file defines the symbol. It is 0 otherwise,
	// and for an indirect function, whose address is chosen at run time.
	Target uint64
}

// Links is what the linker and the loader know of how code is reached.
// Its lists are in order, without repeats.
type Links struct {
	imports map[uint64]Import // by the address of the slot
	// An ELF file's are read when they are asked for: a large library has thousands, in megabytes of names.
	unread  map[uint64]uint64 // symbol numbers
	reading sync.Mutex
	elf     *elfLinks

	// Pointers are addresses that data holds. They need not be function entries:
	// jump tables and lazy PLT slots count, and in a Fixed file, any aligned word.
	Pointers []uint64
	// Starts are certain function entries: constructors, destructors and the
	// resolvers of indirect functions.
	Starts []uint64
	// GOT is the address of the global offset table, or 0.
	GOT uint64
	// Fixed says that the file is linked to run at one address.
	Fixed bool
	// EntryIsRoot says that the entry point starts a process. That of an
	// ordinary library is often just the start of its code.
	EntryIsRoot bool
}

// Links reads the file's relocations and initialisers. Pointers and Starts hold
// only addresses that keep accepts, with Thumb's bit 0 as it was found.
//
// With an error comes what was read before it.
func (f *File) Links(keep func(address uint64) bool) (*Links, error) {
	links := &Links{imports: map[uint64]Import{}}
	var err error
	switch {
	case !f.HasCode:
	case f.ELF != nil:
		err = readELFLinks(f, links, keep)
	case f.MachO != nil:
		err = readMachOLinks(f, links, keep)
	case f.PE != nil:
		err = readPELinks(f, links, keep)
	}
	slices.Sort(links.Pointers)
	slices.Sort(links.Starts)
	links.Pointers, links.Starts = slices.Compact(links.Pointers), slices.Compact(links.Starts)
	return links, err
}

// Import returns what the loader puts in a slot. It is safe for concurrent use.
func (l *Links) Import(slot uint64) (Import, bool) {
	index, ok := l.unread[slot]
	if !ok {
		imported, ok := l.imports[slot]
		return imported, ok
	}
	l.reading.Lock()
	defer l.reading.Unlock()
	return l.elf.readImport(index), true
}

// Imports returns them all, by slot.
func (l *Links) Imports() map[uint64]Import {
	all := maps.Clone(l.imports)
	for slot := range l.unread {
		all[slot], _ = l.Import(slot)
	}
	return all
}

// Err reports whether an Import has failed, once it is no longer being called.
// Of damaged imports it names the lowest slot's, whichever was asked for first.
func (l *Links) Err() error {
	if l.elf == nil {
		return nil
	}
	if met := l.elf.err; errors.Is(met, table.ErrCorrupt) {
		l.elf.err, l.elf.names = nil, l.elf.file.newNameBudget()
		clear(l.elf.imports)
		for _, slot := range slices.Sorted(maps.Keys(l.unread)) {
			l.Import(slot)
		}
		l.elf.err = cmp.Or(l.elf.err, met)
	}
	return l.elf.err
}
