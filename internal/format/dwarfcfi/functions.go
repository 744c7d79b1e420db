package dwarfcfi

import (
	"context"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/objfile"
)

// Functions visits the code of each FDE in a file's .eh_frame. It passes over damaged
// entries, which a decode reports, and over signal trampolines, whose FDEs start early.
func Functions(ctx context.Context, f *objfile.File, visit func(table.Range)) error {
	s, err := find(f, table.SourceEHFrame)
	if s == nil {
		return err
	}
	unused := new(builder.Builder)
	index := scan(s, unused)
	d := newDecoder(s, index, unused, len(s.Data))
	for n, offset := range index.fdes {
		if n%1024 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		code, _, isSound := d.readPlain(offset)
		if !isSound {
			var program cursor.Cursor
			code, program = d.readFDE(offset)
			isSound = program.Err() == nil
		}
		if isSound && code.Start < code.End && !d.last.isSignal {
			visit(code)
		}
	}
	return nil
}

// FunctionsMemory returns the most heap that Functions takes, beyond the section itself.
func FunctionsMemory(f *objfile.File) int64 {
	const perByte = 12 // for a section that is all CIEs
	section := f.Section(".eh_frame")
	if section == nil {
		return 0
	}
	return perByte * int64(min(section.Size, uint64(f.ExpandedSize())))
}
