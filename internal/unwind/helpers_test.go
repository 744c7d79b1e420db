package unwind

import (
	"bytes"
	"debug/elf"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/format/builder"
)

// target is an architecture in one byte order.
type target struct {
	*arch.Arch
	bigEndian bool
}

var (
	amd64, x86     = target{arch.X86_64, false}, target{arch.X86, false}
	arm64, arm64BE = target{arch.ARM64, false}, target{arch.ARM64, true}
	arm, armBE     = target{arch.ARM, false}, target{arch.ARM, true}
	riscv64        = target{arch.RISCV64, false}
	ppc64le, s390x = target{arch.PPC64LE, false}, target{arch.S390X, true}
	targets        = []target{amd64, x86, arm64, arm64BE, arm, armBE, riscv64, ppc64le, s390x}
)

type (
	regs  map[string]uint64
	words map[uint64]uint64 // by address
)

// Samples hold the memory at [stackLow, stackHigh).
const stackLow, stackHigh = 0x8000, 0x9000

func (g target) reg(name string) arch.Reg {
	if name == "cfa" {
		return arch.CFA
	}
	r, role := g.ParseReg(name)
	if role == arch.RoleUnknown {
		panic("no register " + name)
	}
	return r
}

// rules reads the text form of a row, apart from expressions.
func (g target) rules(text string) *table.Rules {
	flags := map[string]table.Flags{
		"signal": table.Signal, "signed_ra": table.SignedRA, "others_unknown": table.OthersUnknown, "stack_switch": table.StackSwitch,
		"red_zone": table.RedZone,
	}
	s := &table.Rules{Source: table.SourceEHFrame}
	for word := range strings.FieldsSeq(text) {
		switch name, rule, isRule := strings.Cut(word, "="); {
		case !isRule:
			s.Flags |= flags[name]
		case name == "cfa":
			s.CFA = g.rule(rule)
		case name == "ra":
			s.RA = g.rule(rule)
		default:
			s.Set(g.reg(name), g.rule(rule))
		}
	}
	return s
}

func (g target) rule(text string) table.Rule {
	if text == "undefined" {
		return table.Rule{}
	}
	if threshold, ok := strings.CutPrefix(text, "plt("); ok {
		n, _ := strconv.ParseInt(strings.TrimSuffix(threshold, ")"), 10, 64)
		return table.Rule{Kind: table.PLT, Offset: n}
	}
	base, offset := strings.Trim(text, "[]"), int64(0)
	if i := strings.IndexAny(base, "+-"); i >= 0 {
		offset, _ = strconv.ParseInt(base[i:], 10, 64)
		base = base[:i]
	}
	if text[0] == '[' {
		return table.SavedAt(g.reg(base), offset)
	}
	return table.ValueOf(g.reg(base), offset)
}

// table has its first row at [0x100, 0x200), its second at [0x200, 0x300), and so on.
func (g target) table(t testing.TB, rows ...string) *table.Table {
	t.Helper()
	var b builder.Builder
	for i, text := range rows {
		b.Add(0x100*uint64(i+1), 0x100*uint64(i+2), b.Intern(g.rules(text)))
	}
	return g.pack(t, &b)
}

func (g target) pack(t testing.TB, b *builder.Builder, segments ...table.Segment) *table.Table {
	t.Helper()
	tab, err := b.Pack(table.Image{Arch: g.Arch, BigEndian: g.bigEndian, Segments: segments})
	if err != nil {
		t.Fatal(err)
	}
	return tab
}

func (g target) put(data []byte, v uint64) {
	for i := range g.WordSize {
		data[i] = byte(v >> (8 * i))
	}
	if g.bigEndian {
		slices.Reverse(data[:g.WordSize])
	}
}

