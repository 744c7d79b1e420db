//go:build linux && (amd64 || arm64)

package profile

import (
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/kernelwalk"
)

// sweepEvery is also the least time for which an unused table stays, in case its program is run again.
const sweepEvery = uint64(15 * time.Second)

// A sweeper lets go of the binaries that no process uses, so that a recording can run for ever.
type sweeper struct {
	*walker
	tables *kernelwalk.Tables // may be nil
	last   uint64
}

func newSweeper(w *walker, tables *kernelwalk.Tables, start uint64) sweeper {
	w.binaries.mappedLately = map[*engine.Binary]bool{}
	return sweeper{w, tables, start}
}

// sweep does nothing until it is due. The binaries in counted, which may be nil, have yet to be named.
func (s *sweeper) sweep(now uint64, counted *tally) {
	if now < s.last+sweepEvery {
		return
	}
	s.last = now
	s.processes.forgetExited(now - uint64(time.Second))
	isUsed := s.binaries.mappedLately
	s.binaries.mappedLately = map[*engine.Binary]bool{}
	for m := range s.tracer.Mappings() {
		b := engine.BinaryOf(m)
		isUsed[b], s.binaries.mappedLately[b] = true, true
	}
	gone := map[*engine.Binary]bool{}
	for _, b := range s.binaries.all {
		if isUsed[b] {
			continue
		}
		gone[b] = true
		s.tracer.Unload(b)
		if s.tables != nil {
			s.tables.Unload(b)
		}
	}
	maps.DeleteFunc(s.isPrefetched, func(b *engine.Binary, _ bool) bool { return gone[b] })
	s.unsampled = slices.DeleteFunc(s.unsampled, func(m unsampledMapping) bool { return gone[m.binary] })
	if counted != nil {
		counted.forgetRecent()
		for b := range counted.binariesInUse() {
			delete(gone, b)
		}
	}
	s.binaries.remove(gone)
	if len(gone) > 0 {
		runtime.GC() // That closes the sampler's files, which may keep a deleted program on the disk.
	}
}
