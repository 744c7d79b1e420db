package export

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
)

func pack(t *testing.T, a *arch.Arch, rows ...table.Row) *table.Table {
	t.Helper()
	var b builder.Builder
	for _, row := range rows {
		row.Source = table.SourceEHFrame
		b.Add(row.Start, row.End, b.Intern(row.Rules))
	}
	packed, err := b.Pack(table.Image{Arch: a})
	if err != nil {
		t.Fatal(err)
	}
	return packed
}

func row(start, end uint64, flags table.Flags, cfa, ra table.Rule, regs ...table.RegRule) table.Row {
	return table.Row{Start: start, End: end, Rules: &table.Rules{Flags: flags, CFA: cfa, RA: ra, Regs: regs}}
}

func saved(r arch.Reg, offset int64) table.RegRule {
	return table.RegRule{Reg: r, Rule: table.SavedAt(arch.CFA, offset)}
}

// The expected bytes are laid out by hand from docs/bpf.md.
func TestBPFBytes(t *testing.T) {
	x, a := arch.X86_64, arch.ARM64
	const rbx, r10 = 3, 10
	pushed := table.SavedAt(arch.CFA, -8)
	for name, c := range map[string]struct {
		table *table.Table
		want  string
	}{
		"x86_64": {pack(t, x,
			row(0x401000, 0x401020, 0, table.Rule{Kind: table.PLT, Offset: 11}, pushed),
			row(0x401030, 0x401031, 0, table.ValueOf(x.SP, 0x12340), pushed),
			row(0x401031, 0x401034, 0, table.ValueOf(x.SP, 0x12340), pushed, saved(rbx, -16)),
			row(0x401034, 0x401040, 0, table.ValueOf(x.FP, 16), pushed, saved(x.FP, -16)),
			row(0x401040, 0x401041, 0, table.ValueOf(x.SP, 8), pushed, saved(x.FP, -16)),
			row(0x401041, 0x401050, table.OthersUnknown, table.ValueOf(x.SP, 8), pushed),
			row(0x401050, 0x401060, 0, table.ValueOf(r10, 0), pushed),
			row(0x401060, 0x401070, table.Signal, table.ValueOf(x.SP, 8), pushed),
			row(0x401070, 0x401080, table.StackSwitch, table.ValueOf(x.SP, 8), table.Rule{}),
			row(0x401080, 0x401090, 0, table.ValueOf(x.SP, 8), table.Rule{}),
		), `554e57494e444250 0100 3e00 10000000 0900000000000000 0010400000000000
			00000000 0b000000 f8ff 0000 05 02 01 00
			20000000 00000000 0000 0000 00 00 00 00
			30000000 40230100 f8ff 0000 03 02 01 00
			34000000 10000000 f8ff f0ff 04 02 02 00
			40000000 08000000 f8ff 0000 03 02 01 00
			41000000 08000000 f8ff 0000 03 02 00 00
			50000000 00000000 0000 0000 02 00 00 00
			80000000 00000000 0000 0000 01 00 00 00
			90000000 00000000 0000 0000 00 00 00 00`},
		"arm64": {pack(t, a,
			row(0, 4, 0, table.ValueOf(a.SP, 0), table.ValueOf(a.Link, 0)),
			row(4, 8, table.SignedRA, table.ValueOf(a.SP, 32), table.SavedAt(arch.CFA, -24), saved(a.FP, -32)),
			row(8, 12, 0, table.ValueOf(a.SP, 70000), table.SavedAt(arch.CFA, -69992)),
		), `554e57494e444250 0100 b700 10000000 0400000000000000 0000000000000000
			00000000 00000000 0000 0000 03 01 01 00
			04000000 20000000 e8ff e0ff 03 02 02 00
			08000000 00000000 0000 0000 02 00 00 00
			0c000000 00000000 0000 0000 00 00 00 00`},
		"no rows": {pack(t, x), `554e57494e444250 0100 3e00 10000000 0000000000000000 0000000000000000`},
	} {
		got, err := BPF(c.table)
		if want := strings.Join(strings.Fields(c.want), ""); err != nil || hex.EncodeToString(got) != want {
			t.Errorf("%s: %v\n got %x\nwant %s", name, err, got, want)
		}
	}
}

func TestBPFRefusals(t *testing.T) {
	entry := func(start uint64) table.Row {
		return row(start, start+1, 0, table.ValueOf(arch.X86_64.SP, 8), table.SavedAt(arch.CFA, -8))
	}
	for want, refused := range map[string]*table.Table{
		"this binary is riscv64":      pack(t, arch.RISCV64),
		"rows at 0x1 and 0x100000001": pack(t, arch.X86_64, entry(1), entry(1<<32)),
	} {
		if _, err := BPF(refused); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The offsets are those of rsp, rip and rbp in Linux's ucontext_t.
func TestTheRecorderCrossesSignalFrames(t *testing.T) {
	x := arch.X86_64
	fp := table.RegRule{Reg: x.FP, Rule: table.SavedAt(x.SP, 120)}
	signal := row(0x10, 0x20, table.Signal, table.SavedAt(x.SP, 160), table.SavedAt(x.SP, 168), fp)
	withoutFP := row(0x20, 0x30, table.Signal, table.SavedAt(x.SP, 160), table.SavedAt(x.SP, 168))
	packed := pack(t, x, signal, withoutFP)
	for address, want := range map[uint64]string{0x10: "a0000000 a800 7800 06 00 00 00", 0x20: "00000000 0000 0000 02 00 00 00"} {
		if got := ForRecorder(packed, packed.RulesAt(address)); hex.EncodeToString(got[:]) != strings.ReplaceAll(want, " ", "") {
			t.Errorf("at %#x: got %x, want %s", address, got, want)
		}
	}
}
