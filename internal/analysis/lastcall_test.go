package analysis

import (
	"testing"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

func TestRulesAtALastCall(t *testing.T) {
	const (
		x86Call   = "\x90\x90\x48\x83\xec\x08\xff\xd1" // sub $8,%rsp; call *%rcx
		arm64Call = "\xfd\x03\x00\x91\x60\x00\x3f\xd6" // mov x29, sp; blr x3
		arm64Ret  = "\xc0\x03\x5f\xd6"
	)
	for _, c := range []struct {
		name    string
		arch    *arch.Arch
		code    string
		cfa, fp int64 // 0 for no rules, and for a frame pointer that is not saved
	}{
		{"add, ret", arch.X86_64, x86Call + "\x48\x83\xc4\x08\xc3", 16, 0},
		{"add, pop rbp, ret", arch.X86_64, x86Call + "\x48\x83\xc4\x10\x5d\xc3", 32, -16},
		{"leave, ret", arch.X86_64, x86Call + "\xc9\xc3", 0, 0},
		{"ret $8", arch.X86_64, x86Call + "\xc2\x08\x00", 0, 0},
		{"no call", arch.X86_64, "\x90\x90\x90\x90\x90\x90\x90\x90\xc3", 0, 0},
		{"ldp, ret", arch.ARM64, arm64Call + "\xfd\x7b\xc1\xa8" + arm64Ret, 16, -16},
		{"ret alone", arch.ARM64, arm64Call + arm64Ret, 0, 0},
	} {
		rules := RulesAtLastCall(c.arch, []byte(c.code), 0x1000)
		if rules == nil && c.cfa == 0 {
			continue
		}
		if rules == nil {
			t.Errorf("%s has no rules", c.name)
			continue
		}
		if fp, _ := rules.Reg(c.arch.FP); rules.CFA != table.ValueOf(c.arch.SP, c.cfa) || rules.RA != table.SavedAt(arch.CFA, -8) || fp.Offset != c.fp {
			t.Errorf("%s has %+v", c.name, rules)
		}
	}
}