// sample has no stack bytes if stack is nil.
func (g target) sample(pc uint64, values regs, stack words) *Sample {
	s := &Sample{PC: pc}
	for name, v := range values {
		s.Registers.Set(g.reg(name), v)
	}
	if stack != nil {
		data := make([]byte, stackHigh-stackLow)
		for address, v := range stack {
			g.put(data[address-stackLow:], v)
		}
		s.Memory = []Region{{stackLow, data}}
	}
	return s
}

// describe prints all that a step found, in hex: "name=value" and "name@address".
func (g target) describe(r *StepResult) string {
	var parts []string
	add := func(name, sign string, w Word) {
		if w.Known {
			parts = append(parts, fmt.Sprintf("%s%s%x", name, sign, w.Value))
		} else if w.Value != 0 {
			parts = append(parts, "stale:"+name)
		}
	}
	add("cfa", "=", r.CFA)
	add("pc", "=", r.PC)
	for reg, v := range r.Registers.All() {
		add(g.RegName(reg), "=", Word{v, true})
	}
	add("pc", "@", r.PCSavedAt)
	for reg, v := range r.SavedAt.All() {
		add(g.RegName(reg), "@", Word{v, true})
	}
	if r.PC.Known && !r.IsReturnAddress {
		parts = append(parts, "exact")
	}
	return strings.Join(append(parts, describeStop(r.Outcome)...), " ")
}

func describeStop(o Outcome) []string {
	names := []string{"", "root", "memory", "register", "binary", "unmapped", "no_rule", "bad_frame", "max_frames"}
	if o.Stop == StopNone {
		return nil
	}
	if o.Stop == StopUncertainEnd {
		return []string{"end?"}
	}
	return []string{strings.TrimSpace(names[o.Stop] + ": " + o.Detail())}
}

// walk prints a stack's PCs, marked "?" by frame pointer and "??" by scan and "!" after a bad call, and its
// stop. It also checks that asking for registers changes neither.
func walk(t *testing.T, w *Walker, space *Space, s *Sample) string {
	t.Helper()
	var texts [2]string
	for i := range texts {
		w.WithRegisters = i == 1
		frames, outcome := w.Walk(space, s, nil)
		var parts []string
		hasGuessed := false
		for _, f := range frames {
			hasGuessed = hasGuessed || f.Source.IsGuess()
			if f.IsUncertain != hasGuessed {
				t.Errorf("the frame at %#x has IsUncertain %t", f.PC, f.IsUncertain)
			}
			parts = append(parts, fmt.Sprintf("%x%s", f.PC, map[table.Source]string{table.SourceFramePointer: "?", table.SourceScan: "??", table.SourceBadCall: "!", table.SourceFrameSize: "~"}[f.Source]))
		}
		texts[i] = strings.Join(append(parts, describeStop(outcome)...), " ")
	}
	expect(t, texts[0], texts[1])
	return texts[0]
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

// spaceOf maps a table at the addresses it was linked for, below the stack.
func spaceOf(tab *table.Table, others ...Mapping) *Space {
	space := &Space{}
	space.Map(Mapping{End: 0x4000, Placement: ByBias, BuildID: "aa", Table: tab})
	for _, m := range others {
		space.Map(m)
	}
	return space
}

// program is a fixture's table, and its layout as debug/elf reads it.
type program struct {
	*table.Table
	elf *elf.File
	at  map[string]uint64 // by symbol
}

func openProgram(t testing.TB, name string) program {
	t.Helper()
	data := fixture.Read(t, name)
	binaries, err := decoder.Open(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		t.Fatal(err)
	}
	result, err := decoder.Decode(t.Context(), binaries, decoder.Options{Source: table.SourceEHFrame})
	if err != nil {
		t.Fatal(err)
	}
	p := program{Table: result.Table, at: map[string]uint64{}}
	if p.elf, err = elf.NewFile(bytes.NewReader(data)); err != nil {
		t.Fatal(err)
	}
	symbols, err := p.elf.Symbols()
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range symbols {
		p.at[s.Name] = s.Value
	}
	return p
}

// All tests share one, to show that a step leaves nothing for the next.
var stepper Stepper
