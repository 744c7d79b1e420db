// Package scratch keeps a job's large data in mapped temporary files, whose pages
// the system can write out and take back. The job's heap then stays small,
// whatever the size of its input.
package scratch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"github.com/dgraph-io/ristretto/v2/z"

	"github.com/unwindd/unwindd/internal/diskfile"
)

const (
	// Small is the size up to which a list is always on the heap.
	Small = 512 << 10
	// Allowance is the bytes of larger lists that a Space puts on the heap, so that small jobs need no disk.
	Allowance = 24 << 20
)

// Disk is where the temporary files go.
type Disk struct {
	// Dir is the system's temporary folder if it is empty.
	Dir string
	// CheckRoom, unless it is nil, may refuse a file of this size.
	CheckRoom func(size int64) error
}

// Space owns memory until it is closed. It is safe for concurrent use.
// A nil Space takes everything from the heap.
type Space struct {
	ctx  context.Context
	disk Disk

	mu       sync.Mutex
	heapLeft int64
	mappings [][]byte
}

// NewSpace returns a space that has no file yet. ctx is the job's, and ends a long Read.
func (d Disk) NewSpace(ctx context.Context) *Space {
	return &Space{ctx: ctx, disk: d, heapLeft: Allowance}
}

// NewChild returns a space for a step of the job, which can be closed sooner. Several may be
// open at once, so each has only a small part of the Allowance.
func (s *Space) NewChild() *Space {
	const share = 12
	return &Space{ctx: s.ctx, disk: s.disk, heapLeft: Allowance / share}
}

// Close frees the files. Nothing that came from the space may be used afterwards.
func (s *Space) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, mapping := range s.mappings {
		_ = z.Munmap(mapping) // It fails only for what is no mapping.
	}
	s.mappings = nil
}

// failure is the panic with which a list that cannot grow reaches Guard.
type failure struct{ err error }

// Guard runs work, and returns an error if the disk fails it. Each goroutine that
// makes lists or writes to them must run under Guard: the files are sparse, so a
// full disk shows only as a fault at some write.
func (s *Space) Guard(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.err
		case interface{ Addr() uintptr }:
			if !s.holds(cause.Addr()) {
				panic(cause)
			}
			err = s.explain(fmt.Errorf("%w, or the disk has failed", syscall.ENOSPC))
		default:
			panic(cause)
		}
	}()
	return work()
}

func (s *Space) holds(address uintptr) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.mappings, func(mapping []byte) bool {
		return address-uintptr(unsafe.Pointer(&mapping[0])) < uintptr(len(mapping)) //nolint:gosec // only compared
	})
}

func (s *Space) explain(err error) error {
	dir := s.disk.Dir
	if dir == "" {
		dir = os.TempDir()
	}
	return fmt.Errorf("writing a temporary file in %s: %w", dir, diskfile.WithoutPath(err))
}

// takeHeap reports whether size bytes are to come from the heap.
func (s *Space) takeHeap(size int64) bool {
	if s == nil || size <= Small {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if size > s.heapLeft {
		return false
	}
	s.heapLeft -= size
	return true
}

// Read returns the content of r, or its first limit bytes. Errors of r are returned as they are.
func (s *Space) Read(r io.Reader, limit int64) ([]byte, error) {
	if s.takeHeap(limit) {
		data := make([]byte, limit)
		n, err := fill(data, r)
		return data[:n], err
	}
	return s.mapFile(func(f *os.File) (int64, error) { return s.copy(f, io.LimitReader(r, limit)) })
}

// copy writes one block while it reads the next, since r is mostly a decompressor and the two cost alike.
func (s *Space) copy(f *os.File, r io.Reader) (size int64, _ error) {
	block, spare := make([]byte, Small), make([]byte, Small)
	written := make(chan error, 1)
	written <- nil
	for {
		n, readErr := fill(block, r)
		if err := <-written; err != nil {
			return 0, s.explain(err)
		}
		if err := cmp.Or(readErr, s.ctx.Err()); n == 0 || err != nil {
			return size, err
		}
		if err := s.checkRoom(int64(n)); err != nil {
			return 0, err
		}
		go func(data []byte) {
			_, err := f.Write(data)
			written <- err
		}(block[:n])
		block, spare = spare, block
		size += int64(n)
	}
}

// fill differs from io.ReadFull in that it tells the end of r from a stream that was cut off.
func fill(block []byte, r io.Reader) (size int, err error) {
	for size < len(block) && err == nil {
		var n int
		n, err = r.Read(block[size:])
		size += n
	}
	if err == io.EOF {
		err = nil
	}
	return size, err
}

// Zeros returns size bytes that are in a file, however few they are.
func (s *Space) Zeros(size int64) ([]byte, error) {
	return s.mapFile(func(f *os.File) (int64, error) {
		if err := s.checkRoom(size); err != nil {
			return 0, err
		}
		if err := f.Truncate(size); err != nil {
			return 0, s.explain(err)
		}
		return size, nil
	})
}

func (s *Space) checkRoom(size int64) error {
	if s.disk.CheckRoom == nil {
		return nil
	}
	return s.disk.CheckRoom(size)
}

// mapFile maps a new file, once write has given it a size.
func (s *Space) mapFile(write func(*os.File) (size int64, err error)) ([]byte, error) {
	f, err := diskfile.Temporary(s.disk.Dir)
	if err != nil {
		return nil, s.explain(err)
	}
	defer f.Close() // The mapping keeps the file.
	size, err := write(f)
	if size == 0 || err != nil {
		return nil, err
	}
	mapping, err := z.Mmap(f, true, size)
	if err != nil {
		return nil, s.explain(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mappings = append(s.mappings, mapping)
	return mapping, nil
}
