package cache

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/dgraph-io/badger/v4"

	"github.com/unwindd/unwindd/store/internal/crashpoint"
)

var first, second = Stamp{1}, Stamp{2}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openIn(t *testing.T, dir string) *Cache {
	t.Helper()
	c, err := Open(dir, Limits{Budget: 1 << 30}, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func wantTable(t *testing.T, c *Cache, id string, stamp Stamp, want []byte) {
	t.Helper()
	if got, ok := c.Table(id, stamp); ok != (want != nil) || !bytes.Equal(got, want) {
		t.Fatalf("table %s: found %v, with %d bytes; want %d bytes", id, ok, len(got), len(want))
	}
}

func wantKeys(t *testing.T, c *Cache, want int) {
	t.Helper()
	if keys, _ := c.keys(nil); len(keys) != want {
		t.Fatalf("Badger has %d keys, want %d", len(keys), want)
	}
}

func TestSaveReplacesAndRemoveEmpties(t *testing.T) {
	c := openIn(t, t.TempDir())
	must(t, c.Save("abcd", first, nil, noise(10))) // an ID that the other is a prefix of
	for _, size := range []int{3*defaultChunkSize + 1, defaultChunkSize, defaultChunkSize - 1, 1} {
		must(t, c.Save("ab", first, []byte("old"), noise(2*defaultChunkSize)))
		must(t, c.Save("ab", second, []byte("new"), noise(size)))
		wantTable(t, c, "ab", first, nil)
		wantTable(t, c, "ab", second, noise(size))
		if record, _ := c.Record("ab", second); string(record) != "new" {
			t.Fatalf("record %q", record)
		}
		wantKeys(t, c, 2+1+(size+defaultChunkSize-1)/defaultChunkSize)
	}
	must(t, c.Remove("ab"))
	wantKeys(t, c, 2)
	wantTable(t, c, "abcd", first, noise(10))
}

func TestADamagedChunkIsAMiss(t *testing.T) {
	c := openIn(t, t.TempDir())
	for name, spoil := range map[string]func(txn *badger.Txn, key, value, neighbour []byte) error{
		"missing":   func(txn *badger.Txn, key, _, _ []byte) error { return txn.Delete(key) },
		"empty":     func(txn *badger.Txn, key, _, _ []byte) error { return txn.Set(key, nil) },
		"changed":   func(txn *badger.Txn, key, value, _ []byte) error { value[7]++; return txn.Set(key, value) },
		"misplaced": func(txn *badger.Txn, key, _, neighbour []byte) error { return txn.Set(key, neighbour) },
	} {
		t.Run(name, func(t *testing.T) {
			must(t, c.Save("ab", first, nil, noise(3*defaultChunkSize)))
			var keys, values [][]byte
			c.scan(chunksPrefix("ab"), func(item *badger.Item) bool {
				value, err := item.ValueCopy(nil)
				must(t, err)
				keys, values = append(keys, item.KeyCopy(nil)), append(values, value)
				return true
			})
			must(t, c.db.Update(func(txn *badger.Txn) error { return spoil(txn, keys[1], values[1], values[0]) }))
			wantTable(t, c, "ab", first, nil)
		})
	}
}

// interrupt abandons change the second time that it reaches a crash point.
func interrupt(t *testing.T, point string, change func() error) {
	t.Helper()
	count := 0
	crashpoint.Hook = func(name string) {
		if name == point {
			if count++; count == 2 {
				panic(point)
			}
		}
	}
	defer func() {
		crashpoint.Hook = nil
		if cause := recover(); cause != point {
			t.Fatalf("the change ended with %v, not at %q", cause, point)
		}
	}()
	must(t, change())
}

func TestMoreChunksThanOneTransactionTakes(t *testing.T) {
	dir := t.TempDir()
	c := openIn(t, dir)
	table := noise(int(c.db.MaxBatchCount()) + 1)
	save := func() error {
		c.chunkSize = 1
		return c.Save("ab", first, nil, table)
	}
	wantSwept := func() {
		t.Helper()
		wantTable(t, c, "ab", first, nil)
		must(t, c.Close())
		c = openIn(t, dir)
		wantKeys(t, c, 0)
	}

	interrupt(t, "chunk written", save)
	wantSwept()
	must(t, save())
	wantTable(t, c, "ab", first, table)
	interrupt(t, "chunks removed", func() error { return c.Remove("ab") })
	wantSwept()
}

func TestRemovedTablesGiveTheirSpaceBack(t *testing.T) {
	dir := t.TempDir()
	c, table := openIn(t, dir), noise(valueLogFileSize/4)
	must(t, c.Save("kept", first, nil, table))
	for i := range 8 {
		must(t, c.Save(fmt.Sprint(i), first, nil, table))
	}
	for i := range 8 {
		must(t, c.Remove(fmt.Sprint(i)))
	}
	c.reclaimers.Wait()
	// Nine tables took three files. The one being written is never collected.
	if files, _ := filepath.Glob(filepath.Join(dir, "*.vlog")); len(files) > 1 {
		t.Errorf("one table is left, in %d files", len(files))
	}
	wantTable(t, c, "kept", first, table)
}
