package cache

import (
	"errors"

	"github.com/dgraph-io/badger/v4"
)

// noteGarbage starts reclaiming space once enough is removed to free a value-log file.
func (c *Cache) noteGarbage(size int64) {
	total := c.garbage.Add(size)
	if total < valueLogFileSize || c.room(valueLogFileSize/2, headroom) != nil || !c.garbage.CompareAndSwap(total, 0) {
		return
	}
	c.reclaimers.Go(func() {
		if err := c.reclaim(); err != nil {
			c.log.Warn("cannot reclaim the cache's disk space", "error", err)
		}
	})
}

func (c *Cache) reclaim() error {
	c.reclaiming.Lock()
	defer c.reclaiming.Unlock()
	err := c.compact()
	for err == nil {
		if err = c.room(valueLogFileSize/2, headroom); err == nil { // what is live in a file is written again
			err = c.db.RunValueLogGC(0.5)
		}
	}
	if errors.Is(err, badger.ErrNoRewrite) {
		return nil
	}
	return err
}

// compact makes Badger notice removed values. It learns of them only when it
// compacts their keys, and ours are too few to bring that about; dropping a
// prefix that exists forces it.
func (c *Cache) compact() error {
	scratch := []byte("x")
	if err := c.set(scratch, nil); err != nil {
		return err
	}
	c.writes.Lock()
	defer c.writes.Unlock()
	return c.db.DropPrefix(scratch)
}
