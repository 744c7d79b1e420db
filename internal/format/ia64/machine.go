package ia64

import (
	"cmp"
	"math"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
)

const (
	maxNesting    = 1024
	maxPredicated = 32 // saves in force at a time, each of which lengthens every row
)

// level is a state, on top of those from before each open prologue. It never
// changes, so a label keeps the whole stack with one pointer.
type level struct {
	saves *saves
	outer *level
	depth int
}

// change moves an item, or pops the memory frame.
type change struct {
	from       uint64 // the first slot of its region at which it shows
	item       item
	rule       *table.Rule
	predicate  uint8
	restoresSP bool
}

// region is the one whose descriptors are being read. They come in no order of
// time, so its rows wait for its end.
type region struct {
	length   uint64
	prologue *prologue // nil in a body
	changes  []change
	pops     uint64
	// labelled is the state with the first labelledChanges applied.
	labelled        *saves
	labelledChanges int
}

// after returns the slot from which the instruction at time t has run.
func (r *region) after(t uint64) uint64 {
	if t >= r.length {
		return r.length
	}
	return t + 1
}

// machine runs one procedure's descriptors.
type machine struct {
	c    cursor.Cursor
	emit func(from, to uint64, f *frame)

	slots, start uint64 // of the procedure, and before the region
	region       region
	stack        level
	labels       map[uint64]level
	frame        frame
}

// run calls emit for each range of slots over which the frame stays the same.
func run(descriptors cursor.Cursor, slots uint64, emit func(from, to uint64, f *frame)) error {
	m := machine{c: descriptors, emit: emit, slots: slots, stack: level{saves: &saves{}}}
	for first := true; m.c.Left() > 0; first = false {
		switch op := m.c.U8(); {
		case op < 0x80:
			m.endRegion()
			m.readHeader(op)
		case first:
			m.c.Failf("descriptor %#02x comes before any region", op)
		case op >= 0xf9 && op <= 0xfc:
			m.readGeneral(op)
		case m.region.prologue != nil:
			m.readPrologue(op)
		default:
			m.readBody(op)
		}
	}
	m.endRegion()
	m.show(0, math.MaxUint64) // the slots that the regions leave over
	return m.c.Err()
}

// show emits the frame for slots of the region.
func (m *machine) show(from, to uint64) {
	left := m.slots - m.start
	if to = min(to, left); from < to {
		m.frame.saves = m.stack.saves
		m.emit(m.start+from, m.start+to, &m.frame)
	}
}

func (m *machine) beginRegion(length uint64, p *prologue) {
	m.region = region{length: length, prologue: p, changes: m.region.changes[:0]}
	if p == nil {
		return
	}
	if m.stack.depth == maxNesting {
		m.c.Unsupportedf("prologues nest more than %d deep", maxNesting)
	}
	m.stack = level{m.stack.saves, new(m.stack), m.stack.depth + 1}
}

func (m *machine) endRegion() {
	r := &m.region
	if r.prologue != nil {
		r.prologue.finish(m)
	}
	slices.SortStableFunc(r.changes, func(a, b change) int { return cmp.Compare(a.from, b.from) })
	if len(r.changes) > 0 {
		m.stack.saves = new(*m.stack.saves)
	}
	var at uint64
	for _, c := range r.changes {
		m.show(at, c.from)
		at = c.from
		m.frame.spRestored = m.frame.spRestored || c.restoresSP
		m.apply(m.stack.saves, c)
	}
	m.show(at, r.length)
	m.start += min(r.length, m.slots-m.start)
	m.frame.spRestored = false
	if r.pops > uint64(m.stack.depth) {
		m.c.Failf("an epilogue ends more prologues than the %d that are open", m.stack.depth)
		return
	}
	for range r.pops {
		m.stack = *m.stack.outer
	}
}

func (m *machine) apply(s *saves, c change) {
	if c.restoresSP || m.c.Err() != nil {
		return
	}
	s[c.item] = s[c.item].moved(c.rule, c.predicate)
	if c.predicate != 0 && s.predicated() > maxPredicated {
		m.c.Unsupportedf("more than %d predicated saves are in force at once", maxPredicated)
	}
}

// epilogue takes t as counted back from the region's last slot.
func (m *machine) epilogue(t, outerPrologues uint64) {
	r := &m.region
	r.changes = append(r.changes, change{from: r.length - min(t, r.length), restoresSP: true})
	r.pops = min(outerPrologues, maxNesting) + 1
}

// labelState names the state as the region's descriptors so far leave it.
func (m *machine) labelState(label uint64) {
	r := &m.region
	r.labelled = cmp.Or(r.labelled, m.stack.saves)
	if fresh := r.changes[r.labelledChanges:]; len(fresh) > 0 {
		r.labelled, r.labelledChanges = new(*r.labelled), len(r.changes)
		for _, c := range fresh {
			m.apply(r.labelled, c)
		}
	}
	if m.labels == nil {
		m.labels = map[uint64]level{}
	}
	m.labels[label] = level{r.labelled, m.stack.outer, m.stack.depth}
}

// copyState makes a labelled state the region's first. An epilogue that was
// described before it still holds.
func (m *machine) copyState(label uint64) {
	state, ok := m.labels[label]
	if !ok {
		m.c.Failf("label %d is copied but was never set", label)
		return
	}
	r := &m.region
	r.changes = slices.DeleteFunc(r.changes, func(c change) bool { return !c.restoresSP })
	r.changes = r.changes[max(len(r.changes)-1, 0):]
	m.stack, r.labelled, r.labelledChanges = state, nil, 0
}
