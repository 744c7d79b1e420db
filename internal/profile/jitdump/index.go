package jitdump

import (
	"math/bits"
	"slices"
	"sort"
)

// An index finds the loads at an address. Each load is filed, in order of time, under the one or
// two blocks that it touches among those of about its size. So a large load costs no more than a small one.
type index map[block][]*Load

type block struct {
	log2Size int
	number   uint64
}

// The sizes of blocks are these powers of two.
const smallestBlock, blockStep, largestBlock = 8, 3, 26

func (x index) add(l *Load) {
	if l.End <= l.Start {
		return
	}
	log2Size := smallestBlock
	for log2Size < bits.Len64(l.End-l.Start-1) {
		log2Size += blockStep
	}
	first, last := block{log2Size, l.Start >> log2Size}, block{log2Size, (l.End - 1) >> log2Size}
	x[first] = append(x[first], l)
	if last != first {
		x[last] = append(x[last], l)
	}
}

// latest returns the last load at an address by a time, or nil.
func (x index) latest(address, time uint64) (found *Load) {
	for log2Size := smallestBlock; log2Size <= largestBlock; log2Size += blockStep {
		loads := x[block{log2Size, address >> log2Size}]
		loads = loads[:sort.Search(len(loads), func(i int) bool { return loads[i].time > time })]
		for _, l := range slices.Backward(loads) {
			if found != nil && l.time < found.time {
				break
			}
			if l.has(address) {
				found = l
				break
			}
		}
	}
	return found
}

// only returns the load at an address if no other function has ever been there.
func (x index) only(address uint64) (found *Load) {
	for log2Size := smallestBlock; log2Size <= largestBlock; log2Size += blockStep {
		for _, l := range x[block{log2Size, address >> log2Size}] {
			if l.has(address) && found != nil {
				return nil
			}
			if l.has(address) {
				found = l
			}
		}
	}
	return found
}

// At returns the function that was at an address at a time, or nil if that is not known.
func (d *Dump) At(address, time uint64) *Load {
	switch {
	case !d.Covers(time):
		return nil
	case !d.hasTimes:
		return d.index.only(address)
	}
	l := d.index.latest(address, time)
	if l == nil || l.movedAt != 0 && l.movedAt <= time {
		return nil
	}
	return l
}

// HasBy reports whether any function has been at an address by a time.
func (d *Dump) HasBy(address, time uint64) bool { return d.index.latest(address, time) != nil }

// LoadsBy counts the loads and moves up to a time. At's answers stay the same for as long as that does.
func (d *Dump) LoadsBy(time uint64) int {
	if !d.Covers(time) {
		return 0
	}
	return sort.Search(len(d.times), func(i int) bool { return d.hasTimes && d.times[i] > time })
}
