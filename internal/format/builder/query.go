package builder

import (
	"iter"
	"sort"

	"github.com/unwindd/unwindd/decoder/table"
)

// Gaps yields the parts of a range that have no row, in order.
func (b *Builder) Gaps(within table.Range) iter.Seq[table.Range] {
	return func(yield func(table.Range) bool) {
		at := within.Start
		for _, r := range b.runsFrom(at) {
			if r.Start >= within.End {
				break
			}
			if r.Start > at && !yield(table.Range{Start: at, End: r.Start}) {
				return
			}
			at = r.End
		}
		if at < within.End {
			yield(table.Range{Start: at, End: within.End})
		}
	}
}

// UnreadGaps is Gaps without those that are known to be padding.
func (b *Builder) UnreadGaps(within table.Range) iter.Seq[table.Range] {
	return func(yield func(table.Range) bool) {
		padding := b.padding[sort.Search(len(b.padding), func(i int) bool { return b.padding[i].End > within.Start }):]
		for gap := range b.Gaps(within) {
			for len(padding) > 0 && padding[0].End <= gap.Start {
				padding = padding[1:]
			}
			if (len(padding) == 0 || padding[0] != gap) && !yield(gap) {
				return
			}
		}
	}
}

// Rows yields the rows within a range, in order and cut to it.
func (b *Builder) Rows(within table.Range) iter.Seq[table.Row] {
	return func(yield func(table.Row) bool) {
		for _, r := range b.runsFrom(within.Start) {
			if r.Start >= within.End {
				return
			}
			for piece, id := range b.within(r, within) {
				if !yield(table.Row{Start: piece.Start, End: piece.End, Rules: b.Rules(id)}) {
					return
				}
			}
		}
	}
}

// RulesAt returns the rules that hold at an address, or nil.
func (b *Builder) RulesAt(address uint64) *table.Rules {
	for row := range b.Rows(table.Range{Start: address, End: address + 1}) {
		return row.Rules
	}
	return nil
}

// Function is the rows of one entry of a source, such as an FDE. If the decoder did not tell
// its entries apart, it may be several that touch. Do not change its steps.
type Function struct {
	table.Range
	Steps []Step
}

// Functions yields those that start within a range, in order.
func (b *Builder) Functions(within table.Range) iter.Seq[Function] {
	return func(yield func(Function) bool) {
		for _, r := range b.runsFrom(within.Start) {
			if r.Start >= within.End || r.Start >= within.Start && !yield(Function{r.Range, b.steps(&r)}) {
				return
			}
		}
	}
}

// FunctionAt returns the function that has a row at an address.
func (b *Builder) FunctionAt(address uint64) (Function, bool) {
	runs := b.runsFrom(address)
	if len(runs) == 0 || runs[0].Start > address {
		return Function{}, false
	}
	return Function{runs[0].Range, b.steps(&runs[0])}, true
}

// Everywhere is the range of all addresses that a row can have.
var Everywhere = table.Range{Start: 0, End: ^uint64(0)}

func (b *Builder) runsFrom(address uint64) []run {
	b.settle()
	return b.runs[sort.Search(len(b.runs), func(i int) bool { return b.runs[i].End > address }):]
}

// within yields the run's rows, cut to limits.
func (b *Builder) within(r run, limits table.Range) iter.Seq2[table.Range, RulesID] {
	return func(yield func(table.Range, RulesID) bool) {
		steps, at, end := b.steps(&r), max(r.Start, limits.Start), min(r.End, limits.End)
		i := sort.Search(len(steps), func(i int) bool { return r.Start+uint64(steps[i].Start) > at }) - 1
		for ; at < end; i++ {
			next := end
			if i+1 < len(steps) {
				next = min(r.Start+uint64(steps[i+1].Start), end)
			}
			if !yield(table.Range{Start: at, End: next}, steps[i].Rules) {
				return
			}
			at = next
		}
	}
}
