package perfdata

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"sort"
)

// With --threads, perf writes each CPU's records to a file of their own, in the kernel's order and with no rounds.

// partChunks is how much of each file is in hand at once.
const partChunks = 3

var errAbandoned = errors.New("the other parts are no longer read")

// A part yields one file's records in batches. Each is valid until the next is asked for.
type part struct {
	*reader
	next  func() ([]*Record, bool)
	batch []*Record // what is left of the present one
}

// start returns a function that ends the reading.
func (p *part) start() (stop func()) {
	p.isInOrder, p.Progress = true, nil
	p.next, stop = iter.Pull(func(yield func([]*Record) bool) {
		p.handler = func(_ *Info, batch []*Record) error {
			if !yield(batch) {
				return errAbandoned
			}
			return nil
		}
		p.readToEnd()
	})
	return stop
}

// readWithParts merges the records of the file whose header has been read with those of the others.
func (r *reader) readWithParts() error {
	handler, progress := r.handler, r.Progress
	parts := []*part{{reader: r}}
	for _, file := range r.Parts {
		own := &reader{ids: r.ids, events: r.events}
		own.info.BuildIDs = r.info.BuildIDs
		own.outer = splitter{from: io.NewSectionReader(file, 0, file.Size()), pool: &own.pool, chunk: own.pool.get()}
		parts = append(parts, &part{reader: own})
	}
	for _, p := range parts {
		stop := p.start()
		defer stop()
	}
	var merged []*Record
	for {
		merged = nextMerged(parts, merged[:0])
		if len(merged) == 0 {
			break
		}
		r.weigher.weigh(merged, r.ids)
		if err := handler(&r.info, merged); err != nil {
			return err
		}
		if progress != nil {
			progress(bytesRead(parts))
		}
	}
	for _, p := range parts[1:] {
		r.info.Lost += p.info.Lost
		if p.info.Damage != nil {
			r.info.Damage = cmp.Or(r.info.Damage, fmt.Errorf("in the file of one CPU: %w", p.info.Damage))
		}
	}
	return nil
}

// nextMerged appends the records that none still to come can be older than.
func nextMerged(parts []*part, merged []*Record) []*Record {
	limit := uint64(math.MaxUint64)
	for _, p := range parts {
		if len(p.batch) == 0 {
			p.batch, _ = p.next()
		}
		if len(p.batch) > 0 {
			limit = min(limit, p.batch[len(p.batch)-1].Time)
		}
	}
	for _, p := range parts {
		count := sort.Search(len(p.batch), func(i int) bool { return p.batch[i].Time > limit })
		merged, p.batch = append(merged, p.batch[:count]...), p.batch[count:]
	}
	slices.SortStableFunc(merged, func(a, b *Record) int { return cmp.Compare(a.Time, b.Time) })
	return merged
}

func bytesRead(parts []*part) (total int64) {
	for _, p := range parts {
		total += int64(p.outer.offset)
	}
	return total
}
