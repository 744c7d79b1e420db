package objfile

import (
	"debug/elf"
	"encoding/binary"

	"github.com/unwindd/unwindd/decoder/arch"
)

// debug/elf has no names for the tags of packed relative relocations.
const (
	dtRelrSize elf.DynTag = 35
	dtRelr     elf.DynTag = 36
)

// relocationTypes are an architecture's numbers for the relocations that put an
// address in a word. RISC-V has no GLOB_DAT.
type relocationTypes struct{ absolute, globDat, jumpSlot, relative, irelative uint64 }

func typesOf[T ~int](absolute, globDat, jumpSlot, relative, irelative T) relocationTypes {
	return relocationTypes{uint64(absolute), uint64(globDat), uint64(jumpSlot), uint64(relative), uint64(irelative)}
}

var relocationTypesOf = map[*arch.Arch]relocationTypes{
	arch.X86_64:  typesOf(elf.R_X86_64_64, elf.R_X86_64_GLOB_DAT, elf.R_X86_64_JMP_SLOT, elf.R_X86_64_RELATIVE, elf.R_X86_64_IRELATIVE),
	arch.X86:     typesOf(elf.R_386_32, elf.R_386_GLOB_DAT, elf.R_386_JMP_SLOT, elf.R_386_RELATIVE, elf.R_386_IRELATIVE),
	arch.ARM64:   typesOf(elf.R_AARCH64_ABS64, elf.R_AARCH64_GLOB_DAT, elf.R_AARCH64_JUMP_SLOT, elf.R_AARCH64_RELATIVE, elf.R_AARCH64_IRELATIVE),
	arch.ARM:     typesOf(elf.R_ARM_ABS32, elf.R_ARM_GLOB_DAT, elf.R_ARM_JUMP_SLOT, elf.R_ARM_RELATIVE, elf.R_ARM_IRELATIVE),
	arch.RISCV64: typesOf(elf.R_RISCV_64, -1, elf.R_RISCV_JUMP_SLOT, elf.R_RISCV_RELATIVE, 58),          // R_RISCV_IRELATIVE
	arch.S390X:   typesOf(elf.R_390_64, elf.R_390_GLOB_DAT, elf.R_390_JMP_SLOT, elf.R_390_RELATIVE, 61), // R_390_IRELATIVE
	arch.PPC64LE: typesOf(elf.R_PPC64_ADDR64, elf.R_PPC64_GLOB_DAT, elf.R_PPC64_JMP_SLOT, elf.R_PPC64_RELATIVE, elf.R_PPC64_IRELATIVE),
}

func (l *elfLinks) readRelocations() {
	types, ok := relocationTypesOf[l.file.Arch]
	if !ok {
		return
	}
	for _, table := range l.relocationTables() {
		l.applyTable(types, table)
	}
	l.applyPacked(l.tagged(dtRelr, dtRelrSize))
}

// A relocationTable has Elf_Rela entries, or Elf_Rel ones, whose addend is in the slot.
type relocationTable struct {
	extent
	entrySize uint64
}

func (r *elfReader) relocationTable(e extent, hasAddends bool) relocationTable {
	if hasAddends {
		return relocationTable{e, 3 * r.wordSize}
	}
	return relocationTable{e, 2 * r.wordSize}
}

// relocationTables lists those that are applied as the file is loaded, but for the packed one.
func (r *elfReader) relocationTables() (tables []relocationTable) {
	if r.dynamic != nil {
		return []relocationTable{
			r.relocationTable(r.tagged(elf.DT_RELA, elf.DT_RELASZ), true),
			r.relocationTable(r.tagged(elf.DT_REL, elf.DT_RELSZ), false),
			r.lazyRelocations(),
		}
	}
	// A static executable applies its own IRELATIVE relocations. Only a section says where they are.
	for _, kind := range []elf.SectionType{elf.SHT_RELA, elf.SHT_REL} {
		var extents []extent
		for _, s := range r.file.ELF.Sections {
			if s.Type == kind && s.Flags&elf.SHF_ALLOC != 0 {
				extents = append(extents, sectionExtent(s))
			}
		}
		for _, e := range withoutOverlaps(extents) {
			tables = append(tables, r.relocationTable(e, kind == elf.SHT_RELA))
		}
	}
	return tables
}

