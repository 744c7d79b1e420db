//go:build linux && (amd64 || arm64)

package kernelwalk

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/export"
)

// This file writes the tables that bpf/records.h draws.

const (
	wordSize       = 4
	wordsPerEntry  = 4
	entrySize      = wordsPerEntry * wordSize
	offsetBits     = uint32(bpfLimitOFFSET_BITS)
	mostRuleNumber = math.MaxUint32 >> offsetBits
)

// A layout is what the program must know to search a table. It is known long before the rows are in the kernel.
type layout struct {
	base                     uint64 // the binary's address that rows count from
	buckets, log2BucketBytes uint32
}

func layoutOf(t *table.Table) layout {
	const rowsPerBucket = 8 // These take half of one of the processor's cache lines.
	var l layout
	for first := range t.Rows(0) {
		l.base = first.Start
		break
	}
	// Rows beyond the code's end, or beyond 4 GiB, are left to the engine.
	var span uint64
	for _, s := range t.Image().Segments {
		if s.Executable && s.Address+s.Size > l.base {
			span = max(span, min(s.Address+s.Size-l.base, math.MaxUint32))
		}
	}
	l.log2BucketBytes = min(uint32(bits.Len64(span/uint64(t.Stats().Rows/rowsPerBucket+1))), offsetBits)
	l.buckets = uint32(span>>l.log2BucketBytes) + 1
	return l
}

// firstRules returns the entry that follows the buckets.
func (l layout) firstRules() uint32 { return l.buckets/wordsPerEntry + 1 }

// An encoder writes one table.
type encoder struct {
	layout
	table *table.Table
	// rules has each once. The first is a gap, which also stands for any that get no number.
	rules   []export.RecorderRules
	numbers []uint32 // by the table's own numbers
}

func newEncoder(l layout, t *table.Table) *encoder {
	all := t.NumberedRules()
	e := &encoder{layout: l, table: t, rules: []export.RecorderRules{{}}, numbers: make([]uint32, len(all))}
	known := map[export.RecorderRules]uint32{}
	for i := 1; i < len(all); i++ {
		rules := export.ForRecorder(t, &all[i])
		if known[rules] == 0 && len(e.rules) <= mostRuleNumber {
			known[rules], e.rules = uint32(len(e.rules)), append(e.rules, rules)
		}
		e.numbers[i] = known[rules]
	}
	return e
}

// entries returns the most that the table takes.
func (e *encoder) entries() uint32 {
	return e.firstRules() + uint32(len(e.rules)+e.table.Boundaries()/wordsPerEntry+1)
}

func (e *encoder) write(out []byte) {
	put := func(place, word uint32) { binary.LittleEndian.PutUint32(out[uint64(place)*wordSize:], word) }
	for i, rules := range e.rules {
		copy(out[(int(e.firstRules())+i)*entrySize:], rules[:])
	}
	place, last := (e.firstRules()+uint32(len(e.rules)))*wordsPerEntry, uint32(math.MaxUint32)
	var bucket uint32
	for b := range e.table.AllBoundaries() {
		pc, number := b.Address-e.base, e.numbers[b.Number]
		if number == last || pc>>e.log2BucketBytes >= uint64(e.buckets) {
			continue
		}
		for ; uint64(bucket) <= pc>>e.log2BucketBytes; bucket++ {
			put(bucket, place)
		}
		put(place, number<<offsetBits|uint32(pc)&(1<<e.log2BucketBytes-1))
		place, last = place+1, number
	}
	for ; bucket <= e.buckets; bucket++ {
		put(bucket, place)
	}
}

// addTable returns the array that it has given the program, or nil.
func (p *Program) addTable(number uint32, l layout, t *table.Table) (*ebpf.Map, error) {
	if t.Stats().Rows == 0 {
		return nil, nil
	}
	e, spec := newEncoder(l, t), p.tableSpec.Copy()
	spec.MaxEntries = e.entries()
	array, err := ebpf.NewMap(spec)
	if err != nil {
		return nil, err
	}
	out, err := unix.Mmap(array.FD(), 0, int(spec.MaxEntries)*entrySize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return array, err
	}
	defer unix.Munmap(out) //nolint:errcheck // It fails only for a bad range.
	e.write(out)
	return array, p.objects.Tables.Put(number, array)
}

// findRow returns the place of the word that has the row at an address of the binary, or 0 if there is none.
func (l layout) findRow(address uint64, wordAt func(place uint32) uint32) uint32 {
	pc := address - l.base
	if pc>>l.log2BucketBytes >= uint64(l.buckets) {
		return 0
	}
	bucket, offset := uint32(pc>>l.log2BucketBytes), uint32(pc)&(1<<l.log2BucketBytes-1)
	place, end := wordAt(bucket), wordAt(bucket+1)
	for place < end && wordAt(place)&(1<<offsetBits-1) <= offset {
		place++
	}
	return place - 1
}

// withdrawRow makes the program hand over the samples that reach the row at an address of the binary.
func (l layout) withdrawRow(array *ebpf.Map, address uint64) (err error) {
	if array == nil {
		return nil
	}
	var entry [wordsPerEntry]uint32
	wordAt := func(place uint32) uint32 {
		if err == nil {
			err = array.Lookup(place/wordsPerEntry, &entry)
		}
		return entry[place%wordsPerEntry]
	}
	place := l.findRow(address, wordAt)
	if row := wordAt(place); place != 0 && err == nil {
		entry[place%wordsPerEntry] = row & (1<<offsetBits - 1) // That makes it a gap.
		return array.Put(place/wordsPerEntry, &entry)
	}
	return err
}
