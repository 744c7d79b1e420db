package dwarfexpr

import (
	"errors"
	"fmt"
)

// Limits that no real expression nears, and that bound a hostile one.
const (
	maxSteps = 1000
	maxDepth = 64
)

// ErrMissing means that the Frame could not supply a value. It knows which.
var ErrMissing = errors.New("a register or memory is missing")

// Frame is the state that an expression reads.
type Frame interface {
	Register(reg uint16) (uint64, bool)
	Load(address uint64, size int) (uint64, bool)
	// CFA is false while the CFA itself is being computed. Otherwise it is the
	// first value on the expression's stack.
	CFA() (uint64, bool)
	// Bias is added to the operand of DW_OP_addr.
	Bias() uint64
}

// stack holds concrete or symbolic values, and remembers misuse.
type stack[T any] struct {
	values [maxDepth]T
	depth  int
	broken bool
}

func (s *stack[T]) push(v T) {
	if s.depth == maxDepth {
		s.broken = true
		return
	}
	s.values[s.depth] = v
	s.depth++
}

func (s *stack[T]) pick(i int) (v T) {
	if i >= s.depth {
		s.broken = true
		return v
	}
	return s.values[s.depth-1-i]
}

func (s *stack[T]) pop() T {
	v := s.pick(0)
	s.depth = max(s.depth-1, 0)
	return v
}

// shuffle runs in if it only rearranges the stack.
func (s *stack[T]) shuffle(in instruction) bool {
	switch in.op {
	case OpDup:
		s.push(s.pick(0))
	case OpDrop:
		s.pop()
	case OpOver:
		s.push(s.pick(1))
	case OpPick:
		s.push(s.pick(int(in.arg)))
	case OpSwap:
		top, second := s.pop(), s.pop()
		s.push(top)
		s.push(second)
	case OpRot:
		top, second, third := s.pop(), s.pop(), s.pop()
		s.push(top)
		s.push(third)
		s.push(second)
	case OpNop, OpStackValue:
	default:
		return false
	}
	return true
}

// Eval returns the value that expr leaves on top of its stack.
func (m Machine) Eval(expr string, f Frame) (uint64, error) {
	var s stack[uint64]
	if cfa, ok := f.CFA(); ok {
		s.push(cfa)
	}
	c := open(expr)
	for steps := 0; c.Left() > 0 && !s.broken; steps++ {
		if steps == maxSteps {
			return 0, fmt.Errorf("the expression runs for more than %d steps", maxSteps)
		}
		in := m.read(&c)
		switch {
		case c.Err() != nil || s.shuffle(in):
		case in.op == OpSkip || in.op == OpBra:
			if in.op == OpSkip || s.pop() != 0 {
				c = c.At(uint64(int64(c.Offset()) + in.arg))
			}
		default:
			v, err := m.compute(in, &s, f)
			if err != nil && !s.broken {
				return 0, err
			}
			s.push(v & m.mask())
		}
	}
	result := s.pop()
	if c.Err() == nil && s.broken {
		return 0, errors.New("the expression overruns its stack")
	}
	return result, c.Err()
}

// compute pops the operands of in and returns its result.
func (m Machine) compute(in instruction, s *stack[uint64], f Frame) (uint64, error) {
	switch in.op {
	case OpConsts:
		return uint64(in.arg), nil
	case OpAddr:
		return uint64(in.arg) + f.Bias(), nil
	case OpBregx:
		v, ok := f.Register(in.reg)
		return supplied(v+uint64(in.arg), ok)
	case OpCallFrameCFA:
		if cfa, ok := f.CFA(); ok {
			return cfa, nil
		}
		return 0, errors.New("the CFA's expression refers to the CFA")
	case OpDeref, OpDerefSize:
		return supplied(f.Load(s.pop(), int(in.arg)))
	case OpXderef, OpXderefSize:
		address := s.pop()
		s.pop() // these architectures have one address space
		return supplied(f.Load(address, int(in.arg)))
	case OpAbs:
		v := m.signed(s.pop())
		return uint64(max(v, -v)), nil
	case OpNeg:
		return -s.pop(), nil
	case OpNot:
		return ^s.pop(), nil
	case OpPlusUconst:
		return s.pop() + uint64(in.arg), nil
	}
	right, left := s.pop(), s.pop()
	if right == 0 && (in.op == OpDiv || in.op == OpMod) {
		return 0, errors.New("the expression divides by zero")
	}
	return m.binary(in.op, left, right), nil
}

func supplied(v uint64, ok bool) (uint64, error) {
	if !ok {
		return 0, ErrMissing
	}
	return v, nil
}

func (m Machine) binary(op Op, left, right uint64) uint64 {
	var holds bool
	switch op {
	case OpAnd:
		return left & right
	case OpDiv:
		return uint64(m.signed(left) / m.signed(right))
	case OpMinus:
		return left - right
	case OpMod:
		return left % right
	case OpMul:
		return left * right
	case OpOr:
		return left | right
	case OpPlus:
		return left + right
	case OpShl:
		return left << right
	case OpShr:
		return left >> right
	case OpShra:
		return uint64(m.signed(left) >> right)
	case OpXor:
		return left ^ right
	case OpEq:
		holds = left == right
	case OpGe:
		holds = m.signed(left) >= m.signed(right)
	case OpGt:
		holds = m.signed(left) > m.signed(right)
	case OpLe:
		holds = m.signed(left) <= m.signed(right)
	case OpLt:
		holds = m.signed(left) < m.signed(right)
	case OpNe:
		holds = left != right
	}
	if holds {
		return 1
	}
	return 0
}
