package objfile

import (
	"cmp"
	"debug/elf"
	"slices"
)

// MappingSymbol says what follows an address in 32-bit Arm code, up to the next one.
type MappingSymbol struct {
	Address uint64
	Kind    byte // 'a' for A32, 't' for Thumb or 'd' for data
}

// MappingSymbols returns the $a, $t and $d symbols that keep accepts, by address.
// Stripping removes them. With an error comes what was read before it.
func (f *File) MappingSymbols(keep func(address uint64) bool) ([]MappingSymbol, error) {
	if f.ELF == nil {
		return nil, nil
	}
	r := newELFReader(f)
	t := r.staticSymbols()
	var list []MappingSymbol
	for record := range r.records(t.entries, r.symbolSize()) {
		s := r.parseSymbol(record)
		if !s.defined || s.kind != elf.STT_NOTYPE || !keep(s.value) {
			continue
		}
		// Those of debug sections have offsets for values, which may look like addresses of code.
		if section := r.number(record[len(record)-2:]); r.wordSize != 4 || section >= uint64(len(f.ELF.Sections)) ||
			f.ELF.Sections[section].Flags&elf.SHF_EXECINSTR == 0 {
			continue
		}
		if name := r.symbolName(t, s) + "."; len(name) > 2 && name[2] == '.' && slices.Contains([]string{"$a", "$t", "$d"}, name[:2]) {
			list = append(list, MappingSymbol{s.value, name[1]})
		}
	}
	slices.SortStableFunc(list, func(a, b MappingSymbol) int { return cmp.Compare(a.Address, b.Address) })
	return list, r.err
}
