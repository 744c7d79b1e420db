package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/semaphore"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/symbols"
	"github.com/unwindd/unwindd/store/internal/cache"
	"github.com/unwindd/unwindd/store/internal/disk"
	"github.com/unwindd/unwindd/store/internal/originals"
	"github.com/unwindd/unwindd/store/internal/s3"
)

var (
	// ErrNotFound means that no usable binary has the ID.
	ErrNotFound = errors.New("not found")
	// ErrInvalid means that the request is at fault: a malformed ID or page
	// token, an ambiguous alias, or an upload that is not what it was said to be.
	ErrInvalid = errors.New("invalid")
	// ErrBusy means that too many decodes are waiting, or that memory is nearly full. A later try may succeed.
	ErrBusy = errors.New("the server is busy")
	// ErrDiskFull means that storing a file would use up the disk's reserve.
	ErrDiskFull = disk.ErrFull
	// ErrQuota means that storing a file would take the originals past Options.Quota.
	ErrQuota = errors.New("the quota on originals is used up")
	// ErrUnavailable means that the answer needs the bucket, which gives none.
	ErrUnavailable = originals.ErrUnavailable

	errClosed = errors.New("the store is closed")
)

const (
	rememberedNames = 1 << 16

	originalsDir = "originals"
	incomingDir  = "incoming" // with a bucket; a folder of originals has its own
	cacheDir     = "badger-cache"
)

// Store is an open data folder.
type Store struct {
	dir       string
	opts      Options
	program   string // from programID
	log       *slog.Logger
	opened    time.Time
	owner     *flock.Flock
	originals originals.Keeper
	bucket    *s3.Client // nil unless the originals are there
	cache     *cache.Cache
	hot       *otter.Cache[string, *loaded] // by build ID; changed only under the ID's lock
	names     *otter.Cache[string, *resolution]
	intact    *otter.Cache[string, time.Duration] // when a stored file last had its hash
	openCode  *otter.Cache[string, *Code]         // by build ID
	reports   *otter.Cache[string, *decoder.Report]
	unindexed chan string                 // the build IDs of uploads
	damaged   *otter.Cache[string, error] // by build ID and the file's state
	inventory inventory
	directory directory
	locks     idLocks
	admission *admission
	uses      uses
	counters  counters
	changes   atomic.Uint64 // counts uploads and deletes

	using        sync.RWMutex // held shared by whoever uses Badger or writes originals
	closed       bool
	collecting   sync.Mutex      // lets those who find the heap full share one collection
	lifetime     context.Context // of the background work
	stop         context.CancelFunc
	background   sync.WaitGroup
	aliasesAdded chan struct{} // closed once addAliases has ended

	// Tests replace these to count decodes.
	decode func(context.Context, []*decoder.Binary, decoder.Options) (*decoder.Result, error)
	index  func(context.Context, []*objfile.File, symbols.Options) (*symbols.Result, error)

	questions                            questionChannels
	largestQuickIndex, largestQuickCheck int64 // which tests lower
}

// Open opens the data folder dir, creating it if need be. It refuses, and
// leaves untouched, a folder that is in use or that a newer release wrote.
func Open(dir string, opts Options) (*Store, error) {
	s, err := open(dir, opts, thisProgram)
	if err != nil {
		return nil, fmt.Errorf("data folder %s: %w", dir, err)
	}
	return s, nil
}

