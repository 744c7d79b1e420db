package pclntab

import (
	"encoding/binary"
	"math/bits"

	"github.com/unwindd/unwindd/internal/format/analysis/lift"
)

// These front ends know only how Go's assembler spells moves, loads, stores and
// branches of whole words, and the plainest writes to a register. That is enough
// to follow SP and the return address through the runtime, and no more.

type insn struct{ lift.Insn }

func outline(read func(in *insn, code []byte)) func() lift.Lifter {
	return func() lift.Lifter {
		var in insn
		return func(code []byte, _ uint64) *lift.Insn {
			var padded [6]byte
			copy(padded[:], code)
			in.Insn = lift.Insn{Ops: in.Ops[:0], Len: 4, Via: lift.PC}
			if read(&in, padded[:]); int(in.Len) > len(code) {
				return nil
			}
			return &in.Insn
		}
	}
}

func (in *insn) op(kind lift.Kind, dst, a lift.Reg, imm int64, size uint8) {
	in.Ops = append(in.Ops, lift.Op{Kind: kind, Dst: dst, A: a, B: lift.None, Imm: imm, Size: size})
}

func (in *insn) set(dst, a lift.Reg, imm int64) { in.op(lift.Set, dst, a, imm, 0) }

func (in *insn) clobber(dst lift.Reg) { in.op(lift.Clobber, dst, lift.None, 0, 0) }

func (in *insn) sub(dst, a, b lift.Reg) {
	in.Ops = append(in.Ops, lift.Op{Kind: lift.Sub, Dst: dst, A: a, B: b})
}

// jump sets the flow of a branch to via + offset.
func (in *insn) jump(via lift.Reg, offset int64, links, always, returns bool) {
	in.Via, in.Offset = via, offset
	switch {
	case links:
		in.Flow = lift.Call
	case !always:
		in.Flow = lift.Branch
	case returns:
		in.Flow = lift.Return
	default:
		in.Flow = lift.Jump
	}
}

func accessKind(loads bool) lift.Kind {
	if loads {
		return lift.Load
	}
	return lift.Store
}

// outlineARM reads A32, since Go has no Thumb code.
func outlineARM(in *insn, code []byte) {
	const lr, pc, always = 14, 15, 14
	w := binary.LittleEndian.Uint32(code)
	bit := func(n int) bool { return w>>n&1 != 0 }
	condition, rn, rd, rm := w>>28, lift.Reg(w>>16&15), lift.Reg(w>>12&15), lift.Reg(w&15)
	direction := int64(w>>23&1)*2 - 1
	const sub, add, mov = 2, 4, 13
	switch class, opcode := w>>25&7, w>>21&15; {
	case condition > always:
	case class == 5: // b, bl
		in.jump(lift.PC, 8+int64(int32(w<<8)>>6), bit(24), condition == always, false)
	case w&0x0fffffd0 == 0x012fff10: // bx, blx
		in.jump(rm, 0, bit(5), condition == always, rm == lr)
	case class == 0 && w&0x90 == 0x90, class <= 1 && opcode>>2 == 2: // multiplies, halfwords and comparisons
	case class == 1 && (opcode == add || opcode == sub):
		in.set(rd, rn, (int64(opcode)-3)*int64(bits.RotateLeft32(w&0xff, -int(w>>7&30))))
	case class == 0 && opcode == mov && w&0xff0 == 0:
		in.set(rd, rm, 0)
	case class <= 1, class == 3 && !bit(4) && bit(20):
		in.clobber(rd)
	case class == 2: // ldr, str
		offset, size := direction*int64(w&0xfff), uint8(4>>(w>>21&2))
		in.op(accessKind(bit(20)), rd, rn, int64(w>>24&1)*offset, size)
		if bit(21) || !bit(24) {
			in.set(rn, rn, offset)
		}
	case class == 4: // ldm, stm
		span := 4 * int64(bits.OnesCount16(uint16(w)))
		offset := min(direction*span, 0)
		if bit(24) == bit(23) {
			offset += 4
		}
		in.set(lift.Temp, rn, offset)
		for list, at := uint16(w), int64(0); list != 0; list, at = list&(list-1), at+4 {
			in.op(accessKind(bit(20)), lift.Reg(bits.TrailingZeros16(list)), lift.Temp, at, 4)
		}
		if bit(21) {
			in.set(rn, rn, direction*span)
		}
	}
	for i, op := range in.Ops {
		switch {
		case op.Kind != lift.Store && op.Dst == pc:
			if in.jump(pc, 0, false, condition == always, op.A == lr || op.Kind == lift.Load); condition != always {
				in.Ops = in.Ops[:0] // what goes on is the case in which nothing happens
				return
			}
		case condition != always && op.Kind == lift.Store:
			in.Ops[i].Dst = lift.None
		case condition != always && !bit(27) && len(in.Ops) == 1:
			in.Ops[i].Kind = lift.Clobber
		}
	}
}

