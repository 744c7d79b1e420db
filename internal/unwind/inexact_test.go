package unwind

import (
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
)

func symbolFileTable(t *testing.T, system string, g target, records string) *table.Table {
	t.Helper()
	text := "MODULE " + system + " " + g.Name + " " + strings.Repeat("1", 33) + " a" + records
	binaries, err := decoder.Open(strings.NewReader(text), int64(len(text)))
	if err != nil {
		t.Fatal(err)
	}
	result, err := decoder.Decode(t.Context(), binaries, decoder.Options{})
	if err != nil || len(result.Warnings) > 0 {
		t.Fatal(err, result)
	}
	return result.Table
}

// In each file, the outermost function is at 0x300 and calls the one at 0x200.
func TestInexactRowsAreCheckedAgainstTheStack(t *testing.T) {
	x64 := symbolFileTable(t, "windows", amd64, `
FUNC 400 100 0 leaf
STACK CFI INIT 100 100 .cfa: $rsp 32 + .ra: .cfa 8 - ^
STACK CFI INIT 200 100 .cfa: $rsp 24 + .ra: .cfa 8 - ^
STACK CFI INIT 300 100 .cfa: $rsp 16 + .ra: .undef`)
	win32 := symbolFileTable(t, "windows", x86, `
STACK WIN 0 100 100 0 0 0 0 8 0 0 0
STACK WIN 0 200 100 0 0 0 0 4 0 0 0
STACK CFI INIT 300 100 .cfa: $esp 4 + .ra: .undef
STACK CFI INIT 400 100 .cfa: $esp 4 + .ra: .cfa 4 - ^
STACK WIN 3 500 100 0 0 0 0 0 0 0 1`)
	mac := symbolFileTable(t, "mac", arm64, `
STACK CFI INIT 100 200 .cfa: x29 16 + .ra: .cfa -8 + ^ x29: .cfa -16 + ^
STACK CFI INIT 300 100 .cfa: sp 0 + .ra: .undef`)

	const unconfirmed = " no_rule"
	noFrame := regs{"rbp": 0}
	for _, c := range []struct {
		name              string
		target            target
		table             *table.Table
		pc                uint64
		regs              regs
		stack             words
		guessing, without string
	}{
		{"a body", amd64, x64, 0x150, noFrame, words{0x8018: 0x250, 0x8030: 0x350}, "150 250 350 root", "150 250 350 root"},
		{"a leaf", amd64, x64, 0x450, noFrame, words{0x8000: 0x250, 0x8018: 0x350}, "450 250 350 root", "450 250 350 root"},
		{"a prologue", amd64, x64, 0x101, noFrame, words{0x8008: 0x250, 0x8020: 0x350}, "101 250?? 350 end?", "101" + unconfirmed},
		{"a prologue in which the row skips a frame", amd64, x64, 0x100, noFrame, words{0x8000: 0x250, 0x8018: 0x350}, "100 350?? end?", "100" + unconfirmed},
		{"alloca", amd64, x64, 0x450, noFrame, words{0x8000: 0x250, 0x8058: 0x350}, "450 250 350?? end?", "450 250" + unconfirmed},
		// The function at 0x100 has moved SP down by 64, and 0x260 is left over from an earlier call.
		{"alloca over a stale address", amd64, x64, 0x150, regs{"rbp": 0x8050}, words{0x8018: 0x260, 0x8030: 0x350, 0x8058: 0x350}, "150 260~ 350 end?", "150" + unconfirmed},
		{"the same in a caller", amd64, x64, 0x250, noFrame, words{0x8008: 0x8068, 0x8010: 0x150, 0x8030: 0x360, 0x8070: 0x350}, "250 150 360~ end?", "250 150" + unconfirmed},
		{"a pointer into the stack, with no frame around it", amd64, x64, 0x150, regs{"rbp": 0x8050}, words{0x8018: 0x250, 0x8030: 0x350}, "150 250 350 root", "150 250 350 root"},
		{"a frame that the copy does not reach", amd64, x64, 0x150, regs{"rbp": stackHigh + 0x50}, words{0x8018: 0x250, 0x8030: 0x350}, "150 250~ 350~ end?", "150" + unconfirmed},
		{"a frame that a JIT has called", amd64, x64, 0x150, regs{"rbp": 0x8050}, words{0x8018: 0x260, 0x8030: 0x350, 0x8058: 0x7000_0000}, "150 260~ 350 end?", "150" + unconfirmed},
		{"no rbp to tell by", amd64, x64, 0x150, nil, words{0x8018: 0x250, 0x8030: 0x350}, "150 250~ 350~ end?", "150" + unconfirmed},
		{"a caller without a record", amd64, x64, 0x150, noFrame, words{0x8018: 0x450, 0x8020: 0x350}, "150 450 350?? end?", "150 450" + unconfirmed},

		{"no arguments", x86, win32, 0x150, nil, words{0x8008: 0x250, 0x8010: 0x350}, "150 250 350 root", "150 250 350 root"},
		{"pushed arguments", x86, win32, 0x150, nil, words{0x8010: 0x250, 0x8018: 0x350}, "150 250?? 350 end?", "150" + unconfirmed},
		{"pushed arguments and a stale address", x86, win32, 0x150, nil, words{0x8008: 0x360, 0x8010: 0x250, 0x8018: 0x350}, "150 360?? end?", "150" + unconfirmed},
		{"a callee without a record", x86, win32, 0x450, nil, words{0x8000: 0x250, 0x8010: 0x350}, "450 250 350?? end?", "450 250" + unconfirmed},
		{"a frame pointer", x86, win32, 0x550, regs{"ebp": 0x8020}, words{0x8024: 0x350}, "550 350 root", "550 350 root"},
		{"a popped frame pointer", x86, win32, 0x550, regs{"ebp": 0x8020}, words{0x8000: 0x560, 0x8024: 0x350}, "550 350?? end?", "550" + unconfirmed},

		{"a link register that agrees", arm64, mac, 0x150, regs{"x29": 0x8020, "x30": 0x350}, words{0x8028: 0x350}, "150 350 root", "150 350 root"},
		{"a link register that differs", arm64, mac, 0x104, regs{"x29": 0x8020, "x30": 0x250}, words{0x8028: 0x350}, "104 350?? end?", "104" + unconfirmed},
	} {
		t.Run(c.name, func(t *testing.T) {
			sample := c.target.sample(c.pc, c.regs, c.stack)
			sample.Registers.Set(c.target.SP, stackLow)
			for guess, want := range map[Guess]string{GuessScan: c.guessing, GuessNone: c.without} {
				got, _, _ := strings.Cut(walk(t, &Walker{Arch: c.target.Arch, Guess: guess}, spaceOf(c.table), sample), ":")
				expect(t, got, want)
			}
		})
	}
}

