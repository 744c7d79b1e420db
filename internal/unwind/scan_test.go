package unwind

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

func TestScan(t *testing.T) {
	const root, plain, framed = "cfa=sp ra=undefined", "cfa=sp+16 ra=[cfa-8]", "cfa=fp+16 ra=[cfa-8] fp=[cfa-16]"
	const noFile = "no_rule: the last frame is in code that has no file"
	const jit, missing = 0x5010, 0x6010
	type rows []string
	for _, c := range []struct {
		name  string
		on    target
		rows  rows
		pc    uint64
		regs  regs
		stack words
		want  string
	}{
		{"a call of NULL keeps its caller", amd64, rows{framed, root}, 0xa000, regs{"sp": 0x8000, "fp": 0x8010}, words{0x8000: 0x110, 0x8018: 0x210},
			"a000 110?? 210 root:"},
		{"a call of NULL", arm64, rows{framed, root}, 0xa000, regs{"sp": 0x8000, "fp": 0x8000, "lr": 0x110}, words{0x8008: 0x210}, "a000 110?? 210 root:"},
		{"a call of NULL", s390x, rows{root}, 0xa000, regs{"sp": 0x8000, "lr": 0x110}, words{}, "a000 110?? root:"},
		{"a call into data", x86, rows{root}, 0x3000, regs{"sp": 0x8000, "fp": 0x8010}, words{0x8000: 0x110, 0x8014: 0x120}, "3000 110?? root:"},
		{"a call of NULL under a handler", amd64, rows{"cfa=sp+8 ra=[cfa-8] signal", root}, 0x110, regs{"sp": 0x8000}, words{0x8000: 0xa000, 0x8008: 0x210},
			"110 a000 210?? root:"},
		{"a return to nowhere", amd64, rows{plain, root}, 0x110, regs{"sp": 0x8000}, words{0x8008: 0xa000, 0x8040: 0x210}, "110 a000 210?? root:"},
		{"the frame pointer comes first", amd64, rows{root}, jit, regs{"sp": 0x8000, "fp": 0x8010}, words{0x8000: 0x120, 0x8018: 0x110}, "5010 110? root:"},
		{"unless it leads to no code", amd64, rows{root}, jit, regs{"sp": 0x8000, "fp": 0x8010}, words{0x8018: 0xa000, 0x8028: 0x110}, "5010 110?? root:"},
		{"a leaf", riscv64, rows{root}, jit, regs{"sp": 0x8000, "ra": 0x110}, words{0x8008: 0x120}, "5010 110?? root:"},
		{"data is passed over", amd64, rows{root}, jit, regs{"sp": 0x8000}, words{0x8008: 0x3000, 0x8010: 0x8000, 0x8018: 0x110}, "5010 110?? root:"},
		{"so is a function's address", amd64, rows{root, "cfa=sp+8 ra=[cfa-8]"}, jit, regs{"sp": 0x8000}, words{0x8008: 0x200, 0x8018: 0x110}, "5010 110?? root:"},
		{"and a stale address that leads nowhere", amd64, rows{plain, root}, jit, regs{"sp": 0x8000}, words{0x8008: 0x110, 0x8040: 0x120, 0x8050: 0x210},
			"5010 120?? 210 root:"},
		{"the saved frame pointer is found", amd64, rows{framed, root}, jit, regs{"sp": 0x8000}, words{0x8010: 0x8100, 0x8018: 0x110, 0x8108: 0x210},
			"5010 110?? 210 root:"},
		{"but no other", amd64, rows{framed, root}, jit, regs{"sp": 0x8000}, words{0x8010: 0x8100, 0x8018: 0x110}, "5010 110?? register: needs the register rbp"},
		{"a record mends SP", arm64, rows{"cfa=sp+48 ra=[cfa-40] x29=[cfa-48]", root}, jit, regs{"sp": 0x8000},
			words{0x8010: 0x8060, 0x8018: 0x110, 0x8068: 0x210}, "5010 110?? 210 root:"},
		{"with none, the scan goes on", arm64, rows{plain, root}, jit, regs{"sp": 0x8000}, words{0x8018: 0x110, 0x8028: 0xbad0, 0x8068: 0x210},
			"5010 110?? 210?? root:"},
		{"Thumb", arm, rows{root}, jit, regs{"sp": 0x8000}, words{0x8004: 0x111}, "5010 110?? root:"},
		{"into a missing binary", amd64, nil, jit, regs{"sp": 0x8000}, words{0x8008: missing}, "5010 6010?? binary: needs the binary bb: upload it"},
		{"the end of a chain is believed", x86, rows{root}, jit, regs{"sp": 0x8000, "fp": 0x8020}, words{0x8010: 0x110}, "5010 " + noFile},
		{"nothing to find", amd64, rows{root}, jit, regs{"sp": 0x8000}, words{}, "5010 " + noFile},
	} {
		t.Run(c.on.Name+"/"+c.name, func(t *testing.T) {
			space := spaceOf(c.on.table(t, c.rows...), Mapping{Start: 0x5000, End: 0x6000}, Mapping{Start: 0x6000, End: 0x7000, BuildID: "bb"})
			expect(t, walk(t, &Walker{Arch: c.on.Arch, Guess: GuessScan}, space, c.on.sample(c.pc, c.regs, c.stack)), c.want)
		})
	}
}

