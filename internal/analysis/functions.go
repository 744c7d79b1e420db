package analysis

import (
	"context"
	"slices"
	"sync/atomic"
)

// A function may take this many steps for each byte up to the next entry, and
// the few that need more share as many again. So the cost is linear in the
// size of the code, whatever that holds.
const (
	stepsPerByte = 8
	stepsAtLeast = 256
	spareAtLeast = 1 << 20
	// Each round takes the functions that those of the round before jump to.
	maxTailRounds = 8
	// The outcomes of this many functions are in memory at once.
	batchSize = 4096
)

// analyseEntries follows the functions whose entries are known.
func (p *program) analyseEntries(ctx context.Context) error {
	p.analyseRoot()
	entries := slices.Clone(p.entries)
	serial := p.newFlow()
	for round := 0; round < maxTailRounds && len(entries) > 0; round++ {
		entries = slices.DeleteFunc(entries, func(entry uint64) bool { return p.marksAt(entry)&markClaimed != 0 })
		if len(entries) > batchSize {
			entries = p.possiblePartsLast(entries)
		}
		entered := map[uint64]bool{}
		var next []uint64
		err := p.exploreAll(ctx, entries, trusted, func(batch []uint64, outcomes []outcome) {
			next = append(next, serial.claimEntries(ctx, batch, outcomes, entered)...)
		})
		if err != nil {
			return err
		}
		p.reveal()
		slices.Sort(next)
		entries = slices.Compact(next)
	}
	return nil
}

// possiblePartsLast moves back the symbols that are only jumped to. A function of any batch may show one to be a part of itself.
func (p *program) possiblePartsLast(entries []uint64) []uint64 {
	var parts []uint64
	entries = slices.DeleteFunc(entries, func(entry uint64) bool {
		mayBePart := p.marksAt(entry)&(markEntry|markTarget) == markNamed|markTarget
		if mayBePart {
			parts = append(parts, entry)
		}
		return mayBePart
	})
	return append(entries, parts...)
}

// claimEntries claims the outcomes that fit an entry, and returns what they tail-call.
// It adds to entered the symbols that they enter in the middle of a frame.
func (f *flow) claimEntries(ctx context.Context, entries []uint64, outcomes []outcome, entered map[uint64]bool) (tailCalls []uint64) {
	for i := range outcomes {
		o := &outcomes[i]
		if o.exhausted && ctx.Err() == nil {
			f.memory.refund(o.bytes())
			*o = f.exploreSpare(entries[i], &f.entry, trusted)
			f.memory.spend(o.bytes())
		}
		for _, address := range o.entered {
			entered[address] = entered[address] || !o.contradicted
		}
	}
	for i := range outcomes {
		// A symbol may name a part of a function, or code with a convention of its own.
		o := &outcomes[i]
		fitsEntry := o.confirmed || !o.odd || o.callsSafely || f.isArmPush(entries[i])
		if f.marks(entries[i])&markCalled != 0 || !entered[entries[i]] && !o.contradicted && fitsEntry {
			f.claimHidden(o)
			tailCalls = append(tailCalls, o.tailCalls...)
		}
	}
	slices.Sort(tailCalls)
	tailCalls = slices.Compact(tailCalls)
	f.memory.spend(addressBytes * len(tailCalls))
	return tailCalls
}

// analyseRoot marks the code at the entry point as the outermost frame, unless it returns.
func (p *program) analyseRoot() {
	entry := p.image.file.Entry &^ p.thumbBit
	if p.links.EntryIsRoot && p.marksAt(entry)&(markStart|markClaimed) == markStart {
		root := p.entry
		root.outermost = true
		if o := p.newFlow().exploreSpare(entry, &root, trusted); !o.returns {
			p.claim(&o)
		}
	}
}

// exploreAll explores from each address as from a function's entry, on all cores.
// It passes on the outcomes a batch at a time, in order, while no worker runs.
func (p *program) exploreAll(ctx context.Context, addresses []uint64, t trust, use func(batch []uint64, outcomes []outcome)) error {
	outcomes := make([]outcome, min(len(addresses), batchSize))
	var flows [maxWorkers]*flow
	for first := 0; first < len(addresses); first += batchSize {
		outcomes = outcomes[:min(len(addresses)-first, batchSize)]
		var started atomic.Int32
		err := inParallel(ctx, len(outcomes), min(16+len(outcomes)/64, 64), func() func(int) {
			worker := started.Add(1) - 1
			if flows[worker] == nil {
				flows[worker] = p.newFlow()
			}
			return func(i int) {
				outcomes[i] = flows[worker].explore(start{addresses[first+i], &p.entry, t, p.stepsFor(addresses[first+i:], t)})
				p.memory.spend(outcomes[i].bytes())
			}
		})
		if err != nil {
			return err
		}
		for i := range outcomes {
			p.memory.spend(addressBytes * len(outcomes[i].continuations))
			p.continuations = append(p.continuations, outcomes[i].continuations...)
		}
		use(addresses[first:][:len(outcomes)], outcomes)
		for i := range outcomes {
			p.memory.refund(outcomes[i].bytes())
		}
	}
	return ctx.Err()
}

// stepsFor returns the allowance of the first of some addresses.
func (p *program) stepsFor(addresses []uint64, t trust) int {
	end := p.home(addresses[0]).End
	if t == onTrial { // many of these may share a home
		reach := addresses[0] + 1024
		if len(addresses) > 4 {
			reach = max(reach, addresses[4])
		}
		end = min(end, reach)
	}
	return stepsAtLeast + stepsPerByte*int(end-addresses[0])
}

// exploreSpare explores on the shared allowance, which only one goroutine may do.
func (f *flow) exploreSpare(address uint64, from *state, t trust) outcome {
	o := f.explore(start{address, from, t, f.spareSteps / 2})
	f.spareSteps -= o.steps
	return o
}
