//go:build linux && (amd64 || arm64)

package kernelwalk

import (
	"cmp"
	"slices"

	"github.com/unwindd/unwindd/internal/unwind"
)

// MaxCopy is the most of a stack that is handed over.
const MaxCopy = uint32(bpfLimitMAX_COPY)

const pageSize = uint64(bpfLimitPAGE_BYTES)

// A page is never changed, so samples may share it.
type page struct {
	address uint64
	bytes   *[pageSize]byte
}

// A stackCopy collects the pages of one sample after another, on one CPU. Thousands of samples may wait
// for a large table. The outer pages of each are mostly those of the last, and are then kept only once.
type stackCopy struct {
	time        uint64 // of the sample
	pages, last []page
	newPages    int
}

// startUnlessAt drops the pages of any other sample: it has been read, or was lost.
func (c *stackCopy) startUnlessAt(time uint64) {
	if c.time != time && len(c.pages) > 0 {
		c.last, c.pages, c.newPages = c.pages, nil, 0
	}
	c.time = time
}

func (c *stackCopy) add(from *bpfPage) {
	i, isFound := slices.BinarySearchFunc(c.last, from.Address, func(p page, address uint64) int { return cmp.Compare(p.address, address) })
	if isFound && *c.last[i].bytes == from.Bytes {
		c.pages = append(c.pages, c.last[i])
		return
	}
	c.pages = append(c.pages, page{from.Address, new(from.Bytes)})
	c.newPages++
}

// A Joiner puts the pages of one sample after another together.
type Joiner struct {
	bytes  []byte
	sample unwind.Sample
}

// Join returns what a walk goes on from. It lasts until the next call.
func (j *Joiner) Join(h *Handover) *unwind.Sample {
	regions := j.sample.Memory[:0]
	j.bytes = slices.Grow(j.bytes[:0], len(h.pages)*int(pageSize))
	for i, p := range h.pages {
		if i == 0 || h.pages[i-1].address+pageSize != p.address {
			regions = append(regions, unwind.Region{Address: p.address, Data: j.bytes[len(j.bytes):]})
		}
		j.bytes = append(j.bytes, p.bytes[:]...)
		last := &regions[len(regions)-1]
		last.Data = last.Data[:len(last.Data)+int(pageSize)]
	}
	j.sample = h.start
	j.sample.Memory = regions
	return &j.sample
}

// A copy ends where the stack's mapping does. Go and coroutines keep stacks in the heap, where
// nothing marks their end, so for them the limit is several times what walks have needed.

// copyLimits has the most that a walk has needed, for each process whose copies have found no end.
type copyLimits map[bpfProcessKey]uint64

// learn returns how much of a process's stacks to copy, now that the engine has finished one of its walks.
// A limit of 0 leaves that to the program.
func (ls copyLimits) learn(s *Sample, frames []unwind.Frame) (limit uint32, hasChanged bool) {
	const least, margin, maxRemembered = uint64(bpfLimitMIN_COPY), 8, 4096
	limitFor := func(needed uint64) uint32 { return uint32(min(max(margin*needed, least), uint64(MaxCopy))) }
	process := s.process
	process.CodePages = 0
	before, isListed := ls[process]
	if !isListed && !s.Rest.isAtCopyLimit {
		return 0, false
	}
	needed := before
	start, _ := s.Rest.start.Registers.Get(s.Rest.Arch.SP)
	for _, f := range frames {
		switch {
		case !f.HasSP:
		case f.SP-start > 2*uint64(MaxCopy): // It is on another stack, which is copied up to the same limit.
			start = f.SP
		default:
			needed = max(needed, f.SP-start)
		}
	}
	if len(ls) >= maxRemembered { // Most have ended, and the others are soon learned again.
		clear(ls)
	}
	ls[process] = needed
	return limitFor(needed), !isListed || limitFor(needed) != limitFor(before)
}
