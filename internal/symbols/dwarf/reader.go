package dwarf

import (
	"cmp"

	"github.com/unwindd/unwindd/internal/diskfile/scratch"
)

// Reader reads one unit at a time, and serves one goroutine. What it has read lasts until the next Read.
type Reader struct {
	scopeLists
	Lines Lines

	unit            // that the scopes are from
	own        unit // that was asked for, which for split DWARF is the skeleton
	split      split
	space      *scratch.Space
	keep       func(Range) bool
	number     func(name string) uint32
	survey     survey // of unit
	containers containers
	names      [nameCacheSize]cachedName
}

type scopeLists struct {
	// Scopes are in the order of the file, so each comes after the one that it is in.
	Scopes []Scope
	ranges []Range
}

// NewReader returns a reader whose scopes have only the ranges that keep accepts.
// It has number turn each name into the number that a scope holds.
func (d *Data) NewReader(keep func(Range) bool, number func(name string) uint32) *Reader {
	u := unit{data: d, work: &meter{left: d.work}}
	return &Reader{unit: u, own: u, space: d.space, keep: keep, number: number}
}

// Read reads one of UnitsWithCode. With an error comes what lies before the damage.
func (r *Reader) Read(number int) error {
	r.own.header = r.own.data.units[number]
	r.use(r.own)
	r.split = split{rows: r.split.rows[:0], code: r.split.code[:0], spare: r.split.spare}
	linesErr := r.Lines.read(r.own)
	scopesErr := r.readScopes()
	return cmp.Or(linesErr, scopesErr)
}

// use turns to a unit. What is remembered of entries holds only within one file.
func (r *Reader) use(u unit) {
	if u.data != r.data {
		clear(r.names[:])
		r.containers.units, r.containers.changes = nil, r.containers.changes[:0]
	}
	r.unit = u
}
