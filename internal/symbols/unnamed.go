package symbols

import (
	"context"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/format/dwarfcfi"
)

// A function that has lost its name still has a start, where the binary lists its
// functions one by one. Arm's index, compact unwind and Breakpad's records do not
// count: they may join neighbours, and so give an address another function's start.

// addListed notes a function that the binary lists, or a part of one that lies elsewhere.
func (b *builder) addListed(start, end uint64) {
	b.listed = scratch.Append(b.space, b.listed, table.Range{Start: start, End: end})
}

// readListed reads the lists that are unwind information, unless every wanted address has a name.
func (b *builder) readListed(ctx context.Context, known steps[function]) (err error) {
	isUnnamed := func(address uint64) bool { return known.at(address) == function{} }
	f := b.principal
	if len(b.opts.Addresses) > 0 && !slices.ContainsFunc(b.opts.Addresses, isUnnamed) || !f.HasCode {
		return nil
	}
	if f.PE != nil {
		err = readExceptionTable(b, f)
	}
	if err == nil && !f.ListsFunctionStarts() {
		err = dwarfcfi.Functions(ctx, f, func(code table.Range) { b.addListed(code.Start, code.End) })
	}
	if len(b.labels) > 0 { // Only they need extents.
		for _, r := range b.listed {
			b.addExtent(r.Start, r.End)
		}
	}
	if isFileFault(err) {
		b.warn(err)
		return nil
	}
	return err
}

// unnamedFunctions returns the listed functions whose start is in no known one.
func (b *builder) unnamedFunctions(known steps[function]) steps[function] {
	sortRanges(b.listed)
	out := makeSteps[function](b.space, 2*len(b.listed))
	for i, r := range b.listed {
		if i+1 < len(b.listed) {
			r.End = min(r.End, b.listed[i+1].Start)
		}
		if !b.wants(r.Start, r.End) {
			continue
		}
		if next := known.after(r.Start); next < len(known) {
			r.End = min(r.End, known[next].address)
		}
		if r.Start < r.End && b.code.has(r.Start) && known.at(r.Start) == (function{}) {
			out.set(r.Start, function{start: r.Start})
			out.set(r.End, function{})
		}
	}
	return out
}
