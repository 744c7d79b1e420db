package profile

import (
	"encoding/binary"
	"iter"
	"slices"
	"time"

	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/jitdump"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/unwind"
)

// tally counts equal stacks. It grows with the distinct ones, and with the samples only if it keeps a timeline.
type tally struct {
	binaries  *binaries
	byPID     bool // otherwise processes of one name are counted together
	locations []location
	ids       map[place]uint32 // one more than the index in locations
	recent    [recentFrames]recentFrame
	groups    map[group]*groupStacks
	counts    []*count // in order of first sight
	isCounted []bool   // by the event's index
	key       []byte

	keepsTimeline bool
	timeline      []timedWeight
	// unsettled has the samples of processes with a jitdump, until that has been written. It may be nil.
	unsettled *tally

	firstTime, lastTime uint64
	// start is the time of day at firstTime, if that is known.
	start time.Time
}

// place is an instruction, wherever its binary is loaded.
type place struct {
	binary *engine.Binary // nil outside any mapping
	// address is that in the binary if isPlaced is set. Otherwise it is the
	// offset in the file or, outside any mapping, the address in memory.
	address uint64
	// load is the JIT's function that was there at the time, if a jitdump tells.
	load *jitdump.Load
	// bias is what takes address to that in memory. It is set only in an unsettled tally.
	bias     uint64
	isPlaced bool
	// isTruncation marks the place that stands for the outer frames of a cut stack.
	isTruncation bool
}

// Most frames have been met lately. A table of them stays in the processor's cache, as the map does not.
const recentFrames = 1 << 14

type recentFrame struct {
	mapping  *unwind.Mapping
	inMemory uint64
	id       uint32
}

// group is what samples must share, besides their stack, to be counted together.
type group struct {
	event  *perfdata.Event
	pid    uint32
	thread string
	// certainFrames counts the locations, from the innermost, that come before a guess. It is 0 if there is none.
	certainFrames int
	// These are set only with the PID.
	process, container string
	// jit is set only in an unsettled tally.
	jit *jit
}

type groupStacks struct {
	group
	counts map[string]*count
}

type count struct {
	*group
	stack   string // the IDs of locations as varints, innermost first, which is how pprof packs them
	samples uint64
	weights []uint64 // by the event's index; later events have none
}

// A timedWeight is what one sample has counted of one event.
type timedWeight struct {
	count        *count
	time, weight uint64
	tid          uint32
	event        uint16
	isFirst      bool // of its sample
}

func newTally(binaries *binaries, byPID bool) *tally {
	return &tally{binaries: binaries, byPID: byPID, ids: map[place]uint32{}, groups: map[group]*groupStacks{}}
}

func (t *tally) add(s *stack) {
	t.lastTime = max(t.lastTime, s.Time)
	if t.firstTime == 0 {
		t.firstTime = s.Time
	}
	g := group{event: s.Event, thread: s.thread}
	if t.byPID || s.thread == "" { // the PID then stands for the name
		g.pid, g.process, g.container = s.PID, s.process, s.Container
	}
	if s.jit == nil || !s.jit.hasDump() {
		t.addToGroup(s, g)
		return
	}
	if t.unsettled == nil {
		t.unsettled = newTally(t.binaries, t.byPID)
		t.unsettled.keepsTimeline = true
	}
	g.jit = s.jit
	t.unsettled.addToGroup(s, g)
}

func (t *tally) addToGroup(s *stack, g group) {
	t.key = t.key[:0]
	kernelFrames := s.KernelChain.Len()
	for i := range kernelFrames {
		t.push(place{binary: t.binaries.kernel, address: s.KernelChain.At(i) - uint64(min(i, 1)), isPlaced: true})
	}
	if s.InKernel && kernelFrames == 0 {
		t.push(place{binary: t.binaries.kernel, address: s.IP, isPlaced: true})
		kernelFrames++
	}
	t.pushFrames(s.frames, g.jit != nil)
	if s.isCut() {
		t.push(place{isTruncation: true})
	}
	if s.isUncertain() {
		g.certainFrames = kernelFrames + slices.IndexFunc(s.frames, func(f unwind.Frame) bool { return f.IsUncertain })
	}
	c := t.countOfKey(g)
	for i, w := range s.Weights {
		t.addWeight(timedWeight{c, s.Time, w.Count, s.TID, uint16(w.Event.Index), i == 0})
	}
}

