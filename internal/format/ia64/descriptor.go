package ia64

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// The formats have the names that `readelf -u` prints.

func (m *machine) readHeader(op uint8) {
	switch {
	case op < 0x20: // R1: 000lllll
		m.beginRegion(uint64(op), newPrologue())
	case op < 0x40: // R1: 001lllll
		m.beginRegion(uint64(op&0x1f), nil)
	case op < 0x48: // R2: 01000mmm mggggggg length
		mask, general := m.readSplit(op & 7)
		p := newPrologue()
		m.beginRegion(m.c.ULEB(), p)
		p.nextFree = general
		for n, i := range implicitOrder[:4] {
			if mask&(8>>n) != 0 {
				m.placeInGeneral(i, &p.nextFree)
			}
		}
	case op == 0x60: // R3: 011000rr length
		m.beginRegion(m.c.ULEB(), newPrologue())
	case op == 0x61:
		m.beginRegion(m.c.ULEB(), nil)
	default:
		m.unknown(op)
	}
}

// readSplit reads a byte that holds a field's last bit and a register's number.
func (m *machine) readSplit(firstBits uint8) (field, register uint8) {
	b := m.c.U8()
	return firstBits<<1 | b>>7, b & 0x7f
}

func (m *machine) unknown(op uint8) { m.c.Unsupportedf("descriptor %#02x", op) }

func (m *machine) readPrologue(op uint8) {
	p := m.region.prologue
	switch {
	case op < 0xa0: // P1: 100bbbbb
		p.spill(itemB1, uint32(op&0x1f))
	case op < 0xb0: // P2: 1010bbbb bggggggg
		mask, general := m.readSplit(op & 0xf)
		m.copyToGenerals(itemB1, mask, general)
	case op < 0xb8: // P3: 10110rrr rggggggg
		m.readP3(m.readSplit(op & 7))
	case op == 0xb8: // P4: two bits for each slot
		p.spillMask = m.c.Bytes(m.region.length/4 + min(m.region.length%4, 1))
	case op == 0xb9: // P5: ggggffff ffffffff ffffffff
		masks := uint32(m.c.U8())<<16 | uint32(m.c.U8())<<8 | uint32(m.c.U8())
		p.spill(itemR4, masks>>20)
		p.spill(itemF2, masks&(1<<20-1))
	case op&0xf0 == 0xc0: // P6: 1100ffff
		p.spill(itemF2, uint32(op&0xf))
	case op&0xf0 == 0xd0: // P6: 1101gggg
		p.spill(itemR4, uint32(op&0xf))
	case op&0xf0 == 0xe0: // P7: 1110rrrr number
		m.readP7(op&0xf, m.c.ULEB())
	case op == 0xf0: // P8: rrrrrrrr number
		m.readP8(m.c.U8(), m.c.ULEB())
	case op == 0xf1: // P9: 0000mmmm 0ggggggg
		m.copyToGenerals(itemR4, m.c.U8()&0xf, m.c.U8()&0x7f)
	case op == 0xff: // P10: ABI context
		m.readP10(m.c.U8(), m.c.U8())
	default:
		m.unknown(op)
	}
}

func (m *machine) readP3(record, register uint8) {
	const rpBR = 6
	items := [...]item{itemPSP, itemRP, itemPFS, itemPR, itemUNaT, itemLC, rpBR + 1: itemRNaT, itemBSP, itemBSPStore, itemFPSR, itemPriUNaT}
	switch {
	case record == rpBR:
		m.frame.link = m.branchNumber(register)
	case int(record) < len(items):
		m.placeInGeneral(items[record], &register)
	default:
		m.c.Unsupportedf("P3 record %d", record)
	}
}

func (m *machine) branchNumber(n uint8) uint8 {
	if n > 7 {
		m.c.Failf("there is no register b%d", n)
	}
	return n & 7
}

func (m *machine) readP7(record uint8, n uint64) {
	p := m.region.prologue
	switch record {
	case 0: // mem_stack_f
		p.when(itemPSP, n)
		p.place(itemPSP, new(table.ValueOf(arch.IA64.SP, 16*int64(m.c.ULEB()))))
	case 1: // mem_stack_v
		p.when(itemPSP, n)
	case 2: // spill_base
		p.spillEnd = atPSP(n).Offset
	case 3: // psp_sprel
		p.place(itemPSP, atSP(n))
	default: // pairs of _when and _psprel
		if i := commonItems[record/2-2]; record%2 == 0 {
			p.when(i, n)
		} else {
			p.place(i, atPSP(n))
		}
	}
}

