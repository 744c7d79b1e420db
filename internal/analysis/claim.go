package analysis

import (
	"cmp"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
)

// piece is instructions with the same rules.
type piece struct {
	start, end uint64
	rules      *table.Rules // nil if they have none
	owner      ownerID
}

// function is what code that no path reaches needs to know of its neighbour.
type function struct {
	body     frame  // at its calls, as a landing pad finds it
	dispatch frame  // at a computed jump whose targets were not found
	end      uint64 // of its part that starts at its entry
	guests   []guest
	// dispatchesBare says that it makes such a jump with no frame.
	dispatchesBare bool
}

func appendPiece(pieces []piece, p piece) []piece {
	if n := len(pieces) - 1; n >= 0 && pieces[n].end == p.start && pieces[n].rules == p.rules {
		pieces[n].end = p.end
		return pieces
	}
	return append(pieces, p)
}

// claim records an outcome's rows.
func (p *program) claim(o *outcome) {
	p.claimHidden(o)
	for _, c := range o.pieces {
		for at := c.start; at < c.end; {
			r := p.regionAt(at)
			r.markClaimed(at, min(c.end, r.End))
			at = r.End
		}
	}
}

// claimHidden records rows that flows do not see until reveal is called. That way the functions of a
// round are followed alike, whatever their batch. Where two share code and disagree on it, neither is believed.
func (p *program) claimHidden(o *outcome) {
	owner := p.catalog.addOwner(&o.function)
	var r *region
	for _, ours := range o.pieces {
		for at := ours.start; at < ours.end; {
			if r == nil || !r.contains(at) {
				r = p.regionAt(at)
			}
			c, isClaimed := r.nextPiece(at)
			if isClaimed {
				c.rules = agreed(c.rules, ours.rules)
			} else {
				c = piece{at, min(c.end, ours.end), ours.rules, owner}
			}
			if c.rules == nil {
				ours.rules = nil
			}
			r.put(c)
			at = c.end
		}
	}
	p.memory.spend(recordBytes * (recordsInDispute*len(o.disputes) + len(o.carried)))
	p.disputes = append(p.disputes, o.disputes...)
	p.carried = append(p.carried, o.carried...)
}

func (p *program) reveal() {
	for _, r := range p.regions {
		r.reveal()
	}
}

// isAnyTaken reports whether any of some pieces starts in one that is claimed, hidden or not.
func (p *program) isAnyTaken(pieces []piece) bool {
	var free piece
	for _, c := range pieces {
		if c.start < free.start || c.start >= free.end {
			var isClaimed bool
			free, isClaimed = p.regionAt(c.start).nextPiece(c.start)
			if isClaimed {
				return true
			}
		}
	}
	return false
}

func agreed(a, b *table.Rules) *table.Rules {
	switch {
	case a == nil || b == nil || a.CFA != b.CFA || a.RA != b.RA:
		return nil
	case a.Source != table.SourceAnalysis || slices.Equal(a.Regs, b.Regs):
		return a
	}
	both := &table.Rules{Source: a.Source, Flags: a.Flags | b.Flags&table.RedZone, CFA: a.CFA, RA: a.RA}
	for _, r := range slices.Concat(a.Regs, b.Regs) {
		if !slices.Contains(a.Regs, r) || !slices.Contains(b.Regs, r) {
			r.Rule = table.Rule{}
		}
		both.Regs = append(both.Regs, r)
	}
	slices.SortFunc(both.Regs, func(x, y table.RegRule) int { return cmp.Compare(x.Reg, y.Reg) })
	both.Regs = slices.Compact(both.Regs)
	return both
}

// emit adds the rows, and frees the pieces. Padding inside a function takes the row before it, as in a compiler's tables.
func (p *program) emit(out *builder.Builder) {
	ids := map[*table.Rules]builder.RulesID{nil: 0}
	r := p.newReader()
	var withdrawn []piece
	for _, region := range p.regions {
		var last piece
		for next := range region.takePieces() {
			if next.rules == undecided {
				withdrawn, next.rules = append(withdrawn, next), nil
			}
			if next.rules != nil && next.rules.Source != table.SourceAnalysis {
				next.rules = nil // the stated row holds
			}
			if last.rules != nil && last.end < next.start && r.isInnerPadding(last, next) {
				out.Add(last.end, next.start, ids[last.rules])
			}
			id, ok := ids[next.rules]
			if !ok {
				id = out.Intern(next.rules)
				ids[next.rules] = id
			}
			out.Add(next.start, next.end, id)
			last = next
		}
	}
	for _, bridge := range p.bridges {
		out.Add(bridge.Start, bridge.End, out.Intern(p.atEntry))
	}
	for _, w := range withdrawn { // a builder drops rows that contradict each other
		p.known.Add(w.start, w.end, p.known.Intern(undecided))
	}
}

func (r *reader) isInnerPadding(before, after piece) bool {
	marks := r.marks(after.start)
	inner := before.owner == after.owner || marks&(markEntry|markPointed) == 0 && after.rules != nil && after.rules.CFA != r.atEntry.CFA
	return inner && marks&markEntry == 0 && r.skipPadding(before.end) == after.start
}
