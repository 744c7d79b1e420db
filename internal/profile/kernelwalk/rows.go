//go:build linux && (amd64 || arm64)

package kernelwalk

import (
	"encoding/binary"
	"math/bits"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/export"
)

// entrySize is that of a bucket, and of a row. See bpf/records.h.
const entrySize = 16

// A layout is what the program must know to search a table. It is known long before the rows are in the kernel.
type layout struct {
	base                     uint64 // the binary's address that rows count from
	buckets, log2BucketBytes uint32
}

func layoutOf(t *table.Table) layout {
	const rowsPerBucket = 8 // These take two of the processor's cache lines.
	var l layout
	for first := range t.Rows(0) {
		l.base = first.Start
		break
	}
	// Rows beyond the code's end, or beyond 4 GiB, are left to the engine.
	var span uint64
	for _, s := range t.Image().Segments {
		if s.Executable && s.Address+s.Size > l.base {
			span = max(span, min(s.Address+s.Size-l.base, 1<<32-1))
		}
	}
	l.log2BucketBytes = uint32(min(bits.Len64(span/uint64(t.Stats().Rows/rowsPerBucket+1)), 31))
	l.buckets = uint32(span>>l.log2BucketBytes) + 1
	return l
}

// fill writes the buckets, which the rows follow. There is at least one row.
func (l layout) fill(buckets, rows []byte) {
	count := uint32(len(rows) / entrySize)
	var row uint32
	advanceTo := func(pc uint64) uint32 {
		for row+1 < count && uint64(binary.LittleEndian.Uint32(rows[(row+1)*entrySize:])) <= pc {
			row++
		}
		return l.buckets + row
	}
	for i := range uint64(l.buckets) {
		bucket := buckets[i*entrySize:]
		binary.LittleEndian.PutUint32(bucket, advanceTo(i<<l.log2BucketBytes))
		binary.LittleEndian.PutUint32(bucket[4:], advanceTo((i+1)<<l.log2BucketBytes-1))
	}
}

// addTable returns the array that it has given the program, or nil.
func (p *Program) addTable(number uint32, l layout, t *table.Table) (*ebpf.Map, error) {
	spec := p.tableSpec.Copy()
	spec.MaxEntries = l.buckets + uint32(t.Boundaries())
	array, err := ebpf.NewMap(spec)
	if err != nil {
		return nil, err
	}
	entries, err := unix.Mmap(array.FD(), 0, int(spec.MaxEntries)*entrySize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return array, err
	}
	defer unix.Munmap(entries) //nolint:errcheck // It fails only for a bad range.
	buckets := entries[:l.buckets*entrySize]
	rows, err := export.AppendRecorderRows(entries[len(buckets):len(buckets)], t)
	if err != nil || len(rows) == 0 {
		return array, err
	}
	l.fill(buckets, rows)
	return array, p.objects.Tables.Put(number, array)
}

// withdrawRow makes the program hand over the samples that reach the row at an address of the binary.
func (l layout) withdrawRow(array *ebpf.Map, address uint64) error {
	pc := address - l.base
	if array == nil || pc>>l.log2BucketBytes >= uint64(l.buckets) {
		return nil // The program has no such row.
	}
	var entry [entrySize]byte
	if err := array.Lookup(uint32(pc>>l.log2BucketBytes), &entry); err != nil {
		return err
	}
	first, last := binary.LittleEndian.Uint32(entry[:]), binary.LittleEndian.Uint32(entry[4:])
	for place := last; place >= max(first, l.buckets); place-- {
		if err := array.Lookup(place, &entry); err != nil {
			return err
		}
		if uint64(binary.LittleEndian.Uint32(entry[:])) <= pc {
			const pcSize = 4
			clear(entry[pcSize:]) // That makes it a gap.
			return array.Put(place, &entry)
		}
	}
	return nil
}
