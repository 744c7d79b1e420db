package unwind

import (
	"encoding/binary"

	"github.com/unwindd/unwindd/decoder/arch"
)

const longestCall = 8

// callEnds reports, for the architectures whose stacks can be searched, whether
// the bytes before pc end with a call.
var callEnds = map[*arch.Arch]func(code [longestCall]byte, pc uint64, space *Space) bool{
	arch.X86_64:  func(code [longestCall]byte, pc uint64, s *Space) bool { return x86CallEnds(code, pc, s, arch.X86_64) },
	arch.X86:     func(code [longestCall]byte, pc uint64, s *Space) bool { return x86CallEnds(code, pc, s, arch.X86) },
	arch.ARM64:   arm64CallEnds,
	arch.ARM:     armCallEnds,
	arch.RISCV64: riscvCallEnds,
}

func lastWord(code [longestCall]byte) uint32 { return binary.LittleEndian.Uint32(code[longestCall-4:]) }

func x86CallEnds(code [longestCall]byte, pc uint64, space *Space, a *arch.Arch) bool {
	// The byte e8 is common inside other instructions, so the target must be code too.
	if code[longestCall-5] == 0xe8 && space.find((pc+uint64(int32(lastWord(code))))&a.WordMask()) >= 0 {
		return true
	}
	for size := 2; size <= 7; size++ {
		if call := code[longestCall-size:]; call[0] == 0xff && call[1]>>3&7 == 2 && 1+x86OperandSize(call[1:]) == size {
			return true
		}
	}
	return false
}

// x86OperandSize counts a ModR/M byte and what follows it.
func x86OperandSize(operand []byte) int {
	mode, base, size := operand[0]>>6, operand[0]&7, 1
	if mode != 3 && base == 4 { // a SIB byte
		if size++; len(operand) > 1 {
			base = operand[1] & 7
		}
	}
	switch {
	case mode == 1:
		size++
	case mode == 2, mode == 0 && base == 5:
		size += 4
	}
	return size
}

func arm64CallEnds(code [longestCall]byte, pc uint64, _ *Space) bool {
	op := lastWord(code)
	return pc%4 == 0 && (op&0xfc000000 == 0x94000000 || // bl
		op&0xfffffc1f == 0xd63f0000 || // blr
		op&0xfefff800 == 0xd63f0800) // blraa and its kin
}

// armCallEnds tries both instruction sets, as the PC has lost its Thumb bit.
func armCallEnds(code [longestCall]byte, pc uint64, _ *Space) bool {
	op := lastWord(code)
	return op&0xc000f800 == 0xc000f000 || // Thumb's bl and blx
		op>>16&0xff87 == 0x4780 || // Thumb's blx to a register
		pc%4 == 0 && (op&0x0f000000 == 0x0b000000 || // bl
			op&0xfe000000 == 0xfa000000 || // blx
			op&0x0ffffff0 == 0x012fff30) // blx to a register
}

func riscvCallEnds(code [longestCall]byte, pc uint64, _ *Space) bool {
	op := lastWord(code)
	return pc%2 == 0 && (op&0xfff == 0x0ef || // jal ra
		op&0x7fff == 0x00e7 || // jalr ra
		op>>16&0xf07f == 0x9002 && op>>16 != 0x9002) // c.jalr, which is c.ebreak without a register
}
