package jitdump

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"slices"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
)

// codeAddress is where the file that is made for a function has its code.
const codeAddress = 0x1000

// noRows stands for the table of a function that has none.
var noRows = new(table.Table)

// RulesAt returns those that the JIT states for an address, checked as a file's are, or else those of the
// analysis. It returns nil where neither has any, and where the JIT says to follow the frame pointer.
func (l *Load) RulesAt(ctx context.Context, a *arch.Arch, address uint64) *table.Rules {
	if l.table == nil {
		l.table = l.decode(ctx, a)
	}
	if l.table == noRows {
		return nil
	}
	return l.table.RulesAt(address - l.Start + codeAddress)
}

var machines = map[*arch.Arch]elf.Machine{arch.X86_64: elf.EM_X86_64, arch.ARM64: elf.EM_AARCH64}

func (l *Load) decode(ctx context.Context, a *arch.Arch) *table.Table {
	machine := machines[a]
	if machine == elf.EM_NONE || l.dump.machine != machine && l.dump.machine != elf.EM_NONE { // CPython 3.13.0 names none.
		return noRows
	}
	frames := l.ehFrame()
	// Empty unwind data is how a JIT says that it keeps a frame pointer. V8's code shares frames
	// between functions, and has them built by calls, so the analysis would misread it.
	keepsFramePointer := l.unwindRecord.size > 0 || l.dump.isV8
	if len(frames) == 0 && keepsFramePointer {
		return noRows
	}
	file := elfFile(machine, l.dump.bytes(l.code), frames)
	binaries, err := decoder.Open(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return noRows
	}
	result, err := decoder.Decode(ctx, binaries, decoder.Options{})
	if err != nil {
		return noRows
	}
	return result.Table
}

// ehFrame returns the entries of the unwind record. JITs and perf put them before their header, though the specification has them after:
//
//	| size of both (8) | size of the header (8) | mapped size (8) | entries | header |
func (l *Load) ehFrame() []byte {
	c := cursor.New("the unwind data", l.dump.bytes(l.unwindRecord), false)
	size, headerSize := c.U64(), c.U64()
	c.Skip(8)
	return c.Bytes(size - headerSize)
}

// elfFile puts a function where the decoder can read it. The entries count from their own
// place, which the JIT has taken to be the first multiple of 8 after the code.
func elfFile(machine elf.Machine, code, frames []byte) []byte {
	const names = "\x00.text\x00.eh_frame\x00.symtab\x00.strtab\x00f\x00"
	const textName, framesName, symbolsName, namesName, functionName = 1, 7, 17, 25, 33
	const textIndex, namesIndex = 1, 4
	file := make([]byte, codeAddress)
	add := func(name uint32, kind elf.SectionType, flags elf.SectionFlag, content []byte) elf.Section64 {
		at := uint64(len(file))
		file = slices.Concat(file, content, make([]byte, -len(content)&7))
		return elf.Section64{Name: name, Type: uint32(kind), Flags: uint64(flags), Addr: at, Off: at, Size: uint64(len(content))}
	}
	textSection := add(textName, elf.SHT_PROGBITS, elf.SHF_ALLOC|elf.SHF_EXECINSTR, code)
	frameSection := add(framesName, elf.SHT_PROGBITS, elf.SHF_ALLOC, frames)
	loaded := uint64(len(file))
	function := elf.Sym64{Name: functionName, Info: elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC), Shndx: textIndex, Value: codeAddress, Size: uint64(len(code))}
	symbolSection := add(symbolsName, elf.SHT_SYMTAB, 0, encode([]elf.Sym64{{}, function}))
	symbolSection.Link, symbolSection.Entsize = namesIndex, elf.Sym64Size
	nameSection := add(namesName, elf.SHT_STRTAB, 0, []byte(names))

	sections := []elf.Section64{{}, textSection, frameSection, symbolSection, nameSection}
	segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Filesz: loaded, Memsz: loaded}
	header := elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_DYN), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT),
		Phentsize: uint16(binary.Size(segment)), Phnum: 1,
		Shoff: uint64(len(file)), Shentsize: uint16(binary.Size(sections[0])), Shnum: uint16(len(sections)), Shstrndx: namesIndex,
	}
	header.Ehsize = uint16(binary.Size(header))
	header.Phoff = uint64(header.Ehsize)
	copy(file, append(encode(header), encode(segment)...))
	return append(file, encode(sections)...)
}

func encode(fixedSize any) []byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, fixedSize) // It fails only for a value of no fixed size.
	return encoded
}
