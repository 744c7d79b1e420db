package originals

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
)

// Upload is a file that has been received and is not yet stored.
type Upload struct {
	File   *os.File
	SHA256 string
	Size   int64
}

// Receive streams r to disk. The caller must Discard the result.
func (f *Folder) Receive(ctx context.Context, r io.Reader) (*Upload, error) {
	file, err := os.CreateTemp(f.incoming(), "upload-*")
	if err != nil {
		return nil, err
	}
	u := &Upload{File: file}
	if u.SHA256, u.Size, err = copyAndHash(ctx, file, r); err != nil {
		u.Discard()
		return nil, fmt.Errorf("receiving the file, after %d bytes: %w", u.Size, err)
	}
	return u, nil
}

// Discard removes the upload, unless Add has stored it.
func (u *Upload) Discard() { discard(u.File) }

func copyAndHash(ctx context.Context, w io.Writer, r io.Reader) (sum string, size int64, err error) {
	hash := sha256.New()
	size, err = io.CopyBuffer(io.MultiWriter(w, hash), contextReader{ctx, r}, make([]byte, 128<<10))
	return hex.EncodeToString(hash.Sum(nil)), size, err
}

type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
