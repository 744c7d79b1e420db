// Package objfile presents a binary, whatever its container, as segments,
// sections, symbols and IDs. It reads headers when a file is opened, and
// contents only on request.
package objfile

import (
	"cmp"
	"debug/elf"
	"fmt"
	"io"
	"slices"
	"sort"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/capacity"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile/pdbfile"
	"github.com/unwindd/unwindd/internal/workers"
)

// File is one binary.
type File struct {
	OS          string // as GOOS; any ELF file counts as linux
	Arch        *arch.Arch
	BigEndian   bool
	AddressSize int // of pointers in the file, which may be less than Arch.WordSize
	// AlsoPreserved lists what the platform's calls keep beyond Arch.Preserved.
	AlsoPreserved []arch.Reg

	BuildID string // canonical; empty if the file carries none
	Aliases []string
	// PartialID says that BuildID is only the Breakpad alias of the true one.
	PartialID bool
	Name      string // what the file calls itself, if anything

	// HasCode is false in a debug file, which has the binary's layout but not its contents.
	HasCode      bool
	HasSymbols   bool
	HasDebugInfo bool
	// SourceBytes is what the files of a source bundle expand to.
	SourceBytes int64
	// SplitUnits has the DWO IDs in a .dwo or .dwp file, in order.
	SplitUnits []uint64
	// Kernel marks Linux and its modules. Their instructions cannot be taken as they
	// stand: the loader relocates and patches them, and entry code follows no ABI.
	Kernel bool

	Base     uint64 // the address of the file's first byte
	Entry    uint64 // 0 if there is none
	Segments []Segment
	Sections []*Section

	ELF   *elf.File // nil for other containers
	PE    *PE
	MachO *MachO
	PDB   *pdbfile.File
	// Companion is empty unless the file's addresses are relative to Base.
	Companion Companion
	// Executable is the file with a companion's code, if Beside was given it.
	Executable *File

	// ExpandTo, unless it is nil, takes the large compressed sections in place of the heap,
	// and the large tables and segments that are read whole from PE, Mach-O and PDB files.
	ExpandTo *scratch.Space

	r    io.ReaderAt
	size int64
	// readTo, unless it is nil, takes all other large reads.
	readTo *scratch.Space
	// expandedBytes is the sum of the sizes that compressed sections have been granted.
	expandedBytes uint64
}

// IDs returns the ID that the binary goes by, and its aliases. A file that carries
// no ID goes by its content hash. For any other, that hash is the last alias.
func (f *File) IDs() (id string, aliases []string, err error) {
	hash, err := buildid.FromContent(f.Contents(), f.Size())
	if err != nil {
		return "", nil, err
	}
	aliases = slices.Clone(f.Aliases)
	if f.BuildID == "" {
		return hash, aliases, nil
	}
	return f.BuildID, append(aliases, hash), nil
}

// Segment is a part of the file that the loader maps. They are in address order.
type Segment struct {
	Address, Size        uint64
	Offset, FileSize     uint64
	Executable, Writable bool
}

// Section is a named part of a file.
type Section struct {
	Name          string
	Address, Size uint64
	Executable    bool
	// contents is nil if they are not in this file.
	contents *contents
}

// Data returns the contents, expanded if they are compressed.
func (s *Section) Data() ([]byte, error) {
	if s.contents == nil {
		return nil, nil
	}
	return s.contents.read()
}

// DataSize returns the length of what Data returns.
func (s *Section) DataSize() uint64 {
	if s.contents == nil {
		return 0
	}
	return s.contents.size
}

// Section returns the first section of this name whose contents are in the file, or nil.
func (f *File) Section(name string) *Section {
	for _, s := range f.Sections {
		if s.Name == name && s.contents != nil {
			return s
		}
	}
	return nil
}

// Cursor reads data in the file's byte order.
func (f *File) Cursor(name string, data []byte) cursor.Cursor {
	return cursor.New(name, data, f.BigEndian)
}

// SegmentAt returns the segment that holds an address, or nil.
func (f *File) SegmentAt(address uint64) *Segment {
	i := sort.Search(len(f.Segments), func(i int) bool { return f.Segments[i].Address > address }) - 1
	if i < 0 || address-f.Segments[i].Address >= f.Segments[i].Size {
		return nil
	}
	return &f.Segments[i]
}

