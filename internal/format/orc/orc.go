// Package orc decodes the Linux kernel's unwind tables for x86-64
// (Documentation/arch/x86/orc-unwinder.rst). Two sections run in parallel:
//
//	.orc_unwind_ip  | i32 address, relative to this field |
//	.orc_unwind     | i16 sp_offset | i16 bp_offset | bp_reg:4 sp_reg:4 | flags |
//
// An entry holds up to the next higher address. The flags and the registers'
// numbers have changed between releases, and the size has not: see layout.go.
//
// The hash in .orc_header chooses the layout. A file without one, as before Linux 6.4, is read only if a known
// layout fits its entries. objtool keeps 16 bits of a frame's size, so that of a larger frame is taken from the
// sub that opens it.
package orc

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/objfile"
)

const addressSize, entrySize = 4, 6

// Sections are a file's ORC data, with relocations applied.
type Sections struct {
	Header, Addresses, Entries []byte
	Address                    uint64        // of .orc_unwind_ip
	Code                       []table.Range // in order and apart
	// InImage reports whether the file loads anything at an address.
	InImage func(address uint64) bool
	// Read returns up to limit bytes of the loaded image.
	Read func(address, limit uint64) ([]byte, error)
}

// Decode fills the gaps of known, and corrects it where inline assembly has
// moved SP or switched stacks: objtool reads the instructions, and the compiler does not.
func Decode(ctx context.Context, f *objfile.File, known, out *builder.Builder) error {
	sections, err := find(f)
	if sections == nil {
		return err
	}
	if err := sections.AddRows(ctx, out); err != nil {
		return err
	}
	fromSP := func(r table.Rule) bool { return r.Kind == table.Value && r.Base == f.Arch.SP }
	kept := new(builder.Builder)
	for theirs := range known.Rows(builder.Everywhere) {
		for ours := range out.Rows(table.Range{Start: theirs.Start, End: theirs.End}) {
			switches := ours.Flags&table.StackSwitch != 0
			moves := fromSP(ours.CFA) && fromSP(theirs.CFA) && ours.CFA != theirs.CFA && ours.RA == theirs.RA
			if !switches && (!moves || isWrapped(ours.CFA.Offset, theirs.CFA.Offset)) {
				kept.Add(ours.Start, ours.End, kept.Intern(theirs.Rules))
			}
		}
	}
	out.Override(kept)
	return nil
}

// isWrapped recognises a frame too large for ORC's 16 bits, which objtool lets pass.
func isWrapped(orcOffset, offset int64) bool { return int64(int16(offset)) == orcOffset }

// find returns nil if the file has no ORC data.
func find(f *objfile.File) (*Sections, error) {
	addresses, entries := f.Section(".orc_unwind_ip"), f.Section(".orc_unwind")
	switch {
	case addresses == nil && entries == nil:
		return nil, nil
	case addresses == nil || entries == nil:
		return nil, fmt.Errorf("%w: ORC needs both .orc_unwind and .orc_unwind_ip, and the file has one", table.ErrCorrupt)
	case f.Arch != arch.X86_64:
		return nil, fmt.Errorf(".orc_unwind: %w: ORC for %s", table.ErrUnsupported, f.Arch)
	}
	s := &Sections{Address: addresses.Address, Code: f.Code(), Read: f.Read, InImage: func(at uint64) bool { return f.SegmentAt(at) != nil }}
	var err error
	if header := f.Section(".orc_header"); header != nil {
		if s.Header, err = header.Data(); err != nil {
			return nil, err
		}
	}
	if s.Addresses, err = addresses.Data(); err != nil {
		return nil, err
	}
	if s.Entries, err = entries.Data(); err != nil {
		return nil, err
	}
	return s, nil
}

