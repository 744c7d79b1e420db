package capture

import (
	"fmt"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/unwind"
)

// Thread is a thread and its general registers.
type Thread struct {
	ID        uint32
	Crashed   bool
	PC        uint64
	Registers []unwind.RegValue
}

// linuxRegisters is each architecture's elf_gregset_t, as far as it is of use.
// Core files and ptrace share it. "-" is a word to pass over.
var linuxRegisters = map[*arch.Arch]string{
	arch.X86_64:  "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi - pc - - rsp",
	arch.X86:     "ebx ecx edx esi edi ebp eax - - - - - pc - - esp",
	arch.ARM64:   numbered("x", 0, 30) + "sp pc",
	arch.ARM:     numbered("r", 0, 12) + "sp lr pc",
	arch.RISCV64: "pc " + numbered("x", 1, 31),
	arch.PPC64LE: numbered("r", 0, 31) + "pc - - ctr lr",
	arch.S390X:   "- pc " + numbered("r", 0, 15),
}

func numbered(prefix string, first, last int) (names string) {
	for n := first; n <= last; n++ {
		names += fmt.Sprintf("%s%d ", prefix, n)
	}
	return names
}

// readRegisters reads a word for each name in layout.
func (t *Thread) readRegisters(a *arch.Arch, layout string, c *cursor.Cursor) {
	for name := range strings.FieldsSeq(layout) {
		value := c.Uint(a.WordSize)
		switch reg, role := a.ParseReg(name); role {
		case arch.RolePC:
			t.PC = value
		case arch.RoleValue:
			t.Registers = append(t.Registers, unwind.RegValue{Reg: reg, Value: value})
		}
	}
}
