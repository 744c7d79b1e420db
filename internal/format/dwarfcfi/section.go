// Package dwarfcfi decodes DWARF call frame information: .debug_frame (DWARF 5,
// section 6.4) and its relative .eh_frame (Linux Standard Base, "Exception Frames").
//
// Both are a list of entries:
//
//	CIE: | length | CIE mark    | version | augmentation | factors | return column | instructions |
//	FDE: | length | CIE pointer | start | size | augmentation data | instructions |
//
// A CIE holds what many functions share, and an FDE describes one. In .eh_frame
// the mark is 0 and the pointer counts back from itself; in .debug_frame the
// mark is all ones and the pointer is a section offset.
//
// An FDE that starts at 0 or lies outside the code is for code that the linker dropped. After a damaged length,
// decoding resumes at the next well-formed entry. A row may have rules for 256 registers.
package dwarfcfi

import (
	"context"
	"math/bits"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/capacity"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/workers"
)

// Section is the bytes to decode and what they refer to.
type Section struct {
	Name    string
	Source  table.Source // SourceEHFrame or SourceDebugFrame
	Data    []byte
	Address uint64
	// Unsized says that Data runs on past the section, which ends at its first zero length.
	Unsized bool

	Arch        *arch.Arch
	BigEndian   bool
	AddressSize int

	TextBase, DataBase uint64 // for pointers that are relative to them
	// Load reads a pointer from the image, for indirect pointers. It may be nil.
	Load func(address uint64) (uint64, bool)
	// CodeEnd is the address after the last instruction, or 0 if it is not known.
	CodeEnd uint64
	// Discarded reports an FDE that the linker left behind for code that it dropped. It may be nil.
	Discarded func(code table.Range) bool
}

// batchCount does not depend on the machine, so neither does the result. Each batch
// learns the usual rules anew, so there are few: a power of two, to share out evenly.
func batchCount(bytes int) int {
	const pairBytes, most = 512 << 10, 64
	return min(1<<((bits.Len(uint(bytes/pairBytes))+1)/2), most)
}

// AddRows adds the section's rows to b. A damaged entry is a warning in b, and
// adds no rows; the only error is the context's.
func (s *Section) AddRows(ctx context.Context, b *builder.Builder) error {
	index := scan(s, b)
	batches := make([]*builder.Builder, batchCount(len(s.Data)))
	var group workers.Group
	group.SetLimit(capacity.Cores())
	for i := range batches {
		fdes := index.fdes[i*len(index.fdes)/len(batches) : (i+1)*len(index.fdes)/len(batches)]
		batches[i] = new(builder.Builder)
		group.Go(func() error {
			batches[i].Grow(len(fdes))
			d := newDecoder(s, index, batches[i], len(s.Data)/len(batches))
			for n, offset := range fdes {
				if n%1024 == 0 && ctx.Err() != nil {
					return ctx.Err()
				}
				batches[i].Warn(d.decodeFDE(offset))
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	b.Join(batches...)
	return nil
}
