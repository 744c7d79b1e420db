package objfile

import (
	"debug/macho"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/unwindd/unwindd/decoder/table"
)

const (
	magicFat64 = macho.MagicFat + 1
	// Java classes share the fat magic. They have their version, 45 or more, in the count's place.
	maxSlices = 44
)

func isMachO(head []byte) bool {
	if len(head) < 8 {
		return false
	}
	little, big := binary.LittleEndian.Uint32(head), binary.BigEndian.Uint32(head)
	return little|1 == macho.Magic64 || big|1 == macho.Magic64 || isFat(head)
}

func isFat(head []byte) bool {
	return len(head) >= 8 && binary.BigEndian.Uint32(head)|1 == magicFat64 && binary.BigEndian.Uint32(head[4:]) <= maxSlices
}

// openMachO returns the binaries of a thin or fat file. A fat one is big-endian, whatever it holds:
//
//	| magic | count | for each slice: CPU, subtype, offset, size, alignment |
//
// A slice that cannot be read is a warning in the others.
func (f *File) openMachO(head []byte) ([]*File, error) {
	if !isFat(head) {
		if err := f.openThinMachO(); err != nil {
			return nil, err
		}
		return []*File{f}, nil
	}
	width, rest := 4, uint64(4)
	if binary.BigEndian.Uint32(head) == magicFat64 {
		width, rest = 8, 8
	}
	count := uint64(binary.BigEndian.Uint32(head[4:]))
	list, err := f.readFile("the list of slices", 8, count*(8+2*uint64(width)+rest))
	if err != nil {
		return nil, err
	}
	f.BigEndian = true
	c := f.Cursor("the list of slices", list)
	var files []*File
	var faults []error
	var total uint64
	for i := range count {
		c.Skip(8)
		offset, size := c.Uint(width), c.Uint(width)
		c.Skip(rest)
		if err := f.checkInFile(fmt.Sprintf("slice %d", i), offset, size); err != nil {
			return nil, err
		}
		if total += size; total > uint64(f.size) {
			return nil, fmt.Errorf("%w: the slices of the fat file overlap", table.ErrCorrupt)
		}
		slice := &File{r: io.NewSectionReader(f.r, int64(offset), int64(size)), size: int64(size)}
		switch err := slice.openThinMachO(); {
		case err == nil:
			files = append(files, slice)
		case errors.Is(err, table.ErrCorrupt) || errors.Is(err, table.ErrUnsupported) || errors.Is(err, ErrNotBinary):
			faults = append(faults, fmt.Errorf("slice %d of the fat file is left out: %w", i, err))
		default:
			return nil, err
		}
	}
	switch {
	case count == 0:
		return nil, fmt.Errorf("%w: the fat file has no slices", table.ErrCorrupt)
	case len(files) == 0:
		return nil, faults[0]
	}
	for _, slice := range files {
		slice.MachO.LeftOut = faults
	}
	return files, nil
}

// Contents returns the binary's own bytes: the file's, or those of its slice of a fat file.
func (f *File) Contents() io.ReaderAt { return f.r }
