package ehabi

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/dwarfexpr"
)

// DWARF's numbers.
const (
	r0, r4, sp, lr, pc arch.Reg = 0, 4, 13, 14, 15
	wCGR0, wR0         arch.Reg = 104, 112
	raAuthCode         arch.Reg = 143
	d0                 arch.Reg = 256
)

// maxLoads is how often a description may take the virtual SP from memory. Compilers need one.
const maxLoads = 4

// place is an address: a register of the callee, taken through some loads, plus an offset.
type place struct {
	origin
	offset int64
}

type origin struct {
	base  arch.Reg
	loads int
	from  [maxLoads]int64 // the offset of each load
}

// frame is the virtual registers of EHABI32, "Frame unwinding instructions".
type frame struct {
	vsp   place
	saved map[arch.Reg]place
	// where takes faults, at the start of the description: opcodes are not in file order.
	where *cursor.Cursor
}

// run returns nil if the opcodes fail, or refuse to unwind.
func run(opcodes []byte, where *cursor.Cursor) *table.Rules {
	f := frame{vsp: place{origin: origin{base: sp}}, saved: map[arch.Reg]place{}, where: where}
	c := cursor.New("", opcodes, false)
	for c.Left() > 0 && where.Err() == nil {
		op := c.U8()
		if op == 0xb0 { // finish
			break
		}
		refuses := f.step(op, &c)
		if c.Err() != nil {
			where.Failf("opcode %#02x lacks its operand", op)
		} else if refuses {
			return nil
		}
	}
	if where.Err() != nil {
		return nil
	}
	return f.rules()
}

func (f *frame) step(op uint8, c *cursor.Cursor) (refuses bool) {
	switch {
	case op&0xc0 == 0x00: // 00xxxxxx
		f.vsp.offset += 4 * (int64(op&0x3f) + 1)
	case op&0xc0 == 0x40: // 01xxxxxx
		f.vsp.offset -= 4 * (int64(op&0x3f) + 1)
	case op&0xf0 == 0x80: // 1000iiii iiiiiiii
		mask := uint(op&15)<<8 | uint(c.U8())
		f.pop(r4, mask, 4)
		if mask&(1<<(sp-r4)) != 0 {
			f.setVSP(sp)
			delete(f.saved, sp)
		}
		return mask == 0
	case op&0xf0 == 0x90 && op != 0x9d && op != 0x9f: // 1001nnnn
		f.setVSP(arch.Reg(op & 15))
	case op&0xf0 == 0xa0: // 1010Lnnn
		f.pop(r4, upTo(op&7)|uint(op>>3&1)<<(lr-r4), 4)
	case op == 0xb1: // 10110001 0000iiii
		f.popOfFour(r0, op, c)
	case op == 0xb2: // 10110010 uleb128
		f.vsp.offset += int64(int32(0x204 + 4*c.ULEB()))
	case op == 0xb3: // 10110011 sssscccc, saved by FSTMFDX, which takes a word more
		f.popRange(d0, 16, c.U8())
		f.vsp.offset += 4
	case op == 0xb4:
		f.pop(raAuthCode, 1, 4)
	case op == 0xb5: // names the modifier of that code, which does not change the address
	case op&0xf8 == 0xb8: // 10111nnn, FSTMFDX
		f.pop(d0+8, upTo(op&7), 8)
		f.vsp.offset += 4
	case op == 0xc6: // 11000110 sssscccc
		f.popRange(wR0, 16, c.U8())
	case op == 0xc7: // 11000111 0000iiii
		f.popOfFour(wCGR0, op, c)
	case op&0xf8 == 0xc0: // 11000nnn
		f.pop(wR0+10, upTo(op&7), 8)
	case op == 0xc8: // 11001000 sssscccc
		f.popRange(d0+16, 16, c.U8())
	case op == 0xc9: // 11001001 sssscccc
		f.popRange(d0, 32, c.U8())
	case op&0xf8 == 0xd0: // 11010nnn
		f.pop(d0+8, upTo(op&7), 8)
	default:
		f.where.Unsupportedf("spare opcode %#02x", op)
	}
	return false
}

// upTo returns a mask of bits 0 to n.
func upTo(n uint8) uint { return 2<<n - 1 }

func (f *frame) pop(first arch.Reg, mask uint, size int64) {
	for r := first; mask != 0; r, mask = r+1, mask>>1 {
		if mask&1 != 0 {
			f.saved[r] = f.vsp
			f.vsp.offset += size
		}
	}
}

func (f *frame) popOfFour(first arch.Reg, op uint8, c *cursor.Cursor) {
	mask := c.U8()
	if c.Err() == nil && (mask == 0 || mask > 15) {
		f.where.Unsupportedf("spare opcode %#02x %#02x", op, mask)
	}
	f.pop(first, uint(mask), 4)
}

func (f *frame) popRange(bank arch.Reg, size, operand uint8) {
	first, more := operand>>4, operand&15
	if first+more >= size {
		f.where.Failf("there is no register %d after %s", first+more, arch.ARM.RegName(bank))
	}
	f.pop(bank+arch.Reg(first), upTo(more), 8)
}

// setVSP gives the virtual SP the value of a virtual register, which may have been popped.
func (f *frame) setVSP(r arch.Reg) {
	slot, popped := f.saved[r]
	switch {
	case !popped:
		f.vsp = place{origin: origin{base: r}}
	case slot.loads == maxLoads:
		f.where.Unsupportedf("SP is loaded from memory more than %d times", maxLoads)
	default:
		slot.from[slot.loads] = slot.offset
		slot.loads++
		f.vsp = place{origin: slot.origin}
	}
}

func (f *frame) rules() *table.Rules {
	rules := &table.Rules{Source: table.SourceARMExidx, CFA: f.vsp.value(), RA: table.ValueOf(lr, 0)}
	ra := lr
	if _, ok := f.saved[pc]; ok {
		ra = pc
	}
	general := 0
	for r, at := range f.saved {
		rule := at.contents()
		if at.origin == f.vsp.origin {
			rule = table.SavedAt(arch.CFA, at.offset-f.vsp.offset)
		}
		if r == ra {
			rules.RA = rule
		} else {
			rules.Set(r, rule)
		}
		if r <= pc {
			general++
		}
	}
	// The format has no mark for a signal frame, but nothing else restores every register.
	if general == 15 && f.vsp.loads > 0 {
		rules.Flags = table.Signal
	}
	return rules
}

func (p place) value() table.Rule {
	switch {
	case p.loads == 0:
		return table.ValueOf(p.base, p.offset)
	case p.loads == 1 && p.offset == 0:
		return table.SavedAt(p.base, p.from[0])
	}
	return table.Rule{Kind: table.ValueExpr, Expr: p.expression()}
}

func (p place) contents() table.Rule {
	if p.loads == 0 {
		return table.SavedAt(p.base, p.offset)
	}
	return table.Rule{Kind: table.MemoryExpr, Expr: p.expression()}
}

func (p place) expression() string {
	x := dwarfexpr.Expr("").Reg(uint16(p.base), p.from[0]).Op(dwarfexpr.OpDeref)
	for _, offset := range p.from[1:p.loads] {
		x = x.Add(offset).Op(dwarfexpr.OpDeref)
	}
	return string(x.Add(p.offset))
}
