package dwarfexpr

import (
	"fmt"
	"strconv"
	"strings"
)

var opNames = [256]string{
	OpDeref: "deref", OpDup: "dup", OpDrop: "drop", OpOver: "over", OpPick: "pick", OpSwap: "swap", OpRot: "rot",
	OpXderef: "xderef", OpAbs: "abs", OpAnd: "and", OpDiv: "div", OpMinus: "minus", OpMod: "mod", OpMul: "mul",
	OpNeg: "neg", OpNot: "not", OpOr: "or", OpPlus: "plus", OpShl: "shl", OpShr: "shr", OpShra: "shra", OpXor: "xor",
	OpBra: "bra", OpEq: "eq", OpGe: "ge", OpGt: "gt", OpLe: "le", OpLt: "lt", OpNe: "ne", OpSkip: "skip",
	OpDerefSize: "deref", OpXderefSize: "xderef", OpNop: "nop", OpCallFrameCFA: "cfa", OpStackValue: "stack_value",
}

// Text prints expr in postfix, with commas and no spaces: "rsp+8,deref,8,plus".
func (m Machine) Text(expr string, regName func(uint16) string) string {
	var words []string
	for c := open(expr); c.Left() > 0; {
		in := m.read(&c)
		word := opNames[in.op]
		switch {
		case c.Err() != nil:
			word = "invalid"
		case in.op == OpConsts:
			word = strconv.FormatInt(in.arg, 10)
		case in.op == OpAddr:
			word = fmt.Sprintf("addr:%#x", uint64(in.arg))
		case in.op == OpBregx && in.arg == 0:
			word = regName(in.reg)
		case in.op == OpBregx:
			word = fmt.Sprintf("%s%+d", regName(in.reg), in.arg)
		case in.op == OpPlusUconst:
			word = fmt.Sprintf("%d,plus", in.arg)
		case in.op == OpPick, in.op == OpBra, in.op == OpSkip, in.op == OpDerefSize, in.op == OpXderefSize:
			word = fmt.Sprintf("%s:%d", word, in.arg)
		}
		words = append(words, word)
	}
	return strings.Join(words, ",")
}
