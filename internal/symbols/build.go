package symbols

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/workers"
)

// Options say where Build finds what the files refer to.
type Options struct {
	// Supplement returns the file that dwz moved shared debug information into, or
	// nil if it is not at hand. The path is what the debug file says, and not to be trusted.
	Supplement func(buildID, path string) (*objfile.File, error)
	// Split finds split DWARF. It may be nil.
	Split SplitFinder
	// Addresses, if there are any, are all that will be looked up, in order. The
	// index then holds only what they need, which is much quicker to make.
	Addresses []uint64
	// Questions, unless it is nil, are answered while the build runs. It may take none.
	Questions <-chan Question
	// LeaveMangled is for a caller that demangles in its own way. Function is then the same as RawName.
	LeaveMangled bool
	// Disk takes what is too large for the heap.
	Disk scratch.Disk
	// MaxHeapIndex, unless it is 0, lowers the size past which the index is kept on Disk.
	MaxHeapIndex int64
}

// Result is an index, and what went wrong on the way to it.
type Result struct {
	Index    *Index
	Warnings []string
	// Missing has the build IDs of the supplementary files that were not at hand.
	Missing []string
	// MissingUnits has the DWO IDs of the first units of split DWARF that were not.
	MissingUnits []string
}

// A source reads one kind of symbols from a file into a layer. With an error
// comes what it read before.
type source func(context.Context, *builder, *objfile.File, *layer) error

// sources are in order of standing. Each address takes its function from the
// first that names one there, and its lines and calls from the first that has those.
func sources() []source {
	return []source{
		readLeadingSymbols,
		readDWARF,
		readGo,
		readPDB,
		readBreakpad,
		readOtherSymbols,
		readMiniDebugInfo,
		readKallsyms,
		readStubs,
	}
}

// Build makes one index from the files of one build, of which there is at least
// one. Damage in a file costs the symbols that it touches, and a warning. The
// order of the files counts only where two of a kind disagree.
func Build(ctx context.Context, files []*objfile.File, opts Options) (result *Result, err error) {
	space := opts.Disk.NewSpace(ctx)
	defer space.Close()
	files = slices.Clone(files)
	slices.SortStableFunc(files, func(a, b *objfile.File) int { return cmp.Compare(layoutRank(b), layoutRank(a)) })
	for i, f := range files {
		files[i] = f.Beside(files[0]).In(space)
	}
	err = space.Guard(func() error {
		result, err = newBuilder(space, files, opts).build(ctx)
		return err
	})
	return result, err
}

func (b *builder) build(ctx context.Context) (*Result, error) {
	defer b.stopAnswering()
	layers, err := b.readLayers(ctx)
	if err != nil {
		return nil, err
	}
	var functions steps[function]
	var details steps[detail]
	for _, l := range layers {
		b.folding.noteDescribed(l)
		functions = functions.fill(b.space, flatten(b.space, l.functions))
		more, err := l.details()
		if err != nil {
			return nil, err
		}
		details = details.fill(b.space, more)
	}
	b.renameFolded(functions)
	// What follows names the code between functions, which any unit may have.
	if slices.ContainsFunc(b.opts.Addresses, func(address uint64) bool { return functions.at(address) == function{} }) {
		b.needsAllUnits = true
	}
	functions = functions.fill(b.space, b.movedLabels)
	if err := b.readListed(ctx, functions); err != nil {
		return nil, err
	}
	labelled, err := b.extendLabels(ctx, functions)
	if err != nil {
		return nil, err
	}
	functions = functions.fill(b.space, labelled)
	functions = functions.fill(b.space, b.unnamedFunctions(functions))
	if len(b.opts.Addresses) > 0 {
		functions, details = functions.only(b.opts.Addresses), details.only(b.opts.Addresses)
	}
	index, err := b.pack(ctx, b.principal.Base, functions, details)
	if err != nil {
		return nil, err
	}
	if b.isFull() {
		b.warn(fmt.Errorf("%w: the names are too long for the size of the files, so some are left out", table.ErrUnsupported))
	}
	return &Result{index, slices.Compact(b.warnings), slices.Compact(b.missing), b.missingUnits}, nil
}

// readLayers returns them in order of standing. One with inlined calls goes ahead of one that lacks the files with
// their names, and that ahead of those without, so that a poorer file never displaces a richer one. The leading symbols stay first.
func (b *builder) readLayers(ctx context.Context) ([]*layer, error) {
	var ahead, incomplete, behind []*layer
	for i, read := range sources() {
		for _, f := range b.files {
			l := &layer{space: b.space}
			missingBefore := len(b.missing) + len(b.missingUnits)
			err := read(ctx, b, f, l)
			if isFileFault(err) {
				b.warn(err)
				err = nil
			}
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return nil, err
			}
			hasCalls := slices.ContainsFunc(l.calls, func(s span[uint32]) bool { return s.value != 0 })
			if hasCalls && slices.ContainsFunc(behind, func(l *layer) bool { return len(l.lines) > 0 }) {
				b.needsAllUnits = true // A call in any unit would keep that layer ahead of this one.
			}
			switch {
			case i > 0 && !hasCalls:
				behind = append(behind, l)
			case len(b.missing)+len(b.missingUnits) > missingBefore:
				incomplete = append(incomplete, l)
			default:
				ahead = append(ahead, l)
			}
		}
	}
	return slices.Concat(ahead, incomplete, behind), nil
}

// details joins the layer's calls and lines.
func (l *layer) details() (steps[detail], error) {
	if len(l.calls)+len(l.lines) == 0 {
		return nil, nil
	}
	var calls steps[uint32]
	var lines steps[line]
	err := inParallel(l.space, 2, func(worker int) error {
		if worker == 0 {
			calls = flatten(l.space, l.calls)
		} else {
			lines = flatten(l.space, l.lines)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return combine(l.space, calls, lines, func(call uint32, at line) detail { return detail{call, at.file, at.line} }), nil
}

// inParallel runs work on n goroutines, each under the space's Guard.
func inParallel(space *scratch.Space, n int, work func(worker int) error) error {
	var group workers.Group
	for worker := range n {
		group.Go(func() error {
			return space.Guard(func() error { return work(worker) })
		})
	}
	return group.Wait()
}

// layoutRank orders files as the decoder does, so that an index and a table have one base.
func layoutRank(f *objfile.File) int {
	switch {
	case f.HasCode && f.HasSymbols:
		return 4
	case f.HasCode && len(f.Sections) > 0:
		return 3
	case f.HasCode:
		return 2
	case f.Companion == "":
		return 1
	case f.Companion == objfile.PDB:
		return 0
	case f.Companion == objfile.Sources:
		return -2
	}
	return -1
}

func isFileFault(err error) bool {
	return errors.Is(err, table.ErrCorrupt) || errors.Is(err, table.ErrUnsupported)
}