func TestScanReadsMemoryAndTablesOnDemand(t *testing.T) {
	tab, space := amd64.table(t, "cfa=sp ra=undefined"), &Space{}
	space.Map(Mapping{End: 0x4000, Placement: ByBias, BuildID: "aa"})
	s := amd64.sample(0xa000, regs{"sp": 0x8000}, words{0x8008: 0x120, 0x8010: 0x110})
	held := machine{memory: append(s.Memory, Region{0x100, make([]byte, 0x100)})}
	copy(held.memory[1].Data[0x10-2:], "\xff\xd0") // call *%rax
	s.Memory, s.Read = nil, held.readBytes
	w := &Walker{Arch: amd64.Arch, Guess: GuessScan, Prepare: func(m *Mapping) { space.SetTable(m, tab) }}
	frames, outcome := w.Walk(space, s, nil)
	if len(frames) != 2 || frames[1].PC != 0x110 || frames[1].Source != table.SourceScan || outcome.Stop != StopRoot {
		t.Errorf("got %+v, %v", frames, outcome)
	}
}

// The bytes are llvm-mc's.
func TestCallEnds(t *testing.T) {
	space := &Space{}
	space.Map(Mapping{Start: 0x1000, End: 0x2000})
	space.settle()
	for _, c := range []struct {
		on            *arch.Arch
		calls, others string
	}{
		{arch.X86_64,
			// near, *%rax, *%r11, *(%rax), *8(%rax), *(%rsp), *8(%rsp), *256(%rax), *16(%rip), *16(,%rax,8), *256(%rsp)
			"e810000000 ffd0 41ffd3 ff10 ff5008 ff1424 ff542408 ff9000010000 ff1510000000 ff14c510000000 ff942400010000",
			// to no mapping, jmp, jmp *%rax, ret, and calls that are cut short or followed by more
			"e800001000 e910000000 ffe0 c3 ff50 ff14 ffd090"},
		{arch.ARM64, "04000094 00013fd6 01083fd7 1f083fd6", "04000014 00011fd6 c0035fd6"},                  // bl, blr, blraa, blraaz; b, br, ret
		{arch.ARM, "040000eb 040000fa 33ff2fe1 00f008f8 00f008e8 9847", "040000ea 1eff2fe1 00f008b8 7047"}, // bl, blx, blx r3 and Thumb's; b, bx lr
		{arch.RISCV64, "ef000001 e7800700 8297", "6f000001 67800000 8280 0290"},                            // jal, jalr, c.jalr; j, ret, c.ret, c.ebreak
	} {
		for want, list := range map[bool]string{true: c.calls, false: c.others} {
			for text := range strings.FieldsSeq(list) {
				var code [longestCall]byte
				instruction, _ := hex.DecodeString(text)
				copy(code[longestCall-len(instruction):], instruction)
				if callEnds[c.on](code, 0x1800, space) != want {
					t.Errorf("%v %s: want %v", c.on, text, want)
				}
			}
		}
	}
}
