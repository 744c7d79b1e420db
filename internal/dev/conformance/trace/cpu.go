//go:build linux && amd64

package trace

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// cpu is what the recorder needs to know of an architecture.
type cpu struct {
	name string
	word int
	// registers starts the GDB stub's register packet, in order. The PC follows.
	registers []string
	sp        string
	link      string // empty if a call pushes the return address
	saved     []string
	classify  func(code []byte, thumb bool) instruction
	// arrange makes that so of a packet that has another order. It may be nil.
	arrange     func(packet []byte) []byte
	isBigEndian bool

	qemu    []string // the emulator and its options; none for the host's architecture
	sysroot string
	// A system call is rt_sigaction if syscallNumber holds sigaction. Its second
	// argument then points to the handler's address.
	sigaction                     uint64
	syscallNumber, secondArgument string
}

var cpus = map[elf.Machine]*cpu{
	elf.EM_X86_64: {
		name: "x86_64", word: 8, sp: "rsp", classify: classifyAMD64,
		registers: append(strings.Fields("rax rbx rcx rdx rsi rdi rbp rsp"), numbered("r", 8, 15)...),
		saved:     append(strings.Fields("rbx rbp"), numbered("r", 12, 15)...),
	},
	elf.EM_386: {
		name: "x86", word: 4, sp: "esp", classify: classifyX86,
		registers: strings.Fields("eax ecx edx ebx esp ebp esi edi"),
		saved:     strings.Fields("ebx ebp esi edi"),
		qemu:      []string{"qemu-i386"}, sysroot: "/usr/i686-linux-gnu",
		sigaction: 174, syscallNumber: "eax", secondArgument: "ecx",
	},
	elf.EM_AARCH64: {
		name: "arm64", word: 8, sp: "sp", link: "x30", classify: classifyARM64,
		registers: append(numbered("x", 0, 30), "sp"),
		saved:     numbered("x", 19, 29),
		// This model signs no return addresses.
		qemu: []string{"qemu-aarch64", "-cpu", "cortex-a72"}, sysroot: "/usr/aarch64-linux-gnu",
		sigaction: 134, syscallNumber: "x8", secondArgument: "x1",
	},
	elf.EM_ARM: {
		name: "arm", word: 4, sp: "sp", link: "lr", classify: classifyARM,
		registers: append(numbered("r", 0, 12), "sp", "lr"),
		saved:     numbered("r", 4, 11),
		qemu:      []string{"qemu-arm"}, sysroot: "/usr/arm-linux-gnueabihf",
		sigaction: 174, syscallNumber: "r7", secondArgument: "r1",
	},
	elf.EM_RISCV: {
		name: "riscv64", word: 8, sp: "sp", link: "ra", classify: classifyRISCV,
		registers: slices.Concat(strings.Fields("zero ra sp gp tp t0 t1 t2 s0 s1"),
			numbered("a", 0, 7), numbered("s", 2, 11), numbered("t", 3, 6)),
		saved: numbered("s", 0, 11),
		qemu:  []string{"qemu-riscv64"}, sysroot: "/usr/riscv64-linux-gnu",
		sigaction: 134, syscallNumber: "a7", secondArgument: "a1",
	},
	elf.EM_PPC64: {
		name: "ppc64le", word: 8, sp: "r1", link: "lr", classify: classifyPPC64, arrange: arrangePPC64,
		registers: append(numbered("r", 0, 31), "lr"),
		saved:     numbered("r", 14, 31),
		qemu:      []string{"qemu-ppc64le"}, sysroot: "/usr/powerpc64le-linux-gnu",
		sigaction: 173, syscallNumber: "r0", secondArgument: "r4",
	},
	elf.EM_S390: {
		name: "s390x", word: 8, sp: "r15", link: "r14", classify: classifyS390X, arrange: arrangeS390X, isBigEndian: true,
		registers: numbered("r", 0, 15),
		saved:     numbered("r", 6, 13),
		qemu:      []string{"qemu-s390x"}, sysroot: "/usr/s390x-linux-gnu",
		sigaction: 174, syscallNumber: "r1", secondArgument: "r3",
	},
}

// The packet has r0 to r31, the PC, msr, cr of 4 bytes, and lr.
func arrangePPC64(packet []byte) []byte {
	const bank = 32 * 8
	return slices.Concat(packet[:bank], packet[bank+20:][:8], packet[bank:][:8])
}

// The packet has the PSW's mask, the PC, and r0 to r15.
func arrangeS390X(packet []byte) []byte { return slices.Concat(packet[16:16+16*8], packet[8:16]) }

func numbered(prefix string, first, last int) []string {
	var names []string
	for n := first; n <= last; n++ {
		names = append(names, fmt.Sprint(prefix, n))
	}
	return names
}

// state is a stopped program.
type state struct {
	pc, sp    uint64
	registers []uint64
	thumb     bool
	signal    int // about to be delivered, in the stepper's own numbering
}

func (c *cpu) register(s state, name string) uint64 {
	return s.registers[slices.Index(c.registers, name)]
}

// number reads a word.
func (c *cpu) number(b []byte) uint64 {
	if c.isBigEndian {
		return binary.BigEndian.Uint64(b)
	}
	var n uint64
	for i, part := range b[:c.word] {
		n |= uint64(part) << (8 * i)
	}
	return n
}

// codeAddress drops the Thumb bit.
func (c *cpu) codeAddress(address uint64) uint64 {
	if c.name == "arm" {
		return address &^ 1
	}
	return address
}
