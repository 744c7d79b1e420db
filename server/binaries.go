package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/resolve/debuginfod"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/server/internal/sentry"
	"github.com/unwindd/unwindd/store"
)

// service implements the calls of the API. Its methods return plain errors,
// which statusOf translates on the way out of either transport.
type service struct {
	unwindv1.UnimplementedUnwindServiceServer
	store *store.Store
	opts  Options

	upstream *debuginfod.Fetcher // nil if there is none
	sentry   *sentry.Uploads
	metrics  *metrics
	load     load
	heap     heapGuard
	windows  *semaphore.Weighted // the bytes of --expand-memory

	missedByProfiles idSet

	stopping context.Context // ends when the server starts to shut down
	uploads  atomic.Uint64   // counts them, so that streams know when to look again
}

const (
	// A page stays well within the 4 MiB that gRPC clients accept by default.
	maxPageBytes = 3 << 20

	defaultBinariesPerPage = 100
	maxBinariesPerPage     = 1000
)

func pageSize(asked int32, byDefault int) (int, error) {
	if asked < 0 {
		return 0, api.Invalid("pageSize", "is negative: leave it out for %d", byDefault)
	}
	return cmp.Or(int(asked), byDefault), nil
}

func (s *service) ListBinaries(ctx context.Context, req *unwindv1.ListBinariesRequest) (*unwindv1.ListBinariesResponse, error) {
	size, err := pageSize(req.GetPageSize(), defaultBinariesPerPage)
	if err != nil {
		return nil, err
	}
	// Long names and warnings can make a page too large; a shorter one then has to do.
	for size = min(size, maxBinariesPerPage); ; size /= 2 {
		binaries, next, err := s.store.Search(ctx, req.GetQuery(), size, req.GetPageToken())
		if err != nil {
			return nil, err
		}
		page := &unwindv1.ListBinariesResponse{Binaries: describeAll(binaries), NextPageToken: next}
		if size == 1 || proto.Size(page) <= maxPageBytes {
			return page, nil
		}
	}
}

func (s *service) GetBinary(ctx context.Context, req *unwindv1.GetBinaryRequest) (*unwindv1.Binary, error) {
	binary, err := s.store.Inspect(ctx, req.GetBuildId())
	if err != nil {
		return nil, blame("buildId", err)
	}
	return describe(binary), nil
}

func (s *service) DeleteBinary(ctx context.Context, req *unwindv1.DeleteBinaryRequest) (*unwindv1.DeleteBinaryResponse, error) {
	about := subjectOf(ctx)
	about.buildID = req.GetBuildId()
	id, err := s.store.Remove(ctx, req.GetBuildId())
	about.buildID = cmp.Or(id, about.buildID)
	if err != nil {
		return nil, blame("buildId", err)
	}
	if s.upstream != nil {
		s.upstream.Forget(id)
	}
	return &unwindv1.DeleteBinaryResponse{}, nil
}

func (s *service) FindMissingBinaries(ctx context.Context, req *unwindv1.FindMissingBinariesRequest) (*unwindv1.FindMissingBinariesResponse, error) {
	if _, known := unwindv1.Need_name[int32(req.GetNeed())]; !known {
		return nil, api.Invalid("need", "%d is neither NEED_UNWIND nor NEED_SYMBOLS", req.GetNeed())
	}
	resp := &unwindv1.FindMissingBinariesResponse{}
	for i, id := range req.GetBuildIds() {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		binary, err := s.store.Inspect(ctx, id)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, blame(fmt.Sprintf("buildIds[%d]", i), err)
		}
		met := binary.HasUnwind
		if req.GetNeed() == unwindv1.Need_NEED_SYMBOLS {
			met = binary.HasSymbols
		}
		if !met {
			resp.MissingBuildIds = append(resp.MissingBuildIds, id)
		}
	}
	return resp, nil
}

func describeAll(binaries []store.Binary) []*unwindv1.Binary {
	described := make([]*unwindv1.Binary, len(binaries))
	for i, binary := range binaries {
		described[i] = describe(binary)
	}
	return described
}

func describe(b store.Binary) *unwindv1.Binary {
	out := &unwindv1.Binary{
		BuildId:    b.BuildID,
		Name:       b.Name,
		Arch:       b.Arch,
		Aliases:    b.Aliases,
		ContentId:  b.ContentID,
		HasUnwind:  b.HasUnwind,
		HasSymbols: b.HasSymbols,
		RowCount:   uint32(b.Stats.Rows),
		TableBytes: uint32(b.TableBytes),
		Coverage:   b.Stats.Coverage,
		Warnings:   b.Warnings,
		CreateTime: timestamppb.New(b.CreateTime),
	}
	out.TableVersion = fmt.Sprintf("%08x", b.TableChecksum)
	for _, source := range slices.Sorted(maps.Keys(b.Stats.BySource)) {
		out.Sources = append(out.Sources, &unwindv1.SourceCount{Source: unwindv1.Source(source), RowCount: uint32(b.Stats.BySource[source])})
	}
	for _, f := range b.Files {
		out.Files = append(out.Files, &unwindv1.File{Kind: f.Kind, Name: f.Name, Sha256: f.SHA256, Size: f.Size})
	}
	return out
}