type relocation struct {
	slot, kind, symbol, addend uint64
	hasAddend                  bool
}

// Large libraries have millions of relocations of this size.
const usualRelocationSize = 24

func (r *elfReader) parseRelocation(record []byte) relocation {
	if len(record) == usualRelocationSize && !r.file.BigEndian {
		le := binary.LittleEndian
		return relocation{le.Uint64(record), uint64(le.Uint32(record[8:])), uint64(le.Uint32(record[12:])), le.Uint64(record[16:]), true}
	}
	word, typeBits := r.wordSize, 32
	if word == 4 {
		typeBits = 8
	}
	info, addend := r.number(record[word:2*word]), record[2*word:]
	return relocation{r.number(record[:word]), info & (1<<typeBits - 1), info >> typeBits, r.number(addend), len(addend) > 0}
}

func (r *elfReader) addendOf(rel relocation) uint64 {
	if rel.hasAddend {
		return rel.addend
	}
	return r.word(rel.slot)
}

func (l *elfLinks) applyTable(types relocationTypes, table relocationTable) {
	mask := ^uint64(0) >> (64 - 8*l.wordSize)
	isUsual := table.entrySize == usualRelocationSize && !l.file.BigEndian
	for record := range l.records(table.extent, table.entrySize) {
		if le := binary.LittleEndian; isUsual && le.Uint64(record[8:]) == types.relative { // as nearly all are
			l.addPointer(le.Uint64(record), le.Uint64(record[16:]))
			continue
		}
		rel := l.parseRelocation(record)
		slot, kind, index, addend := rel.slot, rel.kind, rel.symbol, l.addendOf(rel)
		switch {
		case kind == types.relative:
			l.addPointer(slot, addend)
		case kind == types.irelative:
			l.add(&l.links.Starts, addend)
		case index == 0:
		case kind == types.absolute:
			if s := l.symbolAt(l.symbols, index); s.defined {
				l.addPointer(slot, (s.value+addend)&mask)
			}
		case kind == types.globDat:
			l.links.unread[slot] = index
		case kind == types.jumpSlot:
			l.links.unread[slot] = index
			l.addPointer(slot, l.word(slot)) // where a call goes until it is bound
		}
	}
}

func (l *elfLinks) readImport(index uint64) Import {
	imported, ok := l.imports[index]
	if !ok {
		s := l.symbolAt(l.symbols, index)
		if imported.Name = l.symbolName(l.symbols, s); s.defined && s.kind != elf.STT_GNU_IFUNC {
			imported.Target = s.value
		}
		l.imports[index] = imported
	}
	return imported
}

// applyPacked reads RELR entries. An even one is the address of a slot; an odd
// one is a bitmap of the slots that follow.
func (l *elfLinks) applyPacked(e extent) {
	var next uint64
	// One entry names up to 63 slots, but a sound file names none twice.
	left := uint64(l.file.size) / l.wordSize
	for record := range l.records(e, l.wordSize) {
		entry := l.number(record)
		bitmap, span := entry>>1, 8*l.wordSize-1
		if entry&1 == 0 {
			next, bitmap, span = entry, 1, 1
		}
		for slot := next; bitmap != 0; slot, bitmap = slot+l.wordSize, bitmap>>1 {
			if bitmap&1 == 0 {
				continue
			}
			if left == 0 {
				l.failf("DT_RELR", "it relocates more words than the file has")
				return
			}
			left--
			l.addPointer(slot, l.word(slot))
		}
		next += span * l.wordSize
	}
}
