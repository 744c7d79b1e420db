package table

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/cursor"
)

// This file reads the variable-length records of a packed table.

func readString(c *cursor.Cursor) string { return string(c.Bytes(c.ULEB())) }

// readRules takes its list from spare, so that many share one array.
func readRules(c *cursor.Cursor, spare *[]RegRule) Rules {
	s := Rules{Source: Source(c.U8()), Flags: Flags(c.U8()), CFA: readRule(c), RA: readRule(c)}
	if !s.Source.isOfRows() {
		c.Failf("source %d", s.Source)
	}
	if s.Flags >= 2*RedZone {
		c.Unsupportedf("flags %#x", s.Flags)
	}
	if n := c.Count(c.ULEB(), 2); n > 0 {
		if n > len(*spare) {
			*spare = make([]RegRule, max(n, min(c.Left()/64, 512)))
		}
		s.Regs, *spare = (*spare)[:n:n], (*spare)[n:]
	}
	for i := range s.Regs {
		s.Regs[i] = RegRule{arch.Reg(c.ULEB()), readRule(c)}
		if i > 0 && s.Regs[i].Reg <= s.Regs[i-1].Reg {
			c.Failf("the registers of a row are out of order")
		}
	}
	return s
}

func readRule(c *cursor.Cursor) Rule {
	r := Rule{Kind: RuleKind(c.U8())}
	switch r.Kind {
	case Undefined:
	case Value, Memory:
		r.Base, r.Offset = arch.Reg(c.ULEB())-1, readSigned(c)
	case PLT:
		r.Offset = readSigned(c)
	case ValueExpr, MemoryExpr:
		r.Expr = readString(c)
	default:
		c.Failf("rule kind %d", r.Kind)
	}
	return r
}

func readSigned(c *cursor.Cursor) int64 {
	zigzag := c.ULEB()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

func readImage(c *cursor.Cursor) Image {
	a, err := arch.ByName(readString(c))
	if err != nil {
		c.Unsupportedf("%v", err)
	}
	m := Image{Arch: a, BigEndian: c.ULEB() != 0, Base: c.ULEB()}
	for range c.Count(c.ULEB(), 5) {
		m.Segments = append(m.Segments, Segment{c.ULEB(), c.ULEB(), c.ULEB(), c.ULEB() != 0, c.ULEB() != 0})
	}
	for range c.Count(c.ULEB(), 2) {
		m.Code = append(m.Code, Range{c.ULEB(), c.ULEB()})
	}
	for range c.Count(c.ULEB(), 1) {
		m.AlsoPreserved = append(m.AlsoPreserved, arch.Reg(c.ULEB()))
	}
	return m
}