// countOfKey returns that of the places which have been pushed.
func (t *tally) countOfKey(g group) *count {
	stacks := t.groups[g]
	if stacks == nil {
		stacks = &groupStacks{g, map[string]*count{}}
		t.groups[g] = stacks
	}
	c := stacks.counts[string(t.key)]
	if c == nil {
		c = &count{group: &stacks.group, stack: string(t.key)}
		stacks.counts[c.stack], t.counts = c, append(t.counts, c)
	}
	return c
}

func (t *tally) addWeight(w timedWeight) {
	c, event := w.count, int(w.event)
	if w.isFirst {
		c.samples++
	}
	c.weights = withIndex(c.weights, event)
	c.weights[event] += w.weight
	t.isCounted = withIndex(t.isCounted, event)
	t.isCounted[event] = true
	if t.keepsTimeline {
		t.timeline = append(t.timeline, w)
	}
}

// withIndex extends list with zeros until it has an element i.
func withIndex[T any](list []T, i int) []T {
	if i < len(list) {
		return list
	}
	return append(list, make([]T, i+1-len(list))...)
}

func (t *tally) pushFrames(frames []unwind.Frame, isUnsettled bool) {
	key := t.key
	for i := range frames {
		mapping, inMemory := frames[i].Mapping, frames[i].PC
		if unwind.FollowsCall(frames, i) {
			inMemory--
		}
		recent := &t.recent[inMemory%recentFrames]
		if recent.id == 0 || recent.mapping != mapping || recent.inMemory != inMemory {
			at := placeOf(frames, i, inMemory)
			if isUnsettled {
				at.bias = inMemory - at.address
			}
			*recent = recentFrame{mapping, inMemory, t.idOf(at)}
		}
		key = binary.AppendUvarint(key, uint64(recent.id))
	}
	t.key = key
}

func placeOf(frames []unwind.Frame, i int, inMemory uint64) place {
	if l := engine.LocationOf(frames, i); l.Binary != nil {
		return place{binary: l.Binary, address: l.Address, isPlaced: true}
	}
	if m := frames[i].Mapping; m != nil {
		return place{binary: engine.BinaryOf(m), address: inMemory - m.Start + m.FileOffset}
	}
	return place{address: inMemory}
}

func (t *tally) push(at place) { t.key = binary.AppendUvarint(t.key, uint64(t.idOf(at))) }

func (t *tally) idOf(at place) uint32 {
	id := t.ids[at]
	if id == 0 {
		if len(t.locations) == cap(t.locations) { // append would grow it by only a quarter
			t.locations = slices.Grow(t.locations, len(t.locations))
		}
		t.locations = append(t.locations, location{place: at})
		id = uint32(len(t.locations))
		t.ids[at] = id
	}
	return id
}

// forgetRecent lets go of mappings, which hold their tables.
func (t *tally) forgetRecent() {
	for ; t != nil; t = t.unsettled {
		clear(t.recent[:])
	}
}

// binariesInUse yields those that have yet to be named, some more than once.
func (t *tally) binariesInUse() iter.Seq[*engine.Binary] {
	return func(yield func(*engine.Binary) bool) {
		for ; t != nil; t = t.unsettled {
			for i := range t.locations {
				if !yield(t.locations[i].binary) {
					return
				}
			}
		}
	}
}

// indexes yields those of locations, innermost first.
func (c *count) indexes() iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for rest := []byte(c.stack); len(rest) > 0; {
			id, size := binary.Uvarint(rest)
			rest = rest[size:]
			if !yield(uint32(id - 1)) {
				return
			}
		}
	}
}

// weight returns how much of an event the stack's samples stand for.
func (c *count) weight(e *perfdata.Event) uint64 {
	if e.Index >= len(c.weights) {
		return 0
	}
	return c.weights[e.Index]
}

// events returns those that some sample has a weight for, in the recording's order.
func (t *tally) events(info *perfdata.Info) (counted []*perfdata.Event) {
	if len(t.counts) == 0 {
		return info.Events
	}
	for i, isCounted := range t.isCounted {
		if isCounted {
			counted = append(counted, info.Events[i])
		}
	}
	return counted
}
