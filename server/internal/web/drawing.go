package web

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// Heights in a drawing, in its own units.
const (
	drawingMargin = 12
	slotHeight    = 28
	spaceHeight   = 40
)

// A drawing is a column of boxes, with higher addresses above.
type drawing struct {
	Height      int
	Description string
	Boxes       []box
	Edges       []edge
}

type box struct {
	Y, Height    int
	Label, Class string
}

func (b box) Middle() int { return b.Y + b.Height/2 }

// An edge is the address at the bottom of a box, and what points there.
type edge struct {
	Y                int
	Address, Pointer string
}

func (a *area) draw() drawing {
	offsets := slices.AppendSeq(slices.Collect(maps.Keys(a.slots)), maps.Keys(a.pointers))
	if a.callerFrom != nil {
		offsets = append(offsets, *a.callerFrom)
	}
	slices.Sort(offsets)
	offsets = slices.Compact(offsets)
	slices.Reverse(offsets)

	d := drawing{Height: drawingMargin}
	add := func(height int, label, class string) {
		d.Boxes = append(d.Boxes, box{d.Height, height, label, class})
		d.Height += height
	}
	var said []string
	for i, offset := range offsets {
		const vectorSize = 16
		s, isSlot := a.slots[offset]
		isCallers := a.callerFrom != nil && offset >= *a.callerFrom
		var unused uint64
		if i > 0 {
			unused = uint64(offsets[i-1] - offset)
		}
		if isSlot {
			unused -= min(unused, uint64(cmp.Or(s.size, vectorSize)))
		}
		switch {
		case i == 0 && isCallers:
			add(spaceHeight, "the caller's frame", "beyond")
		case i == 0 && !isSlot:
			add(slotHeight, "", "beyond")
		case unused > 0 && isCallers:
			add(spaceHeight, bytesLabel(unused), "beyond")
		case unused > 0:
			add(spaceHeight, bytesLabel(unused), "space")
		}
		e := edge{Address: a.base, Pointer: strings.Join(a.pointers[offset], ", ")}
		if offset != 0 {
			e.Address += fmt.Sprintf("%+d", offset)
		}
		if isSlot {
			add(slotHeight, s.label, s.class)
			said = append(said, s.label+" at "+e.Address)
		}
		if e.Pointer != "" {
			said = append(said, e.Pointer+" is "+e.Address)
		}
		e.Y = d.Height
		d.Edges = append(d.Edges, e)
	}
	d.Height += drawingMargin
	d.Description = strings.Join(said, "; ")
	return d
}

func bytesLabel(n uint64) string {
	if n > 1<<20 {
		return humanize.IBytes(n)
	}
	return plural(int(n), "byte")
}
