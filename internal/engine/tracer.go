package engine

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/capacity"
	"github.com/unwindd/unwindd/internal/unwind"
	"github.com/unwindd/unwindd/internal/workers"
)

// Options say how a Tracer walks. They may change between walks.
type Options struct {
	MaxFrames     int // unwind.DefaultMaxFrames if it is 0
	Guess         unwind.Guess
	Coverage      unwind.Coverage
	WithRegisters bool
	// WillName says that the frames will be named, so a walk starts to fetch their symbols.
	WillName bool
	// WillNameAgain says that Name is called time after time, so a binary's symbols are read whole, and once.
	WillNameAgain bool
	// NamesInParallel reads the symbols of several binaries at once. The resolver must be safe for concurrent use.
	NamesInParallel bool
	// SourceLines is how many lines of source a named call gets, around its own.
	SourceLines int
	// FetchTimeout bounds the wait for all fetches together, unless it is 0.
	FetchTimeout time.Duration
}

// A Tracer holds processes and their mappings, and walks their samples. It loads a
// binary only once a walk reaches it, since most that are mapped are never sampled.
// It is for one goroutine at a time.
type Tracer struct {
	Options

	ctx       context.Context
	cancel    context.CancelFunc
	resolver  Resolver
	processes map[uint32]*unwind.Space
	binaries  []*Binary
	byID      map[string]*Binary

	prefetches    sync.WaitGroup
	prefetchSlots chan struct{} // bounds the memory of decodes ahead of need

	fetches       workers.Group
	fetchCount    atomic.Int32  // of those in progress
	fetchEnded    chan struct{} // holds a signal if one has ended since it was last read
	fetchDeadline time.Time     // zero until the first starts
	defersFetches bool          // within Fetching
	awaited       map[*Binary]bool

	// These serve the walk in progress, and are reused by the next.
	walker    unwind.Walker
	space     *unwind.Space
	failures  map[*Binary]error // of the binaries that could not be loaded
	isBlocked bool              // it has reached a binary that is being fetched
	frames    []unwind.Frame
	unmapped  unwind.Space
}

// NewTracer returns a tracer that works until ctx ends or it is closed.
func NewTracer(ctx context.Context, resolver Resolver) *Tracer {
	t := &Tracer{
		resolver:      resolver,
		processes:     map[uint32]*unwind.Space{},
		byID:          map[string]*Binary{},
		prefetchSlots: make(chan struct{}, min(capacity.Cores(), 4)),
		fetchEnded:    make(chan struct{}, 1),
		awaited:       map[*Binary]bool{},
		failures:      map[*Binary]error{},
	}
	t.ctx, t.cancel = context.WithCancel(ctx)
	t.walker.Prepare = t.prepare
	return t
}

// Close stops the work in the background, and closes the files that the tracer has had opened.
func (t *Tracer) Close() {
	t.cancel()
	t.prefetches.Wait()
	_ = t.fetches.Wait() // They return no error.
}

// Add returns a new binary, which the resolver will be asked for.
func (t *Tracer) Add(ref ModuleRef) *Binary {
	b := &Binary{Ref: ref, Module: unresolved, resolver: t.resolver}
	t.binaries = append(t.binaries, b)
	return b
}

// ByID is Add for a binary of which only the ID is known. Each spelling has one Binary.
func (t *Tracer) ByID(id string) (b *Binary, isNew bool) {
	b, isKnown := t.byID[id]
	if !isKnown {
		b = t.Add(ModuleRef{BuildID: id})
		t.byID[id] = b
	}
	return b, !isKnown
}

// Provided returns a binary for code that has no file, such as a JIT's.
func Provided(ref ModuleRef, module *Module) *Binary { return &Binary{Ref: ref, Module: module} }

