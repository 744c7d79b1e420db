package web

import (
	"fmt"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// SourceLines is how many lines a capture's page shows around each call.
const SourceLines = 7

// The innermost calls show their source at once. Those after maxSources have none.
const openSources, maxSources = 3, 1000

// A call is a function in a frame, with the source around its line.
type call struct {
	*unwindv1.Symbol
	Source []sourceLine
	IsOpen bool
}

type sourceLine struct {
	Number    uint32
	Text      string
	IsCurrent bool
}

// A sourceTally counts the calls of one page.
type sourceTally struct {
	Shown   int
	WhyNone string // if the server was not asked for any

	withLines, leftOut int
}

func (t *sourceTally) describeCalls(symbols []*unwindv1.Symbol) excerpt[call] {
	listed := excerptOf(symbols)
	calls := excerpt[call]{LeftOut: listed.LeftOut}
	for _, symbol := range listed.Items {
		c := call{Symbol: symbol}
		if symbol.GetLine() != 0 {
			t.withLines++
		}
		switch {
		case symbol.GetExcerpt() == nil:
		case t.Shown == maxSources:
			t.leftOut++
		default:
			c.Source, c.IsOpen = sourceOf(symbol), t.Shown < openSources
			t.Shown++
		}
		calls.Items = append(calls.Items, c)
	}
	return calls
}

func sourceOf(symbol *unwindv1.Symbol) (source []sourceLine) {
	for i, line := range symbol.GetExcerpt().GetLines() {
		number := symbol.GetExcerpt().GetFirstLine() + uint32(i)
		source = append(source, sourceLine{number, line, number == symbol.GetLine()})
	}
	return source
}

// Note says why calls whose lines are known have no source.
func (t sourceTally) Note() string {
	switch {
	case t.withLines == 0:
		return ""
	case t.WhyNone != "":
		return fmt.Sprintf("Source lines are not shown: %s.", t.WhyNone)
	case t.leftOut > 0:
		return fmt.Sprintf("The command below prints the source of %s.", plural(t.leftOut, "more call"))
	case t.Shown == 0:
		return "To see source lines here, run unwindd upload --sources on the program where it was built, or drop its source bundle."
	}
	return ""
}
