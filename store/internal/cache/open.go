package cache

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/ristretto/v2/z"
)

const valueLogFileSize = 64 << 20

// Open opens the cache in dir, and starts an empty one in place of one that
// cannot be opened. No other process may be using dir.
func Open(dir string, log *slog.Logger) (*Cache, error) {
	c, err := open(dir, log)
	if err == nil {
		return c, nil
	}
	log.Warn("discarding the cache; tables will be decoded again on first use", "dir", dir, "error", err)
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	return open(dir, log)
}

// Close waits for background work and closes Badger.
func (c *Cache) Close() error {
	c.reclaimers.Wait()
	return c.db.Close()
}

func open(dir string, log *slog.Logger) (_ *Cache, err error) {
	defer func() {
		if cause := recover(); cause != nil { // Badger panics on some damaged files
			err = fmt.Errorf("opening Badger: %.200v", cause)
		}
	}()
	if err := checkSSTables(dir); err != nil {
		return nil, err
	}
	db, err := badger.Open(badgerOptions(dir, log))
	if err != nil {
		return nil, fmt.Errorf("opening Badger: %w", err)
	}
	c := &Cache{db: db, log: log, chunkSize: defaultChunkSize}
	if err := c.sweepInterrupted(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// badgerOptions suit few keys with large values: the values go to the value
// log, in files small enough to be collected soon, and all else stays small.
func badgerOptions(dir string, log *slog.Logger) badger.Options {
	return badger.DefaultOptions(dir).
		WithMemTableSize(8 << 20).
		WithNumMemtables(2).
		WithValueThreshold(4 << 10).
		WithValueLogFileSize(valueLogFileSize).
		WithCompression(options.None).
		WithBlockCacheSize(0).
		WithNumCompactors(2).
		WithNumLevelZeroTables(1).
		WithCompactL0OnClose(true).
		WithDetectConflicts(false).
		WithMetricsEnabled(false).
		WithLogger(badgerLogger{log})
}

// checkSSTables verifies Badger's key files. Badger reads them in goroutines of
// its own, where the panic that a damaged one causes would end the process.
func checkSSTables(dir string) error {
	entries, _ := os.ReadDir(dir) // Badger creates the folder, or says what is wrong with it
	for _, e := range entries {
		if filepath.Ext(e.Name()) != ".sst" {
			continue
		}
		if err := checkSSTable(filepath.Join(dir, e.Name())); err != nil {
			return fmt.Errorf("%s: %w", e.Name(), err)
		}
	}
	return nil
}

func checkSSTable(path string) error {
	file, err := z.OpenMmapFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close(-1) }()
	// The table is not released, because that would delete the file.
	t, err := table.OpenTable(file, table.Options{BlockSize: badger.DefaultOptions("").BlockSize})
	if err != nil {
		return err
	}
	return t.VerifyChecksum()
}

type badgerLogger struct{ log *slog.Logger }

func (l badgerLogger) Errorf(format string, args ...any) {
	l.log.Error("badger", "detail", strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (l badgerLogger) Warningf(format string, args ...any) {
	l.log.Warn("badger", "detail", strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (badgerLogger) Infof(string, ...any)  {}
func (badgerLogger) Debugf(string, ...any) {}
