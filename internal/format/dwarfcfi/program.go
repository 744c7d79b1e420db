package dwarfcfi

import (
	"math/bits"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// DW_CFA_*. The first three hold an operand in their low six bits.
const (
	opAdvanceLoc = 0x40
	opOffset     = 0x80
	opRestore    = 0xc0

	opNop              = 0x00
	opSetLoc           = 0x01
	opAdvanceLoc1      = 0x02
	opAdvanceLoc2      = 0x03
	opAdvanceLoc4      = 0x04
	opOffsetExtended   = 0x05
	opRestoreExtended  = 0x06
	opUndefined        = 0x07
	opSameValue        = 0x08
	opRegister         = 0x09
	opRememberState    = 0x0a
	opRestoreState     = 0x0b
	opDefCFA           = 0x0c
	opDefCFARegister   = 0x0d
	opDefCFAOffset     = 0x0e
	opDefCFAExpression = 0x0f
	opExpression       = 0x10
	opOffsetExtendedSF = 0x11
	opDefCFASF         = 0x12
	opDefCFAOffsetSF   = 0x13
	opValOffset        = 0x14
	opValOffsetSF      = 0x15
	opValExpression    = 0x16

	opMIPSAdvanceLoc8           = 0x1d
	opNegateRAStateWithPC       = 0x2c // arm64
	opNegateRAState             = 0x2d // arm64; SPARC's window save has the same number
	opGNUArgsSize               = 0x2e
	opGNUNegativeOffsetExtended = 0x2f
)

// run follows the instructions in c from e's initial state (DWARF 5, 6.4.2),
// and leaves the rows of code in d.rows. A CIE's own have no code.
func (d *decoder) run(c *cursor.Cursor, e *cie, code table.Range) state {
	s, at := e.initial, code.Start
	d.rows, d.saved = d.rows[:0], d.saved[:0]
	var deepest int64 // of the slots that are new in this row
	advanceTo := func(next uint64) {
		if next = min(next, code.End); next > at {
			d.noteRedZone(&s, deepest)
			deepest = 0
			d.rows, at = append(d.rows, row{next, d.states.rules(c, &s)}), next
		}
	}
	advance := func(delta uint64) {
		if overflow, bytes := bits.Mul64(delta, e.codeFactor); overflow == 0 {
			advanceTo(at + min(bytes, code.End-at))
		} else {
			advanceTo(code.End)
		}
	}
	set := func(r arch.Reg, rule table.Rule) {
		if rule.Kind == table.Memory && rule.Base == arch.CFA {
			deepest = min(deepest, rule.Offset)
		}
		s.regs = d.states.set(c, s.regs, r, rule)
	}

	for c.Left() > 0 {
		op := c.U8()
		switch operand := op & 0x3f; op &^ 0x3f {
		case opAdvanceLoc:
			advance(uint64(operand))
			continue
		case opOffset:
			set(arch.Reg(operand), table.SavedAt(arch.CFA, int64(c.ULEB())*e.dataFactor))
			continue
		case opRestore:
			s.regs = d.states.restore(c, s.regs, arch.Reg(operand), e.initial.regs)
			continue
		}
		switch op {
		case opNop:

		// Row creation.
		case opSetLoc:
			next := d.readPointer(c, e, code.Start)
			if next < at {
				c.Failf("DW_CFA_set_loc goes back from %#x to %#x", at, next)
			}
			advanceTo(next)
		case opAdvanceLoc1, opAdvanceLoc2, opAdvanceLoc4:
			advance(c.Uint(1 << (op - opAdvanceLoc1)))
		case opMIPSAdvanceLoc8:
			advance(c.U64())

		// CFA definition. As in libgcc, the register and offset outlive an
		// expression: hand-written code returns to them with def_cfa_register.
		case opDefCFA:
			s.cfa = cfa{kind: cfaOffset, reg: readReg(c), offset: int64(c.ULEB())}
		case opDefCFASF:
			s.cfa = cfa{kind: cfaOffset, reg: readReg(c), offset: c.SLEB() * e.dataFactor}
		case opDefCFARegister:
			s.cfa.kind, s.cfa.reg = cfaOffset, readReg(c)
		case opDefCFAOffset:
			s.cfa.offset = int64(c.ULEB())
		case opDefCFAOffsetSF:
			s.cfa.offset = c.SLEB() * e.dataFactor
		case opDefCFAExpression:
			s.cfa.kind, s.cfa.expr = cfaExpr, d.states.cfaExpression(d.readExpression(c))

		// Register rules.
		case opUndefined:
			set(readReg(c), table.Rule{Kind: table.Undefined})
		case opSameValue:
			r := readReg(c)
			set(r, table.ValueOf(r, 0))
		case opOffsetExtended:
			set(readReg(c), table.SavedAt(arch.CFA, int64(c.ULEB())*e.dataFactor))
		case opOffsetExtendedSF:
			set(readReg(c), table.SavedAt(arch.CFA, c.SLEB()*e.dataFactor))
		case opGNUNegativeOffsetExtended:
			set(readReg(c), table.SavedAt(arch.CFA, -int64(c.ULEB())*e.dataFactor))
		case opValOffset:
			set(readReg(c), table.ValueOf(arch.CFA, int64(c.ULEB())*e.dataFactor))
		case opValOffsetSF:
			set(readReg(c), table.ValueOf(arch.CFA, c.SLEB()*e.dataFactor))
		case opRegister:
			set(readReg(c), table.ValueOf(readReg(c), 0))
		case opExpression:
			set(readReg(c), addressRule(d.Arch, d.readExpression(c)))
		case opValExpression:
			set(readReg(c), valueRule(d.Arch, d.readExpression(c)))
		case opRestoreExtended:
			s.regs = d.states.restore(c, s.regs, readReg(c), e.initial.regs)

		// Row state, which includes the CFA's rule but not the location.
		case opRememberState:
			d.saved = append(d.saved, s)
		case opRestoreState:
			if len(d.saved) == 0 {
				c.Failf("DW_CFA_restore_state with no state remembered")
				break
			}
			s, d.saved = d.saved[len(d.saved)-1], d.saved[:len(d.saved)-1]

		case opGNUArgsSize:
			c.ULEB() // matters only to code that resumes at a landing pad
		case opNegateRAState, opNegateRAStateWithPC:
			if d.Arch != arch.ARM64 {
				c.Unsupportedf("instruction %#02x on %s", op, d.Arch)
			}
			s.signed = !s.signed
		default:
			c.Unsupportedf("instruction %#02x", op)
		}
	}
	advanceTo(code.End)
	return s
}

// noteRedZone is given the lowest of the slots that are new in a row.
func (d *decoder) noteRedZone(s *state, deepest int64) {
	if deepest < -s.cfa.offset && s.cfa.kind == cfaOffset && s.cfa.reg == d.Arch.SP && d.Arch.Link == arch.None {
		s.redZone = true
	}
}

func readReg(c *cursor.Cursor) arch.Reg {
	r := c.ULEB()
	if r >= uint64(arch.None) {
		c.Failf("register %d", r)
	}
	return arch.Reg(r)
}

func (d *decoder) readExpression(c *cursor.Cursor) string {
	block := c.Sub(c.ULEB())
	expr := dwarfexpr.Machine{WordSize: d.Arch.WordSize}.Import(&block)
	c.Abort(block.Err())
	return expr
}
