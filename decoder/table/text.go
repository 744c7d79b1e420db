package table

import (
	"bufio"
	"io"
	"strconv"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// RedZone is not printed: it changes where a step may look, not what the rules say.
var flagNames = []string{"signal", "signed_ra", "others_unknown", "stack_switch"}

// Text prints a rule: "rsp+8", "[cfa-16]", "plt(11)", "expr(…)" or "undefined".
func (r Rule) Text(a *arch.Arch) string {
	var text string
	switch r.Kind {
	case Undefined:
		return "undefined"
	case PLT:
		return "plt(" + strconv.FormatInt(r.Offset, 10) + ")"
	case Value, Memory:
		text = a.RegName(r.Base)
		if r.Offset > 0 {
			text += "+"
		}
		if r.Offset != 0 {
			text += strconv.FormatInt(r.Offset, 10)
		}
	case ValueExpr, MemoryExpr:
		regName := func(reg uint16) string { return a.RegName(arch.Reg(reg)) }
		text = "expr(" + dwarfexpr.Machine{WordSize: a.WordSize}.Text(r.Expr, regName) + ")"
	}
	if r.Kind == Memory || r.Kind == MemoryExpr {
		return "[" + text + "]"
	}
	return text
}

// Text prints the rules and flags: "cfa=rsp+32 ra=[cfa-8] rbx=[cfa-16]".
func (s *Rules) Text(a *arch.Arch) string {
	words := []string{"cfa=" + s.CFA.Text(a), "ra=" + s.RA.Text(a)}
	for _, r := range s.Regs {
		name := a.RegName(r.Reg)
		if name == "ra" { // RISC-V's link register, where it is not the return address
			name = "x1"
		}
		words = append(words, name+"="+r.Text(a))
	}
	for bit, name := range flagNames {
		if s.Flags&(1<<bit) != 0 {
			words = append(words, name)
		}
	}
	return strings.Join(words, " ")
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
