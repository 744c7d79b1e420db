//go:build linux && amd64

package trace

import (
	"bytes"
	"encoding/binary"
)

// kind is all that the recorder asks of an instruction. Where it leads is
// learnt by running it.
type kind uint8

const (
	plain kind = iota
	call
	indirectJump // returns are among these
	systemCall
	storeExclusive // arm64 only
	loadReserved   // ppc64le only
)

type instruction struct {
	kind kind
	size uint64 // on x86, known for system calls only
	bits uint32 // of a storeExclusive
}

// longestInstruction is that of x86, rounded up.
const longestInstruction = 16

const x86Prefixes = "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"

func skipPrefixes(code []byte) []byte {
	for len(code) > 8 && bytes.IndexByte([]byte(x86Prefixes), code[0]) >= 0 {
		code = code[1:]
	}
	return code
}

func classifyAMD64(code []byte, _ bool) instruction {
	if code = skipPrefixes(code); code[0]&0xf0 == 0x40 { // REX
		code = code[1:]
	}
	return classifyX86(code, false)
}

func classifyX86(code []byte, _ bool) instruction {
	code = skipPrefixes(code)
	switch op, extension := code[0], code[1]>>3&7; {
	case bytes.HasPrefix(code, []byte{0xe8, 0, 0, 0, 0}) && code[5]&0xf8 == 0x58:
		return instruction{} // a call to a pop only reads the PC
	case op == 0xe8, op == 0xff && extension == 2:
		return instruction{kind: call}
	case op == 0xc2, op == 0xc3, op == 0xff && extension == 4:
		return instruction{kind: indirectJump}
	case op == 0xcd && code[1] == 0x80, op == 0x0f && code[1] == 0x05:
		return instruction{kind: systemCall, size: 2}
	}
	return instruction{}
}

// encoding is the instructions whose bits under mask are value.
type encoding struct {
	mask, value uint32
	kind        kind
}

// match takes the first encoding that fits.
func match(encodings []encoding, bits uint32, size uint64) instruction {
	for _, e := range encodings {
		if bits&e.mask == e.value {
			return instruction{e.kind, size, bits}
		}
	}
	return instruction{size: size}
}

var (
	a64 = []encoding{
		{0xfc000000, 0x94000000, call},           // bl
		{0xfeff0000, 0xd63f0000, call},           // blr, blraa
		{0xfe9f0000, 0xd61f0000, indirectJump},   // br, ret
		{0xffe0001f, 0xd4000001, systemCall},     // svc
		{0x3fe00000, 0x08000000, storeExclusive}, // stxr, stlxr
	}
	a32 = []encoding{
		{0xfe000000, 0xfa000000, call},         // blx label
		{0xf0000000, 0xf0000000, plain},        // the rest of the unconditional space
		{0x0f000000, 0x0b000000, call},         // bl
		{0x0ffffff0, 0x012fff30, call},         // blx register
		{0x0ffffff0, 0x012fff10, indirectJump}, // bx
		{0x0ffffff0, 0x01a0f000, indirectJump}, // mov pc
		{0x0e108000, 0x08108000, indirectJump}, // ldm with pc
		{0x0c50f000, 0x0410f000, indirectJump}, // ldr pc
		{0x0f000000, 0x0f000000, systemCall},   // svc
	}
	t16 = []encoding{
		{0xff87, 0x4780, call},         // blx register
		{0xff87, 0x4700, indirectJump}, // bx
		{0xff87, 0x4687, indirectJump}, // mov pc
		{0xff00, 0xbd00, indirectJump}, // pop with pc
		{0xff00, 0xdf00, systemCall},   // svc
	}
	t32 = []encoding{ // the first halfword is the upper one
		{0xf800c000, 0xf000c000, call},         // bl, blx label
		{0xffd08000, 0xe8908000, indirectJump}, // ldm with pc
		{0xff70f000, 0xf850f000, indirectJump}, // ldr pc
	}
	rv16 = []encoding{
		{0xffff, 0x9002, plain},        // c.ebreak
		{0xf07f, 0x9002, call},         // c.jalr
		{0xf07f, 0x8002, indirectJump}, // c.jr
	}
	rv32 = []encoding{
		{0x00000fff, 0x000000ef, call},         // jal ra
		{0x00007fff, 0x000000e7, call},         // jalr ra
		{0x0000707f, 0x00000067, indirectJump}, // any other jalr
		{0xffffffff, 0x00000073, systemCall},   // ecall
	}
	ppc64 = []encoding{
		{0xffffffff, 0x429f0005, plain},        // bcl to the next instruction, which only reads the PC
		{0xfc000003, 0x48000001, call},         // bl
		{0xffffffff, 0x4e800421, call},         // bctrl
		{0xfc0007ff, 0x4c000020, indirectJump}, // bclr
		{0xfc0007ff, 0x4c000420, indirectJump}, // bcctr
		{0xfc000000, 0x44000000, systemCall},   // sc, scv
		{0xfc0007fe, 0x7c000028, loadReserved}, // lwarx
		{0xfc0007fe, 0x7c0000a8, loadReserved}, // ldarx
	}
	s390x = []encoding{ // the first halfword
		{0xffff, 0xc0e5, call},         // brasl %r14
		{0xfff0, 0x0de0, call},         // basr %r14
		{0xfff0, 0x07f0, indirectJump}, // br
		{0xff00, 0x0a00, systemCall},   // svc
	}
)

func classifyARM64(code []byte, _ bool) instruction {
	return match(a64, binary.LittleEndian.Uint32(code), 4)
}

func classifyARM(code []byte, thumb bool) instruction {
	bits := binary.LittleEndian.Uint32(code)
	switch first := bits & 0xffff; {
	case !thumb:
		return match(a32, bits, 4)
	case first < 0xe800:
		return match(t16, first, 2)
	default:
		return match(t32, first<<16|bits>>16, 4)
	}
}

func classifyRISCV(code []byte, _ bool) instruction {
	bits := binary.LittleEndian.Uint32(code)
	if bits&3 != 3 {
		return match(rv16, bits&0xffff, 2)
	}
	return match(rv32, bits, 4)
}

func classifyPPC64(code []byte, _ bool) instruction {
	return match(ppc64, binary.LittleEndian.Uint32(code), 4)
}

func classifyS390X(code []byte, _ bool) instruction {
	return match(s390x, uint32(binary.BigEndian.Uint16(code)), [4]uint64{2, 4, 4, 6}[code[0]>>6])
}
