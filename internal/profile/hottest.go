package profile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/internal/api"
)

// heat is a function's share of the first event.
type heat struct {
	name        string
	self, total uint64
	lastCounted *count // so that a recursion counts once
}

// Hottest lists the ten functions that the most samples were in. It is empty for a format without names.
func (s *Summary) Hottest() string {
	const shown, longestName = 10, 100
	if s.tally == nil {
		return ""
	}
	heats, whole := s.heats()
	if whole == 0 {
		return ""
	}
	slices.SortFunc(heats, func(a, b *heat) int { return cmp.Or(cmp.Compare(b.self, a.self), strings.Compare(a.name, b.name)) })
	var text strings.Builder
	text.WriteString("\n    self   total  function\n")
	for _, h := range heats[:min(len(heats), shown)] {
		if h.self == 0 {
			break
		}
		name := []rune(api.Printable(h.name))
		if len(name) > longestName {
			name = append(name[:longestName-1], '…')
		}
		fmt.Fprintf(&text, "%7.1f%% %6.1f%%  %s\n", 100*float64(h.self)/float64(whole), 100*float64(h.total)/float64(whole), string(name))
	}
	return text.String()
}

func (s *Summary) heats() (heats []*heat, whole uint64) {
	t := s.tally
	byName := map[string]*heat{}
	byLocation := make([][]*heat, len(t.locations))
	for i := range t.locations {
		for _, name := range t.locations[i].names() {
			if byName[name] == nil {
				byName[name] = &heat{name: name}
			}
			byLocation[i] = append(byLocation[i], byName[name])
		}
	}
	event := t.events(s.info)[0]
	for _, c := range t.counts {
		weight, isInnermost := c.weight(event), true
		whole += weight
		for index := range c.indexes() {
			for _, h := range byLocation[index] {
				if isInnermost {
					h.self += weight
				}
				if h.lastCounted != c {
					h.total += weight
				}
				h.lastCounted, isInnermost = c, false
			}
		}
	}
	return slices.Collect(maps.Values(byName)), whole
}
