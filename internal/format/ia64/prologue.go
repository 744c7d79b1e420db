package ia64

import (
	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
)

// The primary UNaT may be saved twice in a prologue, each with its own time:
// in a register, as itemPriUNaT, and in memory.
const itemPriUNaTInMemory = itemCount

const (
	firstStacked = 32
	lastGeneral  = 127
)

// prologue gathers the times and the places of a region's saves, which come in
// separate descriptors, and either of which may be left out.
type prologue struct {
	saves     [itemCount + 1]save
	nextFree  uint8 // the general register for a save that names no place
	spillEnd  int64 // from the previous SP
	spillMask []byte
}

type save struct {
	rule    *table.Rule
	spilled bool // its place is in the spill area
	timed   bool
	time    uint64
}

// implicitOrder is that in which saves take general registers. An R2 header's
// mask stands for the first four.
var implicitOrder = []item{itemRP, itemPFS, itemPSP, itemPR, itemUNaT, itemLC, itemFPSR, itemPriUNaT}

func newPrologue() *prologue { return &prologue{nextFree: firstStacked, spillEnd: scratchSize} }

func (p *prologue) place(i item, rule *table.Rule) { p.saves[i].rule, p.saves[i].spilled = rule, false }

func (p *prologue) when(i item, t uint64) { p.saves[i].timed, p.saves[i].time = true, t }

// spill puts first, and the items after it, in the spill area, by the bits of mask.
func (p *prologue) spill(first item, mask uint32) {
	for i := first; mask != 0; i, mask = i+1, mask>>1 {
		p.saves[i].spilled = p.saves[i].spilled || mask&1 != 0
	}
}

// copyToGenerals is like spill, for consecutive general registers.
func (m *machine) copyToGenerals(first item, mask, general uint8) {
	for i := first; mask != 0; i, mask = i+1, mask>>1 {
		if mask&1 != 0 {
			m.placeInGeneral(i, &general)
		}
	}
}

func (m *machine) placeInGeneral(i item, next *uint8) {
	if *next > lastGeneral {
		m.c.Failf("a save goes past r%d", lastGeneral)
		return
	}
	m.region.prologue.place(i, inGeneral(*next))
	*next++
}

// finish works out what was left out, and hands the saves to the region.
func (p *prologue) finish(m *machine) {
	for _, i := range implicitOrder {
		outer := m.stack.saves[i]
		// A fixed frame's size is no place to keep the previous SP in.
		placed := outer != nil && (i != itemPSP || outer.rule == nil || outer.rule.Kind != table.Value || outer.rule.Base != arch.IA64.SP)
		if s := p.saves[i]; s.timed && s.rule == nil && !placed {
			m.placeInGeneral(i, &p.nextFree)
		}
	}
	p.layOutSpills()
	p.timeSpills()
	r := &m.region
	for i, s := range p.saves {
		if s.rule == nil {
			continue
		}
		c := change{from: r.length, item: item(i), rule: s.rule}
		if s.timed {
			c.from = r.after(s.time)
		}
		if c.item == itemPriUNaTInMemory {
			c.item = itemPriUNaT
		}
		r.changes = append(r.changes, c)
	}
}

// layOutSpills fills the spill area from its end: floating-point registers,
// then branch, then general, each with the highest number on top.
func (p *prologue) layOutSpills() {
	offset := p.spillEnd
	for i := int(itemPR) - 1; i >= 0; i-- {
		if s := &p.saves[i]; s.spilled {
			if offset -= 8; item(i) >= itemF2 {
				offset -= 8
			}
			s.rule = new(table.SavedAt(arch.CFA, offset))
		}
	}
}

// timeSpills reads the mask's two bits a slot, which say of which kind the
// register is that the slot saves. Each kind is saved in ascending order.
func (p *prologue) timeSpills() {
	kinds := [4][]save{1: p.saves[itemF2:itemPR], 2: p.saves[itemR4:itemB1], 3: p.saves[itemB1:itemF2]}
	for t := range 4 * len(p.spillMask) {
		waiting := &kinds[p.spillMask[t/4]>>(6-2*(t%4))&3]
		for len(*waiting) > 0 {
			s := &(*waiting)[0]
			if *waiting = (*waiting)[1:]; s.rule != nil {
				s.timed, s.time = true, uint64(t)
				break
			}
		}
	}
}
