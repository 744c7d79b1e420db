package store

import (
	"os"
	"path/filepath"
	"testing"
)

func (s *testStore) wantByName(query string, skip, count, total int, want ...string) {
	s.t.Helper()
	list, err := s.ListByName(s.t.Context(), query, skip, count)
	must(s.t, err)
	var names []string
	for _, b := range list.Binaries {
		names = append(names, b.Name)
	}
	equal(s.t, "the names for "+query, names, want)
	equal(s.t, "the total for "+query, list.Total, total)
}

func TestAListByNameFollowsUploadsAndDeletes(t *testing.T) {
	s, _ := withLibraries(t)
	s.wantByName("", 1, 4, 12, "Lib1.so", "Lib10.so", "Lib11.so", "Lib2.so")
	s.wantByName("", 12, 4, 12)
	s.wantByName("lib1 amd64", 2, 4, 3, "Lib11.so")
	s.wantByName(idOf(3)[:3], 0, 4, 1, "Lib3.so")
	s.wantByName(idOf(4), 0, 4, 1, "Lib4.so")
	s.wantDecodes(0)

	_, err := s.Remove(t.Context(), idOf(5))
	must(t, err)
	s.put(library(t, idOf(5), 6), PutOptions{Name: "a.so"}) // The same file, under another name.
	s.put(library(t, idOf(20), 1), PutOptions{Name: "lib00.so"})
	_, err = s.Remove(t.Context(), idOf(1))
	must(t, err)
	s.wantByName("", 0, 4, 12, "a.so", "Lib0.so", "lib00.so", "Lib10.so")
}

func TestAListByNameDecodesOnlyWhatItShows(t *testing.T) {
	s, _ := withLibraries(t)
	must(t, os.RemoveAll(filepath.Join(s.dir, originalsDir, "summaries")))
	s.wantByName("", 0, 2, 12, "Lib0.so", "Lib1.so")
	s.wantDecodes(2)
	s.wantByName("amd64", 11, 2, 12, "Lib9.so")
}

func TestAListByNameReadsEachRecordOnce(t *testing.T) {
	s, _ := withLibraries(t)
	s.wantByName("", 0, 1, 12, "Lib0.so")
	before := s.directory.byID[idOf(7)]
	s.put(library(t, idOf(20), 1), PutOptions{Name: "a.so"})
	s.wantByName("", 0, 1, 13, "a.so")
	if after := s.directory.byID[idOf(7)]; after == nil || after != before {
		t.Errorf("the entry %p has become %p", before, after)
	}
}

func TestAListByNameHasOtherReplicasUploads(t *testing.T) {
	bucket := newShuffledBucket(t)
	here, there := bucket.open(t, Options{}), bucket.open(t, Options{})
	here.put(library(t, idOf(1), 1), PutOptions{Name: "b.so"})
	here.wantByName("", 0, 9, 1, "b.so")
	there.put(library(t, idOf(2), 1), PutOptions{Name: "a.so"})
	_, err := here.takeStock(t.Context())
	must(t, err)
	here.wantByName("", 0, 9, 2, "a.so", "b.so")
}