// Read returns up to limit bytes of the loaded image. It stops where the file's
// part of the segment ends, so the result is empty if address is not in the file.
func (f *File) Read(address, limit uint64) ([]byte, error) {
	s := f.SegmentAt(address)
	if s == nil || !f.HasCode || address-s.Address >= s.FileSize {
		return nil, nil
	}
	skip := address - s.Address
	return f.readFile("a segment", s.Offset+skip, min(limit, s.FileSize-skip))
}

// ReadInto is Read for one window after another. It overwrites the last one if that has the room, since fresh memory is slow.
func (f *File) ReadInto(last []byte, address, limit uint64) ([]byte, error) {
	if limit > 0 && limit <= uint64(cap(last)) && f.ReadCode(address, last[:limit]) {
		return last[:limit], nil
	}
	return f.Read(address, limit)
}

// ReadCode fills into from the loaded image, and reports whether the file has all of it.
func (f *File) ReadCode(address uint64, into []byte) bool {
	s := f.SegmentAt(address)
	if s == nil || !f.HasCode || address-s.Address >= s.FileSize || uint64(len(into)) > s.FileSize-(address-s.Address) {
		return len(into) == 0
	}
	offset := s.Offset + address - s.Address
	if f.checkInFile("a segment", offset, uint64(len(into))) != nil {
		return false
	}
	n, _ := f.r.ReadAt(into, int64(offset)) // A failure reads as absent code.
	return n == len(into)
}

func (f *File) checkInFile(what string, offset, size uint64) error {
	// An empty part may keep an offset that stripping has left outside the file.
	if size > 0 && (offset > uint64(f.size) || size > uint64(f.size)-offset) {
		return fmt.Errorf("%w: the file is truncated: it has %d bytes, but %s takes %d at offset %d; %s",
			table.ErrCorrupt, f.size, what, size, offset, CurlHint)
	}
	return nil
}

func (f *File) readFile(what string, offset, size uint64) ([]byte, error) {
	if err := f.checkInFile(what, offset, size); err != nil {
		return nil, err
	}
	if f.readTo == nil && size >= 2*sharedRead {
		return f.readInParts(what, offset, size)
	}
	data, err := f.readTo.Read(io.NewSectionReader(f.r, int64(offset), int64(size)), int64(size))
	if err == nil && uint64(len(data)) < size {
		err = io.EOF
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", what, err)
	}
	return data, nil
}

// sharedRead is enough of a read to repay a goroutine. Copying and page faults take a large section milliseconds.
const sharedRead = 1 << 20

func (f *File) readInParts(what string, offset, size uint64) ([]byte, error) {
	data := make([]byte, size)
	var group workers.Group
	group.SetLimit(capacity.Cores())
	for at := uint64(0); at < size; at += sharedRead {
		group.Go(func() error {
			part := data[at:min(at+sharedRead, size)]
			if n, err := f.r.ReadAt(part, int64(offset+at)); n < len(part) {
				return fmt.Errorf("reading %s: %w", what, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return data, nil
}

// Code returns where the instructions are: the executable sections or, in a
// file without any, the executable segments. The ranges are in order and apart.
func (f *File) Code() []table.Range {
	var code []table.Range
	for _, s := range f.Sections {
		if s.Executable {
			code = append(code, table.Range{Start: s.Address, End: s.Address + s.Size})
		}
	}
	if len(code) == 0 {
		for _, s := range f.Segments {
			if s.Executable {
				code = append(code, table.Range{Start: s.Address, End: s.Address + s.Size})
			}
		}
	}
	slices.SortFunc(code, func(a, b table.Range) int { return cmp.Compare(a.Start, b.Start) })
	var apart []table.Range
	var reach uint64
	for _, r := range code {
		if r.Start = max(r.Start, reach); r.Start < r.End {
			apart, reach = append(apart, r), r.End
		}
	}
	return apart
}

// Image returns the layout that a table carries.
func (f *File) Image() table.Image {
	image := table.Image{Arch: f.Arch, BigEndian: f.BigEndian, Base: f.Base, Code: f.Code(), AlsoPreserved: f.AlsoPreserved}
	for _, s := range f.Segments {
		placed := table.Segment{Address: s.Address, Size: s.Size, Executable: s.Executable}
		if f.HasCode {
			placed.Offset, placed.Size, placed.HasOffset = s.Offset, s.FileSize, true
		}
		if f.isRelocatable() { // no file is mapped, and perf gives a module's start the offset 0
			placed.Offset, placed.Size, placed.HasOffset = s.Address, s.Size, true
		}
		image.Segments = append(image.Segments, placed)
	}
	return image
}
