package analysis

import (
	"sync"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
	"github.com/unwindd/unwindd/internal/objfile"
)

// image is the file under analysis. It remembers a failure to read, for the analysis to return when it ends.
type image struct {
	file   *objfile.File
	failed sync.Once
	err    error
}

func (m *image) read(address, size uint64) []byte {
	data, err := m.file.Read(address, size)
	if err != nil {
		m.failed.Do(func() { m.err = err })
	}
	return data
}

// inFile cuts a range where the file's part of its first segment ends.
func (m *image) inFile(r table.Range) table.Range {
	size := uint64(0)
	if s := m.file.SegmentAt(r.Start); s != nil && r.Start-s.Address < s.FileSize {
		size = s.FileSize - (r.Start - s.Address)
	}
	return table.Range{Start: r.Start, End: r.Start + min(size, r.End-r.Start)}
}

const (
	// Much code is read mostly in order, so larger blocks save calls.
	blockBits, largeBlockBits = 12, 14
	blockOverlap              = lift.SkimSlack // so that an instruction never straddles two
	cachedBlocks              = 128
)

type block struct {
	start uint64
	data  []byte
}

// reader lifts instructions anywhere in the image, for one goroutine.
type reader struct {
	*program
	lift   lift.Lifter
	last   *region
	blocks *[cachedBlocks]block // by the low bits of their numbers
	seen   numbering            // by the search that is under way
}

func (p *program) newReader() reader { return reader{program: p, lift: p.NewLifter()} }

// fileBytes returns some bytes from address on, or none if it is not in the file. They last until the next call.
func (r *reader) fileBytes(address uint64) []byte {
	if r.blocks == nil {
		r.blocks = new([cachedBlocks]block)
	}
	bits := blockBits
	if r.isLarge {
		bits = largeBlockBits
	}
	b := &r.blocks[address>>bits%cachedBlocks]
	if address-b.start < uint64(len(b.data)) {
		return b.data[address-b.start:]
	}
	segment := r.image.file.SegmentAt(address)
	if segment == nil {
		return nil
	}
	blockSize := uint64(1) << bits
	b.start = max(address&^(blockSize-1), segment.Address)
	if uint64(len(b.data)) < blockSize+blockOverlap || !r.image.file.ReadCode(b.start, b.data) {
		b.data = r.image.read(b.start, blockSize+blockOverlap)
	}
	return b.data[min(address-b.start, uint64(len(b.data))):]
}

func (r *reader) region(address uint64) *region {
	if r.last == nil || !r.last.contains(address) {
		r.last = r.regionAt(address)
	}
	return r.last
}

func (r *reader) marks(address uint64) mark {
	if in := r.region(address); in != nil {
		return in.at(address)
	}
	return 0
}

// bytes is fileBytes, but stops at the end of the address's region if it has one.
func (r *reader) bytes(address uint64) []byte {
	if in := r.region(address); in != nil {
		return r.bytesIn(in, address)
	}
	return r.fileBytes(address)
}

func (r *reader) bytesIn(in *region, address uint64) []byte {
	if in.code != nil {
		return in.code[address-in.Start:]
	}
	return r.bytesBefore(address, in.End)
}

func (r *reader) bytesBefore(address, end uint64) []byte {
	code := r.fileBytes(address)
	return code[:min(uint64(len(code)), end-address)]
}

func (r *reader) insn(address uint64) *lift.Insn { return r.lift(r.bytes(address), address) }

// glance spares lifting most instructions of x86-64, whose programs are the largest.
func (c *abi) glance(code []byte, wanted lift.Detail) lift.Glance {
	if c.arch != arch.X86_64 || len(code) < lift.SkimSlack {
		return lift.Glance{}
	}
	return lift.GlanceX86((*[lift.SkimSlack]byte)(code), true, wanted)
}

// maxPadding is the most that a look ahead passes over.
const maxPadding = 256

// skipPadding returns the first address that is not filler, or that something refers to.
func (r *reader) skipPadding(address uint64) uint64 {
	for start := address; address-start < maxPadding && r.marks(address)&(markEntry|markTarget|markPointed|markClaimed) == 0; {
		n := r.paddingAt(r.lift, r.bytes(address), address)
		if n == 0 {
			break
		}
		address += uint64(n)
	}
	return address
}

// paddingAt returns the length of the filler that code starts with, or 0.
func (c *abi) paddingAt(lifter lift.Lifter, code []byte, address uint64) int {
	if c.Align == 1 && len(code) > 0 && (code[0] == 0 || code[0] == 0xcc) {
		return 1
	}
	if kind := c.glance(code, lift.FlowOnly).Kind; kind != lift.Unread && kind != lift.Idles {
		return 0
	}
	if in := lifter(code, address); in != nil && in.Padding {
		return int(in.Len)
	}
	return 0
}

func (r *reader) isAllPadding(code table.Range) bool {
	for at := code.Start; at < code.End; {
		n := r.paddingAt(r.lift, r.bytesBefore(at, code.End), at)
		if n == 0 {
			return false
		}
		at += uint64(n)
	}
	return true
}