// Map adds code to a process, in place of whatever it overlaps. The caller sets
// the mapping's range, placement and name. The binary is nil if nothing is known of the code.
func (t *Tracer) Map(pid uint32, m unwind.Mapping, b *Binary) {
	if b != nil {
		m.BuildID, m.Owner = b.Ref.BuildID, b
	}
	// Only the archive tells where a member starts. A failure is left to the walk that reaches the mapping.
	if b != nil && b.Ref.ArchiveOffset != 0 && b.Resolve(t.ctx) == nil && b.Module.Member.Name != "" {
		m.Name = b.Name()
		if m.Placement == unwind.ByFileOffset {
			m.FileOffset -= b.Module.Member.Offset
		}
	}
	space := t.processes[pid]
	if space == nil {
		space = new(unwind.Space)
		t.processes[pid] = space
	}
	space.Map(m)
}

// ForgetRows is called when the Repair of one of a process's modules may give other rows than it has.
func (t *Tracer) ForgetRows(pid uint32) { t.spaceOf(pid).Touch() }

// Fork gives a new process the mappings that another has now.
func (t *Tracer) Fork(parent, child uint32) { t.processes[child] = t.spaceOf(parent).Fork() }

// EndProcess forgets the mappings of a process that has exited or called exec.
func (t *Tracer) EndProcess(pid uint32) { delete(t.processes, pid) }

// Mappings yields those that are in force, in all processes.
func (t *Tracer) Mappings() iter.Seq[*unwind.Mapping] {
	return func(yield func(*unwind.Mapping) bool) {
		for _, space := range t.processes {
			for m := range space.Mappings() {
				if !yield(m) {
					return
				}
			}
		}
	}
}

func (t *Tracer) spaceOf(pid uint32) *unwind.Space { return cmp.Or(t.processes[pid], &t.unmapped) }

// Walk returns a sample's frames, innermost first. They last until the next walk.
// An error comes from a resolver or a module: a sample that cannot be walked has an outcome instead.
func (t *Tracer) Walk(pid uint32, a *arch.Arch, sample *unwind.Sample) ([]unwind.Frame, unwind.Outcome, error) {
	w := &t.walker
	w.Arch, w.MaxFrames, w.WithRegisters = a, t.MaxFrames, t.WithRegisters
	w.Guess, w.Coverage = t.Guess, t.Coverage
	t.space, t.isBlocked = t.spaceOf(pid), false
	var outcome unwind.Outcome
	t.frames, outcome = w.Walk(t.space, sample, t.frames[:0])
	if outcome.Stop == unwind.StopNoRule {
		last := t.frames[len(t.frames)-1].Mapping
		if b := BinaryOf(last); b != nil && b.HasFile() && last.Table == nil {
			outcome = unwind.MissingBinary("the last frame's module has no build ID in the capture: run 'unwindd stack' and name its file")
		}
	}
	if t.WillName && !t.isBlocked {
		t.startSymbolsOf(t.frames)
	}
	return t.frames, outcome, t.takeFailure()
}

// WalkEach is Walk for a stack that may be too deep to hold. It has no MaxFrames, but ends once visit returns false.
func (t *Tracer) WalkEach(pid uint32, a *arch.Arch, sample *unwind.Sample, visit func(unwind.Frame) bool) (unwind.Outcome, error) {
	t.walker.Visit = func(f unwind.Frame) bool {
		// A frame in a binary that could not be loaded has to be the last, for Walk to report that.
		return visit(f) && t.failures[BinaryOf(f.Mapping)] == nil
	}
	defer func() { t.walker.Visit = nil }()
	_, outcome, err := t.Walk(pid, a, sample)
	return outcome, err
}

// takeFailure returns the failure to load a binary that a frame is in. To a
// guess that only looked at such a binary, it is the same as a missing one.
func (t *Tracer) takeFailure() error {
	if len(t.failures) == 0 {
		return nil
	}
	defer clear(t.failures)
	for i := range t.frames {
		if err := t.failures[BinaryOf(t.frames[i].Mapping)]; err != nil {
			return err
		}
	}
	return t.ctx.Err()
}

