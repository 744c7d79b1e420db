package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// lock gives the caller sole use of the IDs, and keeps the store open meanwhile.
// Uploads, deletes and loads of one ID take turns, which is also why concurrent
// misses decode once: all but the first find the work done. A query for a table
// in memory takes no lock.
func (s *Store) lock(ctx context.Context, ids ...string) (unlock func(), err error) {
	ids = slices.Compact(slices.Sorted(slices.Values(ids))) // one order, so no deadlock
	var releases []func()
	unlock = func() {
		for _, release := range releases {
			release()
		}
	}
	for _, id := range ids {
		release, err := s.locks.acquire(ctx, id)
		if err != nil {
			unlock()
			return nil, err
		}
		releases = append(releases, release)
	}
	s.using.RLock()
	releases = append(releases, s.using.RUnlock)
	if s.closed {
		unlock()
		return nil, errClosed
	}
	return unlock, nil
}

// whenIdle runs work under the ID's lock, unless someone is using the ID just now.
func (s *Store) whenIdle(ctx context.Context, id string, work func() error) error {
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	unlock, err := s.lock(brief, id)
	if err != nil {
		return ctx.Err()
	}
	defer unlock()
	return work()
}

// idLocks has a lock for each ID that someone holds or waits for.
type idLocks struct {
	mu   sync.Mutex
	byID map[string]*idLock
}

type idLock struct {
	turn  *semaphore.Weighted
	users int
}

func (ls *idLocks) acquire(ctx context.Context, id string) (release func(), err error) {
	ls.mu.Lock()
	if ls.byID == nil {
		ls.byID = map[string]*idLock{}
	}
	l := ls.byID[id]
	if l == nil {
		l = &idLock{turn: semaphore.NewWeighted(1)}
		ls.byID[id] = l
	}
	l.users++
	ls.mu.Unlock()

	leave := func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(ls.byID, id)
		}
	}
	if err := l.turn.Acquire(ctx, 1); err != nil {
		leave()
		return nil, err
	}
	return func() { l.turn.Release(1); leave() }, nil
}
