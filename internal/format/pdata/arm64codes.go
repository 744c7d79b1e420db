package pdata

import (
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
)

const x19, x29, x30, d0, d8 arch.Reg = 19, 29, 30, 64, 72

// arm64Code is an unwind code, in terms of what undoing it takes.
type arm64Code struct {
	kind   codeKind
	regs   [2]arch.Reg
	count  int   // of regs
	width  int64 // of each one's slot
	offset int64 // of the first slot from SP, or of FP from SP
	size   int64 // by which the instruction lowers SP
}

type codeKind uint8

// The kinds before endOfScope each stand for an instruction.
const (
	store    codeKind = iota // or, with no registers, an allocation or nothing
	nextPair                 // becomes a store
	setFP
	signLR
	allocVectors
	endOfScope // what follows is the prolog of the function that this is a fragment of
	trapFrame
	machineFrame
	contextFrame
	exactPC
)

func alloc(size int64) arm64Code { return arm64Code{size: size} }

// save stores registers at SP plus an offset or, if that is negative, lowers SP to there first.
func save(offset int64, regs ...arch.Reg) arm64Code {
	code := arm64Code{count: len(regs), width: 8, offset: max(offset, 0), size: max(-offset, 0)}
	copy(code.regs[:], regs)
	return code
}

// readARM64Codes reads up to the code "end".
func readARM64Codes(c *cursor.Cursor) (codes []arm64Code) {
	const end = 0xe4
	for c.Left() > 0 {
		op := c.U8()
		if op == end {
			break
		}
		codes = append(codes, readARM64Code(c, op))
	}
	var later arm64Code
	for i, code := range slices.Backward(codes) {
		if code.kind == nextPair {
			if later.count != 2 || later.regs[1] != later.regs[0]+1 {
				c.Failf("save_next follows no pair of registers")
			}
			code = save(later.offset+2*later.width, later.regs[0]+2, later.regs[1]+2)
			code.width = later.width
		}
		if last := code.regs[max(code.count, 1)-1]; last > x30 && (code.regs[0] < d0 || last > d0+31) {
			c.Failf("a code saves a register that does not exist")
		}
		codes[i], later = code, code
	}
	return codes
}

// readARM64Code follows the table in "Unwind codes".
func readARM64Code(c *cursor.Cursor, op uint8) arm64Code {
	bits := uint32(op)
	if op >= 0xc0 && op < 0xe0 {
		bits = bits<<8 | uint32(c.U8())
	}
	z := func(width int) int64 { return int64(field(bits, 0, width)) }
	x := func(shift, width int) arch.Reg { return arch.Reg(field(bits, shift, width)) }
	pair := func(offset int64, first arch.Reg) arm64Code { return save(offset, first, first+1) }
	switch {
	case op < 0x20: // alloc_s
		return alloc(16 * z(5))
	case op < 0x40: // save_r19r20_x
		return pair(-8*z(5), x19)
	case op < 0x80: // save_fplr
		return pair(8*z(6), x29)
	case op < 0xc0: // save_fplr_x
		return pair(-8*z(6)-8, x29)
	case op < 0xc8: // alloc_m
		return alloc(16 * z(11))
	case op < 0xcc: // save_regp
		return pair(8*z(6), x19+x(6, 4))
	case op < 0xd0: // save_regp_x
		return pair(-8*z(6)-8, x19+x(6, 4))
	case op < 0xd4: // save_reg
		return save(8*z(6), x19+x(6, 4))
	case op < 0xd6: // save_reg_x
		return save(-8*z(5)-8, x19+x(5, 4))
	case op < 0xd8: // save_lrpair
		return save(8*z(6), x19+2*x(6, 3), x30)
	case op < 0xda: // save_fregp
		return pair(8*z(6), d8+x(6, 3))
	case op < 0xdc: // save_fregp_x
		return pair(-8*z(6)-8, d8+x(6, 3))
	case op < 0xde: // save_freg
		return save(8*z(6), d8+x(6, 3))
	}
	switch op {
	case 0xde: // save_freg_x
		return save(-8*z(5)-8, d8+x(5, 3))
	case 0xdf: // alloc_z
		return arm64Code{kind: allocVectors}
	case 0xe0: // alloc_l
		return alloc(16 * int64(cursor.Uint(c.Bytes(3), true)))
	case 0xe1: // set_fp
		return arm64Code{kind: setFP}
	case 0xe2: // add_fp
		return arm64Code{kind: setFP, offset: 8 * int64(c.U8())}
	case 0xe3: // nop
	case 0xe5: // end_c
		return arm64Code{kind: endOfScope}
	case 0xe6: // save_next
		return arm64Code{kind: nextPair}
	case 0xe7:
		return readSaveAny(c)
	case 0xe8: // MSFT_OP_TRAP_FRAME
		return arm64Code{kind: trapFrame}
	case 0xe9: // MSFT_OP_MACHINE_FRAME
		return arm64Code{kind: machineFrame}
	case 0xea: // MSFT_OP_CONTEXT
		return arm64Code{kind: contextFrame}
	case 0xec: // MSFT_OP_CLEAR_UNWOUND_TO_CALL
		return arm64Code{kind: exactPC}
	case 0xfc: // pac_sign_lr
		return arm64Code{kind: signLR}
	default:
		c.Unsupportedf("unwind code %#02x", op)
	}
	return arm64Code{}
}

// readSaveAny reads the rest of save_any_reg: 0pxrrrrr ffoooooo.
func readSaveAny(c *cursor.Cursor) arm64Code {
	const general, quad, scalable = 0, 2, 3
	first, second := c.U8(), c.U8()
	paired, lowers, r := first&0x40 != 0, first&0x20 != 0, arch.Reg(first&31)
	bank, offset := second>>6, int64(second&63)
	if first&0x80 != 0 {
		c.Unsupportedf("unwind code 0xe7%02x", first)
	} else if bank == scalable { // save_zreg and save_preg, whose places depend on the vector length
		return arm64Code{}
	}
	if bank != general {
		r += d0
	}
	if lowers {
		offset = -offset - 1
	}
	if offset *= 8; paired || lowers || bank == quad {
		offset *= 2
	}
	code := save(offset, r)
	if paired {
		code = save(offset, r, r+1)
	}
	if bank == quad {
		code.width = 16
	}
	return code
}

func (code *arm64Code) undo(f *frame) {
	restoreRun := func(first, last arch.Reg, offset, width int64) {
		for r := first; r <= last; r++ {
			f.restore(r, f.sp.plus(offset+width*int64(r-first)))
		}
	}
	switch code.kind {
	case store:
		for i, r := range code.regs[:code.count] {
			f.restore(r, f.sp.plus(code.offset+code.width*int64(i)))
		}
		f.sp.offset += code.size
	case setFP:
		f.sp = f.register(x29).plus(-code.offset)
	case signLR:
		f.flags |= table.SignedRA
	case allocVectors:
		f.sp.base = arch.None // until FP gives it again
	case trapFrame: // KTRAP_FRAME
		restoreRun(0, 18, 0xa0, 8)
		f.restore(x30, f.sp.plus(0x138))
		f.restore(x29, f.sp.plus(0x140))
		f.resume(0x98, 0x148)
	case machineFrame:
		f.resume(0, 8)
	case contextFrame: // CONTEXT
		restoreRun(0, x30, 8, 8)
		restoreRun(d8, d8+7, 0x190, 16)
		f.resume(0x100, 0x108)
	case exactPC: // the callee has moved SP for its caller, so the call counts as done
		f.flags |= table.Signal
	}
}