// CheckUsable refuses a kernel file that could never give a row, because its header names
// an unknown layout. A file with DWARF's frames is still of use, and Decode only warns of it.
func CheckUsable(f *objfile.File) error {
	section := f.Section(".orc_header")
	if section == nil || section.Size == 0 || f.Section(".debug_frame") != nil || f.Section(".eh_frame") != nil {
		return nil
	}
	header, err := section.Data()
	if err == nil {
		_, err = namedLayout(header)
	}
	if errors.Is(err, table.ErrUnsupported) {
		return fmt.Errorf("%w; send the file with debug information, which has .debug_frame", err)
	}
	return err
}

// LacksTrueRoots reports whether f has ORC data in which the mark for the end of the
// stack is also on code that cannot be unwound. Decode reports what is wrong with the data.
func LacksTrueRoots(f *objfile.File) bool {
	sections, _ := find(f)
	if sections == nil {
		return false
	}
	l, _ := sections.layout()
	return l != nil && !l.trueRoots
}

func (s *Sections) count() int { return len(s.Entries) / entrySize }

func (s *Sections) entry(i int) entry { return entry(s.Entries[i*entrySize:]) }

// start is the address from which an entry holds.
type start struct {
	address uint64
	rules   builder.RulesID // 0 for no row
}

// AddRows adds the sections' rows to out.
func (s *Sections) AddRows(ctx context.Context, out *builder.Builder) error {
	if len(s.Entries)%entrySize != 0 || len(s.Addresses) != s.count()*addressSize {
		return fmt.Errorf(".orc_unwind: %w: its %d bytes do not pair with the %d of .orc_unwind_ip", table.ErrCorrupt, len(s.Entries), len(s.Addresses))
	}
	l, err := s.layout()
	if l == nil {
		return err
	}
	starts := s.starts(l, out)
	if err := ctx.Err(); err != nil {
		return err
	}
	// vmlinux has been sorted at build time since Linux 5.6. Modules are not.
	byAddress := func(a, b start) int { return cmp.Compare(a.address, b.address) }
	if !slices.IsSortedFunc(starts, byAddress) {
		slices.SortFunc(starts, byAddress)
	}
	for _, code := range s.Code {
		starts = starts[sort.Search(len(starts), func(i int) bool { return starts[i].address >= code.Start }):]
		addRows(starts, code.End, out)
	}
	return s.widen(out)
}

func (s *Sections) starts(l *layout, out *builder.Builder) []start {
	starts := make([]start, 0, s.count())
	seen := map[entry]builder.RulesID{}
	for i := range s.count() {
		e := s.entry(i)
		id, ok := seen[e]
		if !ok {
			rules, err := l.rules(e)
			if rules != nil {
				id = out.Intern(rules)
			}
			if err != nil {
				out.Warn(fmt.Errorf(".orc_unwind+%#x: %w", i*entrySize, err))
			} else {
				seen[e] = id
			}
		}
		offset := i * addressSize
		address := s.Address + uint64(offset) + uint64(int32(binary.LittleEndian.Uint32(s.Addresses[offset:])))
		if !s.InImage(address) && !s.InImage(address-1) {
			out.Warn(fmt.Errorf(".orc_unwind_ip+%#x: %w: %#x is outside the image", offset, table.ErrCorrupt, address))
			if len(starts) > 0 {
				starts[len(starts)-1].rules = 0 // its end is lost
			}
			continue
		}
		starts = append(starts, start{address, id})
	}
	return starts
}

// addRows adds the entries that start below end. The undefined entry that ends one
// object's code can share its address with the next object's first, and adds nothing.
func addRows(starts []start, end uint64, out *builder.Builder) {
	for len(starts) > 0 && starts[0].address < end {
		n, until := 1, end
		for n < len(starts) && starts[n].address == starts[0].address {
			n++
		}
		if n < len(starts) {
			until = min(end, starts[n].address)
		}
		for _, s := range starts[:n] {
			out.Add(s.address, until, s.rules)
		}
		starts = starts[n:]
	}
}
