package lift

import (
	"encoding/binary"
	"slices"
)

// Glance is what tables tell of an x86 instruction, in a small part of the time that lifting takes.
// It may pass an invalid encoding, and overlook an implicit write to a scratch register.
type Glance struct {
	Kind GlanceKind
	Len  uint8
	// Uses has an X86Set of the registers that may be written or stored. Above BaseShift, it has that of a memory operand's base.
	Uses uint32
	// Offset is that operand's displacement, or the distance from the instruction's end to its target.
	Offset int32
}

// BaseShift parts the two sets in Glance.Uses.
const BaseShift = 16

// Detail is how much of a Glance is wanted.
type Detail bool

const (
	// FlowOnly leaves out Uses, and an operand's Offset.
	FlowOnly Detail = false
	// WithOperands is all of it.
	WithOperands Detail = true
)

// GlanceKind is what an instruction does.
type GlanceKind uint8

const (
	// Unread must be lifted, and the rest of its Glance says nothing.
	Unread GlanceKind = iota
	// Computes goes on to the next instruction.
	Computes
	// TakesAddress does too, and puts an address that is relative to its own in a register.
	TakesAddress
	// Idles may be padding.
	Idles
	// CallsPointer is an indirect call.
	CallsPointer
	// Calls is a direct call.
	Calls
	// Jumps is a direct jump.
	Jumps
	// Branches is a conditional one.
	Branches

	x86Prefix
	x86Special // the opcode alone does not tell
)

// X86Set renumbers a set of x86-64's registers, from DWARF's order to that of instructions.
func X86Set(regs uint32) uint16 { return uint16(regs&^0xff) | uint16(x86Encodings[byte(regs)]) }

var x86Encodings = func() (sets [256]byte) {
	for set := range sets {
		for r, number := range [8]int{ax, dx, cx, bx, si, di, bp, sp} {
			sets[set] |= byte(set >> r & 1 << number)
		}
	}
	return sets
}()

// x86Form is what GlanceX86 needs to know of an opcode.
type x86Form struct {
	kind      GlanceKind
	immediate uint8 // its size
	// These are masks, all ones for yes.
	hasModRM                   uint8
	usesReg, usesRM, usesInOps uint16 // the registers in ModRM's two fields, and in the opcode
	uses                       uint16 // whatever those are
	// highBytes has the numbers that may stand for the second byte of another register, such as bh.
	highBytes uint16
}

const x86Escaped = 0x100 // is added to an opcode that follows 0f

