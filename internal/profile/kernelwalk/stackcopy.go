//go:build linux && (amd64 || arm64)

package kernelwalk

import (
	"slices"

	"github.com/unwindd/unwindd/internal/unwind"
)

// MaxCopy is the most of a stack that is handed over.
const MaxCopy = uint32(bpfLimitMAX_COPY)

// A stackCopy collects the pages of one sample after another.
type stackCopy struct {
	time  uint64 // of the sample
	bytes []byte
	runs  []pageRun
}

// A pageRun is pages that follow one another in the process.
type pageRun struct {
	address uint64
	size    int
}

// startUnlessAt drops the pages of any other sample: it has been read, or was lost.
func (c *stackCopy) startUnlessAt(time uint64) {
	if c.time != time {
		c.time, c.bytes, c.runs = time, c.bytes[:0], c.runs[:0]
	}
}

func (c *stackCopy) add(page *bpfPage) {
	last := len(c.runs) - 1
	if last < 0 || c.runs[last].address+uint64(c.runs[last].size) != page.Address {
		c.runs = append(c.runs, pageRun{address: page.Address})
		last++
	}
	c.runs[last].size += len(page.Bytes)
	c.bytes = append(c.bytes, page.Bytes[:]...)
}

// regions returns a copy of the pages.
func (c *stackCopy) regions() (regions []unwind.Region) {
	rest := slices.Clone(c.bytes)
	for _, run := range c.runs {
		regions = append(regions, unwind.Region{Address: run.address, Data: rest[:run.size]})
		rest = rest[run.size:]
	}
	return regions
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
	start, _ := s.Rest.Registers.Get(s.Rest.Arch.SP)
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
