package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/resolve/debuginfod"
	"github.com/unwindd/unwindd/internal/resolve/symbolserver"
	"github.com/unwindd/unwindd/internal/symbols"
	"github.com/unwindd/unwindd/store"
)

// indexesAtOnce keeps a request that names many binaries from filling the queue of decodes.
const indexesAtOnce = 4

// newUpstream returns nil unless the options name a server to fetch from.
func (s *service) newUpstream() *debuginfod.Fetcher {
	if len(s.opts.Debuginfod)+len(s.opts.SymbolServers) == 0 {
		return nil
	}
	return debuginfod.New(s.stopping, debuginfod.Options{
		Servers: s.opts.Debuginfod, SymbolServers: s.opts.SymbolServers,
		Timeout: s.opts.DebuginfodTimeout, MaxBytes: s.opts.MaxUploadBytes, Logger: s.opts.Logger,
		Keep: s.keepDownload,
	})
}

// keepDownload stores a download as it would an upload: through the disk, and under the same limits.
func (s *service) keepDownload(ctx context.Context, got debuginfod.Download) error {
	file := &claimingReader{ctx: ctx, service: s, file: got.Content}
	defer file.Release()
	_, err := s.store.Put(ctx, file, store.PutOptions{Name: got.Name, BuildID: got.ID, RequireID: true, MaxContentBytes: s.opts.MaxUploadBytes})
	if err == nil {
		s.uploads.Add(1)
		return nil
	}
	if isFaultOfFile(err) {
		return fmt.Errorf("%w: %w", debuginfod.ErrUnusable, err)
	}
	return err
}

// gaps are the artifacts of a build that the store lacks.
type gaps struct {
	symbolserver.Binary   // to ask for; its ID is empty if no server could know the binary
	executable, debuginfo bool
}

func (g gaps) lacks(artifact debuginfod.Artifact) bool {
	if artifact == debuginfod.Executable {
		return g.executable
	}
	return g.debuginfo
}

func gapsOfMissing(wanted symbolserver.Binary) gaps {
	wanted.ID, _ = buildid.Parse(wanted.ID)
	return gaps{Binary: wanted, executable: true, debuginfo: true}
}

// gapsOf completes what a request has said of a binary by what is stored.
func gapsOf(wanted symbolserver.Binary, b store.Binary) gaps {
	if b.ContentID {
		return gaps{}
	}
	has := func(kind string) bool {
		return slices.ContainsFunc(b.Files, func(f store.File) bool { return f.Kind == kind })
	}
	wanted.ID, wanted.OS, wanted.Name, wanted.HasSymbolFile = b.BuildID, b.OS, cmp.Or(wanted.Name, b.Name), has("breakpad")
	return gaps{Binary: wanted, executable: !has("executable"), debuginfo: !has("pdb") && !slices.ContainsFunc(b.Files, serves(debuginfod.Debuginfo))}
}

// findGaps returns none if the store cannot tell.
func (s *service) findGaps(ctx context.Context, wanted symbolserver.Binary) gaps {
	b, err := s.store.Describe(ctx, wanted.ID)
	if errors.Is(err, store.ErrNotFound) {
		return gapsOfMissing(wanted)
	}
	return gapsOf(wanted, b)
}

// fill runs the fetches of a request that is about one binary, under one deadline. Like
// the others here it reports nothing: the store then has the file or still lacks it.
func (s *service) fill(ctx context.Context, wanted symbolserver.Binary, fetch func(context.Context, gaps)) {
	if s.upstream == nil {
		return
	}
	g := s.findGaps(ctx, wanted)
	if g.ID == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.opts.DebuginfodTimeout)
	defer cancel()
	fetch(ctx, g)
}

// fetch reports whether the store has the artifact afterwards, or a symbol file in its place.
func (s *service) fetch(ctx context.Context, g gaps, artifact debuginfod.Artifact, via string) bool {
	// A server may answer with a file of the build that is not of the kind asked for.
	if g.lacks(artifact) && s.upstream.Fetch(ctx, g.Binary, artifact, via) {
		g = s.findGaps(ctx, g.Binary)
	}
	return !g.lacks(artifact) || artifact == debuginfod.Debuginfo && g.HasSymbolFile
}

// fetchForUnwind gets a binary's code or, failing that, its debug file. On Windows it gets both: x86's rows are in the PDB.
func (s *service) fetchForUnwind(ctx context.Context, g gaps) {
	if !s.fetch(ctx, g, debuginfod.Executable, "") || g.OS == "windows" {
		s.fetch(ctx, g, debuginfod.Debuginfo, "")
	}
}

// mayFetchForUnwind is false if fetchForUnwind is known to bring nothing.
func (s *service) mayFetchForUnwind(g gaps) bool {
	mayFetch := func(artifact debuginfod.Artifact) bool {
		return g.lacks(artifact) && !s.upstream.IsFutile(g.Binary, artifact)
	}
	return mayFetch(debuginfod.Executable) || (g.executable || g.OS == "windows") && mayFetch(debuginfod.Debuginfo)
}

// fetchForSymbols gets a binary's debug file or, failing that, the symbols in its code. Then it gets
// the supplementary files. Only the index names those, and it is built under the semaphore indexing.
func (s *service) fetchForSymbols(ctx context.Context, g gaps, indexing *semaphore.Weighted) {
	if !s.fetch(ctx, g, debuginfod.Debuginfo, "") && !s.fetch(ctx, g, debuginfod.Executable, "") {
		return
	}
	if indexing.Acquire(ctx, 1) != nil {
		return
	}
	result, err := s.store.Symbols(ctx, g.ID)
	indexing.Release(1)
	if err != nil {
		return
	}
	var fetches sync.WaitGroup
	for _, supplement := range result.Missing {
		fetches.Go(func() { s.fetch(ctx, gapsOfMissing(symbolserver.Binary{ID: supplement}), debuginfod.Debuginfo, "") })
	}
	fetches.Wait()
}

// symbols is storedSymbols, after the gaps have been filled.
func (s *service) symbols(ctx context.Context, id string) (result *symbols.Result, isStripped bool, err error) {
	s.fill(ctx, symbolserver.Binary{ID: id}, func(ctx context.Context, g gaps) { s.fetchForSymbols(ctx, g, semaphore.NewWeighted(1)) })
	found, err := s.storedSymbols(ctx, id, nil)
	return found.result, found.isStripped, err
}