var x86Forms = func() (forms [2 * x86Escaped]x86Form) {
	const yes = 0xffff
	set := func(form x86Form, immediate uint8, opcodes ...int) {
		form.immediate = immediate
		for _, opcode := range opcodes {
			forms[opcode] = form
		}
	}
	span := func(first, last int) (opcodes []int) {
		for opcode := first; opcode <= last; opcode++ {
			opcodes = append(opcodes, opcode)
		}
		return opcodes
	}
	var (
		bare   = x86Form{kind: Computes}
		reads  = x86Form{kind: Computes, hasModRM: 0xff}
		toReg  = x86Form{kind: Computes, hasModRM: 0xff, usesReg: yes}
		toRM   = x86Form{kind: Computes, hasModRM: 0xff, usesRM: yes}
		toBoth = x86Form{kind: Computes, hasModRM: 0xff, usesReg: yes, usesRM: yes}
		inOps  = x86Form{kind: Computes, usesInOps: yes}
	)
	for alu := 0x00; alu <= 0x38; alu += 8 {
		set(toRM, 0, alu, alu+1)
		set(toReg, 0, alu+2, alu+3)
		set(bare, 1, alu+4)
		set(bare, 4, alu+5)
	}
	set(reads, 0, 0x38, 0x39, 0x3a, 0x3b, 0x84, 0x85) // cmp and test
	set(toReg, 0, 0x8a, 0x8b, 0x8d)
	set(toReg, 4, 0x69)
	set(toReg, 1, 0x6b)
	set(toRM, 0, 0x88, 0xd0, 0xd1, 0xd2, 0xd3, 0xfe)
	set(toRM, 1, 0x80, 0x83, 0xc0, 0xc1, 0xc6)
	set(toRM, 4, 0x81, 0xc7)
	set(toBoth, 0, 0x63, 0x86, 0x87, 0x89)
	set(bare, 0, 0x98, 0x99)
	set(bare, 1, 0xa8)
	set(bare, 4, 0xa9)
	set(x86Form{kind: Computes, usesInOps: yes, uses: 1 << sp}, 0, span(0x50, 0x5f)...) // push and pop
	set(inOps, 1, span(0xb0, 0xb7)...)
	set(inOps, 4, span(0xb8, 0xbf)...)
	set(reads, 0, span(0xd8, 0xde)...) // x87
	set(x86Form{kind: Calls}, 4, 0xe8)
	set(x86Form{kind: Jumps}, 1, 0xeb)
	set(x86Form{kind: Jumps}, 4, 0xe9)
	set(x86Form{kind: Branches}, 1, span(0x70, 0x7f)...)
	set(x86Form{kind: Branches}, 4, span(0x180, 0x18f)...)
	set(x86Form{kind: Idles}, 0, 0x90)
	set(x86Form{kind: Idles, hasModRM: 0xff}, 0, 0x11f)
	set(x86Form{kind: x86Prefix}, 0, 0x2e, 0x3e, 0x64, 0x65, 0x66, 0xf0, 0xf2, 0xf3)
	set(x86Form{kind: x86Special}, 0, 0x62, 0xc4, 0xc5, 0xf6, 0xf7, 0xff)

	// Vector instructions write no general register, but for those that are set after them.
	for _, vectors := range [][]int{span(0x110, 0x118), span(0x128, 0x12f), span(0x151, 0x176), span(0x1d1, 0x1fe), {0x17c, 0x17d, 0x17f}} {
		set(reads, 0, vectors...)
	}
	set(reads, 1, 0x170, 0x171, 0x172, 0x173, 0x1c2, 0x1c4, 0x1c6)
	set(toReg, 0, 0x12c, 0x12d, 0x150, 0x1d7, 0x1af, 0x1b6, 0x1b7, 0x1b8, 0x1bc, 0x1bd, 0x1be, 0x1bf)
	set(toReg, 0, span(0x140, 0x14f)...)
	set(toReg, 1, 0x1c5)
	set(toRM, 0, append(span(0x190, 0x19f), 0x17e, 0x1a3, 0x1a5, 0x1ab, 0x1ad, 0x1b0, 0x1b1, 0x1b3, 0x1bb)...)
	set(toRM, 1, 0x1a4, 0x1ac, 0x1ba)
	set(toBoth, 0, 0x1c0, 0x1c1)
	set(inOps, 0, span(0x1c8, 0x1cf)...)

	ofBytes := []int{0x80, 0x86, 0x88, 0x8a, 0xc0, 0xc6, 0xd0, 0xd2, 0xfe, 0x1b0, 0x1c0}
	for alu := 0x00; alu < 0x38; alu += 8 {
		ofBytes = append(ofBytes, alu, alu+2)
	}
	for _, opcode := range slices.Concat(ofBytes, span(0xb0, 0xb7), span(0x190, 0x19f)) {
		forms[opcode].highBytes = 0xf0
	}
	return forms
}()

// x86Operand is what a ModRM byte calls for.
type x86Operand struct {
	size         uint8 // with that byte
	base         uint8 // as a set of one register, or of none
	before, rest uint8 // the bits of a 64-bit word that come before the displacement, and that are not part of it
}

// x86Operands is indexed by a ModRM byte and the base field of the next.
var x86Operands = func() (operands [8 << 8]x86Operand) {
	for i := range operands {
		mod, base, head, displacement := i>>6&3, i&7, uint8(1), uint8(0)
		if mod != 3 && base == sp {
			base, head = i>>8, 2
		}
		hasBase := mod != 3 && (mod != 0 || base != bp)
		switch {
		case mod == 1:
			displacement = 1
		case mod == 2, mod == 0 && base == bp:
			displacement = 4
		}
		operands[i] = x86Operand{head + displacement, uint8(oneIf(hasBase) << base), 8 * head, 64 - 8*displacement}
	}
	return operands
}()

