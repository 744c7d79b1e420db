package local

import (
	"cmp"
	"context"
	"slices"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/symbols"
	"github.com/unwindd/unwindd/internal/unwind"
)

// InMemory returns the module whose whole file a reference holds, or nil. It reads nothing of this machine.
func InMemory(ctx context.Context, ref *engine.ModuleRef) *engine.Module {
	build := new(Finder).Find(ctx, &engine.ModuleRef{Arch: ref.Arch, Content: ref.Content, Path: "[memory]"})
	if len(build.Files) == 0 {
		return nil
	}
	return build.Module()
}

// Module decodes and indexes the files in this process, when that is first needed.
func (b *Build) Module() *engine.Module {
	m := &engine.Module{HasUnwind: b.hasUnwind(), Warning: b.Warning, FetchCode: b.fetch, FetchSymbols: b.fetch, Close: b.close}
	m.IsUnconfirmed = b.isUnconfirmed
	for _, file := range b.Files {
		m.Arch, m.HasSymbols = file.Arch, m.HasSymbols || file.HasSymbols
		m.Member = cmp.Or(m.Member, file.member)
		if !file.PartialID {
			m.BuildID = cmp.Or(m.BuildID, file.BuildID)
		}
		if file.HasCode && m.Code == nil {
			m.Code = func(context.Context) unwind.Reader { return file.Object.ReadCode }
			m.Layout, m.Interpreter = new(file.Object.Image()), interpreter(file.Object)
		}
	}
	m.BuildID = cmp.Or(m.BuildID, b.ID)
	if len(b.Files) == 0 {
		return m
	}
	// One binary that cannot be read must not cost the stacks of all the others.
	m.Table = func(ctx context.Context) (*table.Table, error) {
		b.Complete(ctx)
		result, err := decoder.Decode(ctx, b.Binaries(), decoder.Options{CheckOnDemand: !b.finder.IsLive || b.hasMuchCode()})
		if err := cmp.Or(b.checkUnchanged(), err); err != nil {
			m.Warning = err.Error()
			return nil, ctx.Err()
		}
		m.Repair = result.Repair
		return result.Table, nil
	}
	var all *engine.Symbols
	m.Symbols = func(ctx context.Context, wanted []uint64) (*engine.Symbols, error) {
		if all != nil {
			return all, nil
		}
		b.Complete(ctx)
		found, err := b.index(ctx, wanted)
		if err != nil {
			return &engine.Symbols{Lookup: engine.SymbolsByAddress{}.Lookup, Warnings: []string{err.Error()}}, ctx.Err()
		}
		if len(wanted) == 0 {
			all = found
		}
		return found, nil
	}
	m.Sources = func(ctx context.Context, wanted []string) (engine.Excerpter, error) {
		index, err := b.finder.Sources.Build(ctx, b.objects(), symbols.Options{Supplement: b.supplement}, wanted)
		if err != nil {
			m.Warning = "its sources cannot be read: " + err.Error()
			return nil, ctx.Err()
		}
		return index.Excerpt, nil
	}
	return m
}

// hasMuchCode reports whether checking all of it would take longer than about 50 ms.
func (b *Build) hasMuchCode() bool {
	const much = 16 << 20
	return slices.ContainsFunc(b.Files, func(f *File) bool {
		var size uint64
		for _, code := range f.Object.Code() {
			size += code.End - code.Start
		}
		return size > much
	})
}

func (b *Build) index(ctx context.Context, wanted []uint64) (*engine.Symbols, error) {
	isStripped := true
	for _, file := range b.Files {
		isStripped = isStripped && !file.HasSymbols
	}
	slices.Sort(wanted)
	result, err := symbols.Build(ctx, b.objects(), symbols.Options{
		Supplement: b.supplement, Split: splitFinder{build: b}, Addresses: slices.Compact(wanted), LeaveMangled: b.finder.LeaveMangled,
	})
	if err := cmp.Or(b.checkUnchanged(), err); err != nil {
		return nil, err
	}
	return SymbolsOf(result, isStripped), nil
}

func (b *Build) supplement(id, _ string) (*objfile.File, error) {
	if b.Supplement == nil || b.Supplement.BuildID != id {
		return nil, nil
	}
	return b.Supplement.Object, nil
}

// SymbolsOf presents an index to the engine.
func SymbolsOf(result *symbols.Result, isStripped bool) *engine.Symbols {
	find := func(_ context.Context, names []string) (map[string][]symbols.Symbol, error) {
		return result.Index.Find(names), nil
	}
	return &engine.Symbols{
		Lookup: result.Index.Lookup, Find: find, Base: result.Index.Base(),
		IsStripped: isStripped, Missing: slices.Concat(result.Missing, result.MissingUnits), Warnings: result.Warnings,
	}
}