func outlinePPC64(in *insn, code []byte) {
	w := binary.LittleEndian.Uint32(code)
	rt, ra, rb := lift.Reg(w>>21&31), lift.Reg(w>>16&31), lift.Reg(w>>11&31)
	links, always := w&1 != 0, rt&20 == 20
	special, isFollowed := map[uint32]lift.Reg{8 << 5: powerLink, 9 << 5: powerCount}[w>>11&1023]
	switch opcode, extended := w>>26, w>>1&1023; {
	case opcode == 1: // a prefix
		in.Len = 8
	case opcode == 14: // addi
		in.set(rt, ra, int64(int16(w)))
	case opcode == 16: // bc
		in.jump(lift.PC, int64(int16(w&^3)), links, always, false)
	case opcode == 18: // b
		in.jump(lift.PC, int64(int32(w&^3<<6)>>6), links, true, false)
	case opcode == 19 && (extended == 16 || extended == 528): // bclr, bcctr
		in.jump(powerCount, 0, links, always, extended == 16)
	case opcode == 31 && extended == 40: // subf
		in.sub(rt, rb, ra)
	case opcode == 31 && extended == 339 && isFollowed: // mfspr
		in.set(rt, special, 0)
	case opcode == 31 && extended == 467 && isFollowed: // mtspr
		in.set(special, rt, 0)
	case opcode == 31 && extended == 444 && rt == rb: // mr
		in.set(ra, rt, 0)
	case (opcode == 58 || opcode == 62) && w&2 == 0: // ld, std
		in.op(accessKind(opcode == 58), rt, ra, int64(int16(w&^3)), 8)
		if w&1 != 0 {
			in.set(ra, ra, int64(int16(w&^3)))
		}
	case opcode == 15, opcode == 32, opcode == 34, opcode == 40, opcode == 58, // addis, short loads
		opcode == 31 && (extended == 19 || extended == 21 || extended == 266 || extended == 339): // mfcr, ldx, add, mfspr
		in.clobber(rt)
	case opcode >= 20 && opcode <= 30, // rotations and logic
		opcode == 31 && (extended == 28 || extended == 60 || extended == 181 || extended == 444): // and, andc, stdux, or
		in.clobber(ra)
	}
}

func outlineS390X(in *insn, code []byte) {
	const link, always = 14, 15
	in.Len = [4]uint8{2, 4, 4, 6}[code[0]>>6]
	r1, r2, base := lift.Reg(code[1]>>4), lift.Reg(code[1]&15), lift.Reg(code[2]>>4)
	short, long := int64(int16(binary.BigEndian.Uint16(code[2:]))), int64(int32(binary.BigEndian.Uint32(code[2:])))
	displacement := short&0xfff + int64(int8(code[4]))<<12
	opcode := uint16(code[0]) << 8
	switch code[0] {
	case 0xa5, 0xa7, 0xc0, 0xc2:
		opcode |= uint16(r2)
	case 0xb9:
		opcode, r1, r2 = opcode|uint16(code[1]), lift.Reg(code[3]>>4), lift.Reg(code[3]&15)
	case 0xe3, 0xeb, 0xec:
		opcode |= uint16(code[5])
	}
	switch opcode {
	case 0x0700, 0x0d00: // bcr, basr
		if r2 != 0 && r1 != 0 {
			in.jump(r2, 0, opcode == 0x0d00, r1 == always, r2 == link)
		}
	case 0xa704, 0xa706, 0xa707, 0xec64, 0xec65, 0xec76, 0xec77, 0xec7c, 0xec7d, 0xec7e, 0xec7f: // brc, and those that count or compare
		in.jump(lift.PC, 2*short, false, opcode == 0xa704 && r1 == always, false)
	case 0xc004, 0xc005: // brcl, brasl
		in.jump(lift.PC, 2*long, opcode == 0xc005, r1 == always, false)
	case 0xa70b: // aghi
		in.set(r1, r1, short)
	case 0xc208: // agfi
		in.set(r1, r1, long)
	case 0xb904: // lgr
		in.set(r1, r2, 0)
	case 0xb909: // sgr
		in.sub(r1, r1, r2)
	case 0x4100, 0xe371, 0xe304, 0xe324: // la, lay, lg, stg
		if r2 != 0 { // an index
			base = lift.None
		}
		switch opcode {
		case 0x4100:
			in.set(r1, base, short&0xfff)
		case 0xe371:
			in.set(r1, base, displacement)
		default:
			in.op(accessKind(opcode == 0xe304), r1, base, displacement, 8)
		}
	case 0xeb04, 0xeb24: // lmg, stmg
		in.set(lift.Temp, base, displacement)
		for i := range (r2-r1)&15 + 1 {
			in.op(accessKind(opcode == 0xeb04), (r1+i)&15, lift.Temp, 8*int64(i), 8)
		}
	case 0xa507, 0xa709, 0xc000, 0xc001, 0xc00b, 0xb908, 0xb914, 0xb916, 0xb980, 0xb9e4, 0xb9e8, 0xb9e9, 0xe314, 0xe316, 0xe390, 0xecd9:
		in.clobber(r1) // constants, addresses, short loads, and, add and subtract
	}
}
