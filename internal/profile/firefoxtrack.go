package profile

import (
	"fmt"
	"slices"
	"time"

	"github.com/unwindd/unwindd/internal/profile/numbering"
)

// A firefoxTrack is one thread's tables. Each is a set of columns, whose rows refer to one another by index.
type firefoxTrack struct {
	trackKey
	tally *tally
	last  *group // whose names the thread has kept

	texts     numbering.List[string]
	functions numbering.List[firefoxFunction]
	frames    numbering.List[firefoxFrame]
	stacks    numbering.List[firefoxStack]
	stackOf   map[*count]int

	sampleStacks   []int
	times, weights []float64
}

// none is an index that refers to nothing.
const none = -1

type firefoxFunction struct{ name, file int }

type firefoxFrame struct{ function, line, inlineDepth, category int }

type firefoxStack struct{ prefix, frame int }

func newFirefoxTrack(t *tally, key trackKey) *firefoxTrack {
	return &firefoxTrack{trackKey: key, tally: t, stackOf: map[*count]int{}}
}

func (t *firefoxTrack) addSample(c *count, when, weight float64) {
	stack, isKnown := t.stackOf[c]
	if !isKnown {
		stack = t.addStack(c)
		t.stackOf[c] = stack
	}
	t.last = c.group
	t.sampleStacks, t.times, t.weights = append(t.sampleStacks, stack), append(t.times, when), append(t.weights, weight)
}

// microseconds returns the CPU time of each sample of a clock, which the profiler draws as the thread's activity.
func (t *firefoxTrack) microseconds(meanWeight float64) []int64 {
	spent := make([]int64, len(t.weights))
	for i, weight := range t.weights {
		spent[i] = time.Duration(weight * meanWeight).Microseconds()
	}
	return spent
}

func (t *firefoxTrack) addStack(c *count) int {
	stack := none
	for depth, index := range slices.Backward(slices.Collect(c.indexes())) {
		l := &t.tally.locations[index]
		category := t.categoryOf(l)
		if c.certainFrames > 0 && depth >= c.certainFrames && !l.isTruncation {
			category = categoryGuessed
		}
		names := l.names()
		for i, name := range slices.Backward(names) {
			function, line := firefoxFunction{t.texts.IndexOf(name), none}, none
			if i < len(l.calls) && l.calls[i].line != 0 {
				function.file, line = t.texts.IndexOf(l.calls[i].file), int(l.calls[i].line)
			}
			frame := firefoxFrame{t.functions.IndexOf(function), line, len(names) - 1 - i, category}
			stack = t.stacks.IndexOf(firefoxStack{stack, t.frames.IndexOf(frame)})
		}
	}
	return stack
}

func (t *firefoxTrack) categoryOf(l *location) int {
	switch {
	case l.binary == nil:
		return categoryOther
	case l.binary == t.tally.binaries.kernel:
		return categoryKernel
	case !l.binary.HasFile():
		return categoryJIT
	}
	return categoryUser
}

// column returns one field of the rows, with null for none.
func column[T any](rows []T, field func(T) int) []any {
	values := make([]any, len(rows))
	for i, row := range rows {
		if value := field(row); value != none {
			values[i] = value
		}
	}
	return values
}

func constant(length int, value any) []any { return slices.Repeat([]any{value}, length) }

func emptyTable(columns ...string) jsonObject {
	table := jsonObject{"length": 0}
	for _, name := range columns {
		table[name] = []any{}
	}
	return table
}

func (t *firefoxTrack) object() jsonObject {
	return jsonObject{
		"name": t.last.threadName(), "processName": t.last.process, "pid": fmt.Sprint(t.pid), "tid": t.tid, "isMainThread": t.pid == t.tid,
		"processType": "default", "processStartupTime": 0, "processShutdownTime": nil, "registerTime": 0, "unregisterTime": nil, "pausedRanges": []any{},
		"stringArray": append([]string{}, t.texts.Values...), "funcTable": t.functionTable(), "frameTable": t.frameTable(), "stackTable": t.stackTable(),
		"samples": jsonObject{
			"length": len(t.times), "time": t.times, "weight": t.weights, "weightType": "samples",
			"stack": column(t.sampleStacks, func(stack int) int { return stack }),
		},
		"markers":       emptyTable("category", "data", "endTime", "name", "phase", "startTime"),
		"resourceTable": emptyTable("lib", "name", "host", "type"),
		"nativeSymbols": emptyTable("address", "functionSize", "libIndex", "name"),
	}
}

func (t *firefoxTrack) functionTable() jsonObject {
	rows, n := t.functions.Values, len(t.functions.Values)
	return jsonObject{
		"length":   n,
		"name":     column(rows, func(f firefoxFunction) int { return f.name }),
		"fileName": column(rows, func(f firefoxFunction) int { return f.file }),
		"isJS":     constant(n, false), "relevantForJS": constant(n, false), "resource": constant(n, none),
		"lineNumber": constant(n, nil), "columnNumber": constant(n, nil),
	}
}

func (t *firefoxTrack) frameTable() jsonObject {
	rows, n := t.frames.Values, len(t.frames.Values)
	return jsonObject{
		"length":      n,
		"func":        column(rows, func(f firefoxFrame) int { return f.function }),
		"line":        column(rows, func(f firefoxFrame) int { return f.line }),
		"inlineDepth": column(rows, func(f firefoxFrame) int { return f.inlineDepth }),
		"category":    column(rows, func(f firefoxFrame) int { return f.category }),
		"subcategory": constant(n, 0), "address": constant(n, none), "nativeSymbol": constant(n, nil),
		"innerWindowID": constant(n, 0), "implementation": constant(n, nil), "column": constant(n, nil),
	}
}

func (t *firefoxTrack) stackTable() jsonObject {
	rows := t.stacks.Values
	return jsonObject{
		"length":      len(rows),
		"prefix":      column(rows, func(s firefoxStack) int { return s.prefix }),
		"frame":       column(rows, func(s firefoxStack) int { return s.frame }),
		"category":    column(rows, func(s firefoxStack) int { return t.frames.Values[s.frame].category }),
		"subcategory": constant(len(rows), 0),
	}
}
