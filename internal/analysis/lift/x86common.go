package lift

import "encoding/binary"

// x86asm takes as long to decode an instruction as all the rest of the analysis
// takes over it, and each is decoded twice. So the two dozen opcodes that make
// up nine tenths of compiled code are lifted here from their bytes. A test holds
// the result equal to that of the general path.

const (
	rexB = 1 << iota
	rexX
	rexR
	rexW

	// The operations of opcodes 00 to 3f, and of the groups 80 to 83.
	aluAdd, aluOr, aluAnd, aluSub, aluXor, aluCmp = 0, 1, 4, 5, 6, 7

	x86MaxLength = 15
)

var x86Conds = [16]Cond{0x2: Below, 0x3: AtLeast, 0x4: Equal, 0x5: NotEqual, 0x6: AtMost, 0x7: Above}

// x86Bytes is an instruction being read.
type x86Bytes struct {
	code *[x86MaxLength + 1]byte
	at   uint8
	rex  byte
	size uint8 // of the operands

	// From the ModRM byte:
	field  byte // names reg, or extends the opcode
	reg    Reg
	rm     Reg // None if the operand is in memory
	memory Op
}

func (b *x86Bytes) u8() byte {
	b.at++
	return b.code[(b.at-1)&15]
}

func (b *x86Bytes) imm(wide bool) int64 {
	if !wide {
		return int64(int8(b.u8()))
	}
	b.at += 4
	return int64(int32(binary.LittleEndian.Uint32(b.code[b.at-4:])))
}

func (x *x86) extended(b *x86Bytes, number, bit byte) Reg {
	if b.rex&bit != 0 {
		return x.regs[number&7+8]
	}
	return x.regs[number&7]
}

func (x *x86) readModRM(b *x86Bytes) {
	modrm := b.u8()
	mod, base := modrm>>6, modrm&7
	b.field, b.reg = modrm>>3&7, x.extended(b, modrm>>3, rexR)
	if mod == 3 {
		b.rm = x.extended(b, base, rexB)
		return
	}
	b.rm, b.memory = None, Op{A: None, B: None, Size: b.size}
	if base == sp {
		sib := b.u8()
		if index := x.extended(b, sib>>3, rexX); index != x.regs[sp] {
			b.memory.B, b.memory.Shift = index, sib>>6
		}
		base = sib & 7
	} else if mod == 0 && base == bp && x.mode == 64 {
		b.memory.A = PC
	}
	if mod != 0 || base != bp {
		b.memory.A = x.extended(b, base, rexB)
	}
	if mod != 0 || base == bp {
		b.memory.Imm = b.imm(mod != 1)
	}
}

// accessRM adds a Load or Store of the memory operand. Any immediate must have been read.
func (x *x86) accessRM(b *x86Bytes, kind Kind, r Reg) {
	op := b.memory
	if op.Kind, op.Dst = kind, r; op.A == PC {
		op.Imm += int64(b.at)
	}
	x.add(op)
}

func (x *x86) readRM(b *x86Bytes) Reg {
	if b.rm == None {
		x.accessRM(b, Load, Temp)
		return Temp
	}
	return b.rm
}

func (x *x86) writeRM(b *x86Bytes) {
	if b.rm == None {
		x.accessRM(b, Store, None)
	} else {
		x.clobber(b.rm)
	}
}

// liftCommon reports whether it lifted the instruction.
func (x *x86) liftCommon(code *[x86MaxLength + 1]byte) bool {
	b := x86Bytes{code: code, size: 4}
	opcode := b.u8()
	if opcode&0xf0 == 0x40 && x.mode == 64 {
		if b.rex, opcode = opcode, b.u8(); b.rex&rexW != 0 {
			b.size = 8
		}
	}
	x.reset(0)
	ok := x.liftOpcode(&b, opcode)
	x.Len = b.at
	return ok
}

