package objfile

import (
	"debug/elf"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
)

// ELFCodeSymbols returns the functions and labels that keep accepts, in the order
// of .symtab or, if there is none, of the dynamic symbols. Unlike Functions, it
// gives Thumb code its true address. With an error comes what was read before it.
func (f *File) ELFCodeSymbols(keep func(address uint64) bool) (list []Symbol, err error) {
	r := newELFReader(f)
	t := r.staticSymbols()
	onlyExports := t.entries.size == 0
	if onlyExports {
		t = r.countedDynamicSymbols()
	}
	for record := range r.records(t.entries, r.symbolSize()) {
		s := r.parseSymbol(record)
		if f.Arch == arch.ARM {
			s.value &^= 1
		}
		// An export without a size would seem to run on through the code that has lost its names.
		isCode := s.kind == elf.STT_FUNC || s.kind == elf.STT_GNU_IFUNC || s.kind == elf.STT_NOTYPE
		if !s.defined || !isCode || onlyExports && s.size == 0 || !keep(s.value) {
			continue
		}
		name := r.symbolName(t, s)
		// Assemblers mark where code and data alternate ($x, $d), and may keep their own labels.
		if isMark := s.kind == elf.STT_NOTYPE && (strings.HasPrefix(name, "$") || strings.HasPrefix(name, ".L")); name != "" && !isMark {
			list = append(list, Symbol{s.value, s.size, name})
		}
	}
	return list, r.err
}
