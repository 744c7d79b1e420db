package dwarf

import "github.com/unwindd/unwindd/internal/diskfile/scratch"

// Most of a unit describes types and variables. One quick pass over it finds the entries
// that may be scopes, and the containers that their names may need.

// survey is what that pass finds in a unit.
type survey struct {
	candidates []candidate
	changes    []containerChange
	open       []openEntry
}

// A candidate is a function that is no mere declaration, or a call that is inlined in a candidate.
type candidate struct {
	offset uint64
	// around is 0 for a function. For a call it is the index, plus one, of the candidate around it.
	around uint32
	// scope is the Outer of the calls in it, or 0 if those are not wanted. It is set when the entry is read.
	scope uint32
}

// openEntry says what the children of an entry are in.
type openEntry struct {
	container uint64
	candidate uint32
}

// read replaces what s has. With an error comes what lies before the damage.
func (s *survey) read(space *scratch.Space, u *unit) error {
	s.candidates, s.changes = s.candidates[:0], s.changes[:0]
	open := s.open[:0]
	var around openEntry
	var lastContainer uint64
	c := u.entriesAt(u.firstEntry)
	for c.Left() > 0 {
		offset := uint64(c.Offset())
		a := u.readCode(&c)
		if a == nil {
			if len(open) == 0 {
				break
			}
			around, open = open[len(open)-1], open[:len(open)-1]
			continue
		}
		u.skipFields(&c, a)
		inner := openEntry{candidate: around.candidate}
		switch a.tag {
		case tagNamespace, tagClassType, tagStructureType, tagUnionType:
			inner.container = offset
		case tagSubprogram:
			inner.candidate = 0
		}
		if around.container != lastContainer && (a.tag == tagSubprogram || inner.container != 0) {
			s.changes = scratch.Append(space, s.changes, containerChange{offset, around.container})
			lastContainer = around.container
		}
		if a.tag == tagSubprogram && !a.isDeclaration || a.tag == tagInlinedSubroutine && inner.candidate != 0 {
			s.candidates = scratch.Append(space, s.candidates, candidate{offset: offset, around: inner.candidate})
			inner.candidate = uint32(len(s.candidates))
		}
		if a.hasChildren {
			open = scratch.Append(space, open, around)
			around = inner
		}
	}
	s.open = open
	return c.Err()
}
