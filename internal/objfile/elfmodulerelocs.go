package objfile

import (
	"debug/elf"
	"fmt"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// fixup is what a relocation does to the low bits of its slot, given the
// symbol plus the addend.
type fixup struct {
	bits      uint64
	operation int
}

const (
	fixSet = iota
	fixSetRelative
	fixAdd
	fixSubtract
)

var (
	absolute32, absolute64 = fixup{32, fixSet}, fixup{64, fixSet}
	relative32, relative64 = fixup{32, fixSetRelative}, fixup{64, fixSetRelative}
)

func byNumber[T ~int](fixups map[T]fixup) map[uint64]fixup {
	numbered := map[uint64]fixup{}
	for kind, f := range fixups {
		numbered[uint64(kind)] = f
	}
	return numbered
}

// dataFixups has the relocations that occur in unwind sections. Those of code are never applied.
var dataFixups = map[*arch.Arch]map[uint64]fixup{
	arch.X86_64: byNumber(map[elf.R_X86_64]fixup{
		elf.R_X86_64_64: absolute64, elf.R_X86_64_32: absolute32, elf.R_X86_64_32S: absolute32,
		elf.R_X86_64_PC32: relative32, elf.R_X86_64_PLT32: relative32, elf.R_X86_64_PC64: relative64,
	}),
	arch.X86: byNumber(map[elf.R_386]fixup{elf.R_386_32: absolute32, elf.R_386_PC32: relative32}),
	arch.ARM64: byNumber(map[elf.R_AARCH64]fixup{
		elf.R_AARCH64_ABS64: absolute64, elf.R_AARCH64_ABS32: absolute32,
		elf.R_AARCH64_PREL64: relative64, elf.R_AARCH64_PREL32: relative32,
	}),
	arch.ARM: byNumber(map[elf.R_ARM]fixup{
		elf.R_ARM_ABS32: absolute32, elf.R_ARM_REL32: relative32, elf.R_ARM_PREL31: {31, fixSetRelative},
	}),
	arch.PPC64LE: byNumber(map[elf.R_PPC64]fixup{
		elf.R_PPC64_ADDR64: absolute64, elf.R_PPC64_ADDR32: absolute32,
		elf.R_PPC64_REL64: relative64, elf.R_PPC64_REL32: relative32,
	}),
	arch.S390X: byNumber(map[elf.R_390]fixup{
		elf.R_390_64: absolute64, elf.R_390_32: absolute32, elf.R_390_PC64: relative64, elf.R_390_PC32: relative32,
	}),
	// Linking may shorten RISC-V code, so even the distances within a function are relocations.
	arch.RISCV64: byNumber(map[elf.R_RISCV]fixup{
		elf.R_RISCV_64: absolute64, elf.R_RISCV_32: absolute32, elf.R_RISCV_32_PCREL: relative32,
		elf.R_RISCV_SET6: {6, fixSet}, elf.R_RISCV_SET8: {8, fixSet}, elf.R_RISCV_SET16: {16, fixSet}, elf.R_RISCV_SET32: absolute32,
		elf.R_RISCV_ADD8: {8, fixAdd}, elf.R_RISCV_ADD16: {16, fixAdd}, elf.R_RISCV_ADD32: {32, fixAdd}, elf.R_RISCV_ADD64: {64, fixAdd},
		elf.R_RISCV_SUB6: {6, fixSubtract}, elf.R_RISCV_SUB8: {8, fixSubtract}, elf.R_RISCV_SUB16: {16, fixSubtract},
		elf.R_RISCV_SUB32: {32, fixSubtract}, elf.R_RISCV_SUB64: {64, fixSubtract},
	}),
}

// relocationTables finds, for each section of a relocatable file, the table that applies to it.
func (f *File) relocationTables() map[*elf.Section]*elf.Section {
	tables := map[*elf.Section]*elf.Section{}
	for _, s := range f.ELF.Sections {
		if f.isRelocatable() && (s.Type == elf.SHT_RELA || s.Type == elf.SHT_REL) && uint64(s.Info) < uint64(len(f.ELF.Sections)) {
			tables[f.ELF.Sections[s.Info]] = s
		}
	}
	return tables
}

// relocate applies a table of relocations to data, the contents of target. One
// that cannot be applied fails the section, whose entries would name the wrong code.
func (f *File) relocate(data []byte, target, relocations *elf.Section) error {
	r := newELFReader(f)
	symbols, fixups := r.staticSymbols(), dataFixups[f.Arch]
	word, size, typeBits := r.wordSize, 2*r.wordSize, 32
	if relocations.Type == elf.SHT_RELA {
		size += word
	}
	if word == 4 {
		typeBits = 8
	}
	for record := range r.records(sectionExtent(relocations), size) {
		offset, info := r.number(record[:word]), r.number(record[word:2*word])
		kind := info & (1<<typeBits - 1)
		if kind == 0 { // R_*_NONE
			continue
		}
		fix, ok := fixups[kind]
		if !ok {
			return fmt.Errorf("%s+%#x: %w: relocation type %d", target.Name, offset, table.ErrUnsupported, kind)
		}
		length := (fix.bits + 7) / 8
		if offset > uint64(len(data)) || length > uint64(len(data))-offset {
			return fmt.Errorf("%s+%#x: %w: a relocation lies outside the section", target.Name, offset, table.ErrCorrupt)
		}
		slot := data[offset : offset+length]
		old := r.number(slot)
		addend := old
		if relocations.Type == elf.SHT_RELA {
			addend = r.number(record[2*word:])
		}
		value := fix.apply(old, r.symbolAt(symbols, info>>typeBits).value+addend, target.Addr+offset)
		for i := range slot {
			if f.BigEndian {
				slot[len(slot)-1-i] = byte(value >> (8 * i))
			} else {
				slot[i] = byte(value >> (8 * i))
			}
		}
	}
	return r.err
}

// apply returns the new contents of the slot at an address.
func (f fixup) apply(old, value, address uint64) uint64 {
	switch f.operation {
	case fixSetRelative:
		value -= address
	case fixAdd:
		value += old
	case fixSubtract:
		value = old - value
	}
	mask := ^uint64(0) >> (64 - f.bits)
	return old&^mask | value&mask
}

// symbolBase returns what the value of a symbol in a section counts from.
func (f *File) symbolBase(section elf.SectionIndex) uint64 {
	switch {
	case !f.isRelocatable() || section == elf.SHN_ABS:
		return 0
	case section == elf.SHN_UNDEF || section >= elf.SHN_LORESERVE || int(section) >= len(f.ELF.Sections):
		const nowhere = 0x7f00_0000 // 0 would pass for the first function
		return nowhere
	}
	return f.ELF.Sections[section].Addr
}
