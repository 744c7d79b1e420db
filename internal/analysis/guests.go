package analysis

import (
	"cmp"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
)

// guest is a function that is not known as one, and so was followed as part of
// another that ends in a jump to it. Its landing pads need its own frame.
type guest struct {
	table.Range
	body frame
}

// include adds the frame at one more call. Deeper frames hold arguments, which the runtime pops before it lands.
func (body *frame) include(call frame) {
	if body.rules == nil || call.sp.isFromCFA() && body.sp.isFromCFA() && call.sp.n > body.sp.n {
		*body = call
	}
}

// guests sorts the nodes' calls by the function that makes them. The result is in
// address order and has the host too, unless the host is alone.
func (f *flow) guests(nodes []*node) (guests []guest) {
	if !slices.ContainsFunc(nodes, func(n *node) bool { return n.state.guest != 0 && n.body.rules != nil }) {
		return nil
	}
	parts := make([]guest, len(nodes))
	for i, n := range nodes {
		parts[i] = guest{table.Range{Start: n.state.guest}, n.body}
		if len(n.pieces) > 0 {
			parts[i].End = n.pieces[len(n.pieces)-1].end
		}
	}
	return f.joinGuests(parts)
}

// joinGuests joins the runs that have the same start, which is 0 for the host.
func (f *flow) joinGuests(parts []guest) (guests []guest) {
	byEntry := map[uint64]guest{}
	for _, part := range parts {
		entry := cmp.Or(part.Start, f.start.address)
		g := byEntry[entry]
		g.Start, g.End = entry, max(g.End, part.End)
		g.body.include(part.body)
		byEntry[entry] = g
	}
	for _, g := range byEntry {
		if g.body.rules != nil {
			guests = append(guests, g)
		}
	}
	slices.SortFunc(guests, func(a, b guest) int { return cmp.Compare(a.Start, b.Start) })
	return guests
}

// before returns the function, or the guest of it, whose code ends at an address.
func (fn *function) before(address uint64) *function {
	i, _ := slices.BinarySearchFunc(fn.guests, address, func(g guest, address uint64) int { return cmp.Compare(g.Start, address) })
	if i == 0 || address > fn.guests[i-1].End {
		return fn
	}
	return &function{body: fn.guests[i-1].body, dispatch: fn.dispatch, end: fn.end}
}
