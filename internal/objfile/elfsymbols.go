package objfile

import (
	"bytes"
	"cmp"
	"debug/elf"

	"github.com/unwindd/unwindd/decoder/arch"
)

type elfSymbolTable struct {
	name             string
	entries, strings extent
}

type elfSymbol struct {
	value, size uint64
	name        uint32
	kind        elf.SymType
	defined     bool
}

func (r *elfReader) symbolSize() uint64 { return 8 + 2*r.wordSize }

// parseSymbol reads an Elf32_Sym or an Elf64_Sym.
func (r *elfReader) parseSymbol(b []byte) elfSymbol {
	value, size, info, index := b[4:8], b[8:12], b[12], b[14:16]
	if r.wordSize == 8 {
		value, size, info, index = b[8:16], b[16:24], b[4], b[6:8]
	}
	section := elf.SectionIndex(r.number(index))
	return elfSymbol{r.file.symbolBase(section) + r.number(value), r.number(size), uint32(r.number(b[:4])), elf.ST_TYPE(info), section != elf.SHN_UNDEF}
}

func (r *elfReader) functions(list []Symbol, t elfSymbolTable, keep func(uint64) bool) []Symbol {
	for record := range r.records(t.entries, r.symbolSize()) {
		s := r.parseSymbol(record)
		if s.defined && (s.kind == elf.STT_FUNC || s.kind == elf.STT_GNU_IFUNC) && keep(s.value) {
			if name := r.symbolName(t, s); r.err == nil {
				list = append(list, Symbol{s.value, s.size, name})
			}
		}
	}
	return list
}

func (r *elfReader) symbolAt(t elfSymbolTable, index uint64) elfSymbol {
	record := r.peek(t.entries, index*r.symbolSize())
	if uint64(len(record)) < r.symbolSize() {
		r.failf(t.name, "there is no symbol %d", index)
		return elfSymbol{}
	}
	return r.parseSymbol(record)
}

func (r *elfReader) symbolName(t elfSymbolTable, s elfSymbol) string {
	var name []byte
	for ended := false; !ended; {
		part := r.peek(t.strings, uint64(s.name)+uint64(len(name)))
		if len(part) == 0 {
			r.failf(t.name, "the name at %#x runs past the end of the string table", s.name)
			return ""
		}
		part, _, ended = bytes.Cut(part, []byte{0})
		name = append(name, part...)
	}
	r.err = cmp.Or(r.err, r.names.spend(t.name, len(name)))
	name, _, _ = bytes.Cut(name, []byte("@"))
	return string(name)
}

func (r *elfReader) staticSymbols() elfSymbolTable {
	const name = ".symtab"
	sections := r.file.ELF.Sections
	s := r.file.ELF.SectionByType(elf.SHT_SYMTAB)
	if s == nil || s.Flags&elf.SHF_COMPRESSED != 0 {
		return elfSymbolTable{}
	}
	if uint64(s.Link) >= uint64(len(sections)) || sections[s.Link].Type != elf.SHT_STRTAB {
		r.failf(name, "section %d is not a string table", s.Link)
		return elfSymbolTable{}
	}
	return elfSymbolTable{name, sectionExtent(s), sectionExtent(sections[s.Link])}
}

func sectionExtent(s *elf.Section) extent { return extent{s.Offset, s.FileSize} }

// dynamicSymbols lets the entries run to the end of their segment, as the loader does.
func (r *elfReader) dynamicSymbols() elfSymbolTable {
	t := elfSymbolTable{name: "the dynamic symbols"}
	if address := r.dynamic[elf.DT_SYMTAB]; address != 0 {
		t.entries, t.strings = r.from(address), r.tagged(elf.DT_STRTAB, elf.DT_STRSZ)
	}
	return t
}

// countedDynamicSymbols ends with the last symbol that a hash table can find.
func (r *elfReader) countedDynamicSymbols() elfSymbolTable {
	t := r.dynamicSymbols()
	var count uint64
	switch hash, gnuHash := r.dynamic[elf.DT_HASH], r.dynamic[elf.DT_GNU_HASH]; {
	case hash != 0 && r.file.Arch == arch.S390X: // its ABI widens the entries
		count = r.load(hash+8, 8)
	case hash != 0:
		count = r.load(hash+4, 4)
	case gnuHash != 0:
		count = r.countGNUHash(gnuHash)
	}
	if count > t.entries.size/r.symbolSize() {
		r.failf(t.name, "the hash table counts %d, more than the file holds", count)
	}
	t.entries.size = count * r.symbolSize()
	return t
}

// countGNUHash follows the last chain to its end, which has bit 0 set:
//
//	| buckets | first symbol | filter words | shift | filter… | bucket… | chain… |
func (r *elfReader) countGNUHash(address uint64) uint64 {
	const what = "DT_GNU_HASH"
	bucketBytes, first := 4*r.load(address, 4), r.load(address+4, 4)
	buckets := address + 16 + r.load(address+8, 4)*r.wordSize
	var last uint64
	for bucket := range r.records(r.locate(what, buckets, bucketBytes), 4) {
		last = max(last, r.number(bucket))
	}
	if last == 0 || last < first {
		return 0
	}
	for link := range r.records(r.from(buckets+bucketBytes+4*(last-first)), 4) {
		if last++; r.number(link)&1 != 0 {
			return last
		}
	}
	r.failf(what, "the last chain has no end")
	return 0
}
