package objfile

import (
	"cmp"
	"slices"
	"strings"
)

// Symbol is a function that a file names. Size is 0 if it is not stated.
type Symbol struct {
	Address, Size uint64
	Name          string // without a version suffix
}

// Size returns the length of the file.
func (f *File) Size() int64 { return f.size }

// Functions returns the functions that the file defines and keep accepts, by
// address and then by name. On arm, the address of Thumb code has bit 0 set,
// also as keep sees it. The symbol of an indirect function names its resolver.
//
// With an error comes what was read before it.
func (f *File) Functions(keep func(address uint64) bool) ([]Symbol, error) {
	if f.PE != nil {
		return f.peFunctions(keep)
	}
	if f.MachO != nil {
		return machoFunctions(f, keep)
	}
	if f.ELF == nil {
		return nil, nil
	}
	r := newELFReader(f)
	symbols := r.functions(nil, r.staticSymbols(), keep)
	symbols = r.functions(symbols, r.countedDynamicSymbols(), keep)
	slices.SortFunc(symbols, func(a, b Symbol) int {
		if a.Address != b.Address {
			return cmp.Compare(a.Address, b.Address)
		}
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Size, b.Size))
	})
	return slices.Compact(symbols), r.err
}
