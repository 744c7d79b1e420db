package lift

import (
	"math/bits"

	"golang.org/x/arch/x86/x86asm"
)

// The registers, in the order of their encodings.
const (
	ax = iota
	cx
	dx
	bx
	sp
	bp
	si
	di
	r11 = 11
)

// x86 is the front end for x86-64 and 32-bit x86.
type x86 struct {
	Insn
	mode, word int
	regs       [16]Reg                    // DWARF numbers, by encoding
	tail       [x86MaxLength + 1]byte     // holds the last few bytes of the code
	seen       *[1 << x86SeenBits]x86Seen // nil while there have been few
	decoded    int
}

func newX86(mode int) *x86 {
	x := &x86{mode: mode, word: mode / 8, regs: [16]Reg{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}}
	if mode == 64 {
		copy(x.regs[:], []Reg{ax: 0, cx: 2, dx: 1, bx: 3, sp: 7, bp: 6, si: 4, di: 5})
	}
	return x
}

// general returns the general register that arg is part of, and how many bytes of it.
func (x *x86) general(arg x86asm.Arg) (Reg, int) {
	switch r, _ := arg.(x86asm.Reg); {
	case r >= x86asm.AL && r <= x86asm.BL:
		return x.regs[r-x86asm.AL], 1
	case r >= x86asm.AH && r <= x86asm.R15B:
		return x.regs[r-x86asm.AH], 1
	case r >= x86asm.AX && r <= x86asm.R15W:
		return x.regs[r-x86asm.AX], 2
	case r >= x86asm.EAX && r <= x86asm.R15L:
		return x.regs[r-x86asm.EAX], 4
	case r >= x86asm.RAX && r <= x86asm.R15:
		return x.regs[r-x86asm.RAX], 8
	}
	return None, 0
}

func isHighByte(arg x86asm.Arg) bool {
	r, _ := arg.(x86asm.Reg)
	return r >= x86asm.AH && r <= x86asm.BH
}

// address returns an Op with the sum of a memory operand, if it is one that can be followed.
func (x *x86) address(inst *x86asm.Inst, arg x86asm.Arg) (Op, bool) {
	m, ok := arg.(x86asm.Mem)
	// x86asm leaves AddrSize 0 for VEX and EVEX.
	if !ok || m.Segment == x86asm.FS || m.Segment == x86asm.GS || inst.AddrSize != x.mode && inst.AddrSize != 0 {
		return Op{}, false
	}
	op := Op{Imm: m.Disp, Size: uint8(min(inst.MemBytes, 64))}
	op.A, _ = x.general(m.Base)
	op.B, _ = x.general(m.Index)
	if m.Disp>>32 == 0 && inst.Opcode>>24&0xfc != 0xa0 { // x86asm does not extend 32-bit displacements; a0 to a3 have whole addresses
		op.Imm = int64(int32(m.Disp))
	}
	if m.Base == x86asm.RIP {
		op.A, op.Imm = PC, op.Imm+int64(inst.Len)
	}
	if op.B != None {
		op.Shift = uint8(bits.TrailingZeros8(m.Scale))
	}
	return op, op.B != None || m.Index == 0
}

// load brings a memory operand into dst.
func (x *x86) load(inst *x86asm.Inst, dst Reg, arg x86asm.Arg, signed bool) {
	if op, ok := x.address(inst, arg); ok {
		op.Kind, op.Dst, op.Signed = Load, dst, signed
		x.add(op)
	} else {
		x.clobber(dst)
	}
}

// source returns an operand as a register plus a number.
func (x *x86) source(inst *x86asm.Inst, arg x86asm.Arg) (Reg, int64) {
	if imm, ok := arg.(x86asm.Imm); ok {
		return None, int64(imm)
	}
	if r, _ := x.general(arg); r != None {
		return r, 0
	}
	x.load(inst, Temp, arg, false)
	return Temp, 0
}

// write stores src, which may be None, in a memory operand, or clobbers a register operand.
func (x *x86) write(inst *x86asm.Inst, arg x86asm.Arg, src Reg) {
	if op, ok := x.address(inst, arg); ok {
		op.Kind, op.Dst = Store, src
		x.add(op)
	} else if r, _ := x.general(arg); r != None {
		x.clobber(r)
	}
}

