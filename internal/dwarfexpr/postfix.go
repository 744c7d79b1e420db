package dwarfexpr

import (
	"fmt"
	"strconv"
)

var postfixOperators = map[Op]string{OpPlus: "+", OpMinus: "-", OpMul: "*"}

// Postfix translates expr into Breakpad's language, which has arithmetic,
// alignment and loads of a word, but no branches. cfa spells the CFA, with which
// the stack starts; it is empty in the CFA's own rule. regName returns "" for a
// register that Breakpad lacks. The result is false if expr cannot be said.
func (m Machine) Postfix(expr, cfa string, regName func(uint16) string) (string, bool) {
	stack := []string{cfa}
	pop := func() (top string) {
		if len(stack) > 0 {
			top, stack = stack[len(stack)-1], stack[:len(stack)-1]
		}
		return top
	}
	var before instruction
	for c := open(expr); c.Left() > 0; {
		in := m.read(&c)
		var result string
		switch {
		case c.Err() != nil:
			return "", false
		case in.op == OpNop || in.op == OpStackValue:
			continue
		case in.op == OpDrop:
			pop()
			before = in
			continue
		case in.op == OpCallFrameCFA:
			result = cfa
		case in.op == OpConsts:
			result = strconv.FormatInt(m.signed(uint64(in.arg)), 10)
		case in.op == OpBregx:
			result = PostfixSum(regName(in.reg), in.arg)
		case in.op == OpPlusUconst:
			result = PostfixSum(pop(), in.arg)
		case (in.op == OpDeref || in.op == OpDerefSize) && in.arg == int64(m.WordSize):
			result = PostfixLoad(pop())
		case in.op == OpAnd && before.op == OpConsts && isAlignment(-m.signed(uint64(before.arg))):
			pop()
			result = binaryPostfix(pop(), strconv.FormatInt(-m.signed(uint64(before.arg)), 10), "@")
		case postfixOperators[in.op] != "":
			right := pop()
			result = binaryPostfix(pop(), right, postfixOperators[in.op])
		}
		if result == "" || len(result) > longestPostfix {
			return "", false
		}
		stack, before = append(stack, result), in
	}
	result := pop()
	return result, result != ""
}

// longestPostfix keeps the work linear. Real rules take a few dozen bytes.
const longestPostfix = 1000

func isAlignment(n int64) bool { return n > 0 && n&(n-1) == 0 }

// PostfixSum adds a number to a value. As in Postfix, "" is a value that cannot be said.
func PostfixSum(value string, offset int64) string {
	if offset == 0 {
		return value
	}
	return binaryPostfix(value, strconv.FormatInt(offset, 10), "+")
}

// PostfixLoad is the word at an address.
func PostfixLoad(address string) string {
	if address == "" {
		return ""
	}
	return address + " ^"
}

func binaryPostfix(left, right, operator string) string {
	if left == "" || right == "" {
		return ""
	}
	return fmt.Sprintf("%s %s %s", left, right, operator)
}
