// Package sframe decodes versions 1 to 3 of SFrame, as binutils' "The SFrame
// Format" specifies them. A section is one unit or, if the linker did not know
// the format, one for each object file:
//
//	unit:       | header (28) | auxiliary header | descriptors | row area |
//	descriptor: | start (4) | size (4) | row offset (4) | row count (4) | info |  version 1
//	            | the same | block size | padding (2) |                           version 2
//	            | start (8) | size (4) | row offset (4) |                         version 3
//	row:        | start (1, 2 or 4) | info | words (1, 2 or 4 each) |
//
// A descriptor (FDE) is one function, and its rows (FREs) say how to find the CFA,
// the return address and the frame pointer. In version 3 the rest of the
// descriptor is in the row area, before its rows:
//
//	| row count (2) | info | info2 | block size |
//
// The tools have faults that decoding allows for:
//
//   - Before version 3, the assembler leaves out a function whose CFA is not SP or FP plus an offset.
//   - lld and gold shift the addresses of a unit from "ld -r" before binutils 2.45. A unit that may be one is
//     used only if its functions are in order and half of them start at a symbol.
//   - GNU ld 2.40 and 2.44 to 2.46 describe some x86-64 PLT stubs wrongly, so their rows come from their
//     instructions.
package sframe

import (
	"context"
	"debug/elf"
	"fmt"
	"sort"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/objfile"
)

const (
	sectionName = ".sframe"
	ptGNUSFrame = elf.ProgType(0x6474e554)

	// Descriptors can share rows, and repeat them over any size. A decode may read
	// or repeat this many rows, and one more for each byte of the section.
	baseAllowance = 1 << 18
)

// Section is the bytes to decode and what they refer to.
type Section struct {
	Data      []byte
	Address   uint64
	Arch      *arch.Arch
	BigEndian bool
	// Unmerged says that the linker did not know the format.
	Unmerged bool
	// Symbols has the addresses of functions. Only a section that is Unmerged needs them.
	Symbols map[uint64]bool

	Code []table.Range // in order and apart
	// Read returns up to limit bytes of the loaded image.
	Read func(address, limit uint64) ([]byte, error)
}

// Decode adds the rows of a file's SFrame section.
func Decode(ctx context.Context, f *objfile.File, _, out *builder.Builder) error {
	section, err := Find(f)
	if section == nil || err != nil {
		return err
	}
	return section.AddRows(ctx, out)
}

// Find returns the file's SFrame section, or nil if it has none.
func Find(f *objfile.File) (*Section, error) {
	s := &Section{Arch: f.Arch, BigEndian: f.BigEndian, Code: f.Code(), Read: f.Read}
	p := f.Prog(ptGNUSFrame)
	var err error
	if section := f.Section(sectionName); section != nil {
		s.Address, s.Unmerged = section.Address, p == nil && f.SegmentAt(section.Address) != nil
		s.Data, err = section.Data()
	} else if p != nil {
		s.Address = p.Vaddr
		s.Data, err = f.Read(p.Vaddr, p.Filesz)
	}
	if err != nil || len(s.Data) == 0 {
		return nil, err
	}
	if s.Unmerged {
		functions, _ := f.Functions(func(uint64) bool { return true }) // Damaged symbols just confirm less.
		s.Symbols = map[uint64]bool{}
		for _, function := range functions {
			s.Symbols[function.Address] = true
		}
	}
	return s, nil
}

type decoder struct {
	*Section
	out       *builder.Builder
	allowance int
	rows      []row // of the current function
	rules     table.Rules
}

// AddRows adds the section's rows to b. A damaged unit or function is a warning
// in b, and adds no rows. The errors are those of the context and of s.Read.
func (s *Section) AddRows(ctx context.Context, b *builder.Builder) error {
	d := &decoder{Section: s, out: b, allowance: baseAllowance + len(s.Data)}
	for u := range d.units {
		for n := 0; u.descriptors.Left() > 0; n++ {
			if n%1024 == 0 && ctx.Err() != nil {
				return ctx.Err()
			}
			if err := d.decodeFunction(u); err != nil {
				return err
			}
		}
	}
	return nil
}

// spend takes n rows from the allowance, or fails c.
func (d *decoder) spend(c *cursor.Cursor, n uint64) bool {
	if n > uint64(d.allowance) {
		c.Unsupportedf("the section describes too many rows for its size")
	}
	if c.Err() != nil {
		return false
	}
	d.allowance -= int(n)
	return true
}

func (s *Section) touchesCode(r table.Range) bool {
	i := sort.Search(len(s.Code), func(i int) bool { return s.Code[i].End > r.Start })
	return r.Start < r.End && i < len(s.Code) && s.Code[i].Start < r.End
}

// faultAt is for a fault that shows only after its field has been read.
func faultAt(offset int, kind error, format string, args ...any) error {
	return fmt.Errorf("%s+%#x: %w: %s", sectionName, offset, kind, fmt.Sprintf(format, args...))
}
