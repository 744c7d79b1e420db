package table

import (
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder/arch"
)

func TestText(t *testing.T) {
	const rbx, rsp, x30, sp = 3, 7, 30, 31
	pushed := SavedAt(arch.CFA, -8)
	for _, c := range []struct {
		arch       *arch.Arch
		start, end uint64
		rules      Rules
		want       string
	}{
		{arch.X86_64, 0x26000, 0x26006, Rules{SourceEHFrame, 0, ValueOf(rsp, 16), pushed, nil},
			"0x26000-0x26006 eh_frame cfa=rsp+16 ra=[cfa-8]"},
		{arch.X86_64, 0x26010, 0x26360, Rules{SourceEHFrame, 0, Rule{Kind: PLT, Offset: 11}, pushed, nil},
			"0x26010-0x26360 eh_frame cfa=plt(11) ra=[cfa-8]"},
		{arch.X86_64, 0x3c04f, 0x3c059,
			Rules{SourceEHFrame, Signal, SavedAt(rsp, 160), SavedAt(rsp, 168), []RegRule{{rbx, SavedAt(rsp, 128)}, {rsp, SavedAt(rsp, 160)}}},
			"0x3c04f-0x3c059 eh_frame cfa=[rsp+160] ra=[rsp+168] rbx=[rsp+128] rsp=[rsp+160] signal"},
		{arch.ARM64, 0x27400, 0x27404, Rules{SourceEHFrame, 0, ValueOf(sp, 0), ValueOf(x30, 0), nil},
			"0x27400-0x27404 eh_frame cfa=sp ra=x30"},
		{arch.X86_64, 0, 1,
			Rules{SourceDebugFrame, SignedRA | OthersUnknown | StackSwitch, Rule{Kind: ValueExpr, Expr: "\x77\x08\x79\x00\x22"}, Rule{},
				[]RegRule{{rbx, ValueOf(arch.CFA, -4)}, {999, Rule{Kind: MemoryExpr, Expr: "\x31"}}}},
			"0x0-0x1 debug_frame cfa=expr(rsp+8,r9,plus) ra=undefined rbx=cfa-4 reg999=[expr(1)] signed_ra others_unknown stack_switch"},
		{arch.RISCV64, 2, 4, Rules{SourceEHFrame, 0, ValueOf(2, 16), ValueOf(5, 0), []RegRule{{1, pushed}}},
			"0x2-0x4 eh_frame cfa=sp+16 ra=t0 x1=[cfa-8]"},
	} {
		if got := string((Row{c.start, c.end, &c.rules}).AppendText(nil, c.arch)); got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

func TestParseSource(t *testing.T) {
	for s := SourceEHFrame; s <= SourceScan; s++ {
		name := s.String()
		for _, spelling := range []string{name, " ." + name, "SOURCE_" + strings.ToUpper(name), strings.ReplaceAll(name, "_", "-")} {
			if got, err := ParseSource(spelling); (err == nil) != (s < SourceSample) || err == nil && got != s {
				t.Errorf("%q: got %v, %v", spelling, got, err)
			}
		}
	}
}
