package builder

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// piece is a row whose rules are told apart by a number. 0 is no rules.
type piece struct {
	table.Range
	n int64
}

func numbered(n int64) *table.Rules {
	return &table.Rules{Source: table.SourceEHFrame + table.Source(n%2), CFA: table.ValueOf(arch.X86_64.SP, n), RA: table.SavedAt(arch.CFA, -8)}
}

func numberOf(s *table.Rules) int64 {
	if s == nil {
		return 0
	}
	return s.CFA.Offset
}

func build(pieces []piece) *Builder {
	b := &Builder{}
	for _, p := range pieces {
		b.Add(p.Start, p.End, b.Intern(numbered(p.n)))
	}
	return b
}

func pack(t testing.TB, b *Builder, code ...table.Range) *table.Table {
	t.Helper()
	tab, err := b.Pack(table.Image{Arch: arch.X86_64, Code: code})
	if err != nil {
		t.Fatal(err)
	}
	return tab
}

// model is sources of rows, in order of standing, searched one by one.
type model [][]piece

func (m model) at(address uint64) int64 {
	for _, source := range m {
		var said []int64
		for _, p := range source {
			if p.Start <= address && address < p.End {
				said = append(said, p.n)
			}
		}
		if len(slices.Compact(said)) == 1 {
			return said[0]
		}
	}
	return 0
}

// pieces returns the longest stretches of equal rules within a range, gaps included.
func (m model) pieces(within table.Range) (out []piece) {
	edges := []uint64{within.Start, within.End}
	for _, p := range slices.Concat(m...) {
		edges = append(edges, p.Start, p.End)
	}
	slices.Sort(edges)
	edges = slices.DeleteFunc(slices.Compact(edges), func(e uint64) bool { return e < within.Start || e > within.End })
	for i := 1; i < len(edges); i++ {
		out = extend(out, piece{table.Range{Start: edges[i-1], End: edges[i]}, m.at(edges[i-1])})
	}
	return out
}

func extend(list []piece, p piece) []piece {
	if last := len(list) - 1; last >= 0 && list[last].End == p.Start && list[last].n == p.n {
		list[last].End = p.End
		return list
	}
	return append(list, p)
}

func isGap(p piece) bool { return p.n == 0 }

func pieceOf(r table.Row) piece {
	return piece{table.Range{Start: r.Start, End: r.End}, numberOf(r.Rules)}
}

// randomPieces makes functions of adjoining rows, near each other, far apart and
// at both ends of the address space. Some rows are empty or wrap around.
func randomPieces(rng *rand.Rand) (pieces []piece) {
	bases := []uint64{0, 0x1000, 1<<32 - 200, 1<<63 - 200, math.MaxUint64 - 400, rng.Uint64()}
	for range rng.IntN(25) {
		at := bases[rng.IntN(len(bases))] + rng.Uint64N(400)
		for range 1 + rng.IntN(12) {
			size := rng.Uint64N(12)
			if rng.IntN(40) == 0 {
				size = rng.Uint64N(1 << rng.IntN(64))
			}
			pieces = append(pieces, piece{table.Range{Start: at, End: at + size}, 1 + rng.Int64N(4)})
			at += size
		}
	}
	return pieces
}

// scatter adds pieces in a random order to several builders, and joins those.
func scatter(rng *rand.Rand, pieces []piece) *Builder {
	pieces = slices.Clone(pieces)
	rng.Shuffle(len(pieces), func(i, j int) { pieces[i], pieces[j] = pieces[j], pieces[i] })
	b := &Builder{}
	for part := range slices.Chunk(pieces, 1+rng.IntN(50)) {
		b.Join(build(part[1:]))
		b.Add(part[0].Start, part[0].End, b.Intern(numbered(part[0].n)))
	}
	return b
}

