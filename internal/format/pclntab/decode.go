package pclntab

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis/lift"
	"github.com/unwindd/unwindd/internal/capacity"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/format/sigtramp"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/workers"
)

const (
	readAhead = 128 << 10
	// Functions are decoded in batches, on several cores.
	fewestInBatch, mostBatches = 2048, 8
	// A frame beyond this size is the assembler's, since opening it takes several
	// instructions. Frames that assembly opens for itself are far smaller.
	largestHandMade = 2000
)

// function is a Func with all that its rows are made from.
type function struct {
	Func
	role    role
	sizes   []Run
	code    []byte      // from Start to the end of the last of sizes
	padding table.Range // after that
}

type decoder struct {
	*abi
	file   *objfile.File
	out    *builder.Builder
	lifter lift.Lifter
	// shapes caches rules, in far less time than a map. Shapes that meet in a slot take turns.
	shapes [4096]struct {
		shape
		id builder.RulesID
	}

	// trampolines start in the byte before their function, so they go in last.
	trampolines builder.Builder

	window      []byte
	windowStart uint64
	allowed     uint64 // bytes of code; segments could map the same ones over and over
}

// Decode adds the rows of a file's Go code. A damaged function gets none, and a warning.
func Decode(ctx context.Context, f *objfile.File, _, out *builder.Builder) error {
	t, err := Find(f)
	if t == nil || err != nil {
		return err
	}
	a := abis[f.Arch]
	if a == nil || f.AddressSize != a.WordSize {
		return fmt.Errorf("pclntab: %w: Go has no port to %s with pointers of %d bytes", table.ErrUnsupported, f.Arch, f.AddressSize)
	}
	// The batches do not depend on the machine, so neither does the result.
	batches := make([]*decoder, min(1+t.Len()/fewestInBatch, mostBatches))
	allowed := 4 * uint64(f.Size()) / uint64(min(len(batches), 2))
	var group workers.Group
	group.SetLimit(capacity.Cores())
	for i := range batches {
		group.Go(func() error {
			batches[i] = &decoder{abi: a, file: f, out: new(builder.Builder), lifter: a.lifter(), allowed: allowed}
			return batches[i].addFunctions(ctx, t, i*t.Len()/len(batches), (i+1)*t.Len()/len(batches))
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	var rows []*builder.Builder
	for _, d := range batches {
		if d.trampolines.Has(table.SourceGoPclntab) {
			d.out.Override(&d.trampolines)
		}
		rows = append(rows, d.out)
	}
	out.Join(rows...)
	return nil
}

func (d *decoder) addFunctions(ctx context.Context, t *Table, from, to int) error {
	var fn function
	d.out.Grow(to - from)
	for i := from; i < to; i++ {
		if i%1024 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		if err := fn.load(t, i, &d.allowed); err != nil || len(fn.sizes) == 0 {
			d.out.Warn(err)
			continue
		}
		var err error
		if fn.code, err = d.read(fn.Range); err != nil {
			return err
		}
		if fn.code == nil {
			d.out.Warn(fn.fault(t, "is not in the file's code"))
			continue
		}
		d.addFunction(&fn)
		d.notePadding(fn.padding)
	}
	return nil
}

// notePadding spares later sources a second reading of the code, since on x86 nearly every function has traps after it.
func (d *decoder) notePadding(r table.Range) {
	const int3 = 0xcc
	if d.hasLink() || r.Start >= r.End || r.End-d.windowStart > uint64(len(d.window)) {
		return
	}
	if code := d.window[r.Start-d.windowStart : r.End-d.windowStart]; bytes.Count(code, []byte{int3}) == len(code) {
		d.out.AddPadding(r)
	}
}

// load reads a function but for its code, cuts its padding off, and takes its length from allowed.
func (fn *function) load(t *Table, i int, allowed *uint64) (err error) {
	fn.sizes = fn.sizes[:0]
	if fn.Func, err = t.Func(i); err != nil {
		return err
	}
	for run, err := range t.Runs(fn.Func, fn.FrameSizes) {
		if err != nil {
			return err
		}
		if run.End < run.Start || run.End-run.Start > *allowed {
			return fn.fault(t, "makes the code longer than the file")
		}
		*allowed -= run.End - run.Start
		fn.sizes = append(fn.sizes, run)
	}
	if len(fn.sizes) > 0 {
		fn.padding = table.Range{Start: fn.sizes[len(fn.sizes)-1].End, End: fn.End}
		fn.End, fn.role = fn.padding.Start, roleOf(t, fn.Func)
	}
	return nil
}

func (fn *function) fault(t *Table, what string) error {
	c := t.data.At(fn.record)
	c.Failf("the function at %#x %s", fn.Start, what)
	return c.Err()
}

// read returns nil unless all of r is executable and in the file.
func (d *decoder) read(r table.Range) (code []byte, err error) {
	if r.Start < d.windowStart || r.End-d.windowStart > uint64(len(d.window)) {
		s := d.file.SegmentAt(r.Start)
		if s == nil || !s.Executable || r.End-s.Address > s.FileSize {
			return nil, nil
		}
		ahead := min(readAhead, d.allowed)
		if d.window, err = d.file.ReadInto(d.window, r.Start, max(r.End-r.Start, ahead)); err != nil {
			return nil, err
		}
		d.windowStart, d.allowed = r.Start, d.allowed-min(ahead, uint64(len(d.window)))
	}
	return d.window[r.Start-d.windowStart : r.End-d.windowStart], nil
}

func (d *decoder) addFunction(fn *function) {
	isLarge := func(run Run) bool { return run.Value > largestHandMade }
	switch {
	case fn.role == root:
		d.addFrame(fn.Range, frame{}, root)
	case fn.Flags&WritesSP != 0, fn.Flags&Assembly != 0 && !slices.ContainsFunc(fn.sizes, isLarge):
		d.addAssembly(fn)
	default:
		fn.standardShapes(d.abi, d.addShape)
	}
	if fn.role == signalReturn && d.file.ELF != nil {
		for _, t := range sigtramp.Find(d.Arch, d.file.BigEndian, fn.code, fn.Start) {
			rules := *t.Rules
			rules.Source = table.SourceGoPclntab
			d.trampolines.Add(t.Start, t.End, d.trampolines.Intern(&rules))
		}
	}
}

// addAssembly believes the instructions, and the frame sizes where they cannot be followed.
func (d *decoder) addAssembly(fn *function) {
	if len(fn.code) > maxFollowed {
		d.out.Warn(fmt.Errorf("pclntab: %w: the assembly function at %#x is longer than %d MiB", table.ErrUnsupported, fn.Start, maxFollowed>>20))
		return
	}
	followed := follow(d.abi, d.lifter, fn)
	for _, p := range followed {
		d.addFrame(p.Range, p.frame, p.role)
	}
	addUnfollowed := func(r table.Range, s shape) {
		if fn.Flags&WritesSP != 0 {
			d.addFrame(r, frame{}, fn.role)
		} else {
			d.addShape(r, s)
		}
	}
	fn.standardShapes(d.abi, func(r table.Range, s shape) {
		for ; len(followed) > 0 && followed[0].Start < r.End; followed = followed[1:] {
			addUnfollowed(table.Range{Start: r.Start, End: followed[0].Start}, s)
			if r.Start = max(r.Start, followed[0].End); r.Start > r.End {
				return
			}
		}
		addUnfollowed(r, s)
	})
}

func (d *decoder) addShape(r table.Range, s shape) {
	if r.Start >= r.End {
		return
	}
	slot := &d.shapes[(uint(s.size)+uint(s.fp))%uint(len(d.shapes))]
	if slot.id == 0 || slot.shape != s {
		f := s.frame(d.abi)
		slot.shape, slot.id = s, d.out.Intern(f.rules(d.abi, s.role))
	}
	d.out.Add(r.Start, r.End, slot.id)
}

func (d *decoder) addFrame(r table.Range, f frame, as role) {
	d.out.Add(r.Start, r.End, d.out.Intern(f.rules(d.abi, as)))
}