// GlanceX86 computes where it could branch, since a processor cannot predict what the next instruction is like.
func GlanceX86(code *[SkimSlack]byte, is64 bool, wanted Detail) Glance {
	const operandSizePrefix, longestPrefix, xbegin, leaFromPC = 0x66, 8, 0xf8c7, 0x058d
	rexMark := uint64(0x100) // which no byte equals
	if is64 {
		rexMark = 0x40
	}
	isShort := false
	for at := uint64(0); at <= longestPrefix; at++ {
		bytes := binary.LittleEndian.Uint64(code[at:])
		rexSize := oneIf(bytes&0xf0 == rexMark)
		rex := bytes & -rexSize
		bytes >>= 8 * rexSize & 63
		escapeSize := oneIf(byte(bytes) == 0x0f)
		bytes >>= 8 * escapeSize & 63
		form := &x86Forms[(escapeSize<<8|bytes&0xff)%uint64(len(x86Forms))]
		next := at + rexSize + escapeSize + 1
		kind := form.kind
		switch {
		case kind == Computes:
			if uint16(bytes) == xbegin {
				return Glance{}
			}
			kind += GlanceKind(oneIf(bytes&0xc7ff == leaFromPC))
		case kind >= Calls && kind <= Branches:
			if isShort && (kind != Calls || rex&rexW == 0) { // The size depends on the processor.
				return Glance{}
			}
			rest := (64 - 8*form.immediate) & 63
			return Glance{Kind: kind, Len: uint8(next) + form.immediate, Offset: int32(int64(bytes>>8<<rest) >> rest)}
		case kind == x86Prefix && rex == 0:
			isShort = isShort || byte(bytes) == operandSizePrefix
			continue
		case kind == x86Special:
			var prefixSize int
			form, prefixSize = x86SpecialForm(bytes, is64)
			if form == nil {
				return Glance{}
			}
			kind, next = form.kind, next+uint64(prefixSize)
			bytes >>= 8 * prefixSize
		case kind != Idles:
			return Glance{}
		}

		modRM, extension := bytes>>8, rex&rexB<<3
		operand := &x86Operands[modRM%uint64(len(x86Operands))]
		size := uint8(next) + operand.size&form.hasModRM + form.immediate
		if (isShort || form.usesInOps != 0) && form.immediate == 4 {
			switch {
			case rex&rexW != 0 && form.usesInOps != 0:
				size += 4
			case rex&rexW == 0 && isShort:
				size -= 2
			}
		}
		if wanted == FlowOnly {
			return Glance{Kind: kind, Len: size}
		}
		isRegister := uint16(-oneIf(modRM&0xc0 == 0xc0))
		used := form.uses | form.usesReg&(1<<(modRM>>3&7|rex&rexR<<1)) |
			form.usesRM&isRegister&(1<<(modRM&7|extension)) |
			form.usesInOps&(1<<(bytes&7|extension))
		base := uint32(operand.base&form.hasModRM) << ((BaseShift + extension) & 31)
		displacement := int64(binary.LittleEndian.Uint64(code[next&15:])>>(operand.before&63)<<operand.rest) >> (operand.rest & 63)
		return Glance{kind, size, uint32(used|used&form.highBytes>>4) | base, int32(displacement)}
	}
	return Glance{}
}

var x86IndirectCall = x86Form{kind: CallsPointer, hasModRM: 0xff, usesRM: 0xffff}

// x86SpecialForm returns the form of an instruction that starts with bytes, or nil if it must be
// lifted. With a VEX or EVEX prefix, the opcode comes prefixSize bytes on.
func x86SpecialForm(bytes uint64, is64 bool) (form *x86Form, prefixSize int) {
	// These opcodes stand for their forms.
	const toRM, toRMWithByte, toRMWithWord, reads, readsWithByte = 0x88, 0x80, 0x81, 0x84, 0x170
	first, second := byte(bytes), byte(bytes>>8)
	field := second >> 3 & 7
	switch {
	case first == 0xf6 && field == 0: // test
		return &x86Forms[toRMWithByte], 0
	case first == 0xf7 && field == 0:
		return &x86Forms[toRMWithWord], 0
	case first == 0xff && field == 2:
		return &x86IndirectCall, 0
	case first == 0xff && field <= 1, (first == 0xf6 || first == 0xf7) && field >= 2: // inc and dec; not to idiv
		return &x86Forms[toRM], 0
	case first >= 0xf6, !is64 && second < 0xc0:
		return nil, 0
	}
	opcodeMap, prefixSize := byte(1), 2
	switch first {
	case 0xc4:
		opcodeMap, prefixSize = second&31, 3
	case 0x62:
		opcodeMap, prefixSize = second&15, 4
	}
	opcode := byte(bytes >> (8 * prefixSize))
	legacy := &x86Forms[x86Escaped+int(opcode)]
	switch {
	case opcodeMap == 1 && legacy.kind == Computes && legacy.usesReg|legacy.usesRM|legacy.usesInOps == 0:
		return legacy, prefixSize
	case opcodeMap == 2 && opcode < 0xe0:
		return &x86Forms[reads], prefixSize
	case opcodeMap == 3 && opcode < 0xf0 && opcode&0xfc != 0x14: // 14 to 17 extract to a general register
		return &x86Forms[readsWithByte], prefixSize
	}
	return nil, 0
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}
