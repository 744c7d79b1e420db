package objfile

import (
	"bytes"
	"debug/elf"
	"slices"
)

// A Slot is a word that the loader fills with the address of a function.
type Slot struct {
	Address uint64
	// Name is empty if the address comes from a call of Resolver.
	Name     string
	Resolver uint64
}

// ELFSlots visits the slots that isWanted accepts, until it has found count of them. They are those that PLT stubs jump through.
func (f *File) ELFSlots(count int, isWanted func(address uint64) bool, visit func(Slot)) error {
	r := newELFReader(f)
	types, t := relocationTypesOf[f.Arch], r.dynamicSymbols()
	names, err := f.readFile(t.name, t.strings.offset, t.strings.size)
	if err != nil {
		return err
	}
	buffer := make([]byte, r.symbolSize())
	// The last table is the short one of the lazy slots, and usually has them all.
	for _, table := range slices.Backward(r.relocationTables()) {
		if count <= 0 {
			break
		}
		for record := range r.records(table.extent, table.entrySize) {
			rel := r.parseRelocation(record)
			isImport := rel.symbol != 0 && (rel.kind == types.jumpSlot || rel.kind == types.globDat)
			if !isImport && rel.kind != types.irelative || !isWanted(rel.slot) {
				continue
			}
			count--
			if !isImport {
				visit(Slot{Address: rel.slot, Resolver: r.addendOf(rel)})
				continue
			}
			if rel.symbol >= t.entries.size/r.symbolSize() {
				r.failf(t.name, "there is no symbol %d", rel.symbol)
			}
			if r.err != nil || r.fill(buffer, t.entries.offset+rel.symbol*r.symbolSize()) == nil {
				return r.err
			}
			name := names[min(uint64(r.parseSymbol(buffer).name), uint64(len(names))):]
			name, _, _ = bytes.Cut(name[:min(len(name), longestName)], []byte{0})
			if err := r.names.spend(t.name, len(name)); err != nil {
				return err
			}
			visit(Slot{Address: rel.slot, Name: string(name)})
		}
	}
	return r.err
}

// ELFLazySlots visits the addresses of the slots that may be bound on their first call, in the order of their numbers.
func (f *File) ELFLazySlots(visit func(address uint64)) error {
	r := newELFReader(f)
	table := r.lazyRelocations()
	for record := range r.records(table.extent, table.entrySize) {
		visit(r.parseRelocation(record).slot)
	}
	return r.err
}

func (r *elfReader) lazyRelocations() relocationTable {
	return r.relocationTable(r.tagged(elf.DT_JMPREL, elf.DT_PLTRELSZ), elf.DynTag(r.dynamic[elf.DT_PLTREL]) == elf.DT_RELA)
}
