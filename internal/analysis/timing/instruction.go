package timing

import (
	"encoding/binary"

	"github.com/unwindd/unwindd/decoder/arch"
)

// registers has a bit for each of the first 64, by DWARF number. Bit 1 is also ppc64le's link register, as r1 is never saved.
type registers uint64

func setOf(r arch.Reg) registers {
	if r == arch.PPC64LE.Link {
		r = 1
	}
	return 1 << r
}

type flow uint8

const (
	goesOn flow = iota
	jumps
	jumpsByRegister
	calls
	returns
)

// A move is what an instruction does to SP.
type move uint8

const (
	stays    move = iota
	adds          // it sets SP to base plus amount
	pops          // it loads the SP that the function began with
	slips         // by an amount that is not known
	switches      // to another stack
)

// An instruction is what one does to a frame. Its size is 0 if the code ends within it.
type instruction struct {
	size          int
	flow          flow
	isConditional bool
	target        int // from its own address

	move   move
	base   arch.Reg
	amount int64

	stores, restores, linkCopy registers
	// loadsFromSP says that it loads a register from SP plus amount.
	loadsFromSP bool
	loaded      arch.Reg
}

type reader func(code []byte) instruction

var readers = map[*arch.Arch]reader{arch.PPC64LE: readPPC64, arch.S390X: readS390X}

// readPPC64 follows the Power ISA's opcode maps.
func readPPC64(code []byte) instruction {
	const sp, firstFloat, always, targetField = 1, 32, 0x14, 31 << 21
	const mflr, mtlr, loadBackChain = 0x7c0802a6, 0x7c0803a6, 0xe8210000
	if len(code) < 4 {
		return instruction{}
	}
	w := binary.LittleEndian.Uint32(code)
	rt, ra, rb := arch.Reg(w>>21&31), arch.Reg(w>>16&31), arch.Reg(w>>11&31)
	op, extended, links := w>>26, w>>1&1023, w&1 != 0
	isInFrame := ra == sp || ra >= 30 // Clang points r30 at a frame that it realigns.
	in := instruction{size: 4, amount: int64(int16(w)), base: ra, isConditional: rt&always != always}
	switch {
	case op == 1 && len(code) >= 8: // a prefix
		in.size = 8
	case (op == 16 || op == 18 || op == 19 && (extended == 16 || extended == 528)) && links:
		in.flow = calls
	case op == 18: // b
		in.flow, in.target, in.isConditional = jumps, int(int32(w<<6)>>6&^3), false
	case op == 16: // bc
		in.flow, in.target = jumps, int(in.amount&^3)
	case op == 19 && extended == 16: // bclr
		in.flow = returns
	case op == 19 && extended == 528: // bcctr
		in.flow = jumpsByRegister
	case w&^targetField == mflr:
		in.linkCopy = setOf(rt)
	case w&^targetField == mtlr:
		in.restores = setOf(arch.PPC64LE.Link)
	case op == 62 && w&3 == 1 && ra == sp: // stdu
		in.move, in.amount = adds, in.amount&^3
	case op == 62 && w&3 == 0 && rt != sp && isInFrame: // std
		in.stores = setOf(rt)
	case op == 54 && isInFrame: // stfd
		in.stores = setOf(firstFloat + rt)
	case w == loadBackChain:
		in.move = pops
	case op == 58 && w&3 == 0 && rt == sp: // ld
		in.move = switches
	case op == 58 && w&3 == 0: // ld
		in.loadsFromSP, in.loaded = ra == sp, rt
	case op == 50: // lfd
		in.loadsFromSP, in.loaded = ra == sp, firstFloat+rt
	case op == 14 && rt == sp: // addi
		in.move = adds
	case op == 31 && extended == 444 && ra == sp && rt == rb: // mr
		in.move, in.base, in.amount = adds, rt, 0
	case op == 31 && extended == 181 && ra == sp, op == 31 && extended == 266 && rt == sp: // stdux, add
		in.move = slips
	}
	return in
}

