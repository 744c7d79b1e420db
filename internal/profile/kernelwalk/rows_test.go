//go:build linux && (amd64 || arm64)

package kernelwalk

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"
)

// The program searches only between a bucket's two rows, so the row of each of its addresses must lie there.
func TestABucketSpansTheRowsOfItsAddresses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var rows []byte
		var rowAt []uint32 // by address
		for row := range 1 + random.Uint32N(50) {
			entry := make([]byte, entrySize)
			binary.LittleEndian.PutUint32(entry, uint32(len(rowAt)))
			rows = append(rows, entry...)
			for range 1 + random.IntN(40) {
				rowAt = append(rowAt, row)
			}
		}
		l := layout{log2BucketBytes: random.Uint32N(8)}
		l.buckets = uint32(len(rowAt))>>l.log2BucketBytes + 1
		entries := make([]byte, int(l.buckets)*entrySize+len(rows))
		l.fill(entries[:l.buckets*entrySize], rows)

		for pc, row := range rowAt {
			bucket := entries[pc>>l.log2BucketBytes*entrySize:]
			first, last := binary.LittleEndian.Uint32(bucket), binary.LittleEndian.Uint32(bucket[4:])
			if place := l.buckets + row; place < first || place > last || int(last)*entrySize >= len(entries) {
				t.Fatalf("%+v: address %d is in entry %d, and its bucket has %d to %d", l, pc, place, first, last)
			}
		}
	}
}
