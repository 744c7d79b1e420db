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
	arch.RISCV64: typesOf(elf.R_RISCV_64, -1, elf.R_RISCV_JUMP_SLOT, elf.R_RISCV_RELATIVE, 58), // R_RISCV_IRELATIVE
}

func (l *elfLinks) readRelocations() {
	types, ok := relocationTypesOf[l.file.Arch]
	if !ok {
		return
	}
	l.applyTable(types, l.tagged(elf.DT_RELA, elf.DT_RELASZ), true)
	l.applyTable(types, l.tagged(elf.DT_REL, elf.DT_RELSZ), false)
	l.applyTable(types, l.tagged(elf.DT_JMPREL, elf.DT_PLTRELSZ), elf.DynTag(l.dynamic[elf.DT_PLTREL]) == elf.DT_RELA)
	l.applyPacked(l.tagged(dtRelr, dtRelrSize))
	if l.dynamic != nil {
		return
	}
	// A static executable applies its own IRELATIVE relocations. Only a section says where they are.
	for _, kind := range []elf.SectionType{elf.SHT_RELA, elf.SHT_REL} {
		var tables []extent
		for _, s := range l.file.ELF.Sections {
			if s.Type == kind && s.Flags&elf.SHF_ALLOC != 0 {
				tables = append(tables, sectionExtent(s))
			}
		}
		for _, e := range withoutOverlaps(tables) {
			l.applyTable(types, e, kind == elf.SHT_RELA)
		}
	}
}

// applyTable reads Elf_Rela entries, or Elf_Rel ones, whose addend is in the slot.
func (l *elfLinks) applyTable(types relocationTypes, e extent, hasAddends bool) {
	word, size, typeBits, mask := l.wordSize, 2*l.wordSize, 32, ^uint64(0)
	if hasAddends {
		size += word
	}
	if word == 4 {
		typeBits, mask = 8, 1<<32-1
	}
	le, usual := binary.LittleEndian, hasAddends && word == 8 && !l.file.BigEndian // large libraries have millions
	for record := range l.records(e, size) {
		var slot, info, addend uint64
		if usual {
			slot, info, addend = le.Uint64(record), le.Uint64(record[8:]), le.Uint64(record[16:])
		} else if slot, info = l.number(record[:word]), l.number(record[word:2*word]); hasAddends {
			addend = l.number(record[2*word:])
		} else {
			addend = l.word(slot)
		}
		kind, index := info&(1<<typeBits-1), info>>typeBits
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
