package objfile

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"

	"github.com/unwindd/unwindd/decoder/table"
)

// A linked binary has some dozens of sections, and each costs debug/elf about 300 bytes.
const maxELFSections = 1 << 18

// readELFHeaders is elf.NewFile for a file that may be damaged.
func (f *File) readELFHeaders(head []byte, r *watchedReader) (*elf.File, error) {
	if err := f.checkELFHeaders(head); err != nil {
		return nil, err
	}
	e, err := elf.NewFile(io.NewSectionReader(blanked{r, f.reservedELFSection(head)}, 0, f.size))
	if err != nil {
		return nil, blameFile("ELF headers", r, err)
	}
	return e, nil
}

// reservedELFSection returns where section header 0 is, unless that holds the
// number of sections. It describes nothing, and tools that edit ELF may leave a stray one there.
func (f *File) reservedELFSection(head []byte) extent {
	if f.AddressSize == 0 {
		return extent{}
	}
	c := f.Cursor("the ELF header", head)
	c.Skip(uint64(24 + 2*f.AddressSize))
	offset := c.Uint(f.AddressSize)
	c.Skip(10)
	if size, count := c.Uint(2), c.Uint(2); count > 0 && offset > 0 {
		return extent{offset, size}
	}
	return extent{}
}

// blanked reads zeros in one part of a file.
type blanked struct {
	io.ReaderAt
	extent
}

func (b blanked) ReadAt(p []byte, offset int64) (int, error) {
	n, err := b.ReaderAt.ReadAt(p, offset)
	at := uint64(offset)
	if start, end := max(at, b.offset), min(at+uint64(n), b.offset+b.size); start < end {
		clear(p[start-at : end-at])
	}
	return n, err
}

// checkELFHeaders finds what debug/elf would panic at, spend without bound on, or report without sizes.
func (f *File) checkELFHeaders(head []byte) error {
	word := uint64(8)
	if len(head) > elf.EI_CLASS && elf.Class(head[elf.EI_CLASS]) == elf.ELFCLASS32 {
		word = 4
	}
	if err := f.checkInFile("the ELF header", 0, 40+3*word); err != nil {
		return err
	}
	if bytes.IndexByte(head, 0) < 0 {
		return fmt.Errorf("%w: the file has %d bytes, but its ELF header has lost its zeros; %s", table.ErrCorrupt, f.size, CurlHint)
	}
	if !bytes.HasPrefix(head, []byte(elf.ELFMAG)) || elf.Class(head[elf.EI_CLASS]) != elf.ELFCLASS64 && word == 8 {
		return nil // for debug/elf to name
	}
	f.BigEndian, f.AddressSize = elf.Data(head[elf.EI_DATA]) == elf.ELFDATA2MSB, int(word)
	c := f.Cursor("the ELF header", head)
	c.Skip(24 + word)
	segments, sections := c.Uint(int(word)), c.Uint(int(word))
	c.Skip(6)
	if err := f.checkInFile("the program header table", segments, c.Uint(2)*c.Uint(2)); err != nil {
		return err
	}
	return f.checkELFSections(sections, c.Uint(2), c.Uint(2), c.Uint(2))
}

// checkELFSections takes e_shoff, e_shentsize, e_shnum and e_shstrndx.
func (f *File) checkELFSections(offset, entrySize, count, namesIndex uint64) error {
	const what = "the section header table"
	if usual := uint64(16 + 6*f.AddressSize); offset == 0 || entrySize < usual {
		return f.checkInFile(what, offset, entrySize*count) // debug/elf reads no section
	}
	if count == 0 { // the first header holds the numbers that do not fit in 16 bits
		first, err := f.readFile(what, offset, entrySize)
		if err != nil {
			return err
		}
		h := f.parseELFSection(first)
		if count = h.Size; elf.SectionIndex(namesIndex) == elf.SHN_XINDEX {
			namesIndex = uint64(h.Link)
		}
	}
	if count > maxELFSections {
		return fmt.Errorf("%w: the file has %d sections; the limit is %d", table.ErrUnsupported, count, maxELFSections)
	}
	headers, err := f.readFile(what, offset, entrySize*count)
	if err != nil || namesIndex == 0 {
		return err
	}
	if namesIndex >= count {
		return fmt.Errorf("%w: the section names are said to be in section %d of %d", table.ErrCorrupt, namesIndex, count)
	}
	h := f.parseELFSection(headers[namesIndex*entrySize:])
	if elf.SectionFlag(h.Flags)&elf.SHF_COMPRESSED != 0 {
		return fmt.Errorf("%w: the section names are compressed", table.ErrUnsupported)
	}
	names, err := f.readFile("the table of section names", h.Off, h.Size)
	if err != nil {
		return err
	}
	budget := f.newNameBudget()
	for i := range count {
		name, _, _ := bytes.Cut(names[min(uint64(f.parseELFSection(headers[i*entrySize:]).Name), h.Size):], []byte{0})
		if err := budget.spend(what, len(name)); err != nil {
			return err
		}
	}
	return nil
}

// parseELFSection reads a header of either class, as far as sh_link.
func (f *File) parseELFSection(header []byte) elf.Section64 {
	c, word := f.Cursor("a section header", header), f.AddressSize
	return elf.Section64{Name: c.U32(), Type: c.U32(), Flags: c.Uint(word), Addr: c.Uint(word), Off: c.Uint(word), Size: c.Uint(word), Link: c.U32()}
}
