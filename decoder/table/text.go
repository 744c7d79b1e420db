package table

import (
	"bufio"
	"io"
	"strconv"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// RedZone is not printed: it changes where a step may look, not what the rules say.
var flagNames = []string{"signal", "signed_ra", "others_unknown", "stack_switch"}

// Text prints a rule: "rsp+8", "[cfa-16]", "plt(11)", "expr(…)" or "undefined".
func (r Rule) Text(a *arch.Arch) string { return string(r.appendText(nil, a)) }

func (r Rule) appendText(buf []byte, a *arch.Arch) []byte {
	switch r.Kind {
	case Memory:
		r.Kind = Value
		return append(r.appendText(append(buf, '['), a), ']')
	case MemoryExpr:
		r.Kind = ValueExpr
		return append(r.appendText(append(buf, '['), a), ']')
	case PLT:
		return append(strconv.AppendInt(append(buf, "plt("...), r.Offset, 10), ')')
	case Value:
		if buf = append(buf, a.RegName(r.Base)...); r.Offset > 0 {
			buf = append(buf, '+')
		}
		if r.Offset != 0 {
			buf = strconv.AppendInt(buf, r.Offset, 10)
		}
		return buf
	case ValueExpr:
		regName := func(reg uint16) string { return a.RegName(arch.Reg(reg)) }
		return append(buf, "expr("+dwarfexpr.Machine{WordSize: a.WordSize}.Text(r.Expr, regName)+")"...)
	}
	return append(buf, "undefined"...)
}

// Text prints the rules and flags: "cfa=rsp+32 ra=[cfa-8] rbx=[cfa-16]".
func (s *Rules) Text(a *arch.Arch) string {
	buf := s.CFA.appendText(append(make([]byte, 0, 160), "cfa="...), a)
	buf = s.RA.appendText(append(buf, " ra="...), a)
	for _, r := range s.Regs {
		name := a.RegName(r.Reg)
		if name == "ra" { // RISC-V's link register, where it is not the return address
			name = "x1"
		}
		buf = r.appendText(append(append(append(buf, ' '), name...), '='), a)
	}
	for bit, name := range flagNames {
		if s.Flags&(1<<bit) != 0 {
			buf = append(append(buf, ' '), name...)
		}
	}
	return string(buf)
}

// AppendText appends the row's line, without a line end.
func (r Row) AppendText(buf []byte, a *arch.Arch) []byte {
	return append(r.appendHead(buf), r.Text(a)...)
}

func (r Row) appendHead(buf []byte) []byte {
	buf = strconv.AppendUint(append(buf, "0x"...), r.Start, 16)
	buf = strconv.AppendUint(append(buf, "-0x"...), r.End, 16)
	return append(append(append(buf, ' '), r.Source.String()...), ' ')
}

// WriteText writes every row, one a line.
func (t *Table) WriteText(w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10)
	texts := map[*Rules]string{}
	for row := range t.Rows(0) {
		text, ok := texts[row.Rules]
		if !ok {
			text = row.Text(t.Arch()) + "\n"
			texts[row.Rules] = text
		}
		if _, err := out.Write(append(row.appendHead(out.AvailableBuffer()), text...)); err != nil {
			return err
		}
	}
	return out.Flush()
}
