package symbols

import (
	"context"
	"slices"

	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/symbols/dwarf"
	"github.com/unwindd/unwindd/internal/workers"
)

// MaxEarlyAddresses bounds a Question. More would need most units, which the build is reading anyway.
const MaxEarlyAddresses = 1024

// A Question asks a running Build for some addresses. Once the DWARF is expanded, the
// units that cover them give the answer long before the whole index does.
type Question struct {
	// Addresses are in order, and there is at least one.
	Addresses []uint64
	// Answer must have room for one result, which is an index of only these addresses.
	// It gets nil if the other units might change what is found there.
	Answer chan<- *Result
}

// answerer takes questions one at a time, so that its memory is bounded.
type answerer struct {
	group workers.Group
	stop  context.CancelFunc
}

// startAnswering shares the DWARF of a file, if it is sound so far and no other file may add to it.
func (b *builder) startAnswering(ctx context.Context, f *objfile.File, data *dwarf.Data) {
	isRival := func(other *objfile.File) bool { return other != f && (other.HasDebugInfo || other.Companion != "") }
	if b.opts.Questions == nil || slices.ContainsFunc(b.files, isRival) || len(b.warnings)+len(b.missing)+len(data.SkeletonIDs()) > 0 {
		return
	}
	ctx, b.answerer.stop = context.WithCancel(ctx)
	b.answerer.group.Go(func() error {
		for {
			select {
			case q := <-b.opts.Questions:
				q.Answer <- b.answer(ctx, data, q.Addresses)
			case <-ctx.Done():
				return nil
			}
		}
	})
}

// stopAnswering returns when the DWARF is no longer in use.
func (b *builder) stopAnswering() {
	if b.answerer.stop != nil {
		b.answerer.stop()
		_ = b.answerer.group.Wait() // It has no errors.
	}
}

// answer leaves failures and damage for the whole index to report.
func (b *builder) answer(ctx context.Context, data *dwarf.Data, addresses []uint64) (result *Result) {
	space := b.space.NewChild()
	defer space.Close()
	files := slices.Clone(b.files)
	for i, f := range files {
		files[i] = f.In(space)
	}
	opts := Options{Addresses: addresses, LeaveMangled: b.opts.LeaveMangled, Disk: b.opts.Disk, MaxHeapIndex: min(b.heapIndexLimit, maxHeapAnswer)}
	var early *builder
	err := space.Guard(func() (err error) {
		early = newBuilder(space, files, opts)
		early.expanded = data.In(space)
		result, err = early.build(ctx)
		return err
	})
	if err != nil || early.needsAllUnits || len(result.Warnings) > 0 {
		return nil
	}
	return result
}