func TestAStepCannotRuleOutAlloca(t *testing.T) {
	// The second is the first as table?format=breakpad writes it.
	for _, unknown := range []string{"", " $rbx: .undef"} {
		tab := symbolFileTable(t, "windows", amd64, "\nFUNC 400 100 0 unlisted\nSTACK CFI INIT 100 100 .cfa: $rsp 32 + .ra: .cfa 8 - ^"+unknown)
		for _, pc := range []uint64{0x150, 0x450} {
			sample := amd64.sample(pc, regs{"rsp": stackLow}, words{0x8000: 0x160, 0x8018: 0x160})
			sample.IsReturnAddress = true
			if result := stepper.Step(tab, 0, sample); !result.PC.Known || !result.Uncertain {
				t.Errorf("%q at %#x: got %+v", unknown, pc, result)
			}
		}
	}
}

func TestBigEndianExidxIsExactOnlyAtCalls(t *testing.T) {
	var b builder.Builder
	for i, text := range []string{"cfa=sp+8 ra=[cfa-4]", "cfa=sp+8 ra=[cfa-4]", "cfa=sp ra=undefined"} {
		rules := armBE.rules(text)
		rules.Source = table.SourceARMExidx
		b.Add(0x100*uint64(i+1), 0x100*uint64(i+2), b.Intern(rules))
	}
	space, w := spaceOf(armBE.pack(t, &b)), &Walker{Arch: armBE.Arch}
	atEntry := armBE.sample(0x100, regs{"sp": stackLow, "lr": 0x250}, words{0x8004: 0x350})
	if got := walk(t, w, space, atEntry); !strings.HasPrefix(got, "100 no_rule") {
		t.Errorf("at the entry: %s", got)
	}
	atEntry.PC, atEntry.IsReturnAddress = 0x250, true
	expect(t, walk(t, w, space, atEntry), "250 350 root:")
}

