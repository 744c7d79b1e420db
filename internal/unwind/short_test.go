package unwind

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// randomRow is mostly what compilers write, and now and then something that the
// short walk must leave to the full one.
func randomRow(rng *rand.Rand, g target) string {
	pick := func(usual int, choices ...string) string {
		if rng.IntN(6) > 0 {
			choices = choices[:usual]
		}
		return strings.ReplaceAll(choices[rng.IntN(len(choices))], "OTHER", g.RegName(g.Preserved[0]))
	}
	link := "OTHER"
	if g.RegSize(g.Link) > 0 {
		link = "lr"
	}
	size := 8*rng.Int64N(6) - g.CallerSP
	return strings.Join([]string{
		pick(1, fmt.Sprintf("cfa=sp+%d", size), "cfa=fp+16", "cfa=fp", "cfa=plt(11)", "cfa=sp-8", "cfa=OTHER+8", "cfa=[fp]", "cfa=sp+4294967304"),
		pick(1, "ra=[cfa-8]", "ra="+link, "ra="+link, "ra=undefined", "ra=[cfa+65528]", "ra=[sp]"),
		pick(2, "", "fp=[cfa-16]", "fp=fp", "fp=undefined", "fp=OTHER", "fp=cfa-16", "fp=[cfa-4096]"),
		pick(2, "", "OTHER=[cfa-24]", link+"=[cfa-24]", "sp=cfa", "sp=[cfa-16]"),
		pick(1, "", "signal", "others_unknown", "stack_switch", "signed_ra"),
	}, " ")
}

const randomRows = 24

func randomSpace(t testing.TB, rng *rand.Rand, g target) *Space {
	rows := make([]string, randomRows)
	for i := range rows {
		rows[i] = randomRow(rng, g)
	}
	return spaceOf(g.table(t, rows...), Mapping{Start: 0x1000, End: 0x1020}, Mapping{Start: 0x1100, End: 0x1120, BuildID: "bb"})
}

func randomSample(rng *rand.Rand, g target) *Sample {
	code := func() uint64 { return 0x100 + rng.Uint64N(randomRows*0x100+0x20) }
	sp := stackLow + 8*rng.Uint64N(64)
	s := g.sample(code(), nil, nil)
	for _, r := range []RegValue{{g.SP, sp}, {g.FP, sp + 8*rng.Uint64N(16)}, {g.Link, code()}, {g.Preserved[0], sp + 32}} {
		if rng.IntN(20) > 0 {
			s.Registers.Set(r.Reg, r.Value)
		}
	}
	data := make([]byte, 640)
	for at := 0; at < len(data); at += g.WordSize {
		values := []uint64{stackLow + uint64(at) + 8*rng.Uint64N(8), 0, s.PC, code() | 0x2a<<48, code()}
		g.put(data[at:], values[min(rng.IntN(30), 4)])
	}
	cut := len(data) - rng.IntN(200)
	s.Memory = []Region{{stackLow, data[:cut]}, {stackLow + uint64(cut), data[cut:]}}[:1+rng.IntN(2)]
	s.IsReturnAddress = rng.IntN(20) == 0
	return s
}

// checkWalk holds Walk equal to the full walk, and to what any stack must satisfy.
func checkWalk(t *testing.T, w *Walker, space *Space, s *Sample) {
	t.Helper()
	got, outcome := w.Walk(space, s, nil)
	want, wantOutcome := w.walkFull(space, s, nil)
	if !reflect.DeepEqual(got, want) || outcome != wantOutcome {
		t.Fatalf("%s:\n walk %+v %+v\n full %+v %+v", w.Arch, got, outcome, want, wantOutcome)
	}
	if len(got) == 0 || len(got) > w.MaxFrames || outcome.Stop == StopNone || (outcome.Detail() == "") != (outcome.Stop == StopRoot) {
		t.Fatalf("%s: %d frames, and %+v", w.Arch, len(got), outcome)
	}
}

func TestShortAndFullWalksAgree(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	w := &Walker{}
	for _, g := range targets {
		shortStops := map[Stop]int{}
		for range 60 {
			space := randomSpace(t, rng, g)
			for range 100 {
				w.Arch, w.MaxFrames, w.Guess = g.Arch, 1+rng.IntN(20), Guess(rng.IntN(2))
				s := randomSample(rng, g)
				checkWalk(t, w, space, s)
				_, outcome := w.walkShort(space, s, nil)
				shortStops[outcome.Stop]++
			}
		}
		if !g.bigEndian && min(shortStops[StopRoot], shortStops[StopMissingMemory], shortStops[StopMaxFrames]) < 50 {
			t.Errorf("%s: the short walk finished too seldom to be tested: %v", g, shortStops)
		}
	}
}

func TestWalksAllocateNothing(t *testing.T) {
	for _, g := range targets {
		space, s := recursion(t, g)
		w, frames := &Walker{Arch: g.Arch}, make([]Frame, 0, 4)
		if allocations := testing.AllocsPerRun(10, func() { frames, _ = w.Walk(space, s, frames[:0]) }); allocations != 0 || len(frames) != 4 {
			t.Errorf("%v: %v allocations for %d frames", g, allocations, len(frames))
		}
		if _, outcome := w.walkShort(space, s, nil); !g.bigEndian && outcome.Stop != StopRoot {
			t.Errorf("%v: the short walk gave up on ordinary frames", g)
		}
	}
}

func FuzzWalk(f *testing.F) {
	compiled := []program{openProgram(f, "stacks/cases-pie"), openProgram(f, "elf/shapes-x86_64")}
	for seed := range uint64(len(targets) + len(compiled)) {
		s := randomSample(rand.New(rand.NewPCG(seed, 0)), targets[seed%uint64(len(targets))])
		f.Add(uint8(seed), seed, s.PC, uint64(stackLow), uint64(stackLow+32), uint64(0x210), uint64(stackLow), s.Memory[0].Data)
	}
	w := &Walker{MaxFrames: 64, Guess: GuessFramePointer}
	f.Fuzz(func(t *testing.T, which uint8, seed, pc, sp, fp, others, address uint64, stack []byte) {
		g, space := amd64, (*Space)(nil)
		if i := int(which) % (len(targets) + len(compiled)); i < len(targets) {
			g = targets[i]
			space = randomSpace(t, rand.New(rand.NewPCG(seed, 0)), g)
		} else {
			space = spaceOf(compiled[i-len(targets)].Table)
		}
		s := &Sample{PC: pc, Memory: []Region{{address, stack}}}
		for _, r := range append(slices.Clip(g.Preserved), g.Link, 5, 9, 10) {
			s.Registers.Set(r, others)
		}
		s.Registers.Set(g.SP, sp)
		s.Registers.Set(g.FP, fp)
		w.Arch = g.Arch
		checkWalk(t, w, space, s)
	})
}
