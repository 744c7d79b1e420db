package dwarfexpr

// Shape is the kind of a Form.
type Shape uint8

const (
	// Other is anything that only Eval can work out.
	Other Shape = iota
	// Sum is Reg + Offset.
	Sum
	// Load is the word in memory at Reg + Offset.
	Load
	// Stepped is Reg + Offset, plus Step once Counter & 15 >= Threshold. It is
	// how linkers describe the stubs of an x86 PLT.
	Stepped

	constant // Offset
	lowBits  // Counter & 15
)

// Form is what an expression computes, however it is spelled.
type Form struct {
	Shape     Shape
	Reg       uint16
	Offset    int64
	Counter   uint16
	Threshold int64
	Step      int64
}

// noReg marks a Stepped form to which no register has been added yet.
const noReg = 0xffff

// Recognise runs expr on symbols instead of numbers. An expression that uses
// the CFA with which its stack starts is Other.
func (m Machine) Recognise(expr string) Form {
	var s stack[Form]
	c := open(expr)
	for steps := 0; c.Left() > 0; steps++ {
		in := m.read(&c)
		if steps == maxSteps {
			return Form{}
		}
		if s.shuffle(in) {
			continue
		}
		result := m.symbolic(in, &s)
		if result.Shape == Other {
			return Form{}
		}
		result.Offset = m.signed(uint64(result.Offset))
		s.push(result)
	}
	result := s.pop()
	// A value left below the result could still make Eval fail.
	if c.Err() != nil || s.broken || s.depth > 0 || result.Shape > Stepped || result.Reg == noReg {
		return Form{}
	}
	return result
}

func (m Machine) symbolic(in instruction, s *stack[Form]) Form {
	switch in.op {
	case OpConsts:
		return Form{Shape: constant, Offset: in.arg}
	case OpBregx:
		return Form{Shape: Sum, Reg: in.reg, Offset: in.arg}
	case OpPlusUconst:
		return add(s.pop(), Form{Shape: constant, Offset: in.arg})
	case OpDeref:
		if address := s.pop(); address.Shape == Sum {
			address.Shape = Load
			return address
		}
		return Form{}
	}
	right, left := s.pop(), s.pop()
	if left.Shape == constant && (in.op == OpAnd || in.op == OpMul) {
		left, right = right, left
	}
	n := right.Offset
	bareStep := left.Shape == Stepped && left.Reg == noReg && left.Offset == 0 && left.Step == 1
	switch {
	case in.op == OpPlus:
		return add(left, right)
	case right.Shape != constant:
	case in.op == OpMinus:
		return add(left, Form{Shape: constant, Offset: -n})
	case in.op == OpAnd && n == 15 && left.Shape == Sum && left.Offset == 0:
		return Form{Shape: lowBits, Counter: left.Reg}
	case in.op == OpGe && left.Shape == lowBits && n >= 0:
		return Form{Shape: Stepped, Reg: noReg, Counter: left.Counter, Threshold: n, Step: 1}
	case in.op == OpGt && left.Shape == lowBits && n >= 0 && n < 16:
		return Form{Shape: Stepped, Reg: noReg, Counter: left.Counter, Threshold: n + 1, Step: 1}
	case in.op == OpShl && bareStep && n >= 0 && n < 8:
		left.Step <<= n
		return left
	case in.op == OpMul && bareStep && n > 0 && n < 256:
		left.Step = n
		return left
	}
	return Form{}
}

func add(a, b Form) Form {
	if a.Shape == constant || b.Shape == Stepped {
		a, b = b, a
	}
	switch {
	case b.Shape == constant && (a.Shape == constant || a.Shape == Sum || a.Shape == Stepped):
	case b.Shape == Sum && a.Shape == Stepped && a.Reg == noReg:
		a.Reg = b.Reg
	default:
		return Form{}
	}
	a.Offset += b.Offset
	return a
}