// readS390X follows the z/Architecture Principles of Operation. An opcode is the first byte, with a second part after it.
func readS390X(code []byte) instruction {
	const sp, link, always = 15, 14, 15
	if len(code) == 0 {
		return instruction{}
	}
	in := instruction{size: [4]int{2, 4, 4, 6}[code[0]>>6]}
	if len(code) < in.size {
		return instruction{}
	}
	var b [6]byte
	copy(b[:], code[:in.size])
	r1, r2, base := arch.Reg(b[1]>>4), arch.Reg(b[1]&15), arch.Reg(b[2]>>4)
	short, long := int64(int16(binary.BigEndian.Uint16(b[2:]))), int64(int32(binary.BigEndian.Uint32(b[2:])))
	displacement := int64(int8(b[4]))<<12 | short&0xfff
	jump := func(halfwords int64, isConditional bool) {
		in.flow, in.target, in.isConditional = jumps, int(2*halfwords), isConditional
	}
	add := func(base arch.Reg, amount int64) { in.move, in.base, in.amount = adds, base, amount }

	switch op := s390xOpcode(b); {
	case op == 0x0d && r2 != 0, op == 0xa705 && r1 == link, op == 0xc005 && r1 == link: // basr, bras, brasl
		in.flow = calls
	case op == 0x07 && r1 != 0 && r2 == link: // bcr
		in.flow, in.isConditional = returns, r1 != always
	case op == 0x07 && r1 != 0 && r2 != 0, op == 0x47 && r1 != 0: // bcr, bc
		in.flow, in.isConditional = jumpsByRegister, r1 != always
	case op == 0xa704 && r1 != 0: // brc
		jump(short, r1 != always)
	case op == 0xc004 && r1 != 0: // brcl
		jump(long, r1 != always)
	case s390xShortBranches[op]:
		jump(short, true)
	case op == 0xeb24 && r1 <= r2: // stmg
		in.stores = setOf(r2+1) - setOf(r1)
	case op == 0xe324: // stg
		in.stores = setOf(r1)
	case op == 0x60, op == 0xed67: // std, stdy
		in.stores = setOf(s390xFloats[r1])
	case op == 0xeb04 && r2 == sp: // lmg, which ends every epilogue that has it
		in.move, in.restores = pops, ^registers(0)
	case op == 0xa70b && r1 == sp: // aghi
		add(sp, short)
	case op == 0xc208 && r1 == sp: // agfi
		add(sp, long)
	case op == 0xe371 && r1 == sp && r2 == 0: // lay
		add(base, displacement)
	case op == 0x41 && r1 == sp && r2 == 0: // la
		add(base, short&0xfff)
	case b[0] == 0xb9 && b[3]>>4 == sp, op == 0xecd9 && r1 == sp: // lgr and arithmetic on registers; aghik
		in.move = slips
	}
	return in
}

func s390xOpcode(b [6]byte) int {
	switch b[0] {
	case 0xa7, 0xc0, 0xc2:
		return int(b[0])<<8 | int(b[1]&15)
	case 0xe3, 0xeb, 0xec, 0xed:
		return int(b[0])<<8 | int(b[5])
	}
	return int(b[0])
}

// s390xShortBranches has those on a count, on an index and on a comparison.
var s390xShortBranches = map[int]bool{
	0xa706: true, 0xa707: true, 0x84: true, 0x85: true, 0xec44: true, 0xec45: true,
	0xec64: true, 0xec65: true, 0xec76: true, 0xec77: true, 0xec7c: true, 0xec7d: true, 0xec7e: true, 0xec7f: true,
}

// s390xFloats has the DWARF numbers of f0 to f15.
var s390xFloats = [16]arch.Reg{16, 20, 17, 21, 18, 22, 19, 23, 24, 28, 25, 29, 26, 30, 27, 31}
