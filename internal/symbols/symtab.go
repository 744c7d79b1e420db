package symbols

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile"
)

// readLeadingSymbols reads the ELF symbols that outrank debug information. Those
// of the binary itself are the names that the linker and other tools use. A
// mangled name has the namespace and parameters that gcc's DWARF omits for a static function.
func readLeadingSymbols(_ context.Context, b *builder, f *objfile.File, l *layer) error {
	if f.ELF == nil {
		return nil
	}
	list, err := b.elfSymbols(f)
	b.folding.noteSymbols(list)
	if f != b.principal {
		list = slices.DeleteFunc(list, func(s tableSymbol) bool { return !isMangled(b.textOf(s.name)) })
	}
	addSymbols(b, l, list)
	if err != nil {
		return err
	}
	return b.folding.noteLinker(f)
}

// readOtherSymbols reads all the symbol and export tables that are left.
func readOtherSymbols(_ context.Context, b *builder, f *objfile.File, l *layer) (err error) {
	var list []tableSymbol
	switch {
	case f.ELF == nil:
		var functions []objfile.Symbol
		functions, err = f.Functions(b.code.has)
		for _, s := range functions {
			list = b.appendSymbol(list, s)
		}
		sortSymbols(list)
	case f != b.principal:
		list, err = b.elfSymbols(f)
	}
	addSymbols(b, l, list)
	if f.ListsFunctionStarts() {
		for _, s := range list { // each ends where the next starts
			b.addListed(s.address, b.code.endOf(s.address))
		}
	}
	return err
}

// tableSymbol is an objfile.Symbol with the number of its name.
type tableSymbol struct {
	address, size uint64
	name          uint32
	position      uint32 // in its table
}

func (b *builder) appendSymbol(list []tableSymbol, s objfile.Symbol) []tableSymbol {
	return scratch.Append(b.space, list, tableSymbol{s.Address, s.Size, b.text(s.Name), uint32(len(list))})
}

// elfSymbols returns a sorted list. With an error comes what was read before it.
func (b *builder) elfSymbols(f *objfile.File) (list []tableSymbol, err error) {
	unwanted := b.text("?")
	err = f.ELFCodeSymbols(b.code.has, b.wants, func(s objfile.CodeSymbol) {
		if s.Name == "" {
			// Only its extent counts, as the end of what comes before.
			list = scratch.Append(b.space, list, tableSymbol{s.Address, s.Size, unwanted, uint32(len(list))})
			return
		}
		list = b.appendSymbol(list, s.Symbol)
		name := list[len(list)-1].name
		if s.Version != objfile.NoVersion {
			b.addName(namedStart{function{s.Address, name}, s.Version})
		}
		if s.IsIndirect {
			b.noteIndirect(s.Address, name)
		}
	})
	sortSymbols(list)
	return list, err
}

// noteIndirect keeps the shortest of an indirect function's names, which is the public one.
func (b *builder) noteIndirect(resolver uint64, name uint32) {
	earlier := b.indirectFunction(resolver)
	if earlier == "" || len(b.textOf(name)) < len(earlier) {
		b.indirect.Set(resolver, name)
	}
}

// indirectFunction returns the name of the function that a resolver picks, or "".
func (b *builder) indirectFunction(resolver uint64) string {
	if b.principal.Arch == arch.ARM {
		resolver &^= 1 // the Thumb bit
	}
	return b.textOf(b.indirect.Get(resolver))
}

func sortSymbols(list []tableSymbol) {
	slices.SortFunc(list, func(a, b tableSymbol) int {
		if a.address != b.address {
			return cmp.Compare(a.address, b.address)
		}
		return cmp.Or(cmp.Compare(a.size, b.size), cmp.Compare(a.position, b.position))
	})
}

// addSymbols takes a sorted list. Of those at one address it keeps the longest and
// then the last, as llvm-symbolizer does. Global symbols come after local ones.
func addSymbols(b *builder, l *layer, list []tableSymbol) {
	for i, s := range list {
		b.addName(namedStart{function: function{s.address, s.name}})
		if i+1 < len(list) && list[i+1].address == s.address {
			continue
		}
		if s.size == 0 {
			b.addLabel(function{s.address, s.name})
		} else {
			l.addFunction(s.address, s.address+s.size, function{s.address, s.name})
		}
	}
}

// readMiniDebugInfo reads the symbols that are not exported.
func readMiniDebugInfo(_ context.Context, b *builder, f *objfile.File, l *layer) error {
	mini, err := f.MiniDebugInfo()
	if mini == nil {
		return err
	}
	list, err := b.elfSymbols(mini)
	addSymbols(b, l, list)
	if err != nil {
		return fmt.Errorf(".gnu_debugdata: %w", err)
	}
	return nil
}
