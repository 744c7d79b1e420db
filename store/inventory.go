package store

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/unwindd/unwindd/store/internal/originals"
)

// inventory knows how much the originals hold, for the quota and for Stats. A survey
// counts them all, and each upload or delete here counts its build ID again.
type inventory struct {
	surveying *semaphore.Weighted

	mu       sync.Mutex
	byID     map[string]amount // nil until the first survey
	total    amount
	reserved map[string]int64  // bytes of the uploads in progress, by build ID
	changed  map[string]amount // during the survey in progress, which may have missed that
	surveyed time.Time         // when the last one began; zero if a change may have gone uncounted
	took     time.Duration
}

type amount struct{ files, bytes int64 }

func (inv *inventory) isCounted() bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return !inv.surveyed.IsZero()
}

func (inv *inventory) totals() amount {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.total
}

func (inv *inventory) stocks() map[string]amount {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return maps.Clone(inv.byID)
}

// set needs the lock.
func (inv *inventory) set(id string, now amount) {
	inv.total.files += now.files - inv.byID[id].files
	inv.total.bytes += now.bytes - inv.byID[id].bytes
	inv.byID[id] = now
	if now.files == 0 {
		delete(inv.byID, id)
	}
}

// takeStock surveys the originals, and renews the inventory.
func (s *Store) takeStock(ctx context.Context) (map[string]originals.Stock, error) {
	if err := s.inventory.surveying.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.inventory.surveying.Release(1)
	return s.takeStockAlone(ctx)
}

func (s *Store) takeStockAlone(ctx context.Context) (map[string]originals.Stock, error) {
	inv, began := &s.inventory, time.Now()
	inv.mu.Lock()
	inv.changed = map[string]amount{}
	inv.mu.Unlock()

	stocks, err := s.originals.Survey(ctx)

	inv.mu.Lock()
	defer inv.mu.Unlock()
	changed := inv.changed
	inv.changed = nil
	if err != nil {
		return nil, err
	}
	inv.byID, inv.total = make(map[string]amount, len(stocks)), amount{}
	for id, stock := range stocks {
		inv.set(id, amount{stock.Files, stock.Bytes})
	}
	for id, now := range changed {
		inv.set(id, now)
	}
	inv.surveyed, inv.took = began, time.Since(began)
	s.directory.invalidate()
	return stocks, nil
}

// countOriginals takes stock unless the inventory is current. Those who wait together share one survey.
func (s *Store) countOriginals(ctx context.Context) error {
	if s.isInventoryCurrent() {
		return nil
	}
	if err := s.inventory.surveying.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.inventory.surveying.Release(1)
	if s.isInventoryCurrent() {
		return nil
	}
	_, err := s.takeStockAlone(ctx)
	return err
}

// isInventoryCurrent allows for other replicas. A bucket is not listed for more than a tenth of the time.
func (s *Store) isInventoryCurrent() bool {
	inv := &s.inventory
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.surveyed.IsZero() {
		return false
	}
	return s.bucket == nil || time.Since(inv.surveyed) < max(s.opts.Recheck, 10*inv.took)
}

// recount is for a locked ID whose files may have changed.
func (s *Store) recount(ctx context.Context, id string) {
	defer s.directory.set(id, nil)
	stock, err := s.originals.StockOf(context.WithoutCancel(ctx), id)
	inv, now := &s.inventory, amount{stock.Files, stock.Bytes}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if err != nil {
		inv.surveyed = time.Time{}
		return
	}
	delete(inv.reserved, id)
	if inv.changed != nil {
		inv.changed[id] = now
	}
	if inv.byID != nil {
		inv.set(id, now)
	}
}

// reserveQuota holds room for an upload's parts, whose IDs are locked, until they are counted or release is called.
// A file that is stored already needs none, so a repair is never refused.
func (s *Store) reserveQuota(ctx context.Context, parts []part) (release func(), err error) {
	if s.opts.Quota == 0 {
		return func() {}, nil
	}
	var needed int64
	var ids []string
	for _, p := range parts {
		stored, err := s.originals.Files(ctx, p.id)
		if err != nil {
			return nil, err
		}
		if _, isStored := stored.Find(p.file.SHA256); !isStored {
			needed += p.file.Size
			ids = append(ids, p.id)
		}
	}
	if needed == 0 {
		return func() {}, nil
	}
	if err := s.countOriginals(ctx); err != nil {
		return nil, err
	}
	inv := &s.inventory
	inv.mu.Lock()
	defer inv.mu.Unlock()
	used := inv.total.bytes
	for _, size := range inv.reserved {
		used += size
	}
	if needed > s.opts.Quota-used {
		return nil, fmt.Errorf("%w: the file needs %d bytes, and the originals take %d of the %d allowed (--quota); delete some binaries, or raise it",
			ErrQuota, needed, used, s.opts.Quota)
	}
	for _, id := range ids {
		inv.reserved[id] = parts[0].file.Size
	}
	return func() {
		inv.mu.Lock()
		defer inv.mu.Unlock()
		for _, id := range ids {
			delete(inv.reserved, id)
		}
	}, nil
}
