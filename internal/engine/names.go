package engine

import (
	"cmp"
	"maps"
	"slices"

	"github.com/unwindd/unwindd/internal/symbol"
	"github.com/unwindd/unwindd/internal/unwind"
	"github.com/unwindd/unwindd/internal/workers"
)

// A Location is a byte of an instruction. Without a Binary, it has no name.
type Location struct {
	Binary  *Binary
	Address uint64 // in the binary
	// IsOffset says that Address counts from the image's first byte instead.
	IsOffset bool
	// Function, unless it is nil, is what Address counts from instead.
	Function *Sought
}

// LocationOf returns what frame i of a stack is named by. For a return address
// that is the call before it, which may be the last instruction of its function.
func LocationOf(stack []unwind.Frame, i int) Location {
	address, isKnown := stack[i].Address()
	if !isKnown {
		return Location{}
	}
	if unwind.FollowsCall(stack, i) {
		address--
	}
	return Location{Binary: BinaryOf(stack[i].Mapping), Address: address}
}

// Name passes use the calls in progress at each location, innermost first. They last
// until use returns. Each binary is read once, so name all that is wanted in one call.
func (t *Tracer) Name(locations []Location, use func(i int, found []symbol.Symbol) error) error {
	if err := t.Find(locations); err != nil {
		return err
	}
	if err := t.loadSymbols(needsOf(locations)); err != nil {
		return err
	}
	sources, err := t.loadSources(locations)
	if err != nil {
		return err
	}
	var found []symbol.Symbol
	for i, l := range locations {
		found = lookUp(found[:0], l)
		sources[l.Binary].addTo(found, t.SourceLines)
		if err := use(i, found); err != nil {
			return err
		}
	}
	return nil
}

func lookUp(found []symbol.Symbol, l Location) []symbol.Symbol {
	switch {
	case l.Binary == nil || l.Binary.Symbols == nil:
		return found
	case l.Function != nil:
		return lookUpSought(found, l)
	case l.IsOffset:
		l.Address += l.Binary.Symbols.Base
	}
	found = l.Binary.Symbols.Lookup(found, l.Address)
	if last := len(found) - 1; last >= 0 && found[last].Function == "" && found[last].HasStart {
		name := symbol.Unnamed(l.Binary.Name(), found[last].Start)
		found[last].Function, found[last].RawName, found[last].IsUnnamed = name, name, true
	}
	return found
}

// A need is what is wanted of a binary's symbols. Without addresses, it is all of them.
type need struct {
	addresses, offsets []uint64
}

func needsOf(locations []Location) map[*Binary]*need {
	needs := map[*Binary]*need{}
	for _, l := range locations {
		if l.Binary == nil || l.Function != nil && len(l.Function.Matches) != 1 {
			continue
		}
		n := needs[l.Binary]
		if n == nil {
			n = new(need)
			needs[l.Binary] = n
		}
		if l.Function != nil {
			l.Address += l.Function.Matches[0].Start
		}
		if l.IsOffset {
			n.offsets = append(n.offsets, l.Address)
		} else {
			n.addresses = append(n.addresses, l.Address)
		}
	}
	return needs
}

func (t *Tracer) loadSymbols(needs map[*Binary]*need) error {
	for b := range needs {
		if err := b.Resolve(t.ctx); err != nil {
			return err
		}
		t.start(&b.symbolFetch, b.Module.FetchSymbols)
	}
	var files workers.Group
	var err error
	for _, b := range mostWantedFirst(needs) {
		load := func() (err error) {
			b.Symbols, err = t.symbolsOf(b, needs[b])
			return err
		}
		err = t.awaitSymbols(b)
		switch {
		case err != nil || b.Module.Symbols == nil:
		case t.NamesInParallel && b.HasFile():
			files.Go(func() error {
				t.prefetchSlots <- struct{}{}
				defer func() { <-t.prefetchSlots }()
				return load()
			})
		default:
			err = load()
		}
		if err != nil {
			break
		}
	}
	return cmp.Or(files.Wait(), err, t.ctx.Err())
}

// mostWantedFirst keeps the longest job from being the last to start.
func mostWantedFirst(needs map[*Binary]*need) []*Binary {
	return slices.SortedFunc(maps.Keys(needs), func(a, b *Binary) int { return cmp.Compare(len(needs[b].addresses), len(needs[a].addresses)) })
}

func (t *Tracer) symbolsOf(b *Binary, n *need) (*Symbols, error) {
	if t.WillNameAgain && b.HasFile() && !b.Module.IsRemote {
		return b.Module.Symbols(t.ctx, nil)
	}
	if len(n.offsets) == 0 {
		return b.Module.Symbols(t.ctx, n.addresses)
	}
	if !b.Module.IsRemote {
		return b.Module.Symbols(t.ctx, nil) // The addresses are not known before the base is.
	}
	layout, err := b.Layout(t.ctx)
	if layout == nil {
		return nil, err
	}
	for _, offset := range n.offsets {
		n.addresses = append(n.addresses, layout.Base+offset)
	}
	symbols, err := b.Module.Symbols(t.ctx, n.addresses)
	if symbols != nil {
		symbols.Base = layout.Base
	}
	return symbols, err
}
