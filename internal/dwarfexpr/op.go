// Package dwarfexpr evaluates, prints and recognises the DWARF expressions that
// call frame information may hold (DWARF 5, sections 2.5.1 and 6.4.2).
//
// Expressions are strings, so that rules which hold them can be compared.
// Their operands are little-endian, whatever the binary's byte order.
package dwarfexpr

import (
	"slices"

	"github.com/unwindd/unwindd/internal/cursor"
)

// Op is a DW_OP_* code.
type Op uint8

// The operations that mean something in call frame information.
const (
	OpAddr         Op = 0x03
	OpDeref        Op = 0x06
	OpConst1u      Op = 0x08
	OpConst8s      Op = 0x0f
	OpConstu       Op = 0x10
	OpConsts       Op = 0x11
	OpDup          Op = 0x12
	OpDrop         Op = 0x13
	OpOver         Op = 0x14
	OpPick         Op = 0x15
	OpSwap         Op = 0x16
	OpRot          Op = 0x17
	OpXderef       Op = 0x18
	OpAbs          Op = 0x19
	OpAnd          Op = 0x1a
	OpDiv          Op = 0x1b
	OpMinus        Op = 0x1c
	OpMod          Op = 0x1d
	OpMul          Op = 0x1e
	OpNeg          Op = 0x1f
	OpNot          Op = 0x20
	OpOr           Op = 0x21
	OpPlus         Op = 0x22
	OpPlusUconst   Op = 0x23
	OpShl          Op = 0x24
	OpShr          Op = 0x25
	OpShra         Op = 0x26
	OpXor          Op = 0x27
	OpBra          Op = 0x28
	OpEq           Op = 0x29
	OpGe           Op = 0x2a
	OpGt           Op = 0x2b
	OpLe           Op = 0x2c
	OpLt           Op = 0x2d
	OpNe           Op = 0x2e
	OpSkip         Op = 0x2f
	OpLit0         Op = 0x30
	OpReg0         Op = 0x50
	OpBreg0        Op = 0x70
	OpRegx         Op = 0x90
	OpBregx        Op = 0x92
	OpDerefSize    Op = 0x94
	OpXderefSize   Op = 0x95
	OpNop          Op = 0x96
	OpCallFrameCFA Op = 0x9c
	OpStackValue   Op = 0x9f
)

// Machine runs expressions on words of 4 or 8 bytes.
type Machine struct{ WordSize int }

func (m Machine) mask() uint64 { return ^uint64(0) >> (64 - 8*m.WordSize) }

func (m Machine) signed(v uint64) int64 {
	unused := 64 - 8*m.WordSize
	return int64(v<<unused) >> unused
}

func open(expr string) cursor.Cursor { return cursor.New("expression", []byte(expr), false) }

// instruction is an operation with its operands. The many spellings of a
// constant are all OpConsts, and those of a register all OpBregx.
type instruction struct {
	op  Op
	reg uint16
	arg int64
}

func (m Machine) read(c *cursor.Cursor) instruction {
	switch op := Op(c.U8()); {
	case op >= OpLit0 && op < OpReg0:
		return instruction{op: OpConsts, arg: int64(op - OpLit0)}
	case op >= OpReg0 && op < OpBreg0: // not valid here, but libgcc reads it as the register's value
		return instruction{op: OpBregx, reg: uint16(op - OpReg0)}
	case op >= OpBreg0 && op < OpRegx:
		return instruction{OpBregx, uint16(op - OpBreg0), c.SLEB()}
	case op == OpRegx:
		return instruction{op: OpBregx, reg: readReg(c)}
	case op == OpBregx:
		return instruction{op, readReg(c), c.SLEB()}
	case op >= OpConst1u && op <= OpConst8s:
		size := 1 << ((op - OpConst1u) / 2)
		if op&1 == 0 {
			return instruction{op: OpConsts, arg: int64(c.Uint(size))}
		}
		return instruction{op: OpConsts, arg: c.Int(size)}
	case op == OpConstu:
		return instruction{op: OpConsts, arg: int64(c.ULEB())}
	case op == OpConsts:
		return instruction{op: op, arg: c.SLEB()}
	case op == OpAddr:
		return instruction{op: op, arg: int64(c.Uint(m.WordSize))}
	case op == OpPlusUconst:
		return instruction{op: op, arg: int64(c.ULEB())}
	case op == OpBra || op == OpSkip:
		return instruction{op: op, arg: c.Int(2)}
	case op == OpPick:
		return instruction{op: op, arg: int64(c.U8())}
	case op == OpDerefSize || op == OpXderefSize:
		size := c.U8()
		if size == 0 || size > 8 {
			c.Failf("a load of %d bytes", size)
		}
		return instruction{op: op, arg: int64(size)}
	case op == OpDeref || op == OpXderef:
		return instruction{op: op, arg: int64(m.WordSize)}
	default:
		if opNames[op] == "" {
			c.Unsupportedf("operation %#02x has no meaning in call frame information", uint8(op))
		}
		return instruction{op: op}
	}
}

func readReg(c *cursor.Cursor) uint16 {
	r := c.ULEB()
	if r > 0xff00 {
		c.Failf("register %d", r)
	}
	return uint16(r)
}

// Import reads all of c as an expression in c's byte order. It fails c unless
// that is made of whole, known operations.
func (m Machine) Import(c *cursor.Cursor) string {
	var expr []byte
	for c.Left() > 0 {
		start := *c
		m.read(c)
		code := start.Bytes(uint64(c.Offset() - start.Offset()))
		expr = append(expr, code...)
		if op := Op(code[0]); c.BigEndian() && (op == OpAddr || op == OpBra || op == OpSkip || op >= OpConst1u && op <= OpConst8s) {
			slices.Reverse(expr[len(expr)-len(code)+1:])
		}
	}
	return string(expr)
}