func (x *x86) push(r Reg, size int) {
	x.access(Store, r, x.regs[sp], -int64(size), size)
	x.set(x.regs[sp], x.regs[sp], -int64(size))
}

func (x *x86) pop(r Reg, size int) {
	x.access(Load, r, x.regs[sp], 0, size)
	if r != x.regs[sp] {
		x.set(x.regs[sp], x.regs[sp], int64(size))
	}
}

func (x *x86) ret(popped int64) {
	x.access(Load, Temp, x.regs[sp], 0, x.word)
	x.set(x.regs[sp], x.regs[sp], int64(x.word)+popped)
	x.Flow, x.Via = Return, Temp
}

func (x *x86) translate(inst *x86asm.Inst) bool {
	switch {
	case x86Refused[inst.Op]:
		return false
	case x.translateFlow(inst), x.translateStack(inst), x.translateArithmetic(inst):
		return true
	}
	for _, number := range x86AlsoWrites[inst.Op] {
		x.clobber(x.regs[number])
	}
	switch {
	case x86Tests[inst.Op]:
		x.forgetCompare()
	case x86OnlyReads[inst.Op]:
	case inst.Op == x86asm.IMUL && inst.Args[1] == nil:
		x.clobber(x.regs[ax], x.regs[dx])
	case inst.Op == x86asm.XADD || inst.Op == x86asm.XCHG || inst.Op == x86asm.MULX:
		x.write(inst, inst.Args[0], None)
		if r, _ := x.general(inst.Args[1]); r != None {
			x.clobber(r)
		}
	case inst.Op == x86asm.OR || inst.Op == x86asm.ADD:
		if _, inMemory := inst.Args[0].(x86asm.Mem); !inMemory || inst.Args[1] != x86asm.Imm(0) { // stack probes and fences change nothing
			x.write(inst, inst.Args[0], None)
		}
	default:
		x.write(inst, inst.Args[0], None)
	}
	return true
}

func (x *x86) translateFlow(inst *x86asm.Inst) bool {
	switch inst.Op {
	case x86asm.NOP:
		x.Padding = true
	case x86asm.INT:
		switch inst.Args[0] {
		case x86asm.Imm(0x80):
			x.Flow = Syscall
			x.clobber(x.regs[ax])
		default:
			x.Flow, x.Padding = Trap, inst.Len == 1
		}
	case x86asm.SYSCALL, x86asm.SYSENTER:
		x.Flow = Syscall
		if x.mode == 64 {
			x.clobber(x.regs[ax], x.regs[cx], x.regs[r11])
		} else {
			x.clobber(x.regs[ax], x.regs[cx], x.regs[dx])
		}
	case x86asm.UD0, x86asm.UD1, x86asm.UD2, x86asm.HLT:
		x.Flow = Trap
	case x86asm.RET:
		popped, _ := inst.Args[0].(x86asm.Imm)
		x.ret(int64(popped))
	case x86asm.CALL, x86asm.JMP:
		if x.Flow = Jump; inst.Op == x86asm.CALL {
			x.Flow = Call
		}
		if rel, ok := inst.Args[0].(x86asm.Rel); ok {
			x.Offset = int64(inst.Len) + int64(rel)
		} else {
			x.Via, _ = x.source(inst, inst.Args[0])
		}
	default:
		rel, ok := inst.Args[0].(x86asm.Rel)
		if !ok {
			return false
		}
		x.Flow, x.Offset = Branch, int64(inst.Len)+int64(rel)
		if opcode := inst.Opcode >> 24; opcode&0xf0 == 0x70 {
			x.Cond = x86Conds[opcode&15]
		} else if opcode == 0x0f {
			x.Cond = x86Conds[inst.Opcode>>16&15]
		}
		for _, number := range x86AlsoWrites[inst.Op] {
			x.clobber(x.regs[number])
		}
	}
	return true
}

