package decoder

import (
	"context"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/format/sigtramp"
	"github.com/unwindd/unwindd/internal/objfile"
)

const (
	// Code up to this size, such as a vDSO's, is searched whole: some kernels
	// give their trampoline rows that do not restore the saved context.
	smallCode = 64 << 10
	// In larger code, gaps below this size are taken for padding.
	smallestSearchedGap = 16
)

// decodeSignal adds rows for the signal trampolines that known does not describe as such.
func decodeSignal(_ context.Context, f *objfile.File, known, out *table.Builder) error {
	if f.ELF == nil {
		return nil
	}
	allowed := uint64(f.Size()) // segments could map the same bytes over and over
	for _, code := range f.Code() {
		parts := []table.Range{code}
		if code.End-code.Start > smallCode {
			parts = parts[:0]
			for gap := range known.Gaps(code) {
				if gap.End-gap.Start >= smallestSearchedGap {
					parts = append(parts, gap)
				}
			}
		}
		for _, part := range parts {
			bytes, err := f.Read(part.Start, min(part.End-part.Start, allowed))
			if err != nil {
				return err
			}
			allowed -= uint64(len(bytes))
			for _, t := range sigtramp.Find(f.Arch, f.BigEndian, bytes, part.Start) {
				if !restoresContext(known.RulesAt(t.Start)) || !restoresContext(known.RulesAt(t.End-1)) {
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