func checkBuilder(t *testing.T, b *Builder, m model, within table.Range) {
	t.Helper()
	var got []piece
	for row := range b.Rows(within) {
		got = extend(got, pieceOf(row))
	}
	if want := slices.DeleteFunc(m.pieces(within), isGap); !slices.Equal(got, want) {
		t.Fatalf("rows in %x:\n got %x\nwant %x", within, got, want)
	}
	got = nil
	for gap := range b.Gaps(within) {
		got = append(got, piece{gap, 0})
	}
	if want := slices.DeleteFunc(m.pieces(within), func(p piece) bool { return p.n != 0 }); !slices.Equal(got, want) {
		t.Fatalf("gaps in %x:\n got %x\nwant %x", within, got, want)
	}
	if got, want := numberOf(b.RulesAt(within.Start)), m.at(within.Start); got != want {
		t.Fatalf("rules at %#x: got %d, want %d", within.Start, got, want)
	}
}

// checkTable compares a table with pieces that cover every address.
func checkTable(t *testing.T, tab *table.Table, pieces []piece) {
	t.Helper()
	rows := slices.DeleteFunc(slices.Clone(pieces), isGap)
	var got []piece
	for row := range tab.Rows(0) {
		got = append(got, pieceOf(row))
	}
	if !slices.Equal(got, rows) || tab.Stats().Rows != len(rows) {
		t.Fatalf("the %d rows (%d by Stats) differ from the model's %d", len(got), tab.Stats().Rows, len(rows))
	}
	for _, p := range append(pieces, piece{table.Range{Start: math.MaxUint64, End: 0}, 0}) {
		for _, address := range []uint64{p.Start, p.Start + (p.End-p.Start)/2, p.End - 1} {
			row, ok := tab.Lookup(address)
			if ok == isGap(p) || ok && pieceOf(row) != p || tab.RulesAt(address) != row.Rules {
				t.Fatalf("at %#x: got %x, want %x", address, pieceOf(row), p)
			}
			var first, want piece
			for row := range tab.Rows(address) {
				first = pieceOf(row)
				break
			}
			if len(rows) > 0 {
				want = rows[0]
			}
			if first != want {
				t.Fatalf("first row from %#x: got %x, want %x", address, first, want)
			}
		}
		if !isGap(p) {
			rows = rows[1:]
		}
	}
}

func TestAgreesWithModel(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		var m model
		inOrder, scattered := &Builder{}, &Builder{}
		for range 1 + rng.IntN(3) {
			source := randomPieces(rng)
			m = append(m, source)
			inOrder.Fill(build(source))
			scattered.Fill(scatter(rng, source))
		}
		for _, b := range []*Builder{inOrder, scattered} {
			checkBuilder(t, b, m, Everywhere)
			start := rng.Uint64N(400)
			checkBuilder(t, b, m, table.Range{Start: start, End: start + rng.Uint64N(5000)})
		}
		packed := pack(t, inOrder).Bytes()
		if !bytes.Equal(packed, pack(t, scattered).Bytes()) {
			t.Fatal("the order of adding changed the bytes")
		}
		tab, err := table.Open(slices.Clone(packed))
		if err != nil {
			t.Fatal(err)
		}
		checkTable(t, tab, m.pieces(Everywhere))
	}
}

func TestCoresChangeNoByte(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	rng := rand.New(rand.NewPCG(2, 2))
	var pieces, want []piece
	for at := uint64(0); len(pieces) < 40_000; {
		p := piece{table.Range{Start: at, End: at + 1 + rng.Uint64N(1<<rng.IntN(16))}, rng.Int64N(3)}
		if want, at = extend(want, p), p.End; !isGap(p) {
			pieces = append(pieces, p)
		}
	}
	want = extend(want, piece{table.Range{Start: want[len(want)-1].End, End: math.MaxUint64}, 0})
	runtime.GOMAXPROCS(1)
	alone := pack(t, scatter(rng, pieces))
	checkTable(t, alone, want)
	for _, cores := range []int{2, 7} {
		runtime.GOMAXPROCS(cores)
		if !bytes.Equal(pack(t, scatter(rng, pieces)).Bytes(), alone.Bytes()) {
			t.Errorf("%d cores pack other bytes than one", cores)
		}
	}
}

func TestAddStepsIsAddForEach(t *testing.T) {
	for _, count := range []uint64{1, 100, maxBlock, maxBlock + 3} {
		var b Builder
		var steps []Step
		var pieces []piece
		for i := range count {
			pieces = append(pieces, piece{table.Range{Start: 64 + 3*i, End: 67 + 3*i}, int64(1 + i%5)})
			steps = append(steps, Step{uint32(3 * i), b.Intern(numbered(pieces[i].n))})
		}
		b.AddSteps(table.Range{Start: 64, End: 64 + 3*count}, steps)
		if !bytes.Equal(pack(t, &b).Bytes(), pack(t, build(pieces)).Bytes()) {
			t.Errorf("%d steps differ from their rows", count)
		}
	}
}

