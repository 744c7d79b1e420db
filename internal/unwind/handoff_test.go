package unwind

import (
	"testing"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

func TestHandoffLastsOneStep(t *testing.T) {
	silent := table.Rules{CFA: table.ValueOf(arch.X86.SP, 4), RA: table.ValueOf(arch.CFA, 0)}
	handing := silent.Clone()
	handing.Set(calleeArgs, table.ValueOf(calleeArgs, 8))
	var s Sample
	s.Registers.Set(arch.X86.SP, 0x8000)
	var m machine
	m.start(arch.X86, false, &s)
	for i, c := range []struct {
		rules *table.Rules
		want  uint64
	}{{&handing, 8}, {&silent, 0}, {&handing, 8}} {
		m.step(c.rules, nil, nil)
		if got, ok := m.Register(uint16(calleeArgs)); !ok || got != c.want {
			t.Errorf("after step %d: %d, %t; want %d", i, got, ok, c.want)
		}
	}
}
