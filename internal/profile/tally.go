package profile

import (
	bin "encoding/binary"
	"iter"

	"github.com/unwindd/unwindd/internal/perfdata"
)

// tally counts equal stacks. It grows with the distinct ones, not with the samples.
type tally struct {
	binaries  *finder
	locations []location
	numbers   map[place]uint32 // in locations
	groups    map[group]map[string]*count
	counts    []*count // in order of first sight
	key       []byte

	firstTime, lastTime uint64
}

// place is an instruction, wherever its binary is loaded.
type place struct {
	binary *binary // nil outside any mapping
	offset uint64  // in the file or, if there is none, in memory
}

// group is what samples must share, besides their stack, to be counted together.
type group struct {
	event  *perfdata.Event
	pid    uint32
	thread string
}

type count struct {
	group
	stack           string // location numbers of four bytes, innermost first
	samples, period uint64
}

func newTally(binaries *finder) *tally {
	return &tally{binaries: binaries, numbers: map[place]uint32{}, groups: map[group]map[string]*count{}}
}

func (t *tally) add(s *stack) {
	t.key = t.key[:0]
	for i := range s.KernelChain.Len() {
		t.push(place{t.binaries.kernel, s.KernelChain.At(i) - uint64(min(i, 1))})
	}
	if s.InKernel && s.KernelChain.Len() == 0 {
		t.push(place{t.binaries.kernel, s.IP})
	}
	for i := range s.frames {
		at := place{offset: instructionOf(&s.frames[i])}
		if m := s.frames[i].Mapping; m != nil {
			at = place{m.Owner.(*binary), at.offset - m.Start + m.FileOffset}
		}
		t.push(at)
	}
	g := group{s.Event, s.PID, s.thread}
	stacks := t.groups[g]
	if stacks == nil {
		stacks = map[string]*count{}
		t.groups[g] = stacks
	}
	c := stacks[string(t.key)]
	if c == nil {
		c = &count{group: g, stack: string(t.key)}
		stacks[c.stack], t.counts = c, append(t.counts, c)
	}
	c.samples, c.period = c.samples+1, c.period+s.Period
	if t.lastTime = max(t.lastTime, s.Time); t.firstTime == 0 {
		t.firstTime = s.Time
	}
}

func (t *tally) push(at place) {
	number, ok := t.numbers[at]
	if !ok {
		number = uint32(len(t.locations))
		t.numbers[at], t.locations = number, append(t.locations, location{place: at, address: at.offset})
	}
	t.key = bin.LittleEndian.AppendUint32(t.key, number)
}

// numbers yields indexes of locations, innermost first.
func (c *count) numbers() iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for rest := []byte(c.stack); len(rest) > 0 && yield(bin.LittleEndian.Uint32(rest)); {
			rest = rest[4:]
		}
	}
}

// events returns those that have samples, in the recording's order.
func (t *tally) events(info *perfdata.Info) (sampled []*perfdata.Event) {
	seen := map[*perfdata.Event]bool{}
	for g := range t.groups {
		seen[g.event] = true
	}
	for _, e := range info.Events {
		if seen[e] {
			sampled = append(sampled, e)
		}
	}
	return sampled
}
