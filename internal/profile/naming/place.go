package naming

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/unwind"
)

// This file takes a profile's addresses to those of their binaries.

const (
	lacksID      = "the profile gives no build ID for it"
	needsBinary  = "its debug file does not tell where it was loaded: the binary itself is needed"
	doesNotFit   = "the profile's addresses do not fit its code"
	isOtherBuild = "the profile gives no build ID for it, and does not fit the file's code"
)

const smallestPage, largestPage = 4 << 10, 64 << 10

// scratchPID is a process that no system has, in which one mapping at a time is placed.
const scratchPID = math.MaxUint32

// place fills in placed, but for the locations whose address in their binary is in doubt.
func place(tracer *engine.Tracer, groups []*group, locations []Location, placed []engine.Location) error {
	// All downloads start at once.
	err := tracer.Fetching(func() error {
		for _, g := range groups {
			if err := g.load(tracer); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, g := range groups {
		if g.binary == nil {
			continue
		}
		if err := g.place(tracer, locations, placed); err != nil {
			return err
		}
	}
	return nil
}

// load has the tracer find the binary and its layout.
func (g *group) load(tracer *engine.Tracer) error {
	if g.binary == nil {
		return nil
	}
	defer tracer.EndProcess(scratchPID)
	tracer.Map(scratchPID, unwind.Mapping{End: 1}, g.binary)
	_, err := tracer.Frame(scratchPID, 0, false)
	if refusal, ok := errors.AsType[*engine.RefError](err); ok { // One ambiguous ID must not cost the other names.
		g.binary, g.problem = nil, refusal.Error()
		return nil
	}
	return err
}

func (g *group) place(tracer *engine.Tracer, locations []Location, placed []engine.Location) error {
	layout, err := g.binary.Layout(context.Background()) // load has done the work, in the tracer's context.
	hasID := g.BuildID != ""
	if layout == nil {
		if !hasID {
			g.problem = lacksID
		}
		return err
	}
	addresses := make([]uint64, len(g.indexes))
	for i, index := range g.indexes {
		addresses[i] = locations[index].Address
	}
	isNormalized := !g.isWhole() && !slices.ContainsFunc(addresses, g.holds)
	isLinked := g.isWhole() || isNormalized
	addresses, g.problem = g.inBinary(layout, addresses, isLinked)
	if g.problem != "" {
		return nil
	}
	var callers []uint64
	for i, index := range g.indexes {
		if locations[index].IsCaller {
			callers = append(callers, addresses[i])
		}
	}
	kind, err := callerKindOf(tracer, g.binary, callers)
	if err != nil {
		return err
	}
	if !hasID && (kind == notAtCalls || countStrays(layout, addresses) > 0) {
		g.problem = isOtherBuild
		return nil
	}
	// File offsets can pass for linked addresses, but then the callers are not at calls. A single one may be a signal's.
	if isLinked && kind == notAtCalls && len(callers) > 1 {
		g.problem = doesNotFit
		return nil
	}
	// Parca's agent, which normalizes its addresses, leaves return addresses as they are.
	stepsBack := kind == afterCalls || kind == unknownKind && isNormalized
	for i, index := range g.indexes {
		address := addresses[i]
		if stepsBack && locations[index].IsCaller {
			address--
		}
		placed[index] = engine.Location{Binary: g.binary, Address: address}
	}
	return nil
}

// isWhole reports whether the mapping stands for all of a binary, wherever that was loaded.
func (m *Mapping) isWhole() bool {
	return m.Start == 0 && (m.Limit == 0 || m.Limit == math.MaxUint64)
}

func (m *Mapping) holds(address uint64) bool { return m.Start <= address && address <= m.Limit }

// inBinary returns the addresses as the binary was linked, or else why that cannot be told.
// isLinked says that their producer seems to have converted them already.
func (m *Mapping) inBinary(layout *table.Image, addresses []uint64, isLinked bool) (linked []uint64, problem string) {
	code := slices.DeleteFunc(slices.Clone(layout.Segments), func(s table.Segment) bool { return !s.Executable })
	if len(code) == 0 {
		return nil, needsBinary
	}
	first, last := code[0], code[len(code)-1]
	switch {
	case m.Start/smallestPage == first.Address/smallestPage && m.Limit == last.Address+last.Size: // as unwindd writes it
		return addresses, ""
	case m.IsKernel():
		return nil, "the profile does not tell how far the kernel's code was moved"
	case isLinked && areMostlyCode(layout, addresses):
		return addresses, ""
	case isLinked:
		return nil, doesNotFit
	}
	loaded := unwind.Mapping{Start: m.Start, End: m.Limit, Placement: unwind.ByFileOffset, FileOffset: m.Offset}
	// A mapping from a program header, and not from the kernel, has its segment's exact size.
	if bias := m.Start - first.Address; !first.HasOffset && m.Limit-m.Start == first.Size && len(code) == 1 && bias%smallestPage == 0 {
		loaded.Placement, loaded.Bias = unwind.ByBias, bias
	}
	loaded.Place(layout)
	switch {
	case !loaded.IsPlaced() && !first.HasOffset:
		return nil, needsBinary
	case !loaded.IsPlaced():
		return nil, doesNotFit
	case m.BuildID == "" && !endsCode(code, m.Limit-loaded.Bias):
		return nil, isOtherBuild
	}
	for _, address := range addresses {
		linked = append(linked, address-loaded.Bias)
	}
	return linked, ""
}

// countStrays counts the addresses outside the code. The end of a segment may be a return address.
func countStrays(layout *table.Image, addresses []uint64) (count int) {
	for _, address := range addresses {
		if !slices.ContainsFunc(layout.Segments, func(s table.Segment) bool { return s.Executable && address-s.Address <= s.Size }) {
			count++
		}
	}
	return count
}

// areMostlyCode allows for the false frames that an unwinder makes without the binary.
func areMostlyCode(layout *table.Image, addresses []uint64) bool {
	return countStrays(layout, addresses) <= len(addresses)/10
}

// endsCode reports whether a mapping of one of the segments could end at an address.
func endsCode(code []table.Segment, end uint64) bool {
	return slices.ContainsFunc(code, func(s table.Segment) bool {
		page := min(end&-end, largestPage)
		return end-(s.Address+s.Size) < page
	})
}