func open(dir string, opts Options, hashProgram func() (string, error)) (_ *Store, err error) {
	s := &Store{
		dir:    dir,
		opened: time.Now(),
		owner:  flock.New(filepath.Join(dir, "lock")),
		uses:   uses{pending: map[string]bool{}, noted: map[string]time.Duration{}},
		decode: decoder.Decode,
		index:  symbols.Build,

		questions:         questionChannels{open: map[string]*questionChannel{}},
		largestQuickIndex: largestQuickIndex,
		largestQuickCheck: largestQuickCheck,
	}
	if err := opts.check(); err != nil {
		return nil, err
	}
	if opts.Bucket != "" {
		if s.bucket, err = s3.New(opts.Bucket, opts.S3Endpoint); err != nil {
			return nil, err
		}
	}
	if err := originals.CheckFormat(filepath.Join(dir, originalsDir)); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	_, diskSize, err := disk.Free(dir)
	if err != nil {
		return nil, err
	}
	s.opts = opts.WithDefaults()
	s.opts.DiskReserve = opts.diskReserve(diskSize)
	s.log, s.admission = s.opts.Logger, newAdmission(s.opts)
	s.program = programID(hashProgram, s.log)
	if locked, err := s.owner.TryLock(); !locked {
		return nil, cmp.Or(err, errors.New("another unwindd is using it"))
	}
	if err := s.openLevels(); err != nil {
		return nil, errors.Join(err, s.owner.Close())
	}
	s.lifetime, s.stop = context.WithCancel(context.Background())
	ctx := s.lifetime
	s.background.Go(func() { s.indexUploads(ctx) })
	s.startUpkeep(ctx)
	s.startAddingAliases(ctx)
	if bucket, ok := s.originals.(*originals.Bucket); ok {
		s.joinFleet(ctx, bucket)
	}
	return s, nil
}

func (s *Store) openLevels() (err error) {
	if s.bucket != nil {
		s.originals, err = s.openBucket()
	} else {
		s.originals, err = originals.Open(filepath.Join(s.dir, originalsDir), s.opts.DiskReserve)
	}
	if err != nil {
		return err
	}
	if err := s.openCache(); err != nil {
		return err
	}
	s.reports, s.unindexed = newReports(s.opts.MemoryBudget/8), make(chan string, maxUnindexed)
	s.hot = otter.Must(&otter.Options[string, *loaded]{
		MaximumWeight: max(1, uint64(s.opts.MemoryBudget)>>10),
		Weigher:       func(_ string, l *loaded) uint32 { return l.kibibytes() },
	})
	s.openCode = s.newOpenCode()
	s.names = otter.Must(&otter.Options[string, *resolution]{MaximumSize: rememberedNames})
	s.damaged = otter.Must(&otter.Options[string, error]{MaximumSize: 1024, ExpiryCalculator: otter.ExpiryWriting[string, error](damageMemory)})
	s.inventory.surveying, s.inventory.reserved = semaphore.NewWeighted(1), map[string]int64{}
	s.directory.updating, s.directory.byID = semaphore.NewWeighted(1), map[string]*entry{}
	s.intact = otter.Must(&otter.Options[string, time.Duration]{MaximumSize: 1024})
	return nil
}

// Close ends the background work, waits for the decodes and writes in progress, and releases the folder.
// Tables already handed out stay valid.
func (s *Store) Close() error {
	s.stop()
	s.background.Wait()
	s.admission.detached.Lock()
	defer s.admission.detached.Unlock()
	s.using.Lock()
	defer s.using.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	s.noteUses(ctx)
	s.hot.InvalidateAll()
	for id := range s.openCode.Keys() {
		s.closeCode(id)
	}
	return errors.Join(s.cache.Close(), s.owner.Close())
}

// Delete removes a binary with all its files and aliases.
func (s *Store) Delete(ctx context.Context, buildID string) error {
	_, err := s.Remove(ctx, buildID)
	return err
}

// Remove is Delete, and returns the build ID that name stood for, if it got that far.
func (s *Store) Remove(ctx context.Context, name string) (string, error) {
	id, err := s.resolveAnew(ctx, name)
	if errors.Is(err, ErrNotFound) {
		return "", fmt.Errorf("binary %s %w: there is nothing to delete", name, ErrNotFound)
	} else if err != nil {
		return "", err
	}
	return id, s.removeStored(ctx, id)
}

func (s *Store) removeStored(ctx context.Context, id string) error {
	unlock, err := s.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if version, err := s.originals.Version(ctx, id); err != nil {
		return err
	} else if version == "" { // another delete came first
		s.forget(id)
		return notFound(id)
	}
	return s.removeLocked(ctx, id)
}

func (s *Store) removeLocked(ctx context.Context, id string) error {
	defer s.changes.Add(1)
	defer s.recount(ctx, id)
	s.forget(id) // first: after a crash, only a survey would find the cached table
	if err := s.originals.RemoveSummary(ctx, id); err != nil {
		return err
	}
	return s.originals.Remove(ctx, id)
}
