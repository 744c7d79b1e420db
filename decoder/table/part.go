package table

import (
	"encoding/binary"
	"iter"
	"runtime"

	"github.com/unwindd/unwindd/internal/workers"
)

// A part is the runs that one core packs. The table does not depend on where they are cut.
type part struct {
	*Builder
	from, to int

	// What count finds:
	entries int
	spread  uint64
	used    []RulesID // in the order of their first rows
	uses    []uint32  // by RulesID

	// What write makes:
	packed []byte
	turns  []turn
}

// A turn is a part's first entry in a page.
type turn struct {
	page  uint64
	first uint32
}

// split cuts only at gaps, so that no part depends on the rules before it.
func (b *Builder) split() []part {
	const fewestRuns = 4096 // that repay a goroutine
	size := max(len(b.runs)/runtime.GOMAXPROCS(0)+1, fewestRuns)
	var parts []part
	for from := 0; from < len(b.runs) || parts == nil; {
		to := min(from+size, len(b.runs))
		for to < len(b.runs) && b.runs[to-1].End == b.runs[to].Start {
			to++
		}
		parts = append(parts, part{Builder: b, from: from, to: to})
		from = to
	}
	return parts
}

func inParallel(parts []part, work func(*part)) {
	var group workers.Group
	for i := range parts[1:] {
		group.Go(func() error { work(&parts[i+1]); return nil })
	}
	work(&parts[0])
	_ = group.Wait() // none fails
}

// An entry is an address at which the rules change.
type entry struct {
	address uint64
	rules   RulesID
}

// batches yields the entries in order, a thousand or so at a time: a call for each would cost more than its use.
func (p *part) batches() iter.Seq[[]entry] {
	const enough = 1024
	return func(yield func([]entry) bool) {
		var batch []entry
		var current RulesID
		runs := p.runs[p.from:p.to]
		for i := range runs {
			r, last := &runs[i], i+1 == len(runs)
			for _, s := range p.steps(r) {
				if s.Rules != current {
					batch, current = append(batch, entry{r.Start + uint64(s.Start), s.Rules}), s.Rules
				}
			}
			if last || runs[i+1].Start != r.End {
				batch, current = append(batch, entry{r.End, 0}), 0
			}
			if last || len(batch) >= enough {
				if !yield(batch) {
					return
				}
				batch = batch[:0]
			}
		}
	}
}

func (p *part) count() {
	uses := make([]uint32, len(p.rules)+1)
	var previous, spread uint64
	if p.from > 0 {
		previous = p.runs[p.from-1].End
	}
	for entries := range p.batches() {
		p.entries += len(entries)
		for _, e := range entries {
			if uses[e.rules]++; uses[e.rules] == 1 && e.rules != 0 {
				p.used = append(p.used, e.rules)
			}
			spread += min(e.address-previous, 4096)
			previous = e.address
		}
	}
	p.uses, p.spread = uses, spread
}

func (p *part) write(shift, idBits uint, packedIDs []RulesID) {
	width := entryWidth(shift, idBits)
	packed, turns := make([]byte, p.entries*width+8), make([]turn, 0, p.entries/6)
	shift, idBits = shift&63, idBits&63
	count, page := 0, ^uint64(0)
	for entries := range p.batches() {
		for _, e := range entries {
			if e.address>>shift != page {
				page = e.address >> shift
				turns = append(turns, turn{page, uint32(count)})
			}
			// The next entry overwrites the bytes that this one does not need.
			binary.LittleEndian.PutUint64(packed[count*width:], (e.address-page<<shift)<<idBits|uint64(packedIDs[e.rules]))
			count++
		}
	}
	p.packed, p.turns = packed[:count*width], turns
}
