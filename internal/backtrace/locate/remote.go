package locate

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/backtrace"
	"github.com/unwindd/unwindd/internal/capture"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// Remote takes tables and names from a server, to which it first uploads the
// files that are here and not there. The process's memory stays here.
func (f *Files) Remote(ctx context.Context, server *client.Client) backtrace.Lookup {
	return f.remember(func(c *capture.Capture, m *capture.Module) (*backtrace.Binary, error) {
		files, warning := f.filesOf(ctx, c, m)
		b := &backtrace.Binary{BuildID: m.BuildID}
		for _, file := range files {
			if file.HasCode {
				b.BuildID, b.Code = file.BuildID, backtrace.CodeOf(file.Object)
			}
		}
		if b.BuildID == "" {
			return &backtrace.Binary{Warning: warning}, nil
		}
		stored, err := describe(ctx, server, b.BuildID)
		if supplement := f.supplementOf(ctx, c.Arch, files); supplement != nil {
			files = append(files, supplement)
		}
		for _, file := range files {
			if err != nil || !improves(file, stored) {
				continue
			}
			_, err = server.Upload(ctx, file.Content, file.Content.Size(), client.UploadOptions{Name: filepath.Base(file.Path)})
			if err != nil && status.Code(err) != codes.Unavailable {
				b.Warning, err = fmt.Sprintf("cannot upload %s: %s", file.Path, status.Convert(err).Message()), nil
			} else if err == nil {
				stored, err = describe(ctx, server, b.BuildID)
			}
		}
		if b.Warning == "" && (!stored.GetHasUnwind() || m.BuildID == "") {
			b.Warning = warning
		}
		if stored != nil {
			b.BuildID, b.HasUnwind, b.HasSymbols = stored.GetBuildId(), stored.GetHasUnwind(), stored.GetHasSymbols()
			b.Table = sync.OnceValues(func() (*table.Table, error) { return server.Table(ctx, b.BuildID) })
			b.Name = func(frames []backtrace.Frame) error { return nameRemotely(ctx, server, b, frames) }
		}
		return b, err
	})
}

// describe returns nil for a binary that is missing.
func describe(ctx context.Context, server *client.Client, id string) (*unwindv1.Binary, error) {
	stored, err := server.Describe(ctx, id)
	if status.Code(err) == codes.NotFound {
		return nil, nil
	}
	return stored, err
}

// improves spares the hashing of a stripped file whose build the server can already unwind.
func improves(file *backtrace.File, stored *unwindv1.Binary) bool {
	if file.ContentID && !file.HasCode { // the server could not tell whose debug file it is
		return false
	}
	return !stored.GetHasUnwind() || file.HasDebugInfo || file.HasSymbols && !stored.GetHasSymbols()
}

func nameRemotely(ctx context.Context, server *client.Client, b *backtrace.Binary, frames []backtrace.Frame) error {
	frames = slices.DeleteFunc(slices.Clone(frames), func(f backtrace.Frame) bool { return f.Address == nil })
	req := &unwindv1.SymbolizeRequest{}
	for _, f := range frames {
		req.Addresses = append(req.Addresses, &unwindv1.CodeAddress{
			BuildId: f.GetBuildId(), Place: &unwindv1.CodeAddress_Address{Address: f.GetAddress()}, IsReturnAddress: f.FollowsCall,
		})
	}
	resp, err := server.Symbolize(ctx, req)
	b.Missing = slices.DeleteFunc(resp.GetMissingBuildIds(), func(id string) bool { return id == b.BuildID }) // which is only stripped
	for i, location := range resp.GetLocations()[:min(len(frames), len(resp.GetLocations()))] {
		frames[i].Symbols = location.GetSymbols()
	}
	return err
}