// commonItems are in the order of their P7 and P8 records.
var commonItems = [...]item{itemRP, itemPFS, itemPR, itemLC, itemUNaT, itemFPSR}

func (m *machine) readP8(record uint8, n uint64) {
	p := m.region.prologue
	switch {
	case record >= 1 && record <= 6: // _sprel
		p.place(commonItems[record-1], atSP(n))
	case record >= 7 && record <= 15: // _when, _psprel and _sprel of bsp, bspstore and rnat
		switch i := itemBSP + item(record-7)/3; (record - 7) % 3 {
		case 0:
			p.when(i, n)
		case 1:
			p.place(i, atPSP(n))
		default:
			p.place(i, atSP(n))
		}
	case record == 16: // priunat_when_gr
		p.when(itemPriUNaT, n)
	case record == 17: // priunat_psprel
		p.place(itemPriUNaTInMemory, atPSP(n))
	case record == 18: // priunat_sprel
		p.place(itemPriUNaTInMemory, atSP(n))
	case record == 19: // priunat_when_mem
		p.when(itemPriUNaTInMemory, n)
	default:
		m.c.Unsupportedf("P8 record %d", record)
	}
}

// readP10 reads the mark of a frame whose layout is an operating system's own.
func (m *machine) readP10(abi, context uint8) {
	const svr4, linux = 0, 3 // Linux used the first before it had a number
	if m.frame.signal = (abi == svr4 || abi == linux) && context == 's'; !m.frame.signal {
		m.c.Unsupportedf("a special frame of ABI %d, context %#02x", abi, context)
	}
}

func (m *machine) readBody(op uint8) {
	switch {
	case op < 0xa0: // B1: 100lllll
		m.labelState(uint64(op & 0x1f))
	case op < 0xc0: // B1: 101lllll
		m.copyState(uint64(op & 0x1f))
	case op < 0xe0: // B2: 110ccccc time
		m.epilogue(m.c.ULEB(), uint64(op&0x1f))
	case op == 0xe0: // B3: time count
		m.epilogue(m.c.ULEB(), m.c.ULEB())
	case op == 0xf0: // B4: label
		m.labelState(m.c.ULEB())
	case op == 0xf8:
		m.copyState(m.c.ULEB())
	default:
		m.unknown(op)
	}
}

// readGeneral reads the descriptors that both kinds of region may hold.
func (m *machine) readGeneral(op uint8) {
	var c change
	first := m.c.U8()
	name := first // its low seven bits name the item
	if op >= 0xfb {
		c.predicate, name = first&0x3f, m.c.U8()
	}
	c.item = m.namedItem(name & 0x7f)
	switch op {
	case 0xf9, 0xfb: // X1: raaaaaaa time offset; X3: r0pppppp 0aaaaaaa time offset
		c.from = m.region.after(m.c.ULEB())
		if first&0x80 != 0 {
			c.rule = atSP(m.c.ULEB())
		} else if c.rule = atPSP(m.c.ULEB()); c.item == itemPSP {
			m.c.Failf("the previous SP is saved at an offset from itself")
		}
	default: // X2: xaaaaaaa yttttttt time; X4: 00pppppp xaaaaaaa yttttttt time
		switch target := m.c.U8(); {
		case name&0x80 != 0:
			c.rule = inRegister(b0 + arch.Reg(m.branchNumber(target)))
		case target&0x80 != 0:
			c.rule = inRegister(f0 + arch.Reg(target&0x7f))
		case target != 0: // r0 stands for a restore
			c.rule = inGeneral(target)
		}
		c.from = m.region.after(m.c.ULEB())
	}
	m.region.changes = append(m.region.changes, c)
}

// namedItem reads two bits of register file and five of number.
func (m *machine) namedItem(name uint8) item {
	switch n := item(name); {
	case n >= 0x04 && n <= 0x07:
		return itemR4 + n - 0x04
	case n >= 0x22 && n <= 0x25:
		return itemF2 + n - 0x22
	case n >= 0x30 && n <= 0x3f:
		return itemF16 + n - 0x30
	case n >= 0x41 && n <= 0x45:
		return itemB1 + n - 0x41
	case n >= 0x60 && n <= 0x6a:
		return itemPR + n - 0x60
	}
	m.c.Failf("register %#02x is not a preserved one", name)
	return 0
}
