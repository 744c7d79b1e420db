package dwarf

import (
	"sort"

	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/diskfile/scratch"
)

// GCC gives no linkage name to a C++ function that other units cannot call, so its name lacks its scope. Like gdb,
// the reader takes that from the namespaces and classes around its declaration. An entry does not lead
// to its parent, so the survey of a unit notes those.

const (
	tagClassType     = 0x02
	tagStructureType = 0x13
	tagUnionType     = 0x17
	tagNamespace     = 0x39
)

// isCPlusPlus knows the language codes of each edition, and of Objective-C++.
func isCPlusPlus(language uint64) bool {
	switch language {
	case 0x04, 0x11, 0x19, 0x1a, 0x21, 0x2a, 0x2b, 0x3a:
		return true
	}
	return false
}

// containers has the changes of the other units that names have led to.
type containers struct {
	// units has the part of changes for each unit that has been searched.
	units   *scratch.Map[unitKey, [2]int]
	changes []containerChange
	survey  survey
}

type unitKey struct {
	offset       uint64
	isSupplement bool
}

// containerChange says which namespace or class the functions and containers from an offset on are directly in.
// The container is an offset too, or 0 for none.
type containerChange struct{ from, container uint64 }

// qualify puts a scope before the name of the entry at an offset of u.
func (r *Reader) qualify(c *cursor.Cursor, u *unit, offset uint64, name string) string {
	const maxScopes = 64
	for depth := 0; depth < maxScopes && len(name) < longestString; depth++ {
		offset = r.containerOf(u, offset)
		var e entry
		if offset == 0 || u.follow(c, value{reference, offset}, &e) == nil {
			break
		}
		scope := u.text(e.name, u.data.Info)
		// A nested class may be defined apart from its declaration.
		if declared := e.specification; declared.class != absent {
			offset = declared.number
			u = u.follow(c, declared, &e)
			if u == nil {
				break
			}
			scope = u.text(e.name, u.data.Info)
		}
		if scope == "" && e.tag != tagNamespace { // as is a lambda's class
			break
		}
		if scope == "" {
			scope = "(anonymous namespace)"
		}
		name = scope + "::" + name
		u.work.spend(c, len(name)/16)
	}
	return name
}

func (r *Reader) containerOf(u *unit, offset uint64) uint64 {
	changes := r.changesOf(u)
	after := sort.Search(len(changes), func(i int) bool { return changes[i].from > offset })
	if after == 0 {
		return 0
	}
	return changes[after-1].container
}

func (r *Reader) changesOf(u *unit) []containerChange {
	if u.data == r.data && u.offset == r.offset {
		return r.survey.changes
	}
	all := &r.containers
	if all.units == nil {
		all.units = scratch.NewMap[unitKey, [2]int](r.space)
	}
	key := unitKey{u.offset, u.data != r.data}
	part, isKnown := all.units.Find(key)
	if !isKnown {
		_ = all.survey.read(r.space, u) // The reading of that unit's scopes reports its damage.
		part = [2]int{len(all.changes), len(all.changes) + len(all.survey.changes)}
		all.changes = append(scratch.Grow(r.space, all.changes, len(all.survey.changes)), all.survey.changes...)
		all.units.Set(key, part)
	}
	return all.changes[part[0]:part[1]]
}
