package table

import (
	"encoding/binary"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/cursor"
)

// This file writes and reads the variable-length records of a packed table.
// Numbers are ULEB128, and signed ones are zigzag-coded first.

func appendNumbers(buf []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		buf = binary.AppendUvarint(buf, n)
	}
	return buf
}

func appendString(buf []byte, s string) []byte {
	return append(appendNumbers(buf, uint64(len(s))), s...)
}

func readString(c *cursor.Cursor) string { return string(c.Bytes(c.ULEB())) }

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func appendRules(buf []byte, s *Rules) []byte {
	buf = appendRule(appendRule(append(buf, byte(s.Source), byte(s.Flags)), s.CFA), s.RA)
	buf = appendNumbers(buf, uint64(len(s.Regs)))
	for _, r := range s.Regs {
		buf = appendRule(appendNumbers(buf, uint64(r.Reg)), r.Rule)
	}
	return buf
}

// readRules takes its list from spare, so that many share one array.
func readRules(c *cursor.Cursor, spare *[]RegRule) Rules {
	s := Rules{Source: Source(c.U8()), Flags: Flags(c.U8()), CFA: readRule(c), RA: readRule(c)}
	if s.Source < SourceEHFrame || s.Source >= SourceSample {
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

func appendRule(buf []byte, r Rule) []byte {
	buf = append(buf, byte(r.Kind))
	switch r.Kind {
	case Value, Memory:
		// Adding 1 makes the CFA, the usual base, 0.
		return binary.AppendVarint(appendNumbers(buf, uint64(r.Base+1)), r.Offset)
	case PLT:
		return binary.AppendVarint(buf, r.Offset)
	case ValueExpr, MemoryExpr:
		return appendString(buf, r.Expr)
	}
	return buf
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

func appendImage(buf []byte, m *Image) []byte {
	buf = appendNumbers(appendString(buf, m.Arch.Name), bit(m.BigEndian), m.Base, uint64(len(m.Segments)))
	for _, s := range m.Segments {
		buf = appendNumbers(buf, s.Address, s.Size, s.Offset, bit(s.HasOffset), bit(s.Executable))
	}
	buf = appendNumbers(buf, uint64(len(m.Code)))
	for _, r := range m.Code {
		buf = appendNumbers(buf, r.Start, r.End)
	}
	buf = appendNumbers(buf, uint64(len(m.AlsoPreserved)))
	for _, r := range m.AlsoPreserved {
		buf = appendNumbers(buf, uint64(r))
	}
	return buf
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
