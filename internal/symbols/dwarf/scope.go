package dwarf

import (
	"cmp"

	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
)

// Scope is the code of a function, or of a call that is inlined. A function whose
// code is not kept is left out, with its calls. One that is defined without any code has no ranges.
type Scope struct {
	// Entry is the scope's offset in .debug_info.
	Entry uint64
	// Name is the number of the linkage name if there is one, and else of the plain one with its scope.
	Name uint32
	// Outer is 0 for a function. For a call it is the index, plus one, of the scope around it.
	Outer uint32
	// CallFile, an index for Lines.Path, and CallLine say where a call is.
	CallFile, CallLine uint32

	firstRange, endRange int
}

// Ranges returns the code of a scope. A function's first range has its entry.
func (r *Reader) Ranges(s *Scope) []Range { return r.ranges[s.firstRange:s.endRange] }

func (r *Reader) readScopes() error {
	r.Scopes, r.ranges = r.Scopes[:0], r.ranges[:0]
	damage := r.survey.read(r.space, &r.unit)
	candidates := r.survey.candidates
	var e entry
	c := r.entriesAt(r.firstEntry)
	for i := 0; i < len(candidates) && c.Err() == nil; i++ {
		next := &candidates[i]
		var outer uint32
		if next.around != 0 {
			outer = candidates[next.around-1].scope
			if outer == 0 {
				continue
			}
		}
		c.Skip(next.offset - uint64(c.Offset()))
		r.readEntry(&c, &e)
		next.scope = r.addScope(&c, &e, next.offset, outer)
	}
	return cmp.Or(c.Err(), damage)
}

// addScope returns the Outer of the scope's calls, or 0 if they are not wanted.
func (r *Reader) addScope(c *cursor.Cursor, e *entry, offset uint64, outer uint32) uint32 {
	s := Scope{Entry: offset, Outer: outer, firstRange: len(r.ranges)}
	r.eachRange(c, e, func(code Range) {
		if r.keep(code) {
			r.ranges = scratch.Append(r.space, r.ranges, code)
		}
	})
	s.endRange = len(r.ranges)
	isWanted := outer != 0 || s.endRange > s.firstRange
	isCodeless := !e.isAbstract && e.low.class == absent && e.ranges.class == absent
	if !isWanted && !isCodeless {
		return 0
	}
	s.Name = r.name(c, e, offset)
	s.CallFile, s.CallLine = uint32(min(e.callFile.number, UnknownFile)), uint32(e.callLine.number)
	if c.Err() != nil {
		return 0
	}
	r.Scopes = scratch.Append(r.space, r.Scopes, s)
	if !isWanted {
		return 0
	}
	return uint32(len(r.Scopes))
}

// UnknownFile stands for a file that is not stated, or that another unit's table lists.
const UnknownFile = 1<<32 - 1

// Declaration returns where the source has the function of a Scope's Entry: an
// index for Lines.Path, and a line, which is 0 if it is not stated.
func (r *Reader) Declaration(offset uint64) (file, line uint32) {
	file = UnknownFile
	u := &r.unit
	c := u.entriesAt(offset) // whose failure only ends the search
	var e entry
	at := u.follow(&c, value{reference, offset}, &e)
	for hops := 0; at != nil && hops <= maxHops; hops++ {
		if line == 0 {
			line = uint32(e.declLine.number)
		}
		if file == UnknownFile && e.declFile.class != absent {
			if at.data != u.data || at.offset != u.offset {
				break
			}
			file = uint32(min(e.declFile.number, UnknownFile))
		}
		at = at.follow(&c, e.parent(), &e)
	}
	return file, line
}

// maxHops bounds a chain of parents. Compilers make up to three, and a damaged file may make a loop.
const maxHops = 8

// parent refers to the entry that e is an instance or a definition of.
func (e *entry) parent() value {
	if e.origin.class != absent {
		return e.origin
	}
	return e.specification
}

// nameCacheSize is how many of the latest abstract entries have their names remembered.
const nameCacheSize = 4093

type cachedName struct {
	origin value
	name   uint32
}

func (r *Reader) name(c *cursor.Cursor, e *entry, offset uint64) uint32 {
	if e.name.class != absent || e.linkageName.class != absent || e.origin.class == absent {
		return r.number(r.searchName(c, *e, offset))
	}
	cached := &r.names[e.origin.number%nameCacheSize]
	if cached.origin != e.origin {
		*cached = cachedName{e.origin, r.number(r.searchName(c, *e, offset))}
	}
	return cached.name
}

// searchName looks through the entries that e is an instance or a definition of. A
// linkage name in any of them beats a plain one, which lacks its parameters.
func (r *Reader) searchName(c *cursor.Cursor, e entry, offset uint64) (name string) {
	u := &r.unit
	for range maxHops + 1 {
		if linkageName := u.text(e.linkageName, u.data.Info); linkageName != "" {
			return linkageName
		}
		if name == "" {
			name = u.text(e.name, u.data.Info)
		}
		parent := e.parent()
		next := u.follow(c, parent, &e)
		if next == nil {
			break
		}
		u, offset = next, parent.number
	}
	if name == "" || !r.isCPlusPlus {
		return name
	}
	return r.qualify(c, u, offset, name)
}
