package sigtramp

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// form is one way to write a trampoline.
type form struct {
	landingPad    string // a branch target marker, which may come before it
	first         string // an instruction that moves the stack pointer, if there is one
	code          string
	firstRules    *table.Rules
	rules         *table.Rules
	align         uint64
	bigEndianOnly bool
}

const (
	siginfoSize = 128
	// The numbers of the system calls on x86 and arm.
	sigreturn, rtSigreturn = 119, 173

	endbr64, endbr32 = "\xf3\x0f\x1e\xfa", "\xf3\x0f\x1e\xfb"
)

// The layouts are those of each architecture's asm/ucontext.h and asm/sigcontext.h.
var forms = map[*arch.Arch][]form{
	arch.X86_64:  amd64Forms(),
	arch.X86:     x86Forms(),
	arch.ARM64:   arm64Forms(),
	arch.ARM:     slices.Concat(armForms(sigreturn, 0), armForms(rtSigreturn, siginfoSize)),
	arch.RISCV64: riscv64Forms(),
	arch.PPC64LE: ppc64Forms(),
}

func amd64Forms() []form {
	const mcontext = 40
	rules := savedAt(arch.X86_64, mcontext, names("r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp pc"))
	return []form{
		{landingPad: endbr64, code: "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", rules: rules, align: 1}, // mov $15, %rax; syscall
		{landingPad: endbr64, code: "\xb8\x0f\x00\x00\x00\x0f\x05", rules: rules, align: 1},         // mov $15, %eax; syscall
	}
}

func x86Forms() []form {
	const handlerArguments, mcontext = 12, 20
	at := func(offset int64) *table.Rules {
		return savedAt(arch.X86, offset, names("gs fs es ds edi esi ebp esp ebx edx ecx eax trapno err pc"))
	}
	call := func(number uint32) string { return "\xb8" + words(number) + "\xcd\x80" } // mov $number, %eax; int $0x80
	return []form{
		{landingPad: endbr32, code: call(rtSigreturn), rules: at(handlerArguments + siginfoSize + mcontext), align: 1},
		// The old frame is the signal's number, which pop %eax drops, and a bare sigcontext.
		{landingPad: endbr32, first: "\x58", firstRules: at(4), code: call(sigreturn), rules: at(0), align: 1},
	}
}

// Instructions are little-endian on arm64 whatever the order of data.
func arm64Forms() []form {
	const mcontext, faultAddress = 176, 8
	const btiC, movX8, movW8, svc = 0xd503245f, 0xd2801168, 0x52801168, 0xd4000001 // the moves are of 139
	rules := savedAt(arch.ARM64, siginfoSize+mcontext+faultAddress, append(numbered(arch.ARM64, 0, 31), "pc"))
	return []form{
		{landingPad: words(btiC), code: words(movX8, svc), rules: rules, align: 4},
		{landingPad: words(btiC), code: words(movW8, svc), rules: rules, align: 4},
	}
}

// armForms spells "mov r7, #number; svc". Big-endian files have little-endian
// instructions too, except in the old BE32 format.
func armForms(number uint16, ucontext int64) []form {
	const mcontext, beforeR0 = 20, 12
	rules := savedAt(arch.ARM, ucontext+mcontext+beforeR0, append(numbered(arch.ARM, 0, 14), "pc"))
	n := uint32(number)
	var list []form
	for _, code := range []any{
		[]uint32{0xe3a07000 | n, 0xef000000},
		[]uint32{0xe3a07000 | n, 0xef900000 | n},  // the kernel's page, which serves the old ABI too
		[]uint16{0x2700 | number, 0xdf00},         // Thumb: movs
		[]uint16{0xf04f, 0x0700 | number, 0xdf00}, // Thumb-2: mov.w
	} {
		for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
			f := form{code: encode(order, code), rules: rules, align: 2, bigEndianOnly: order == binary.BigEndian}
			if _, wide := code.([]uint32); wide {
				f.align = 4
			}
			list = append(list, f)
		}
	}
	return list
}

func riscv64Forms() []form {
	const mcontext = 176
	const liA7, ecall = 0x08b00893, 0x00000073 // of 139
	rules := savedAt(arch.RISCV64, siginfoSize+mcontext, append(names("pc"), numbered(arch.RISCV64, 1, 31)...))
	return []form{{code: words(liA7, ecall), rules: rules, align: 2}}
}

func ppc64Forms() []form {
	const callerFrame, mcontext, gpRegs = 128, 168, 64
	const addiR1, liR0, sc = 0x38210000 | callerFrame, 0x38000000 | 172, 0x44000002
	at := func(ucontext int64) *table.Rules {
		return savedAt(arch.PPC64LE, ucontext+mcontext+gpRegs, append(numbered(arch.PPC64LE, 0, 31), names("pc msr orig_r3 ctr lr")...))
	}
	return []form{{first: words(addiR1), firstRules: at(callerFrame), code: words(liR0, sc), rules: at(0), align: 4}}
}

// savedAt returns the rules for registers saved in consecutive words, from an offset above SP.
func savedAt(a *arch.Arch, offset int64, registers []string) *table.Rules {
	rules := &table.Rules{Source: table.SourceSignal, Flags: table.Signal}
	for i, name := range registers {
		rule := table.SavedAt(a.SP, offset+int64(i*a.WordSize))
		switch r, role := a.ParseReg(name); role {
		case arch.RolePC:
			rules.RA = rule
		case arch.RoleValue:
			rules.Set(r, rule)
		case arch.RoleIgnored, arch.RoleUnknown:
		}
	}
	rules.CFA, _ = rules.Reg(a.SP)
	return rules
}

func names(list string) []string { return strings.Fields(list) }

func numbered(a *arch.Arch, first, last arch.Reg) []string {
	var list []string
	for r := first; r <= last; r++ {
		list = append(list, a.RegName(r))
	}
	return list
}

func words(values ...uint32) string { return encode(binary.LittleEndian, values) }

func encode(order binary.ByteOrder, numbers any) string {
	data, _ := binary.Append(nil, order, numbers) // which fails only for other types
	return string(data)
}
