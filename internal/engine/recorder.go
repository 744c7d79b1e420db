package engine

import (
	"iter"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/unwind"
)

// This file has what a recorder needs. It shares its walks with the kernel, and may run for ever.

// Locate gives their mappings to frames that the kernel has found by the tracer's tables.
func (t *Tracer) Locate(pid uint32, frames []unwind.Frame) error {
	t.space, t.isBlocked = t.spaceOf(pid), false
	var part table.Range
	var m *unwind.Mapping
	for i := range frames {
		f := &frames[i]
		at := f.PC
		if f.IsReturnAddress {
			at--
		}
		if at < part.Start || at >= part.End {
			part, m = t.space.PartAt(at)
			if m != nil && m.Table == nil {
				t.prepare(m)
			}
		}
		f.Mapping = m
	}
	if len(t.failures) > 0 {
		t.frames = append(t.frames[:0], frames...)
	}
	return t.takeFailure()
}

// Resume appends the rest of a stack to its inner frames. The sample is the state of their caller.
func (t *Tracer) Resume(pid uint32, a *arch.Arch, inner []unwind.Frame, sample *unwind.Sample) ([]unwind.Frame, unwind.Outcome, error) {
	limit := t.MaxFrames
	t.MaxFrames = max(limit-len(inner), 1)
	outer, outcome, err := t.Walk(pid, a, sample)
	t.MaxFrames = limit
	return append(inner, outer...), outcome, err
}

// Code yields a process's mappings in address order. Each has its table if that is loaded, whichever process it was loaded for.
func (t *Tracer) Code(pid uint32) iter.Seq2[table.Range, *unwind.Mapping] {
	return func(yield func(table.Range, *unwind.Mapping) bool) {
		t.space, t.isBlocked = t.spaceOf(pid), false
		for part, m := range t.space.Parts() {
			if b := BinaryOf(m); b != nil && m.Table == nil && b.hasTableNow() {
				t.prepare(m)
			}
			if !yield(part, m) {
				return
			}
		}
	}
}

// hasTableNow does not wait for a prefetch.
func (b *Binary) hasTableNow() bool {
	if !b.loading.TryLock() {
		return false
	}
	defer b.loading.Unlock()
	return b.table != nil
}

// Unload lets go of the table of a binary that no process maps. Its frames can still be named.
func (t *Tracer) Unload(b *Binary) {
	b.loading.Lock()
	defer b.loading.Unlock()
	if b.layout != nil {
		b.layout = new(*b.layout) // It is a part of the table, and would keep the whole.
	}
	if b.isLoaded {
		b.Module.Repair = nil // It has the rows too.
	}
	b.isLoaded, b.table = false, nil
}

// Remove lets go of binaries that will not be used again, and closes their files.
func (t *Tracer) Remove(gone map[*Binary]bool) {
	t.binaries = slices.DeleteFunc(t.binaries, func(b *Binary) bool { return gone[b] })
	for b := range gone {
		b.loading.Lock()
		if b.closeCode != nil {
			b.closeCode()
		}
		if b.Module.Close != nil {
			b.Module.Close()
		}
		b.loading.Unlock()
	}
}
