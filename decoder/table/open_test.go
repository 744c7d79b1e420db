package table

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder/arch"
)

var (
	everyRule = Rules{
		Source: SourceSignal, Flags: Signal | SignedRA | OthersUnknown | StackSwitch,
		CFA: Rule{Kind: PLT, Offset: 11}, RA: Rule{Kind: MemoryExpr, Expr: "\x77\x00"},
		Regs: []RegRule{
			{0, Rule{}}, {1, ValueOf(0, math.MinInt64)}, {2, SavedAt(arch.CFA, math.MaxInt64)},
			{4000, Rule{Kind: ValueExpr, Expr: strings.Repeat("\x96", 200)}},
		},
	}
	everyField = Image{
		Arch: arch.ARM64, BigEndian: true, Base: 1 << 63,
		Segments: []Segment{{1, 2, 3, true, false}, {4, 5, 6, false, true}},
		Code:     []Range{{0, 50}, {90, math.MaxUint64}}, AlsoPreserved: []arch.Reg{18},
	}
)

func variedTable(t testing.TB) *Table {
	t.Helper()
	b := build([]piece{{Range{20, 30}, 1}, {Range{30, 9000}, 2}, {Range{1 << 40, 1<<40 + 9}, 1}})
	b.Add(0, 10, b.Intern(&everyRule))
	tab, err := b.Pack(everyField)
	if err != nil {
		t.Fatal(err)
	}
	return tab
}

func TestNothingIsLostInPacking(t *testing.T) {
	tab := variedTable(t)
	if got := tab.RulesAt(0); !reflect.DeepEqual(got, &everyRule) {
		t.Errorf("rules: got %+v", got)
	}
	if got := tab.Image(); !reflect.DeepEqual(got, &everyField) {
		t.Errorf("image: got %+v", got)
	}
}

func TestMemorySizeCountsExpressions(t *testing.T) {
	var b Builder
	b.Add(0, 1, b.Intern(&Rules{Source: SourceEHFrame, CFA: Rule{Kind: ValueExpr, Expr: strings.Repeat("\x96", 1<<16)}}))
	if got := pack(t, &b).MemorySize(); got < 2<<16 {
		t.Errorf("got %d bytes for an expression of 64 KiB that is held twice", got)
	}
}

func TestPackRefusesInvalidRules(t *testing.T) {
	for name, rules := range map[string]Rules{
		"no source":         {},
		"a frame's source":  {Source: SourceScan},
		"unknown kind":      {Source: SourceEHFrame, CFA: Rule{Kind: 99}},
		"unknown flag":      {Source: SourceEHFrame, Flags: 1 << 7},
		"repeated register": {Source: SourceEHFrame, Regs: []RegRule{{Reg: 3}, {Reg: 3}}},
	} {
		var b Builder
		b.Add(0, 1, b.Intern(&rules))
		if _, err := b.Pack(Image{Arch: arch.X86}); err == nil {
			t.Errorf("%s: packed", name)
		}
	}
}

func withChecksum(packed []byte) []byte {
	packed = slices.Clone(packed)
	if len(packed) >= headerSize {
		binary.LittleEndian.PutUint32(packed[8:], crc32.ChecksumIEEE(packed[headerSize:]))
	}
	return packed
}

func TestOpenRefusesDamage(t *testing.T) {
	good := variedTable(t).Bytes()
	for i := range good {
		for _, cut := range [][]byte{good[:i], withChecksum(good[:i])} {
			if _, err := Open(cut); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("cut to %d bytes: %v", i, err)
			}
		}
		want := ErrCorrupt
		if i/4 == 1 { // the version
			want = ErrUnsupported
		}
		for bit := range 8 {
			bad := slices.Clone(good)
			bad[i] ^= 1 << bit
			if _, err := Open(bad); !errors.Is(err, want) {
				t.Fatalf("bit %d of byte %d: got %v, want %v", bit, i, err, want)
			}
			openAndUse(t, bad)
		}
	}
}

func TestOpenNamesANewerVersion(t *testing.T) {
	_, err := Open([]byte("UWTB\x63\x00\x00\x00"))
	if !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), "version 99") {
		t.Errorf("got %v", err)
	}
}

// openAndUse repairs the checksum, so that damage reaches the code behind it.
func openAndUse(t *testing.T, packed []byte) {
	tab, err := Open(withChecksum(packed))
	if err != nil {
		if !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrUnsupported) {
			t.Fatalf("an error of no kind: %v", err)
		}
		return
	}
	addresses := []uint64{0, 1 << 32, math.MaxUint64}
	for row := range tab.Rows(0) {
		addresses = append(addresses, row.Start, row.End-1, row.End)
	}
	for _, address := range addresses {
		if row, _ := tab.Lookup(address); row.Rules != tab.RulesAt(address) {
			t.Fatalf("Lookup and RulesAt differ at %#x", address)
		}
		tab.ShortAt(address)
		for range tab.Rows(address) {
			break
		}
	}
	tab.Stats()
	if err := tab.WriteText(io.Discard); err != nil {
		t.Fatal(err)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(variedTable(f).Bytes())
	f.Add(pack(f, &Builder{}).Bytes())
	f.Fuzz(openAndUse)
}
