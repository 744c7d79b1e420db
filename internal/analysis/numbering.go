package analysis

import (
	"math/bits"
	"math/rand/v2"
	"slices"
)

// numbering is a set of addresses, each with the number of its arrival. It is filled and emptied
// for every function, which takes several times as long with a map. Reset it before its first use.
type numbering struct {
	addresses []uint64
	slots     []int32 // a number plus 1, or 0; at most half are taken
}

// No file can be made whose addresses collide, since the seed is not known.
var hashSeed = rand.Uint64() //nolint:gosec // It need not be secret from those who can watch the process.

func (n *numbering) reset() {
	n.addresses = n.addresses[:0]
	n.resize(64)
}

func (n *numbering) resize(size int) {
	n.slots = slices.Grow(n.slots[:0], size)[:size]
	clear(n.slots)
	for i, address := range n.addresses {
		*n.slot(address) = int32(i + 1)
	}
}

func (n *numbering) slot(address uint64) *int32 {
	mask := uint64(len(n.slots) - 1)
	high, low := bits.Mul64(address^hashSeed, 0x9e3779b97f4a7c15)
	for i := high ^ low; ; i++ {
		if slot := &n.slots[i&mask]; *slot == 0 || n.addresses[*slot-1] == address {
			return slot
		}
	}
}

// find returns the number of an address, or -1.
func (n *numbering) find(address uint64) int { return int(*n.slot(address)) - 1 }

// add reports whether the address is new.
func (n *numbering) add(address uint64) bool {
	slot := n.slot(address)
	if *slot != 0 {
		return false
	}
	n.addresses = append(n.addresses, address)
	*slot = int32(len(n.addresses))
	if 2*len(n.addresses) > len(n.slots) {
		n.resize(4 * len(n.slots))
	}
	return true
}
