package symbols

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile"
)

// A linker or a compiler may fold identical functions into one. Their symbols then
// share an address, while the lines and calls there are those of only one of them.
// ELF symbols outrank debug information, so they must give way to that one's name.
// Aliases share an address too, but any of their names is right for the lines.

// folding is what the files show of folded functions.
type folding struct {
	space *scratch.Space
	texts *texts
	// shared has the places where ELF symbols have several names.
	shared *scratch.Map[uint64, sharedCode]
	names  []uint32 // of those places
	// described has the names that debug information gives to those places, and to repeated ones.
	described *scratch.Map[uint64, uint32]
	// repeated has the places that debug information describes more than once.
	repeated *scratch.Map[uint64, bool]
	// codeless has the names of functions that DWARF defines without code, as GCC does those that it folds.
	codeless *scratch.Map[uint32, bool]
	// byLinker says that the linker is one that can fold. It leaves no other trace
	// where one of the functions has no debug information.
	byLinker bool
}

type sharedCode struct {
	end          uint64
	first, count int // in names
}

// maxSharedNames bounds the names of one place that are compared, which is done on the heap.
const maxSharedNames = 1 << 16

func newFolding(space *scratch.Space, t *texts) folding {
	return folding{
		space: space, texts: t,
		shared: scratch.NewMap[uint64, sharedCode](space), described: scratch.NewMap[uint64, uint32](space),
		repeated: scratch.NewMap[uint64, bool](space), codeless: scratch.NewMap[uint32, bool](space),
	}
}

func (o *folding) namesOf(code sharedCode) []string {
	names := make([]string, code.count)
	for i := range names {
		names[i] = o.texts.textOf(o.names[code.first+i])
	}
	return names
}

// noteLinker looks for the marks of gold, lld and mold.
func (o *folding) noteLinker(f *objfile.File) error {
	o.byLinker = o.byLinker || f.Section(".note.gnu.gold-version") != nil
	section := f.Section(".comment")
	if section == nil {
		return nil
	}
	comment, err := section.Data()
	o.byLinker = o.byLinker || bytes.Contains(comment, []byte("LLD ")) || bytes.Contains(comment, []byte("mold "))
	return err
}

// noteSymbols takes a list in the order of sortSymbols.
func (o *folding) noteSymbols(list []tableSymbol) {
	for len(list) > 0 {
		first, n := list[0], 1
		for n < len(list) && list[n].address == first.address && list[n].size == first.size {
			n++
		}
		code := sharedCode{end: first.address + first.size, first: len(o.names), count: min(n, maxSharedNames)}
		if n > 1 && first.size > 0 && code.count > o.shared.Get(first.address).count {
			for _, s := range list[:code.count] {
				o.names = scratch.Append(o.space, o.names, s.name)
			}
			if !isOneFunction(o.namesOf(code)) {
				o.shared.Set(first.address, code)
			}
		}
		list = list[n:]
	}
}

// noteDescribed records the functions of a layer that has lines. An earlier layer's stand.
func (o *folding) noteDescribed(l *layer) {
	if o.shared.Len()+o.repeated.Len() == 0 || len(l.lines) == 0 {
		return
	}
	for _, s := range slices.Backward(l.functions) {
		_, isShared := o.shared.Find(s.start)
		if (isShared || o.repeated.Get(s.start)) && o.described.Get(s.start) == 0 {
			o.described.Set(s.start, s.value.name)
		}
	}
}

// isFolded reports whether several functions may start at an address, and not only aliases of one.
func (o *folding) isFolded(address uint64) bool {
	names := o.namesOf(o.shared.Get(address))
	if len(names) == 0 {
		return o.repeated.Get(address)
	}
	// C++ and Rust give a function one mangled name, but for the variants that isOneFunction knows.
	mangled := slices.DeleteFunc(names, func(name string) bool { return !isMangled(name) })
	return o.byLinker || o.repeated.Get(address) || !isOneFunction(mangled)
}

// renameFolded gives folded code the name of the function whose lines it has.
func (b *builder) renameFolded(functions steps[function]) {
	if b.folding.described.Len() == 0 {
		return
	}
	for i := range functions {
		f := &functions[i].value
		described := b.folding.described.Get(f.start)
		if described == 0 || described == f.name {
			continue
		}
		current := b.textOf(f.name)
		if !b.folding.codeless.Get(f.name) && !b.folding.isFolded(f.start) {
			b.needsAllUnits = b.needsAllUnits || b.wants(f.start, b.folding.shared.Get(f.start).end) // Any may define it without code.
			continue
		}
		if !b.folding.repeated.Get(f.start) && areInstances(current, b.textOf(described)) {
			continue
		}
		names := append([]string{current}, b.folding.namesOf(b.folding.shared.Get(f.start))...)
		names = slices.DeleteFunc(names, func(name string) bool { return !isSymbolOf(name, b.textOf(described)) })
		if len(names) > 0 && isOneFunction(names) {
			f.name = b.text(names[0])
		} else {
			f.name = described
		}
	}
}

// areInstances reports whether two names are of one generic function, and so have the
// same lines. rustc merges many such, and other tools call them by the symbol.
func areInstances(a, b string) bool {
	return isMangled(a) && Demangle(a, demangle.NoTemplateParams) == Demangle(b, demangle.NoTemplateParams)
}

// isSymbolOf reports whether a symbol can be that of a function that debug information names.
func isSymbolOf(symbol, described string) bool {
	if isOneFunction([]string{symbol, described}) {
		return true
	}
	if !isMangled(symbol) || isMangled(described) {
		return false
	}
	// Breakpad has demangled names, and GCC's DWARF only the scope and name of a static function.
	bare := outline(described)
	bare = bare[strings.LastIndexByte(bare, ':')+1:]
	return strings.Contains(symbol, strconv.Itoa(len(bare))+bare) || Demangle(symbol) == described
}

func isMangled(name string) bool {
	return strings.HasPrefix(name, "_Z") || strings.HasPrefix(name, "_R")
}

// isOneFunction reports whether names differ only in suffixes such as ".cold", or
// as the variants of a constructor or destructor do: C1 and C2, or D1 and D2.
func isOneFunction(names []string) bool {
	for _, name := range names {
		a, _, _ := strings.Cut(names[0], ".")
		b, _, _ := strings.Cut(name, ".")
		if isMangled(name) && strings.Contains(name, "17h") { // Rust's first scheme has dots within a name
			a, b = upToRustHash(names[0]), upToRustHash(name)
		}
		if a != b && !areVariants(a, b) {
			return false
		}
	}
	return true
}

func upToRustHash(name string) string {
	if end := strings.LastIndex(name, "E."); end > 0 && !strings.HasSuffix(name, "E") {
		return name[:end+1]
	}
	return name
}

func areVariants(a, b string) bool {
	if len(a) != len(b) || !strings.HasPrefix(a, "_Z") {
		return false
	}
	i := 0
	for i < len(a) && a[i] == b[i] {
		i++
	}
	if i < 3 || i == len(a) || a[i+1:] != b[i+1:] || a[i-1] != 'C' && a[i-1] != 'D' {
		return false
	}
	// The letter may also be part of an identifier, as in a class called C1. Demangling
	// tells, but is slow, so it is left for the names in which the letter follows a count.
	followsCount := '0' <= a[i-2] && a[i-2] <= '9'
	return strings.HasPrefix(a[i+1:], "E") && !followsCount || Demangle(a) == Demangle(b)
}
