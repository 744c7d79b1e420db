package jitdump

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/dev/perftest"
)

// The reference writes each load's name over its bytes.
func TestAnAddressHasTheLastFunctionThatWasLoadedOverIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const room, loads = 1 << 15, 200
	var records [][]byte
	var memories [][]string // after each load
	memory := make([]string, 2*room)
	for i := range uint64(loads) {
		start, size, name := random.IntN(room), random.IntN(1<<random.IntN(15)), fmt.Sprint("f", i)
		records = append(records, perftest.JITLoad(10*(i+1), i, uint64(start), name, strings.Repeat("x", size)))
		memory = append([]string(nil), memory...)
		for at := range size {
			memory[start+at] = name
		}
		memories = append(memories, memory)
	}
	d := New(bytes.NewReader(perftest.JITDump(records...)), true)
	d.Update()
	for range 10_000 {
		i, address := random.IntN(loads), random.IntN(2*room)
		got := ""
		if l := d.At(uint64(address), uint64(10*(i+1)+5)); l != nil {
			got = l.Name
		}
		if got != memories[i][address] {
			t.Fatalf("after load %d, %#x is in %q and not in %q", i, address, got, memories[i][address])
		}
	}
}

// growing is a file of which only a part has been written.
type growing struct {
	content []byte
	written int
}

func (g *growing) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(g.content[:g.written]).ReadAt(p, offset)
}

func TestAFileIsReadAsItGrows(t *testing.T) {
	file := &growing{content: perftest.JITDump(perftest.JITLoad(10, 1, 0x100, "a", "x"), perftest.JITLoad(20, 2, 0x100, "b", "x"))}
	d := New(file, true)
	for range file.content {
		file.written++
		d.Update()
	}
	if a, b := d.At(0x100, 15), d.At(0x100, 25); d.Damage != nil || a == nil || a.Name != "a" || b == nil || b.Name != "b" {
		t.Errorf("the functions are %v and %v: %v", a, b, d.Damage)
	}
}

func FuzzDump(f *testing.F) {
	f.Add(perftest.JITDump(
		perftest.JITLines(1, 0x100, perftest.JITLine{Address: 0x100, File: "a", Line: 1}), perftest.JITLoad(2, 1, 0x100, "a", "\x50\x58\xc3"),
		perftest.JITUnwind(3, make([]byte, 8)), perftest.JITLoad(4, 2, 0x200, "b", "\xc3"), perftest.JITMove(5, 1, 0x100, 0x300, 3),
	))
	f.Fuzz(func(t *testing.T, file []byte) {
		d := New(bytes.NewReader(file), true)
		d.Update()
		for _, l := range d.byIndex {
			l.LineAt(l.Start)
			l.RulesAt(t.Context(), arch.X86_64, l.Start)
			if found := d.At(l.Start, l.time); found != nil && !found.has(l.Start) {
				t.Errorf("%#x is not in %#x-%#x", l.Start, found.Start, found.End)
			}
		}
	})
}

func TestABufferThatWasWrittenTwiceIsReadOnce(t *testing.T) {
	const second, uptime = 1e9, 1e14
	beforeFork := perftest.JITDump(perftest.JITLoad(uptime+1*second, 1, 0x100, "a", "x"), perftest.JITLoad(uptime+2*second, 2, 0x100, "b", "x"))
	for flushed := range len(beforeFork) - 32 {
		d := New(bytes.NewReader(slices.Concat(beforeFork, beforeFork[flushed:], perftest.JITLoad(uptime+3*second, 3, 0x200, "c", "x"))), true)
		d.Update()
		if b, c := d.At(0x100, uptime+4*second), d.At(0x200, uptime+4*second); d.Damage != nil || b == nil || b.Name != "b" || c == nil {
			t.Errorf("with %d bytes flushed, the functions are %v and %v: %v", flushed, b, c, d.Damage)
		}
	}
}
