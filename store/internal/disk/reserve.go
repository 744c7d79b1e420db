// Package disk keeps a reserve of free space. Badger writes through memory
// maps, so a full disk would end the process rather than fail the write.
package disk

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/dustin/go-humanize"
)

// ErrFull means that a write was refused for want of space.
var ErrFull = errors.New("the server's disk is full")

// checkEvery bounds how far one writer can eat into the reserve unnoticed.
const checkEvery = 1 << 20

// Reserve is the space to leave free in a folder's file system.
type Reserve struct {
	Dir   string
	Bytes int64
}

// Check returns ErrFull unless size bytes can be written without touching the reserve.
func (r Reserve) Check(size int64) error {
	free, _, err := Free(r.Dir)
	if err != nil || free-size >= r.Bytes {
		return err
	}
	return fmt.Errorf("%w: %s are free, and it keeps %s in reserve; delete binaries or add space",
		ErrFull, humanize.IBytes(uint64(free)), humanize.IBytes(uint64(r.Bytes)))
}

// Guard returns a writer that fails with ErrFull where w would use up the reserve.
func (r Reserve) Guard(w io.Writer) io.Writer { return &guarded{w: w, reserve: r} }

type guarded struct {
	w       io.Writer
	reserve Reserve
	allowed int // bytes, until the next check
}

func (g *guarded) Write(p []byte) (int, error) {
	if g.allowed -= len(p); g.allowed < 0 {
		if err := g.reserve.Check(int64(len(p))); err != nil {
			return 0, err
		}
		g.allowed = checkEvery
	}
	n, err := g.w.Write(p)
	return n, Explain(err)
}

// Explain marks the system's own refusal as ErrFull. It comes despite the
// reserve when inodes or a quota run out.
func Explain(err error) error {
	if !errors.Is(err, ErrFull) && (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
}