func (x *x86) liftOpcode(b *x86Bytes, opcode byte) bool {
	narrow := int(b.size) < x.word
	switch opcode {
	case 0x89, 0x8b: // mov
		x.readModRM(b)
		switch {
		case b.rm == None && opcode == 0x89:
			x.accessRM(b, Store, b.reg)
		case b.rm == None:
			x.accessRM(b, Load, b.reg)
		case b.rm == b.reg:
			return false
		case opcode == 0x89:
			x.add(Op{Kind: Set, Dst: b.rm, A: b.reg, B: None, Narrow: narrow})
		default:
			x.add(Op{Kind: Set, Dst: b.reg, A: b.rm, B: None, Narrow: narrow})
		}
	case 0x8d: // lea
		if x.readModRM(b); b.rm != None || b.memory.A == b.reg && b.memory.Imm == 0 {
			return false
		}
		b.memory.Size, b.memory.Narrow = 0, narrow
		x.accessRM(b, Set, b.reg)
	case 0x01, 0x09, 0x21, 0x29, 0x31, 0x39:
		x.readModRM(b)
		x.liftALU(b, opcode>>3, b.rm, b.reg, 0)
	case 0x03, 0x2b, 0x3b:
		x.readModRM(b)
		x.liftALU(b, opcode>>3, b.reg, x.readRM(b), 0)
	case 0x81, 0x83:
		x.readModRM(b)
		imm := b.imm(opcode == 0x81)
		if imm == 0 && b.field <= aluOr {
			return false
		}
		x.liftALU(b, b.field, b.rm, None, imm)
	case 0x84, 0x85: // test
		x.readModRM(b)
		x.forgetCompare()
	case 0x80, 0xf6: // cmp or test of a byte in memory
		if x.readModRM(b); b.rm != None || opcode == 0x80 && b.field != aluCmp || opcode == 0xf6 && b.field != 0 {
			return false
		}
		b.u8()
		x.forgetCompare()
	case 0xc6, 0xc7: // mov of an immediate to memory
		if opcode == 0xc6 {
			b.size = 1
		}
		if x.readModRM(b); b.rm != None || b.field != 0 {
			return false
		}
		b.imm(opcode == 0xc7)
		x.writeRM(b)
	case 0x50, 0x51, 0x52, 0x53, 0x54, 0x55, 0x56, 0x57:
		x.push(x.extended(b, opcode, rexB), x.word)
	case 0x58, 0x59, 0x5a, 0x5b, 0x5c, 0x5d, 0x5e, 0x5f:
		x.pop(x.extended(b, opcode, rexB), x.word)
	case 0xb8, 0xb9, 0xba, 0xbb, 0xbc, 0xbd, 0xbe, 0xbf: // mov of an immediate
		x.add(Op{Kind: Set, Dst: x.extended(b, opcode, rexB), A: None, B: None, Imm: b.imm(true), Narrow: narrow})
		return b.size == 4
	case 0xc3:
		x.ret(0)
	case 0xcc:
		x.Flow, x.Padding = Trap, true
		return b.rex == 0
	case 0xe8:
		x.relative(b, Call, true)
	case 0xe9, 0xeb:
		x.relative(b, Jump, opcode == 0xe9)
	case 0xff:
		x.readModRM(b)
		if b.field <= 1 { // inc and dec
			x.liftALU(b, aluAdd, b.rm, None, 1-2*int64(b.field))
			break
		}
		b.memory.Size = uint8(x.word)
		x.Flow, x.Via = Call, x.readRM(b)
		return b.field == 2
	case 0xc1: // shifts; a small one to the left may scale an index
		x.readModRM(b)
		if count := b.u8(); b.field == 6 || b.field == 4 && count < 4 {
			return false
		}
		x.writeRM(b)
	case 0x90, 0x66: // the no-ops that assemblers pad with
		for (opcode == 0x66 || opcode == 0x2e) && b.at < 8 {
			opcode = b.u8()
		}
		x.Padding = true
		return b.rex == 0 && (opcode == 0x90 && b.at <= 2 || opcode == 0x0f && b.u8() == 0x1f && b.at <= 9 && x.liftEscaped(b, 0x1f))
	case 0x0f:
		return x.liftEscaped(b, b.u8())
	default:
		if opcode&0xf0 != 0x70 {
			return false
		}
		x.Cond = x86Conds[opcode&15]
		x.relative(b, Branch, false)
	}
	return true
}

func (x *x86) liftEscaped(b *x86Bytes, opcode byte) bool {
	switch {
	case opcode&0xf0 == 0x80:
		x.Cond = x86Conds[opcode&15]
		x.relative(b, Branch, true)
	case opcode&0xf0 == 0x40: // cmov
		x.readModRM(b)
		x.clobber(b.reg)
	case opcode == 0x10 || opcode == 0x28 || opcode == 0x57: // movups, movaps and xorps into a vector
		x.readModRM(b)
	case opcode == 0x11 || opcode == 0x29: // out of one
		b.size = 16
		if x.readModRM(b); b.rm == None {
			x.writeRM(b)
		}
	case opcode == 0xb6 || opcode == 0xb7: // movzx
		b.size = opcode - 0xb5
		if x.readModRM(b); b.rm != None {
			return false
		}
		x.accessRM(b, Load, b.reg)
	case opcode == 0x0b: // ud2
		x.Flow = Trap
	case opcode == 0x1f:
		x.readModRM(b)
		x.Padding = true
		return b.field == 0 && b.rex == 0
	default:
		return false
	}
	return true
}

func (x *x86) relative(b *x86Bytes, flow Flow, wide bool) {
	offset := b.imm(wide)
	x.Flow, x.Offset = flow, offset+int64(b.at)
}

// liftALU lifts dst = dst op (src + imm), where a dst of None is the memory operand.
func (x *x86) liftALU(b *x86Bytes, alu byte, dst, src Reg, imm int64) {
	op := Op{Kind: Set, Dst: dst, A: dst, B: src, Imm: imm, Narrow: int(b.size) < x.word}
	switch {
	case dst == None && alu == aluCmp:
		x.forgetCompare()
		return
	case dst == None:
		x.writeRM(b)
		return
	case alu == aluCmp:
		op.Kind = Compare
	case alu == aluAdd:
	case (alu == aluXor || alu == aluSub) && src == dst:
		op.A, op.B = None, None
	case alu == aluSub && src == None:
		op.Imm = -imm
	case alu == aluSub:
		op.Kind = Sub
	case alu == aluAnd && src == None:
		op.Kind = And
	default:
		x.clobber(dst)
		return
	}
	x.add(op)
}
