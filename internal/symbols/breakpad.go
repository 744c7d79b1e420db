package symbols

import (
	"bytes"
	"context"
	"strconv"

	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/objfile/symfile"
)

// breakpadReader fills a layer from these records, whose addresses and sizes are hex:
//
//	FILE number path
//	INLINE_ORIGIN number name
//	FUNC [m] address size parameters name
//	INLINE depth line file origin address size [address size]…
//	address size line file
//	PUBLIC [m] address parameters name
//	STACK CFI INIT address size …
//	STACK WIN type address size …
//
// Older files have the file of a function's definition in place of that of its call:
//
//	INLINE_ORIGIN number file name
//	INLINE depth line origin address size [address size]…
type breakpadReader struct {
	*builder
	layer *layer
	*symfile.Scanner
	base    uint64
	files   *scratch.Map[uint32, uint32] // their texts
	origins *scratch.Map[uint32, origin]

	lastStart, furthestEnd uint64 // of the functions so far

	inFunction bool
	isWanted   bool // the current function, which then needs all its lines
	firstLine  int  // of the current function, in the layer
	// sites are the current function's calls, by depth. One record may stand for
	// calls in several outer ones, so only addresses tell which is in which.
	sites     [][]span[site]
	siteCount int
}

// An origin is a function that is inlined. Only older records say which file defines it.
type origin struct{ name, file uint32 }

// A site is a call, before the call that it is in is known.
type site struct {
	origin     origin
	file, line uint32
	// isInOuterFile says that the record has no file, which is then the one that defines the caller.
	isInOuterFile bool
}

const longestNumber = 20

func readBreakpad(ctx context.Context, b *builder, f *objfile.File, l *layer) error {
	if f.Companion != objfile.Breakpad {
		return nil
	}
	r := breakpadReader{builder: b, layer: l, Scanner: f.Records(), base: f.Base}
	r.files, r.origins = scratch.NewMap[uint32, uint32](b.space), scratch.NewMap[uint32, origin](b.space)
	r.SkipsSteps = true
	for r.Scan() && ctx.Err() == nil {
		r.readRecord()
		b.warn(r.Fault())
	}
	r.endFunction()
	return r.Err()
}

func (r *breakpadReader) readRecord() {
	switch {
	case r.Take("FILE"):
		r.readFile()
	case r.Take("INLINE_ORIGIN"):
		r.readOrigin()
	case r.Take("FUNC"):
		r.endFunction()
		r.readFunction()
	case r.Take("STACK"):
		r.readExtent()
	case r.Take("PUBLIC"):
		r.endFunction()
		r.Take("m")
		start := r.base + r.Hex("address")
		if r.Hex("size of the parameters"); r.Fault() == nil && start != r.base {
			r.addLabel(function{start, r.name()})
		}
	case !r.inFunction:
	case r.Take("INLINE"):
		r.readInline()
	case startsWithHex(r.Rest()):
		r.readLine()
	}
}

func (r *breakpadReader) readLine() {
	start, end := r.readRange()
	if !r.isWanted && !r.wants(start, end) {
		return
	}
	if number, file := r.decimal("line"), r.decimal("file"); r.Fault() == nil {
		r.layer.addLine(start, end, line{r.files.Get(file), number})
	}
}

func (r *breakpadReader) readFunction() {
	isMultiple := r.Take("m")
	start, end := r.readRange()
	r.Hex("size of the parameters")
	// Linkers leave the functions that they drop at 0.
	r.inFunction = r.Fault() == nil && start != r.base
	if !r.inFunction {
		return
	}
	if isMultiple || start == r.lastStart {
		r.folding.repeated.Set(start, true)
	}
	if start < r.furthestEnd { // it may replace a function, whose calls and lines must go too
		r.layer.addCall(start, end, 0)
		r.layer.addLine(start, end, line{})
	}
	r.firstLine, r.isWanted = len(r.layer.lines), r.wants(start, end)
	r.lastStart, r.furthestEnd = start, max(r.furthestEnd, end)
	r.layer.addFunction(start, end, function{start, r.name()})
}

// readExtent takes a function's extent from its unwind record, for a public name has no size.
func (r *breakpadReader) readExtent() {
	switch {
	case r.Take("CFI") && r.Take("INIT"):
	case r.Take("WIN"):
		r.Field() // its type
	default:
		return
	}
	start, end := r.readRange()
	// Windows has a further record for each step of a prologue.
	last := len(r.extents) - 1
	isInner := last >= 0 && r.extents[last].Start <= start && start < r.extents[last].End
	if r.Fault() == nil && !isInner {
		r.addExtent(start, end)
	}
}

