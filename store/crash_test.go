package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/store/internal/crashpoint"
)

const crashVariable = "UNWINDD_TEST_CRASH"

// crash is one change, made by a child process that is killed on the way.
type crash struct {
	Dir         string
	Put, Delete string // a path; an ID
	At          string // a crash point; empty for any
	Count       int    // the child dies on reaching At this often
}

func TestMain(m *testing.M) {
	plan := os.Getenv(crashVariable)
	if plan == "" {
		m.Run()
		return
	}
	if err := runChild(plan); err != nil {
		fmt.Println(err)
		os.Exit(2)
	}
}

func runChild(plan string) error {
	var c crash
	if err := json.Unmarshal([]byte(plan), &c); err != nil {
		return err
	}
	s, err := Open(c.Dir, Options{})
	if err != nil {
		return err
	}
	self, err := os.FindProcess(os.Getpid())
	if err != nil {
		return err
	}
	crashpoint.Hook = func(name string) {
		if c.At != "" && c.At != name {
			return
		}
		if c.Count--; c.Count == 0 {
			fmt.Println("killed at", name)
			_ = self.Kill()
			select {}
		}
	}
	// The store is never closed: what is acknowledged must not depend on that.
	if c.Delete != "" {
		return s.Delete(context.Background(), c.Delete)
	}
	file, err := os.Open(c.Put)
	if err != nil {
		return err
	}
	binaries, err := s.Put(context.Background(), file, PutOptions{})
	if err == nil {
		_, err = s.Table(context.Background(), binaries[0].BuildID) // A large one is cached once it is checked.
	}
	return err
}

// crash closes s, runs the child on its folder, and opens the folder again.
func (s *testStore) crash(c crash) (_ *testStore, killed bool) {
	s.t.Helper()
	must(s.t, s.Close())
	c.Dir = s.dir
	plan, err := json.Marshal(c)
	must(s.t, err)
	child := exec.CommandContext(s.t.Context(), os.Args[0])
	child.Env = append(os.Environ(), crashVariable+"="+string(plan))
	out, err := child.CombinedOutput()
	if killed = strings.Contains(string(out), "killed at"); err != nil && !killed {
		s.t.Fatalf("child: %v\n%s", err, out)
	}
	return s.reopen(), killed
}

// TestKillAtEveryStep expects each change to have happened wholly or not at all, and to leave no litter.
func TestKillAtEveryStep(t *testing.T) {
	stripped, debug := fixture.Read(t, "elf/mixed.stripped"), fixture.Read(t, "elf/mixed.debug")
	id := newStore(t).put(stripped, PutOptions{}).BuildID
	holding := func(t *testing.T, files [][]byte) *testStore {
		s := newStore(t)
		for _, file := range files {
			s.put(file, PutOptions{})
		}
		// Each child must find the same steps, so the index that an upload starts is not left to chance.
		if len(files) > 0 {
			_, err := s.Symbols(t.Context(), id)
			must(t, err)
			eventually(t, "the index is in Badger", func() bool { return s.cache.Has(symbolsIndex.key(id)) })
		}
		return s
	}
	for name, c := range map[string]struct {
		change        crash
		before, after [][]byte
	}{
		"first upload":  {crash{Put: fixture.Path(t, "elf/mixed.stripped")}, nil, [][]byte{stripped}},
		"richer upload": {crash{Put: fixture.Path(t, "elf/mixed.debug")}, [][]byte{stripped}, [][]byte{stripped, debug}},
		"delete":        {crash{Delete: id}, [][]byte{stripped, debug}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			trees := map[bool][]string{false: holding(t, c.before).originalsTree(), true: holding(t, c.after).originalsTree()}
			outcomes := map[bool]int{}
			for killed := true; killed; {
				c.change.Count++
				var s *testStore
				s, killed = holding(t, c.before).crash(c.change)
				b, err := s.Describe(t.Context(), id)
				if !errors.Is(err, ErrNotFound) {
					must(t, err)
				}
				files, done := c.before, !killed || len(b.Files) == len(c.after)
				if done {
					files = c.after
				}
				if len(files) == 0 {
					s.wantAbsent(id)
				} else {
					s.wantTable(id, files...)
					s.wantTable(contentID(t, files[len(files)-1]), files...)
				}
				equal(t, "originals", withoutSummaries(s.originalsTree()), withoutSummaries(trees[done]))
				outcomes[done]++
				must(t, s.Close())
			}
			if outcomes[false] == 0 || outcomes[true] < 2 {
				t.Errorf("the kills did not fall on both sides of the commit: %v", outcomes)
			}
		})
	}
}

func TestHugeTable(t *testing.T) {
	const (
		functions         = 1_000_000
		transactionBudget = (8 << 20) * 15 / 100 // Badger allows 15% of a memtable
	)
	path := filepath.Join(t.TempDir(), "huge.so")
	must(t, os.WriteFile(path, library(t, pushID, functions), 0o600))
	wantWhole := func(s *testStore, decodes int) {
		t.Helper()
		tab, err := s.Table(t.Context(), pushID)
		must(t, err)
		s.wantDecodes(decodes)
		if len(tab.Bytes()) <= transactionBudget {
			t.Fatalf("a table of %d bytes is too small for this test", len(tab.Bytes()))
		}
		// A function's last row may be joined to the next one's first, so count the middle ones.
		pushed := 0
		for row := range tab.Rows(0) {
			if row.CFA.Offset == 16 && row.Start == uint64(textStart+pushed*funcLength+1) && row.End == row.Start+2 {
				pushed++
			}
		}
		equal(t, "functions", pushed, functions)
	}

	s, killed := newStore(t).crash(crash{Put: path, At: "chunk written", Count: 2})
	equal(t, "killed while writing", killed, true)
	wantWhole(s, 1)
	s = s.reopen()
	wantWhole(s, 0)

	s, killed = s.crash(crash{Delete: pushID, At: "entry removed", Count: 1})
	equal(t, "killed while deleting", killed, true)
	wantWhole(s, 1)
	must(t, s.Delete(t.Context(), pushID))
	s = s.reopen()
	s.wantAbsent(pushID)
	equal(t, "originals", s.originalsTree(), emptyTree)
}
