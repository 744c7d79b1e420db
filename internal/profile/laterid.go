package profile

import (
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/unwind"
)

// Perf reads a path's build ID as it ends, from whatever file is there by then. Unless this machine shows that
// to be the file that ran, the recording must: in another build, its return addresses follow no calls.

// laterIDCheck holds the stacks against the code of the binaries that have no other evidence.
type laterIDCheck struct {
	binaries *binaries
	byBinary map[*engine.Binary]*callTally
}

type callTally struct {
	sites        map[uint64]engine.Site
	fits, misses int // frames
}

func newLaterIDCheck(bs *binaries) *laterIDCheck {
	return &laterIDCheck{bs, map[*engine.Binary]*callTally{}}
}

// hasDoubts reports whether any stack so far has relied on such a binary.
func (c *laterIDCheck) hasDoubts() bool { return len(c.byBinary) > 0 }

func (c *laterIDCheck) add(frames []unwind.Frame) {
	var last *unwind.Mapping
	var calls *callTally
	for i := range frames {
		f := &frames[i]
		if f.Mapping != last {
			last, calls = f.Mapping, c.tallyOf(engine.BinaryOf(f.Mapping))
		}
		if calls == nil || f.IsUncertain || !unwind.FollowsCall(frames, i) {
			continue
		}
		site, isKnown := calls.sites[f.PC-last.Bias]
		if !isKnown {
			site = c.siteOf(f)
			calls.sites[f.PC-last.Bias] = site
		}
		switch site {
		case engine.AfterCall:
			calls.fits++
		case engine.NoCall:
			calls.misses++
		}
	}
}

// tallyOf returns nil for a binary that needs no check.
func (c *laterIDCheck) tallyOf(b *engine.Binary) *callTally {
	if b == nil || b.Ref.LaterID == "" || !c.binaries.IsForeign && !b.Module.IsUnconfirmed {
		return nil
	}
	if c.byBinary[b] == nil {
		c.byBinary[b] = &callTally{sites: map[uint64]engine.Site{}}
	}
	return c.byBinary[b]
}

func (c *laterIDCheck) siteOf(f *unwind.Frame) engine.Site {
	address, isPlaced := f.Address()
	if !isPlaced || f.Mapping.Table == nil || isPushedByHand(f.Mapping.Table, address) {
		return engine.UnknownSite
	}
	site, _ := c.binaries.tracer.SiteAt(engine.BinaryOf(f.Mapping), address) // The walk has loaded all that can fail.
	return site
}

// isPushedByHand recognises what Go's runtime and makecontext put at the bottom of a new stack.
func isPushedByHand(t *table.Table, address uint64) bool {
	before := t.RulesAt(address - 1)
	return before != nil && before.IsReturnedToWithoutCall() || unwind.IsEntry(t, address)
}

// wrongIDs returns those that the stacks contradict.
func (c *laterIDCheck) wrongIDs() map[string]bool {
	wrong := map[string]bool{}
	for b, calls := range c.byBinary {
		if calls.isOfAnotherBuild() {
			wrong[b.Ref.LaterID] = true
		}
	}
	return wrong
}

// isOfAnotherBuild bears a stray frame, as from the middle of a longjmp, and a few addresses that coroutines have pushed by hand.
func (t *callTally) isOfAnotherBuild() bool {
	const fitsPerStray, sitesPerPushed, mostPushed = 1000, 10, 3
	counts := map[engine.Site]int{}
	for _, site := range t.sites {
		counts[site]++
	}
	return t.misses*fitsPerStray > t.fits && counts[engine.NoCall] > min(counts[engine.AfterCall]/sitesPerPushed, mostPushed)
}
