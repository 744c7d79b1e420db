package store

import (
	"fmt"
	"testing"
)

// BenchmarkStore repeats each operation with ten times as many binaries stored; none should grow with it.
func BenchmarkStore(b *testing.B) {
	for _, stored := range []int{100, 1000} {
		s := newStore(b)
		for i := range stored {
			s.put(library(b, idOf(i), 10), PutOptions{})
		}
		id := idOf(0)
		alias := s.get(id).Aliases[0]
		query := func(name string) {
			_, err := s.Table(b.Context(), name)
			must(b, err)
		}
		run := func(name string, do func()) {
			b.Run(fmt.Sprintf("%s/%d", name, stored), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					do()
				}
			})
		}
		run("memory", func() { query(id) })
		run("alias", func() { query(alias) })
		run("badger", func() { s.hot.Invalidate(id); query(id) })
		run("restart", func() { s = s.reopen() })
	}
}