func TestManyRuleSets(t *testing.T) {
	for _, count := range []uint64{255, 256, 65535, 65536, 70000} {
		var pieces []piece
		for i := range count {
			pieces = append(pieces, piece{table.Range{Start: 3 * i, End: 3*i + 3}, int64(i + 1)})
		}
		checkTable(t, pack(t, build(pieces)), append(pieces, piece{table.Range{Start: 3 * count, End: math.MaxUint64}, 0}))
	}
}

func TestSizeFollowsRowsNotAddresses(t *testing.T) {
	const rows = 20000
	for stride, bytesPerRow := range map[uint64]float64{5: 4.5, 40: 4.5, 1 << 20: 80, 1 << 48: 80} {
		var pieces []piece
		for i := range uint64(rows) {
			pieces = append(pieces, piece{table.Range{Start: i * stride, End: (i + 1) * stride}, int64(1 + i%300)})
		}
		tab := pack(t, build(pieces))
		if got := float64(len(tab.Bytes())) / rows; got > bytesPerRow {
			t.Errorf("rows of %d bytes take %.1f bytes each, want at most %.1f", stride, got, bytesPerRow)
		}
	}
}

func TestStats(t *testing.T) {
	b := build([]piece{{table.Range{Start: 0, End: 20}, 2}, {table.Range{Start: 20, End: 30}, 1}, {table.Range{Start: 110, End: 400}, 2}})
	got := pack(t, b, table.Range{Start: 10, End: 50}, table.Range{Start: 100, End: 140}).Stats()
	if got.Rows != 3 || got.BySource[table.SourceEHFrame] != 2 || got.BySource[table.SourceDebugFrame] != 1 || got.Coverage != 50.0/80 {
		t.Errorf("got %+v", got)
	}
}

func TestWarnings(t *testing.T) {
	if got := build([]piece{{table.Range{Start: 0, End: 8}, 2}, {table.Range{Start: 4, End: 12}, 2}}).Warnings(); len(got) != 0 {
		t.Errorf("rows that agree: %q", got)
	}
	b := build([]piece{{table.Range{Start: 0, End: 100}, 1}})
	b.Fill(build([]piece{{table.Range{Start: 0, End: 8}, 2}, {table.Range{Start: 4, End: 12}, 4}}))
	if got := b.Warnings(); !slices.Equal(got, []string{"eh_frame: entries overlap and disagree at 0x4, so neither is used there"}) {
		t.Errorf("rows that disagree: %q", got)
	}
	var other Builder
	for range maxWarnings + 6 {
		other.Warn(errors.New("fault"))
		other.Warn(nil)
	}
	b.Join(&other)
	if got := b.Warnings(); len(got) != maxWarnings+1 || got[maxWarnings] != "7 more warnings are not listed" {
		t.Errorf("many warnings: %q", got)
	}
}

func TestInternCopies(t *testing.T) {
	var b Builder
	rules := numbered(8)
	rules.Set(3, table.SavedAt(arch.CFA, -16))
	first := b.Intern(rules)
	rules.Set(3, table.SavedAt(arch.CFA, -24))
	second := b.Intern(rules)
	if rule, _ := b.Rules(first).Reg(3); first == second || rule.Offset != -16 || b.Intern(rules) != second {
		t.Errorf("IDs %d and %d, and the first has %+v", first, second, rule)
	}
}

func TestOnlyAGapThatIsAllPaddingNeedsNoReading(t *testing.T) {
	var first, all Builder
	id := first.Intern(numbered(1))
	for _, start := range []uint64{0, 32, 96} {
		first.Add(start, start+10, id)
		first.AddPadding(table.Range{Start: start + 10, End: start + 32})
	}
	all.Fill(&first)
	got := slices.Collect(all.UnreadGaps(table.Range{End: 128}))
	if want := []table.Range{{Start: 42, End: 96}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