// startsWithHex tells a line record from those with a keyword, known or not.
func startsWithHex(record []byte) bool {
	rest := bytes.TrimLeft(record, "0123456789abcdefABCDEF")
	return len(rest) == 0 || rest[0] <= ' '
}

func (r *breakpadReader) decimal(what string) uint32 {
	field := r.Field()
	n, err := strconv.ParseInt(string(field), 10, 64)
	if err != nil {
		r.Failf("the %s, %.40q, is not a number", what, field)
	}
	return uint32(max(n, 0))
}

// name takes the rest of the record.
func (r *breakpadReader) name() uint32 {
	rest := r.Rest()
	return r.text(string(rest[:min(len(rest), maxTextLength)]))
}

func (r *breakpadReader) readRange() (start, end uint64) {
	start = r.base + r.Hex("address")
	return start, start + r.Hex("size")
}

func (r *breakpadReader) readFile() {
	number := r.decimal("number")
	if r.Fault() == nil {
		r.files.Set(number, r.name())
	}
}

// readOrigin knows the older form as Breakpad does: no name starts with a number and a space.
func (r *breakpadReader) readOrigin() {
	number := r.decimal("number")
	var o origin
	first, _, hasMore := bytes.Cut(r.Rest(), []byte(" "))
	file, err := strconv.ParseInt(string(first[:min(len(first), longestNumber)]), 10, 64)
	if hasMore && err == nil {
		r.Field()
		if file >= 0 { // An artificial function has -1.
			o.file = r.files.Get(uint32(file))
		}
	}
	if r.Fault() == nil {
		o.name = r.name()
		r.origins.Set(number, o)
	}
}

// readInline knows the older form by its odd number of fields.
func (r *breakpadReader) readInline() {
	fields := 0
	for range bytes.FieldsSeq(r.Rest()) {
		fields++
	}
	depth, number := r.decimal("depth"), r.decimal("line")
	s := site{line: number, isInOuterFile: fields%2 == 1}
	if !s.isInOuterFile && !r.Take("-1") {
		s.file = r.files.Get(r.decimal("file"))
	}
	s.origin = r.origins.Get(r.decimal("origin"))
	for len(r.Rest()) > 0 && depth < maxDepth {
		start, end := r.readRange()
		if r.Fault() != nil {
			return
		}
		r.siteCount++
		if r.siteCount > maxPartsOfFunction {
			return
		}
		for len(r.sites) <= int(depth) {
			r.sites = append(r.sites, nil)
		}
		r.sites[depth] = append(r.sites[depth], span[site]{start, end, s})
	}
}

func (r *breakpadReader) endFunction() {
	sites, count := r.sites, r.siteCount
	r.sites, r.siteCount, r.inFunction = nil, 0, false
	if count == 0 {
		return
	}
	if count > maxPartsOfFunction {
		r.warn(tooManyParts("the symbol file", r.lastStart))
		r.layer.lines = r.layer.lines[:r.firstLine] // without their calls, they would seem to be in the wrong function
		return
	}
	var outer steps[uint32]
	ids := scratch.NewMap[call, uint32](r.space)
	definedIn := scratch.NewMap[uint32, uint32](r.space) // by call; 0 stands for the function
	definedIn.Set(0, r.fileOfFunction(sites[0]))
	for depth, sites := range sites {
		outer = combine(r.space, outer, flatten(r.space, sites), func(outer uint32, s site) uint32 {
			if s == (site{}) || depth > 0 && outer == 0 {
				return 0
			}
			c := call{name: s.origin.name, outer: outer, file: s.file, line: s.line}
			if s.isInOuterFile {
				c.file = definedIn.Get(outer)
			}
			if ids.Get(c) == 0 {
				ids.Set(c, r.call(c))
				definedIn.Set(ids.Get(c), s.origin.file)
			}
			return ids.Get(c)
		})
		r.layer.calls = outer.appendSpans(r.space, r.layer.calls)
	}
}

// fileOfFunction returns the file of the current function's own lines, or 0 unless they have one and the same.
func (r *breakpadReader) fileOfFunction(calls []span[site]) (file uint32) {
	if len(calls) == 0 || !calls[0].value.isInOuterFile {
		return 0
	}
	inlined := flatten(r.space, calls)
	for _, l := range r.layer.lines[r.firstLine:] {
		switch {
		case inlined.at(l.start) != site{}:
		case file != 0 && file != l.value.file:
			return 0
		default:
			file = l.value.file
		}
	}
	return file
}
