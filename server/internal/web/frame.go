package web

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// A frame is one row's rules, drawn where they name memory and in words where they do not.
type frame struct {
	Drawings []drawing
	Rules    []explainedRule
	Notes    []string
}

type explainedRule struct{ Name, Text, Meaning string }

var flagNotes = []struct {
	flag table.Flags
	note string
}{
	{table.Signal, "A signal frame: the caller was interrupted, so its PC is not a return address."},
	{table.SignedRA, "The return address carries a pointer authentication code."},
	{table.StackSwitch, "The caller runs on another stack."},
	{table.OthersUnknown, "The caller's other registers are unknown."},
}

func drawFrame(a *arch.Arch, rules *table.Rules, address uint64) *frame {
	f, cfa := &frame{}, rules.CFA
	if cfa.Kind == table.PLT {
		if cfa = table.ValueOf(a.SP, int64(a.WordSize)); int64(address&15) >= rules.CFA.Offset {
			cfa.Offset *= 2
		}
	}
	// Slots share a drawing only if the distance between them is known.
	areas := map[arch.Reg]*area{}
	place := func(r table.Rule) (*area, int64) {
		if cfa.Kind == table.Value && r.Base == cfa.Base {
			r.Base, r.Offset = arch.CFA, r.Offset-cfa.Offset
		}
		if areas[r.Base] == nil {
			areas[r.Base] = newArea(a.RegName(r.Base))
		}
		return areas[r.Base], r.Offset
	}
	save := func(r table.Rule, s slot) {
		if r.Kind == table.Memory {
			in, offset := place(r)
			in.save(offset, s)
		}
	}
	point := func(r table.Rule, label string) {
		in, offset := place(r)
		in.pointers[offset] = append(in.pointers[offset], label)
	}
	explain := func(name string, r table.Rule, meaning string) {
		f.Rules = append(f.Rules, explainedRule{name, r.Text(a), meaning})
	}

	explain("CFA", rules.CFA, cfaMeaning(a, rules.CFA, cfa))
	save(cfa, slot{"saved CFA", "cfa", a.WordSize})
	explain("Return address", rules.RA, raMeaning(a, rules))
	save(rules.RA, slot{"return address", "ra", a.WordSize})
	for _, r := range rules.Regs[:min(len(rules.Regs), arch.MaxRegs)] {
		switch name := a.RegName(r.Reg); {
		case r.Kind != table.Memory:
			explain(name, r.Rule, meaning(a, r.Rule))
		case rules.IsPopped(r.Rule, a):
			save(r.Rule, slot{name + ", popped", "popped", a.RegSize(r.Reg)})
		default:
			save(r.Rule, slot{"saved " + name, "saved", a.RegSize(r.Reg)})
		}
	}
	if cfa.Kind == table.Value || areas[arch.CFA] != nil {
		point(table.ValueOf(arch.CFA, 0), "CFA")
		if _, hasRule := rules.Reg(a.SP); !hasRule && rules.RA.Kind != table.Undefined {
			areas[arch.CFA].callerFrom = &a.CallerSP
		}
	}
	if cfa.Kind == table.Value {
		point(table.ValueOf(cfa.Base, 0), a.RegName(cfa.Base))
	}
	for _, base := range slices.Backward(slices.Sorted(maps.Keys(areas))) {
		if base != arch.CFA {
			point(table.ValueOf(base, 0), a.RegName(base))
		}
		f.Drawings = append(f.Drawings, areas[base].draw())
	}
	for _, n := range flagNotes {
		if rules.Flags&n.flag != 0 {
			f.Notes = append(f.Notes, n.note)
		}
	}
	return f
}

func cfaMeaning(a *arch.Arch, stated, here table.Rule) string {
	switch stated.Kind {
	case table.PLT:
		return "depends on the place in the PLT stub; here it is " + here.Text(a)
	case table.Value:
		return "the canonical frame address"
	}
	return meaning(a, stated)
}

func raMeaning(a *arch.Arch, rules *table.Rules) string {
	switch {
	case rules.RA.Kind != table.Undefined:
		return meaning(a, rules.RA)
	case rules.Flags&table.StackSwitch != 0:
		return "there is a caller, but it cannot be found"
	}
	return "this is the outermost frame, and has no caller"
}

func meaning(a *arch.Arch, r table.Rule) string {
	switch r.Kind {
	case table.Undefined:
		return "cannot be recovered"
	case table.Memory:
		return "in memory, as drawn"
	case table.MemoryExpr:
		return "in memory, at the result of this postfix expression"
	case table.ValueExpr:
		return "the result of this postfix expression"
	case table.Value:
		if r.Offset == 0 && r.Base != arch.CFA {
			return fmt.Sprintf("held in the register %s", a.RegName(r.Base))
		}
	}
	return "computed, not read from memory"
}

// An area is the memory around one base: a register, or the CFA.
type area struct {
	base       string
	slots      map[int64]slot
	pointers   map[int64][]string
	callerFrom *int64 // the caller's SP, if it points here
}

type slot struct {
	label, class string
	size         int // 0 for a vector register
}

func newArea(base string) *area {
	return &area{base: base, slots: map[int64]slot{}, pointers: map[int64][]string{}}
}

func (a *area) save(offset int64, s slot) {
	if first, shared := a.slots[offset]; shared {
		s.label, s.class = first.label+" / "+strings.TrimPrefix(s.label, "saved "), first.class
	}
	a.slots[offset] = s
}
