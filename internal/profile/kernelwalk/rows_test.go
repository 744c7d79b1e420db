//go:build linux && (amd64 || arm64)

package kernelwalk

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
)

const codeStart = 0x1000

// tableOf has a row or a gap for each length, with these frame sizes. A size of 0 is a gap.
func tableOf(t *testing.T, lengths, sizes []int) (_ *table.Table, sizeAt []int) {
	var b builder.Builder
	for i, length := range lengths {
		start := codeStart + uint64(len(sizeAt))
		if sizes[i] != 0 {
			rules := table.Rules{Source: table.SourceEHFrame, CFA: table.ValueOf(nativeArch.SP, int64(sizes[i])), RA: table.SavedAt(arch.CFA, -8)}
			b.Add(start, start+uint64(length), b.Intern(&rules))
		}
		for range length {
			sizeAt = append(sizeAt, sizes[i])
		}
	}
	packed, err := b.Pack(table.Image{Arch: nativeArch, Segments: []table.Segment{{Address: codeStart, Size: uint64(len(sizeAt)), Executable: true}}})
	if err != nil {
		t.Fatal(err)
	}
	return packed, sizeAt
}

// encodedSizes returns a function that reads the frame size at an address back.
func encodedSizes(t *table.Table) func(address uint64) int {
	e := newEncoder(layoutOf(t), t)
	out := make([]byte, e.entries()*entrySize)
	e.write(out)
	wordAt := func(place uint32) uint32 { return binary.LittleEndian.Uint32(out[place*wordSize:]) }
	return func(address uint64) int {
		number := wordAt(e.findRow(address, wordAt)) >> offsetBits
		return int(wordAt((e.firstRules() + number) * wordsPerEntry))
	}
}

func TestEachAddressKeepsItsRules(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		lengths, sizes := []int{1}, []int{16}
		longest := 1 << random.IntN(15)
		for range random.IntN(50) {
			lengths, sizes = append(lengths, 1+random.IntN(longest)), append(sizes, 16*random.IntN(4))
		}
		packed, sizeAt := tableOf(t, lengths, sizes)
		encoded := encodedSizes(packed)
		for offset, want := range sizeAt {
			if got := encoded(codeStart + uint64(offset)); got != want {
				t.Fatalf("with the lengths %v and the sizes %v, byte %d has %d", lengths, sizes, offset, got)
			}
		}
	}
}

func TestRulesWithoutANumberBecomeGaps(t *testing.T) {
	var lengths, sizes []int
	for i := range mostRuleNumber + 10 {
		lengths, sizes = append(lengths, 1), append(sizes, 16*(i+1))
	}
	packed, sizeAt := tableOf(t, lengths, sizes)
	encoded, gaps := encodedSizes(packed), 0
	for offset, want := range sizeAt {
		if got := encoded(codeStart + uint64(offset)); got == 0 {
			gaps++
		} else if got != want {
			t.Fatalf("byte %d has %d, want %d", offset, got, want)
		}
	}
	if gaps != 10 {
		t.Errorf("there are %d gaps", gaps)
	}
}
