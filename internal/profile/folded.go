package profile

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// foldedOutput writes the input of flame graph tools:
//
//	[event;]thread;outermost;…;innermost weight
//
// The frames before guessedMark were guessed, or found from one that was.
type foldedOutput struct {
	*tally
	w *bufio.Writer
}

const guessedMark = "[guessed]"

func (o foldedOutput) finish(_ context.Context, info *perfdata.Info) error {
	if err := o.name(info); err != nil {
		return err
	}
	texts := make([]string, len(o.locations))
	for i := range o.locations {
		texts[i] = foldedFrames(&o.locations[i])
	}
	events := o.events(info)
	lines := map[string]uint64{}
	var parts []string
	for _, c := range o.counts {
		parts = parts[:0]
		for index := range c.indexes() {
			parts = append(parts, texts[index])
		}
		if c.certainFrames > 0 {
			parts = slices.Insert(parts, c.certainFrames, guessedMark)
		}
		parts = append(parts, foldedName(c.threadName()))
		slices.Reverse(parts)
		stack := strings.Join(parts, ";")
		for _, e := range events {
			line := stack
			if len(events) > 1 {
				line = foldedName(e.Name) + ";" + stack
			}
			if weight := c.weight(e); weight > 0 {
				lines[line] += weight
			}
		}
	}
	for _, line := range slices.Sorted(maps.Keys(lines)) {
		fmt.Fprintln(o.w, line, lines[line])
	}
	return nil
}

func foldedFrames(l *location) string {
	names := l.names()
	slices.Reverse(names)
	for i := range names {
		names[i] = foldedName(names[i])
	}
	return strings.Join(names, ";")
}

// foldedName keeps a name within its frame and its line.
func foldedName(name string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == ';':
			return ':'
		case unicode.IsControl(r):
			return ' '
		}
		return r
	}, name)
}
