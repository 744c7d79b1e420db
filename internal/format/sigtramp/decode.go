package sigtramp

import (
	"context"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/objfile"
)

const (
	// Code up to this size, such as a vDSO's, is searched whole: some kernels
	// give their trampoline rows that do not restore the saved context.
	smallCode = 64 << 10
	// In larger code, gaps below this size are taken for padding.
	smallestSearchedGap = 16
	// Gaps this close together are read at once.
	nearGap, readAtOnce = 8 << 10, 256 << 10
)

// Decode adds rows for the signal trampolines that known does not describe as such.
func Decode(_ context.Context, f *objfile.File, known, out *builder.Builder) error {
	if f.ELF == nil {
		return nil
	}
	allowed := uint64(f.Size()) // segments could map the same bytes over and over
	for _, code := range f.Code() {
		parts := []table.Range{code}
		if code.End-code.Start > smallCode {
			parts = parts[:0]
			for gap := range known.UnreadGaps(code) {
				if gap.End-gap.Start >= smallestSearchedGap {
					parts = append(parts, gap)
				}
			}
		}
		for len(parts) > 0 {
			start, n := parts[0].Start, 1
			for n < len(parts) && parts[n].Start-parts[n-1].End <= nearGap && parts[n].End-start <= readAtOnce {
				n++
			}
			size := min(parts[n-1].End-start, allowed)
			if err := search(f, parts[:n], start+size, known, out); err != nil {
				return err
			}
			allowed, parts = allowed-size, parts[n:]
		}
	}
	return nil
}

// search reads some neighbouring parts of the code, as far as end, a window at a time.
func search(f *objfile.File, parts []table.Range, end uint64, known, out *builder.Builder) error {
	// A window has this much more on each side, for the trampolines that lie across its ends.
	const margin = 256
	first := parts[0].Start
	var window []byte
	for at := first; at < end; at += min(readAtOnce, end-at) {
		start := at - min(margin, at-first)
		var err error
		window, err = f.ReadInto(window, start, min(at-start+readAtOnce+margin, end-start))
		size := uint64(len(window))
		if err != nil || size <= at-start {
			return err
		}
		for _, part := range parts {
			from := max(part.Start, start)
			code := window[min(from-start, size):min(part.End-start, size)]
			for _, t := range Find(f.Arch, f.BigEndian, code, from) {
				isInWindow := t.End > at && t.End-at <= readAtOnce
				if isInWindow && (!restoresContext(known.RulesAt(t.Start)) || !restoresContext(known.RulesAt(t.End-1))) {
					out.Add(t.Start, t.End, out.Intern(t.Rules))
				}
			}
		}
	}
	return nil
}

func restoresContext(r *table.Rules) bool {
	const frameRecord = 2 // FP and the link register, which is all that arm64's vDSO has described
	return r != nil && r.Flags&table.Signal != 0 && len(r.Regs) > frameRecord
}
