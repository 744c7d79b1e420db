package dwarfcfi_test

import (
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/unwindd/unwindd/decoder/arch"
	. "github.com/unwindd/unwindd/internal/format/dwarfcfi/cfitest" //nolint:revive,staticcheck // programs read like assembly
)

func randomInstruction(rng *rand.Rand) Fields {
	number, reg := U(rng.Uint64N(1<<rng.IntN(16))), rng.IntN(17)
	usual := []Fields{
		{AdvanceLoc + rng.IntN(8)}, {AdvanceLoc + rng.IntN(64)}, {AdvanceLoc1, rng.IntN(256)}, {AdvanceLoc2, uint16(rng.IntN(600))},
		{DefCFAOffset, number}, {DefCFAOffset, U(8 * rng.IntN(8))}, {DefCFA, U(reg), number}, {DefCFARegister, U(rbp + rng.IntN(2))},
		{Offset + reg, U(rng.IntN(8))}, {Offset + reg, number}, {Restore + reg},
		{RememberState}, {RememberState}, {RestoreState}, {GNUArgsSize, number}, {Nop},
	}
	if rng.IntN(30) > 0 {
		return usual[rng.IntN(len(usual))]
	}
	return []Fields{{SameValue, U(rip)}, {Undefined, U(reg)}, {DefCFA, U(300), number}, {0x3f}}[rng.IntN(4)]
}

// Only relative pointers of four bytes take the short cut. Absolute ones of that size leave all offsets the same.
func TestTheShortCutChangesNoRowOrWarning(t *testing.T) {
	const relative, absolute = 0x1b, 0x03
	for seed := range uint64(200) {
		build := func(encoding int) (rows, warnings []string) {
			rng := rand.New(rand.NewPCG(seed, 0))
			var s Section
			cie := s.CIE(1, "zR", U(1+rng.IntN(4)), S(-8), rip, Block{encoding}, x64Initial)
			for i := range 40 {
				start := uint32(0x1000 * (i + 1))
				if encoding == relative {
					start -= uint32(sectionAddress + len(s.Data) + 8)
				}
				fields := Fields{start, uint32(rng.IntN(1 << rng.IntN(12))), Block{make([]byte, 4*rng.IntN(2))}}
				for range rng.IntN(20) {
					fields = append(fields, randomInstruction(rng))
				}
				cutShort := []Fields{{DefCFAOffset}, {Offset, 0x80}, {AdvanceLoc1}, {AdvanceLoc2, 1}, {DefCFA}, 15: nil}
				s.FDE(cie, fields, cutShort[rng.IntN(len(cutShort))])
			}
			in := section(&s, []*arch.Arch{arch.X86_64, arch.X86, arch.ARM64}[seed%3])
			in.CodeEnd = 0x28010
			return decode(t, in)
		}
		gotRows, gotWarnings := build(relative)
		wantRows, wantWarnings := build(absolute)
		if diff := cmp.Diff(wantRows, gotRows) + cmp.Diff(wantWarnings, gotWarnings); diff != "" || len(gotRows) == 0 {
			t.Fatalf("seed %d, %d rows (-general +short cut):\n%s", seed, len(gotRows), diff)
		}
	}
}