// prepare gives a mapping that the walk has reached its table, if there is one.
func (t *Tracer) prepare(m *unwind.Mapping) {
	b := BinaryOf(m)
	// What a blocked walk goes on to reach are guesses, for which nothing should be fetched.
	if b == nil || t.isBlocked || t.failures[b] != nil {
		return
	}
	isReady, err := t.fetchCode(b)
	if isReady {
		err = b.loadTable(t.ctx)
	}
	if err != nil {
		t.failures[b] = err
		return
	}
	if !isReady {
		t.isBlocked = true
		return
	}
	switch {
	case b.table != nil:
		m.Repair = b.Module.Repair
		t.space.SetTable(m, b.table)
	case b.layout != nil:
		m.Place(b.layout)
	}
	if m.Code == nil && b.Module.Code != nil {
		m.Code = func(address uint64, into []byte) bool { return b.readCode(t.ctx, address, into) }
	}
}

// Frame returns the frame of a PC that was found by other means than a walk.
func (t *Tracer) Frame(pid uint32, pc uint64, isReturnAddress bool) (unwind.Frame, error) {
	f := unwind.Frame{PC: pc, IsReturnAddress: isReturnAddress}
	if isReturnAddress {
		pc--
	}
	f.Mapping = t.spaceOf(pid).At(pc)
	b := BinaryOf(f.Mapping)
	if b == nil || f.Mapping.IsPlaced() {
		return f, nil
	}
	if _, err := t.fetchCode(b); err != nil {
		return f, err
	}
	layout, err := b.Layout(t.ctx)
	f.Mapping.Place(layout)
	return f, err
}

// Prefetch starts to load a binary's table on another core. The resolver must be safe for concurrent use.
func (t *Tracer) Prefetch(b *Binary) {
	t.prefetches.Go(func() {
		t.prefetchSlots <- struct{}{}
		_ = b.prefetch(t.ctx) // The walk that needs the table tries again, and reports the error.
		<-t.prefetchSlots
	})
}

// Missing returns the IDs whose upload would help: the resolved binaries that cannot
// be unwound, and the supplementary files that naming has lacked.
func (t *Tracer) Missing() (ids []string) {
	listed := map[string]bool{"": true}
	add := func(id string) {
		if !listed[id] {
			listed[id] = true
			ids = append(ids, id)
		}
	}
	for _, b := range t.binaries {
		if b.isResolved && !b.HasUnwind() {
			add(b.BuildID())
		}
		if b.Symbols != nil {
			for _, id := range b.Symbols.Missing {
				add(id)
			}
		}
	}
	return ids
}

// RefreshMissing makes the tracer look again for the binaries that needed an upload.
func (t *Tracer) RefreshMissing() {
	isPlaced := func(b *Binary) bool { return !b.HasUnwind() && b.layout != nil }
	if slices.ContainsFunc(t.binaries, isPlaced) {
		t.Refresh()
		return
	}
	for _, b := range t.binaries {
		if !b.HasUnwind() {
			b.forget()
		}
	}
}

// Refresh lets go of every binary's parts, to be loaded again when they are next needed.
// That shows the tracer richer files and deletions, and frees what it no longer uses.
func (t *Tracer) Refresh() {
	clear(t.frames[:cap(t.frames)])
	isMapped := map[*Binary]bool{}
	for _, space := range t.processes {
		for m := range space.Mappings() {
			isMapped[BinaryOf(m)] = true
			m.Code, m.Repair = nil, nil
			space.SetTable(m, nil)
		}
	}
	for _, b := range t.binaries {
		b.forget()
	}
	t.binaries = slices.DeleteFunc(t.binaries, func(b *Binary) bool { return !isMapped[b] })
	maps.DeleteFunc(t.byID, func(_ string, b *Binary) bool { return !isMapped[b] })
}
