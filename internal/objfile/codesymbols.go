package objfile

import (
	"bytes"
	"debug/elf"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
)

// ELFCodeSymbols visits the functions and labels that keep accepts, in the order
// of .symtab or, if there is none, of the dynamic symbols. Unlike Functions, it
// gives Thumb code its true address. A plain function whose code needsName refuses comes without a name.
func (f *File) ELFCodeSymbols(keep func(address uint64) bool, needsName func(start, end uint64) bool, visit func(CodeSymbol)) error {
	r := newELFReader(f)
	t := r.staticSymbols()
	onlyExports := t.entries.size == 0
	if onlyExports {
		t = r.countedDynamicSymbols()
	}
	if r.err != nil {
		return r.err
	}
	names, err := f.readFile(t.name, t.strings.offset, t.strings.size)
	if err != nil {
		return err
	}
	var versions []byte
	if onlyExports && r.dynamic[elf.DT_VERSYM] != 0 {
		versions, err = f.Read(r.dynamic[elf.DT_VERSYM], 2*(t.entries.size/r.symbolSize()))
		if err != nil {
			return err
		}
	}
	for record := range r.records(t.entries, r.symbolSize()) {
		s, version := r.parseSymbol(record), NoVersion
		if len(versions) >= 2 {
			const isHidden = 0x8000
			version = DefaultVersion
			if r.number(versions[:2])&isHidden != 0 {
				version = OldVersion
			}
			versions = versions[2:]
		}
		if f.Arch == arch.ARM {
			s.value &^= 1
		}
		// An export without a size would seem to run on through the code that has lost its names.
		isCode := s.kind == elf.STT_FUNC || s.kind == elf.STT_GNU_IFUNC || s.kind == elf.STT_NOTYPE
		if !s.defined || !isCode || onlyExports && s.size == 0 || !keep(s.value) {
			continue
		}
		if s.kind == elf.STT_FUNC && s.size > 0 && s.name != 0 && !needsName(s.value, s.value+s.size) {
			visit(CodeSymbol{Symbol: Symbol{Address: s.value, Size: s.size}})
			continue
		}
		text, _, ended := bytes.Cut(names[min(uint64(s.name), uint64(len(names))):], []byte{0})
		if !ended {
			r.failf(t.name, "the name at %#x runs past the end of the string table", s.name)
			break
		}
		if err := r.names.spend(t.name, len(text)); err != nil {
			return err
		}
		text, suffix, hasSuffix := bytes.Cut(text, []byte("@"))
		if bytes.HasPrefix(suffix, []byte("@")) {
			version = DefaultVersion
		} else if hasSuffix {
			version = OldVersion
		}
		name := string(text[:min(len(text), longestName)])
		// Assemblers mark where code and data alternate ($x, $d), and may keep their own labels.
		isMark := s.kind == elf.STT_NOTYPE && (strings.HasPrefix(name, "$") || strings.HasPrefix(name, ".L"))
		if name != "" && !isMark {
			visit(CodeSymbol{Symbol{s.value, s.size, name}, s.kind == elf.STT_GNU_IFUNC, version})
		}
	}
	return r.err
}