func (x *x86) translateStack(inst *x86asm.Inst) bool {
	size := x.word
	if inst.DataSize == 16 {
		size = 2
	}
	switch r, _ := x.general(inst.Args[0]); inst.Op {
	case x86asm.PUSH, x86asm.PUSHF, x86asm.PUSHFD, x86asm.PUSHFQ:
		if _, inMemory := inst.Args[0].(x86asm.Mem); inMemory {
			r, _ = x.source(inst, inst.Args[0])
		}
		x.push(r, size)
	case x86asm.POP, x86asm.POPF, x86asm.POPFD, x86asm.POPFQ:
		if r == None {
			x.pop(Temp, size)
			x.write(inst, inst.Args[0], Temp)
		} else {
			x.pop(r, size)
		}
	case x86asm.PUSHAD:
		x.set(Temp, sp, 0)
		for _, r := range []Reg{ax, cx, dx, bx, Temp, bp, si, di} {
			x.push(r, 4)
		}
	case x86asm.POPAD:
		for _, r := range []Reg{di, si, bp, Temp, bx, dx, cx, ax} {
			x.pop(r, 4)
		}
	case x86asm.LEAVE:
		x.set(x.regs[sp], x.regs[bp], 0)
		x.pop(x.regs[bp], x.word)
	case x86asm.ENTER:
		locals, _ := inst.Args[0].(x86asm.Imm)
		x.push(x.regs[bp], x.word)
		x.set(x.regs[bp], x.regs[sp], 0)
		if x.set(x.regs[sp], x.regs[sp], -int64(locals)); inst.Args[1] != x86asm.Imm(0) {
			x.clobber(x.regs[sp])
		}
	default:
		return false
	}
	return true
}

func (x *x86) translateArithmetic(inst *x86asm.Inst) bool {
	first, second := inst.Args[0], inst.Args[1]
	dst, size := x.general(first)
	src, srcSize := x.general(second)
	op := Op{Kind: Set, Dst: dst, A: dst, B: None, Narrow: size < x.word}
	switch {
	case isHighByte(first) || isHighByte(second):
		return false
	case inst.Op == x86asm.CMP && dst != None:
		op.Kind = Compare
		op.B, op.Imm = x.source(inst, second)
	case inst.Op == x86asm.MOV && dst == None:
		x.write(inst, first, src)
		return true
	case inst.Op == x86asm.CDQE:
		op = Op{Kind: Set, Dst: x.regs[ax], A: None, B: x.regs[ax], Size: 4, Signed: true}
	case inst.Op == x86asm.XCHG && first == second && (size != 4 || x.mode == 32):
		x.Padding = true
		return true
	case size < 4:
		return false

	case inst.Op == x86asm.MOV, inst.Op == x86asm.MOVZX, inst.Op == x86asm.MOVSX, inst.Op == x86asm.MOVSXD:
		op.Signed = inst.Op == x86asm.MOVSX || inst.Op == x86asm.MOVSXD
		if imm, ok := second.(x86asm.Imm); ok {
			op.A, op.Imm = None, int64(imm)
		} else if src == None {
			x.load(inst, dst, second, op.Signed)
			return true
		} else if op.A = src; srcSize < size {
			op.A, op.B, op.Size = None, src, uint8(srcSize)
		}
	case inst.Op == x86asm.LEA:
		sum, ok := x.address(inst, second)
		if !ok {
			return false
		}
		op.A, op.B, op.Shift, op.Imm = sum.A, sum.B, sum.Shift, sum.Imm
	case inst.Op == x86asm.INC:
		op.Imm = 1
	case inst.Op == x86asm.DEC:
		op.Imm = -1
	case inst.Op == x86asm.ADD:
		op.B, op.Imm = x.source(inst, second)
	case (inst.Op == x86asm.XOR || inst.Op == x86asm.SUB) && first == second:
		op.A = None
	case inst.Op == x86asm.SUB:
		if op.B, op.Imm = x.source(inst, second); op.B != None {
			op.Kind = Sub
		}
		op.Imm = -op.Imm
	case inst.Op == x86asm.XCHG && src != None && !op.Narrow:
		x.set(Temp, dst, 0)
		x.set(dst, src, 0)
		op.Dst, op.A = src, Temp
	default:
		imm, ok := second.(x86asm.Imm)
		switch {
		case ok && inst.Op == x86asm.AND:
			op.Kind, op.Imm = And, int64(imm)
		case ok && inst.Op == x86asm.SHL && imm < 4:
			op.A, op.B, op.Shift = None, dst, uint8(imm)
		default:
			return false
		}
	}
	// Assemblers pad 32-bit code with moves of a register to itself.
	if op == (Op{Kind: Set, Dst: dst, A: dst, B: None}) && (inst.Op == x86asm.LEA || inst.Op == x86asm.MOV) {
		x.Padding = x.mode == 32
		return true
	}
	x.add(op)
	return true
}