func TestOldORCRootCountsOnlyAtAReturnAddress(t *testing.T) {
	var b builder.Builder
	b.Add(0x100, 0x200, b.Intern(amd64.rules("cfa=rsp+8 ra=[cfa-8]")))
	b.Add(0x200, 0x300, b.Intern(&table.Rules{Source: table.SourceORC}))
	tab, err := b.Pack(table.Image{Arch: amd64.Arch, Lacks: table.LacksTrueRoots})
	if err != nil {
		t.Fatal(err)
	}
	w, values, stack := &Walker{Arch: amd64.Arch}, regs{"rsp": stackLow}, words{stackLow: 0x250}
	expect(t, walk(t, w, spaceOf(tab), amd64.sample(0x150, values, stack)), "150 250 root:")
	expect(t, walk(t, w, spaceOf(tab), amd64.sample(0x250, values, stack)), "250 no_rule: "+ambiguousRoot.reason)
}

func TestAPrologueHasNotSavedEverythingYet(t *testing.T) {
	tab := symbolFileTable(t, "mac", amd64, `
STACK CFI INIT 100 100 .cfa: $rbp 16 + .ra: .cfa -8 + ^ $rbp: .cfa -16 + ^ $r12: .cfa -24 + ^ $rbx: .cfa -32 + ^
STACK CFI INIT 300 100 .cfa: $rsp 8 + .ra: .undef`)
	sample := amd64.sample(0x106, regs{"rsp": 0x8018, "rbp": 0x8020, "rbx": 1}, words{0x8010: 0xbad, 0x8018: 12, 0x8020: 0x8040, 0x8028: 0x350})
	w := Walker{Arch: amd64.Arch, WithRegisters: true}
	frames, _ := w.Walk(spaceOf(tab), sample, nil)
	want := []RegValue{{amd64.FP, 0x8040}, {amd64.SP, 0x8030}, {amd64.reg("r12"), 12}}
	if len(frames) != 2 || !slices.Equal(frames[1].Registers, want) {
		t.Errorf("got %+v", frames)
	}

	if !stepper.Step(tab, 0, sample).Uncertain {
		t.Error("a step is certain away from a call")
	}
	sample.IsReturnAddress = true
	if stepper.Step(tab, 0, sample).Uncertain {
		t.Error("a step is uncertain at a call")
	}
}

// The prologue is push rdi; sub rsp,32; mov [rsp+48],rbx; mov [rsp+56],rsi. The sample is between the two stores.
func TestAWindowsPrologueMayStoreAfterItsFrame(t *testing.T) {
	tab := symbolFileTable(t, "windows", amd64, `
STACK CFI INIT 100 100 .cfa: $rsp 48 + .ra: .cfa 8 - ^ $rdi: .cfa 16 - ^ $rbx: .cfa 0 + ^ $rsi: .cfa 8 + ^
STACK CFI INIT 300 100 .cfa: $rsp 8 + .ra: .undef`)
	sample := amd64.sample(0x10a, regs{"rsp": 0x8000, "rbx": 1, "rsi": 2, "rdi": 7}, words{0x8020: 3, 0x8028: 0x350, 0x8030: 1, 0x8038: 0xbad})
	w := Walker{Arch: amd64.Arch, WithRegisters: true}
	frames, _ := w.Walk(spaceOf(tab), sample, nil)
	want := []RegValue{{amd64.reg("rbx"), 1}, {amd64.reg("rdi"), 3}, {amd64.SP, 0x8030}}
	if len(frames) != 2 || !slices.Equal(frames[1].Registers, want) {
		t.Errorf("got %+v", frames)
	}
}
