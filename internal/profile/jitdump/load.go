package jitdump

import (
	"cmp"
	"slices"
	"sort"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
)

// A Load is a function at one place in memory.
type Load struct {
	Name       string
	Start, End uint64

	dump          *Dump
	time, movedAt uint64 // the second is 0 unless it has been moved

	code, lineRecord, unwindRecord part
	linesAddress                   uint64 // where the code was when its lines were written

	// These are made on first use.
	lines []line
	table *table.Table
}

func (l *Load) has(address uint64) bool { return l.Start <= address && address < l.End }

// IsLaterThan is false unless the load is known to have come after a time.
func (l *Load) IsLaterThan(time uint64) bool { return l.dump.hasTimes && l.time >= time }

// A line holds from its offset in the code to that of the next.
type line struct {
	offset uint64
	file   string
	number uint32
}

// LineAt returns nothing if the JIT has given the address no line.
func (l *Load) LineAt(address uint64) (file string, number uint32) {
	if l.lines == nil && l.lineRecord.size > 0 {
		l.lines = l.readLines()
	}
	after := sort.Search(len(l.lines), func(i int) bool { return l.lines[i].offset > address-l.Start })
	if after == 0 {
		return "", 0
	}
	return l.lines[after-1].file, l.lines[after-1].number
}

// readLines reads these, and keeps those before any damage:
//
//	| the code's address (8) | count (8) | address (8) | line (4) | column (4) | file | address (8) | …
func (l *Load) readLines() []line {
	const smallestEntry, sameFile = 17, "\xff"
	origin := l.linesAddress
	if l.dump.isV8 {
		const elfHeaderSize = 0x40 // V8 adds this, for the sake of the files that perf inject makes.
		origin += elfHeaderSize
	}
	c := cursor.New("the lines", l.dump.bytes(l.lineRecord), false)
	c.Skip(8)
	lines, lastFile := []line{}, ""
	for range c.Count(c.U64(), smallestEntry) {
		address, number := c.U64(), c.U32()
		c.Skip(4)
		if file := c.CString(); file != sameFile {
			lastFile = file
		}
		if c.Err() != nil {
			break
		}
		lines = append(lines, line{address - origin, lastFile, number})
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.offset, b.offset) })
	return lines
}
