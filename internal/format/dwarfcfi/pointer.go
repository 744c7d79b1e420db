package dwarfcfi

import "github.com/unwindd/unwindd/internal/cursor"

// DW_EH_PE_*: the low bits give a pointer's format, and the high bits its base.
const (
	peAbsolute = 0x00
	peULEB     = 0x01
	peUData2   = 0x02
	peUData4   = 0x03
	peUData8   = 0x04
	peSigned   = 0x08
	peSLEB     = 0x09
	peSData2   = 0x0a
	peSData4   = 0x0b
	peSData8   = 0x0c
	formatBits = 0x0f

	pePCRelative   = 0x10
	peTextRelative = 0x20
	peDataRelative = 0x30
	peFuncRelative = 0x40
	peAligned      = 0x50
	baseBits       = 0x70

	peIndirect = 0x80
	peOmit     = 0xff
)

func addressMask(size int) uint64 { return ^uint64(0) >> (64 - 8*size) }

// readEncoded reads a pointer's number, without its base.
func (s *Section) readEncoded(c *cursor.Cursor, encoding byte, addressSize int) uint64 {
	if encoding == peOmit {
		return 0
	}
	if encoding&baseBits == peAligned {
		c.Skip(-(s.Address + uint64(c.Offset())) % uint64(addressSize))
	}
	switch format := encoding & formatBits; format {
	case peAbsolute, peSigned:
		return c.Uint(addressSize)
	case peULEB:
		return c.ULEB()
	case peUData2, peUData4, peUData8:
		return c.Uint(2 << (format - peUData2))
	case peSLEB:
		return uint64(c.SLEB())
	case peSData2, peSData4, peSData8:
		return uint64(c.Int(2 << (format - peSData2)))
	}
	c.Unsupportedf("pointer encoding %#02x", encoding)
	return 0
}

// readPointer reads an address in the encoding of e. function is the FDE's start.
func (s *Section) readPointer(c *cursor.Cursor, e *cie, function uint64) uint64 {
	field := s.Address + uint64(c.Offset())
	v := s.readEncoded(c, e.pointerEncoding, e.addressSize)
	switch e.pointerEncoding & baseBits {
	case peAbsolute, peAligned:
	case pePCRelative:
		v += field
	case peTextRelative:
		v += s.TextBase
	case peDataRelative:
		v += s.DataBase
	case peFuncRelative:
		v += function
	default:
		c.Unsupportedf("pointer encoding %#02x", e.pointerEncoding)
	}
	v &= addressMask(e.addressSize)
	if e.pointerEncoding&peIndirect == 0 {
		return v
	}
	if s.Load != nil {
		if target, ok := s.Load(v); ok {
			return target
		}
	}
	c.Failf("an indirect pointer at %#x, which is not in the file", v)
	return 0
}
