package symbols

import (
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/symbols/dwarf"
)

// maxDepth bounds the calls that are inlined into one another.
const maxDepth = 256

// function is code with a name of its own.
type function struct {
	start uint64
	name  uint32
}

// call is a function that is inlined at a line of the outer call, or if that is 0, of a function.
type call struct{ name, outer, file, line uint32 }

// line is a place in the source code.
type line struct{ file, line uint32 }

// detail is what debug information adds to a function's name. It all comes from
// one source: the lines of one do not fit the calls of another.
type detail struct{ call, file, line uint32 }

// row is what the index holds for an address.
type row struct {
	function uint32
	detail
}

// A layer is what one source says about one file. Where spans overlap, the later wins.
type layer struct {
	space     *scratch.Space
	functions []span[function]
	calls     []span[uint32] // each after the call that it is in
	lines     []span[line]
}

func (l *layer) addFunction(start, end uint64, f function) {
	l.functions = scratch.Append(l.space, l.functions, span[function]{start, end, f})
}

func (l *layer) addCall(start, end uint64, id uint32) {
	l.calls = scratch.Append(l.space, l.calls, span[uint32]{start, end, id})
}

func (l *layer) addLine(start, end uint64, at line) {
	l.lines = scratch.Append(l.space, l.lines, span[line]{start, end, at})
}

// builder numbers the texts and calls of all layers. Whatever grows with the files is in its space.
type builder struct {
	space     *scratch.Space
	files     []*objfile.File
	principal *objfile.File // the one with the best layout
	code      code
	folding   folding

	// labels are the functions of unknown size. One without a name only ends the one before.
	labels []function
	// movedLabels are the public names of rearranged code, which have their extents already.
	movedLabels steps[function]
	// extents are the functions that unwind information or a list of starts delimits.
	extents []table.Range
	// listed are those of the extents that are each known to be no more than one function.
	listed []table.Range
	// names are those that functions can be found by, aliases included.
	names []namedStart
	// indirect has the names of indirect functions, by the addresses of their resolvers.
	indirect *scratch.Map[uint64, uint32]

	// noteSourceFile, unless it is nil, is told of the checksums in a PDB.
	noteSourceFile func(SourceFile) error

	answerer answerer
	// expanded, unless it is nil, is the DWARF that another build has opened.
	expanded *dwarf.Data
	// needsAllUnits says that units which do not cover opts.Addresses might change what is found there.
	needsAllUnits bool

	*texts
	calls  []call
	depths []uint16 // of calls

	opts                            Options
	heapIndexLimit                  int64
	warnings, missing, missingUnits []string
}

func newBuilder(space *scratch.Space, files []*objfile.File, opts Options) *builder {
	b := &builder{
		space: space, files: files, principal: files[0], code: files[0].Code(), opts: opts, heapIndexLimit: heapIndexLimit(files, opts),
		texts: newTexts(space), calls: []call{{}}, depths: []uint16{0},
	}
	b.indirect = scratch.NewMap[uint64, uint32](space)
	b.folding = newFolding(space, b.texts)
	for _, f := range files {
		b.allow(f.Size())
	}
	return b
}

func (b *builder) addLabel(f function) { b.labels = scratch.Append(b.space, b.labels, f) }

func (b *builder) addExtent(start, end uint64) {
	b.extents = scratch.Append(b.space, b.extents, table.Range{Start: start, End: end})
}

// wants reports whether any of the addresses [start, end) may be looked up.
func (b *builder) wants(start, end uint64) bool {
	addresses := b.opts.Addresses
	i, _ := slices.BinarySearch(addresses, start)
	return len(addresses) == 0 || i < len(addresses) && addresses[i] < end
}

// call returns the number of a new call. Past maxDepth, it takes the place of its outer call.
func (b *builder) call(c call) uint32 {
	if b.depths[c.outer] == maxDepth {
		outer := b.calls[c.outer]
		c.outer, c.file, c.line = outer.outer, outer.file, outer.line
	}
	b.calls = scratch.Append(b.space, b.calls, c)
	b.depths = scratch.Append(b.space, b.depths, b.depths[c.outer]+1)
	return uint32(len(b.calls) - 1)
}

// warn notes damage, which costs the symbols that it touches.
func (b *builder) warn(err error) {
	const maxWarnings = 20
	if err != nil && len(b.warnings) < maxWarnings {
		b.warnings = append(b.warnings, strings.ToValidUTF8(err.Error(), "\uFFFD"))
	}
}
