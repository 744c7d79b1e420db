package pclntab

import (
	"debug/elf"

	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/objfile"
)

// The runtime's moduledata starts with pointers to the table's header and to its
// names. These are indexes of its words.
const (
	moduleNames = 1
	moduleText  = 22
	// The slice of text sections moves between releases, but comes before this.
	moduleWords = 56

	maxTextSections = 1024
	// Each costs a pass over the relocations. Linkers make two or three.
	maxDataSegments = 16
)

// placeByModule returns the table that the runtime uses, among those that have
// these addresses, and tells it where the text is. It returns nil if it finds none.
func placeByModule(f *objfile.File, headers map[uint64]*Table) (*Table, error) {
	if len(headers) == 0 {
		return nil, nil
	}
	p, err := newPointers(f)
	if err != nil {
		return nil, err
	}
	lowest, highest := ^uint64(0), uint64(0)
	for address := range headers {
		lowest, highest = min(lowest, address), max(highest, address)
	}
	var found *Table
	var module []uint64
	searched := 0
	search := func(address uint64, data []byte) bool {
		if searched++; searched > maxDataSegments {
			return false
		}
		words := p.words(address, data)
		for i := 0; i+moduleText < len(words); i++ {
			header := p.target(words[i])
			if header < lowest || header > highest {
				continue
			}
			if t := headers[header]; t != nil && p.target(words[i+moduleNames]) == header+t.names {
				found, module = t, words[i:min(i+moduleWords, len(words))]
				return false
			}
		}
		return true
	}
	if s := f.Section(".go.module"); s != nil { // Go 1.26 and later spare the search of all data.
		data, err := s.Data()
		if err != nil {
			return nil, err
		}
		search(s.Address, data)
	}
	if found == nil {
		err = eachSegment(f, isWritable, search)
	}
	if found == nil {
		return nil, err
	}
	found.text = p.target(module[moduleText])
	found.noteFuncData(p, module)
	found.sections, err = textSections(p, module[moduleText:], found.text)
	return found, err
}

// textSections knows the slice by its shape: it is full, and its first element,
// {offset, end, address}, is the start of the text.
func textSections(p *pointers, fields []uint64, text uint64) ([]textSection, error) {
	const elementWords = 3
	for ; len(fields) >= 3; fields = fields[1:] {
		address, n := p.target(fields[0]), fields[1]
		if n != fields[2] || n < 2 || n > maxTextSections {
			continue
		}
		data, err := p.file.Read(address, n*elementWords*uint64(p.file.AddressSize))
		if err != nil {
			return nil, err
		}
		var sections []textSection
		for words := p.words(address, data); len(words) >= elementWords; words = words[elementWords:] {
			sections = append(sections, textSection{words[0], p.target(words[2])})
		}
		if len(sections) > 0 && sections[0] == (textSection{0, text}) {
			return sections, nil
		}
	}
	return nil, nil
}

// pointers reads data as the loader would leave it at the linked address.
type pointers struct {
	file        *objfile.File
	relocations []byte // ELF's with addends, whose slots some linkers leave 0
}

func newPointers(f *objfile.File) (*pointers, error) {
	p := &pointers{file: f}
	dynamic, err := f.Dynamic()
	if address, ok := dynamic[elf.DT_RELA]; ok && err == nil {
		p.relocations, err = f.Read(address, dynamic[elf.DT_RELASZ])
	}
	return p, err
}

// words splits the data at an address into words, with relative relocations applied.
func (p *pointers) words(address uint64, data []byte) []uint64 {
	size := uint64(p.file.AddressSize)
	skip := min(-address%size, uint64(len(data)))
	address, data = address+skip, data[skip:]
	word := func(b []byte, i uint64) uint64 { return cursor.Uint(b[i*size:][:size], p.file.BigEndian) }
	words := make([]uint64, uint64(len(data))/size)
	if len(words) == 0 {
		return nil
	}
	for i := range words {
		words[i] = word(data, uint64(i))
	}
	typeBits := 8
	if size == 8 {
		typeBits = 32
	}
	for r := p.relocations; uint64(len(r)) >= 3*size; r = r[3*size:] {
		if i, symbol := (word(r, 0)-address)/size, word(r, 1)>>typeBits; i < uint64(len(words)) && symbol == 0 {
			words[i] = word(r, 2)
		}
	}
	return words
}

// target undoes Mach-O's chained fixups, which keep an address, or an offset
// from the image's base, in the low bits of a pointer.
func (p *pointers) target(word uint64) uint64 {
	if p.file.MachO != nil {
		if word &= 1<<36 - 1; word < p.file.Base {
			word += p.file.Base
		}
	}
	return word
}
