package builder

import (
	"maps"
	"slices"
	"sync"

	"github.com/unwindd/unwindd/decoder/table"
)

// Join adds the rows and warnings of others, which must not be used again.
func (b *Builder) Join(others ...*Builder) {
	var renumbering sync.WaitGroup
	defer renumbering.Wait()
	for _, other := range others {
		switch {
		case b.full:
		case other.full:
			b.full, b.runs, b.open, b.warnings = true, nil, false, append(other.warnings[:1:1], b.warnings...)
		default:
			ids, size := b.adopt(other)
			b.grow(size)
			renumbering.Go(func() { other.renumber(ids) })
		}
	}
	if !b.full {
		b.takeRuns(others...)
	}
}

// Clone returns a copy that can take other rows, or lose some, while b is being read.
func (b *Builder) Clone() *Builder {
	c := *b
	c.rules, c.ids, c.key = slices.Clone(b.rules), maps.Clone(b.ids), nil
	c.runs, c.padding, c.warnings = slices.Clone(b.runs), slices.Clone(b.padding), slices.Clone(b.warnings)
	c.blocks, c.open = make([][]Step, len(b.blocks)), false
	for i, steps := range b.blocks {
		c.blocks[i] = slices.Clip(steps) // A builder changes its steps only as it is joined to another.
	}
	return &c
}

// joinSource is Join for another source, which has a limit of its own.
func (b *Builder) joinSource(other *Builder) {
	if other.full {
		other.rules, other.blocks = nil, nil
	}
	if ids, _ := b.adopt(other); !b.full {
		other.renumber(ids)
		b.takeRuns(other)
	}
}

func (b *Builder) takeRuns(others ...*Builder) {
	total, padding := len(b.runs), [][]table.Range{b.padding}
	for _, other := range others {
		total += len(other.runs)
		if len(other.padding) > 0 {
			padding = append(padding, other.padding)
		}
	}
	if len(padding) > 1 {
		b.padding = slices.Concat(padding...)
	}
	if b.open = false; len(b.runs) == 0 && len(others) == 1 {
		b.runs, b.blocks, b.settled = others[0].runs, others[0].blocks, others[0].settled
		return
	}
	var last []run
	if len(b.runs) < total/2 { // Sorting is quick if the few come after the many.
		last, b.runs = b.runs, nil
	}
	if total > cap(b.runs) { // with room for the few rows that later sources add
		b.runs = append(make([]run, 0, total+total/32), b.runs...)
	}
	for _, other := range others {
		for _, r := range other.runs {
			r.block += uint32(len(b.blocks))
			b.runs = append(b.runs, r)
		}
		b.blocks, b.settled = append(b.blocks, other.blocks...), b.settled && len(other.runs) == 0
	}
	b.runs = append(b.runs, last...)
}

// adopt takes other's rules and warnings. It returns their IDs in b, and the bytes added.
func (b *Builder) adopt(other *Builder) (ids []RulesID, size int) {
	ids = make([]RulesID, len(other.rules)+1)
	for i, s := range other.rules {
		id, added := b.intern(s)
		ids[i+1], size = id, size+added
	}
	for _, err := range other.warnings {
		b.Warn(err)
	}
	b.unlisted += other.unlisted
	return ids, size
}

func (b *Builder) renumber(ids []RulesID) {
	if int(ids[len(ids)-1]) == len(ids)-1 && slices.IsSorted(ids) { // none changes
		return
	}
	for _, steps := range b.blocks {
		for i := range steps {
			steps[i].Rules = ids[steps[i].Rules]
		}
	}
}

// Fill is Join for a source of lower standing: its rows count only where b has none.
func (b *Builder) Fill(lower *Builder) {
	lower.cutOut(b)
	b.joinSource(lower)
}

// Override is Join for a source of higher standing: b's rows give way to it.
func (b *Builder) Override(higher *Builder) {
	b.cutOut(higher)
	b.joinSource(higher)
}

// Withdraw removes the rows within some ranges.
func (b *Builder) Withdraw(ranges []table.Range) {
	var mask Builder
	id := mask.Intern(&noRules)
	for _, r := range ranges {
		mask.Add(r.Start, r.End, id)
	}
	b.cutOut(&mask)
}

// overlaps searches the longer list of runs for those of the shorter.
func (b *Builder) overlaps(other *Builder) bool {
	if len(b.runs) < len(other.runs) {
		b, other = other, b
	}
	return slices.ContainsFunc(other.runs, func(r run) bool {
		after := b.runsFrom(r.Start)
		return len(after) > 0 && after[0].Start < r.End
	})
}

// cutOut removes b's rows wherever other has one.
func (b *Builder) cutOut(other *Builder) {
	b.settle()
	other.settle()
	if !b.overlaps(other) { // as when the analysis has filled the gaps
		return
	}
	var touched []run
	kept, theirs := b.runs[:0], other.runs
	for _, r := range b.runs {
		for len(theirs) > 0 && theirs[0].End <= r.Start {
			theirs = theirs[1:]
		}
		if len(theirs) > 0 && theirs[0].Start < r.End {
			touched = append(touched, r)
		} else {
			kept = append(kept, r)
		}
	}
	b.runs, b.open = kept, false
	for _, r := range touched {
		b.StartFunction()
		for gap := range other.Gaps(r.Range) {
			for piece, id := range b.within(r, gap) {
				b.Add(piece.Start, piece.End, id)
			}
		}
	}
}
