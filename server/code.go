package server

import (
	"context"
	"io"
	"sync"

	"github.com/unwindd/unwindd/internal/backtrace"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/unwind"
	"github.com/unwindd/unwindd/store"
)

// codeOf reads a binary's instructions, with which GUESS_SCAN checks its guesses.
// Nothing else does, so the file is opened only then, until the request ends.
func (s *service) codeOf(ctx context.Context, b store.Binary) unwind.Reader {
	var read unwind.Reader
	var once sync.Once
	return func(address uint64, into []byte) bool {
		once.Do(func() { read = s.openCode(ctx, b) })
		return read != nil && read(address, into)
	}
}

// openCode returns nil if there is no code to be had.
func (s *service) openCode(ctx context.Context, b store.Binary) unwind.Reader {
	for _, file := range b.Files {
		if file.Kind != "executable" {
			continue
		}
		content, err := s.store.Original(ctx, b.BuildID, file.SHA256)
		if err != nil {
			continue
		}
		context.AfterFunc(ctx, func() { content.Close() })
		objects, _ := objfile.Open(seekingReader{content}, file.Size)
		for _, object := range objects {
			if len(objects) == 1 || object.BuildID == b.BuildID {
				return backtrace.CodeOf(object)
			}
		}
	}
	return nil
}

// A seekingReader serves one goroutine.
type seekingReader struct{ io.ReadSeeker }

func (r seekingReader) ReadAt(p []byte, offset int64) (int, error) {
	if _, err := r.Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	n, err := io.ReadFull(r, p)
	if err == io.ErrUnexpectedEOF { //nolint:errorlint // ReadFull's own
		err = io.EOF
	}
	return n, err
}
