// Package postfix translates the language of Breakpad's STACK records and of
// PDB frame data into rules. It runs a program on symbols instead of numbers.
//
// Words are decimal numbers, names and operators: + - * / %, @ to align down,
// ^ to load a word, and = to assign. So "$eip $T0 4 + ^ =" is eip = [T0+4].
package postfix

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// A program can double a value's size with each assignment.
const maxValueBytes = 256

// Scope gives the value of a name, if it has one.
type Scope func(name string) (Value, bool)

// operand is a value, or a name that may yet be assigned to.
type operand struct {
	name  string
	value Value
}

type machine struct {
	scope  Scope
	assign func(name string, v Value)
	stack  []operand
	err    error
}

// Eval returns the value of an expression.
func Eval(expression string, scope Scope) (Value, error) {
	m := machine{scope: scope}
	m.run(expression)
	v := m.popValue()
	return v, m.finish()
}

// Run makes a program's assignments in order. scope must show each to those after it.
func Run(program string, scope Scope, assign func(name string, v Value)) error {
	m := machine{scope: scope, assign: assign}
	m.run(program)
	return m.finish()
}

func (m *machine) run(text string) {
	// Some versions of MSVC leave out the space after "=".
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, "=", "= ")) {
		if m.step(word); m.err != nil {
			return
		}
	}
}

func (m *machine) step(word string) {
	switch word {
	case "+", "-", "*", "/", "%", "@":
		right, left := m.popValue(), m.popValue()
		m.push(binary(word, left, right))
	case "^":
		m.push(m.popValue().Load())
	case "=":
		if v, target := m.popValue(), m.pop(); target.name == "" || m.assign == nil {
			m.fail(errors.New(`"=" has nothing to assign to`))
		} else {
			m.assign(target.name, v)
		}
	default:
		if n, err := strconv.ParseInt(word, 10, 64); err == nil {
			m.push(Const(n))
		} else {
			m.stack = append(m.stack, operand{name: word})
		}
	}
}

func binary(op string, left, right Value) Value {
	switch {
	case op == "+":
		return left.Plus(right)
	case op == "-" && right.term == "":
		return left.Plus(Const(-right.offset))
	case op == "-":
		return left.combine(right, dwarfexpr.OpMinus)
	case op == "*" && left.term == "" && right.term == "":
		return Const(left.offset * right.offset)
	case op == "*":
		return left.combine(right, dwarfexpr.OpMul)
	case op == "/":
		// DWARF has only signed division, which agrees for sizes and counts.
		return left.combine(right, dwarfexpr.OpDiv)
	case op == "%":
		return left.combine(right, dwarfexpr.OpMod)
	}
	return left.combine(right, dwarfexpr.OpNeg, dwarfexpr.OpAnd)
}

func (m *machine) push(v Value) {
	if len(v.term) > maxValueBytes {
		m.fail(fmt.Errorf("a value takes more than %d bytes to express", maxValueBytes))
	}
	m.stack = append(m.stack, operand{value: v})
}

func (m *machine) pop() operand {
	if len(m.stack) == 0 {
		m.fail(errors.New("an operand is missing"))
		return operand{}
	}
	top := m.stack[len(m.stack)-1]
	m.stack = m.stack[:len(m.stack)-1]
	return top
}

func (m *machine) popValue() Value {
	top := m.pop()
	if top.name == "" {
		return top.value
	}
	v, ok := m.scope(top.name)
	if !ok {
		m.fail(fmt.Errorf("%.40q has no value", top.name))
	}
	return v
}

func (m *machine) fail(err error) {
	if m.err == nil {
		m.err = err
	}
}

func (m *machine) finish() error {
	if len(m.stack) > 0 {
		m.fail(errors.New("an operand is left over"))
	}
	return m.err
}
