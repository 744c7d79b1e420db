package decoder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/analysis"
	"github.com/unwindd/unwindd/internal/format/builder"
	"github.com/unwindd/unwindd/internal/format/orc"
	"github.com/unwindd/unwindd/internal/objfile"
)

// Options narrow a decode.
type Options struct {
	// Source picks one format. The zero value merges them all.
	Source table.Source
	// CheckOnDemand leaves wrong CFI in the table, for Result.Repair to replace. That spares
	// reading most of a large file's code, if only the rows that walks reach are needed.
	CheckOnDemand bool
}

// Result is a table, and what went wrong on the way to it.
type Result struct {
	Table    *table.Table
	Warnings []string
	// Repair is nil unless CheckOnDemand has left rows unchecked. It is given an address and the table's
	// rules there, and returns the right ones, or nil. It reads the files, and is safe for concurrent use.
	Repair func(address uint64, stated *table.Rules) *table.Rules
	// Check is set with Repair. It reads the files too, and returns the result as it is without CheckOnDemand.
	Check func(context.Context) (*Result, error)
}

// Decode makes one table from the files of one build, the same in whatever order
// they come. Damage in a file costs the rows that it touches, and a warning.
func Decode(ctx context.Context, binaries []*Binary, opts Options) (*Result, error) {
	if len(binaries) == 0 {
		return nil, errors.New("there is no file to decode")
	}
	files := richestFirst(binaries)
	rows, err := merge(ctx, files, func(f format) bool { return opts.Source == 0 || opts.Source == f.source })
	if err != nil {
		return nil, err
	}
	if opts.Source != 0 {
		return pack(files, rows)
	}
	extendRoot(files[0], rows)
	if !opts.CheckOnDemand {
		return checkAndPack(ctx, files, rows)
	}
	result, err := pack(files, rows)
	if checker := analysis.NewChecker(files[0], rows); checker != nil && err == nil {
		result.Repair = checker.OnDemand().RulesAt
		result.Check = func(ctx context.Context) (*Result, error) { return checkAndPack(ctx, files, rows.Clone()) }
	}
	return result, err
}

func pack(files []*objfile.File, rows *builder.Builder) (*Result, error) {
	image := files[0].Image()
	image.Lacks = lacks(files)
	t, err := rows.Pack(image)
	if err != nil {
		return nil, fmt.Errorf("packing the table: %w", err)
	}
	warnings := distinct(rows.Warnings())
	return &Result{Table: t, Warnings: append(advice(files[0], t, len(warnings) > 0), warnings...)}, nil
}

// checkAndPack first replaces the wrong CFI among rows.
func checkAndPack(ctx context.Context, files []*objfile.File, rows *builder.Builder) (*Result, error) {
	if checker := analysis.NewChecker(files[0], rows); checker != nil {
		if err := checker.RepairAll(ctx); isFileFault(err) {
			rows.Warn(err)
		} else if err != nil {
			return nil, err
		}
	}
	return pack(files, rows)
}

// extendRoot makes a program's first instruction part of its outermost frame. On arm64, glibc's
// _start begins with a branch target, and only then says that it has no caller.
func extendRoot(f *objfile.File, rows *builder.Builder) {
	const instructionSize = 4
	next := f.Entry + instructionSize
	function, ok := rows.FunctionAt(f.Entry)
	if !ok || f.Entry == 0 || function.Start != f.Entry || function.End <= next {
		return
	}
	root := rows.RulesAt(next)
	if root == nil || root == rows.RulesAt(f.Entry) || root.RA.Kind != table.Undefined || root.Flags&table.StackSwitch != 0 {
		return
	}
	var first builder.Builder
	first.Add(f.Entry, next, first.Intern(root))
	rows.Override(&first)
}

// lacks returns what the files, of which the richest is first, cannot tell.
func lacks(files []*objfile.File) table.Lacks {
	richest := files[0]
	switch {
	case !richest.HasCode && (richest.OS == "windows" || richest.OS == "darwin"):
		return table.LacksEpilogues
	case richest.Arch == arch.X86 && slices.ContainsFunc(files, func(f *objfile.File) bool { return f.PDB != nil && f.PDB.IsRearranged() }):
		return table.LacksEpilogues // The instructions of a function that is in pieces are not followed.
	case orc.LacksTrueRoots(richest):
		return table.LacksTrueRoots
	}
	return 0
}

// merge runs the wanted formats in their order.
func merge(ctx context.Context, files []*objfile.File, wanted func(format) bool) (*builder.Builder, error) {
	rows := new(builder.Builder)
	for _, format := range formats {
		for i, f := range files {
			if !wanted(format) || format.fromCode && (i > 0 || f.Kernel) {
				break
			}
			found := new(builder.Builder)
			if err := format.decode(ctx, f, rows, found); isFileFault(err) {
				found.Warn(err)
			} else if err != nil {
				return nil, err
			}
			if format.fromCode || format.corrects {
				rows.Override(found)
			} else {
				rows.Fill(found)
			}
		}
	}
	return rows, nil
}

func isFileFault(err error) bool {
	return errors.Is(err, table.ErrCorrupt) || errors.Is(err, table.ErrUnsupported)
}

// richestFirst puts the file with the best layout first.
func richestFirst(binaries []*Binary) []*objfile.File {
	rank := func(b *Binary) int {
		if b.HasCode {
			return 1<<30 + len(b.Object.Sections)
		}
		if b.Object.Companion == "" {
			return 1<<29 + len(b.Object.Sections)
		}
		if b.Object.Companion == objfile.Sources {
			return -1
		}
		return len(b.Object.Sections)
	}
	binaries = slices.SortedFunc(slices.Values(binaries), func(a, b *Binary) int {
		return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(a.contentHash, b.contentHash))
	})
	files := make([]*objfile.File, len(binaries))
	for i, b := range binaries {
		files[i] = b.Object.Beside(binaries[0].Object)
	}
	return files
}

// advice tells the uploader what is still needed.
func advice(richest *objfile.File, t *table.Table, damaged bool) []string {
	switch {
	case richest.IsSupplement():
		return nil
	case damaged && richest.HasCode && t.Stats().Rows == 0:
		return []string{"the file has unwind information, but none of it could be used: the other warnings say why"}
	case richest.Companion != "" && t.Stats().Rows == 0:
		return []string{"this file gives no unwind information: upload the executable too"}
	case richest.Companion != "":
		return nil
	case !richest.HasCode:
		return []string{"this is a debug file, which lacks the code and its .eh_frame: upload the executable too"}
	case t.Stats().Rows == 0 && len(t.Image().Code) > 0:
		return []string{"no unwind information was found: upload the debug file, if there is one"}
	}
	return nil
}

// distinct drops repeats, which come from a fault that two files share.
func distinct(warnings []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(warnings, func(w string) bool {
		repeated := seen[w]
		seen[w] = true
		return repeated
	})
}
