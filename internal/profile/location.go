package profile

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/unwindd/unwindd/internal/capacity"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/symbol"
	"github.com/unwindd/unwindd/internal/symbols"
	"github.com/unwindd/unwindd/internal/workers"
)

// truncatedName is the one root of all the stacks that lack their outer frames.
const truncatedName = "[truncated]"

// location is a distinct place in a profile.
type location struct {
	place
	calls []call // innermost first; empty if none is known
}

// call is a function, or one that is inlined, at one of its lines.
type call struct {
	*function
	line uint32
}

// function is shared by all the locations in it.
type function struct {
	functionKey
	name string
}

type functionKey struct {
	symbol, file string
	// isUnnamed says that symbol only tells where the function starts.
	isUnnamed bool
}

// functionSet has each function once.
type functionSet struct {
	byKey map[functionKey]*function
	all   []*function
}

func (s *functionSet) of(key functionKey) *function {
	f := s.byKey[key]
	if f == nil {
		f = &function{functionKey: key}
		s.byKey[key], s.all = f, append(s.all, f)
	}
	return f
}

// demangle leaves out the parameters, which would crowd a flame graph.
func (s *functionSet) demangle() error {
	var group workers.Group
	cores := capacity.Cores()
	for first := range cores {
		group.Go(func() error {
			for i := first; i < len(s.all); i += cores {
				f := s.all[i]
				f.name = f.symbol
				if !f.isUnnamed {
					f.name = symbols.Demangle(f.symbol, demangle.NoParams)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// name gives the locations their calls. It leaves one alone unless its outermost function is known.
func (t *tally) name(info *perfdata.Info) error {
	t.settle(info)
	t.binaries.kernel.Module = t.binaries.kernelModule(info)
	functions := functionSet{byKey: map[functionKey]*function{}}
	wanted := make([]engine.Location, len(t.locations))
	for i := range t.locations {
		switch l := &t.locations[i]; {
		case l.isTruncation:
			l.calls = []call{{function: functions.of(functionKey{symbol: truncatedName})}}
		case l.load != nil:
			file, line := l.load.LineAt(l.address)
			l.calls = []call{{functions.of(functionKey{symbol: l.load.Name, file: file}), line}}
		case l.isPlaced:
			wanted[i] = engine.Location{Binary: l.binary, Address: l.address}
		}
	}
	err := t.binaries.tracer.Name(wanted, func(i int, found []symbol.Symbol) error {
		if len(found) == 0 || found[len(found)-1].Function == "" {
			return nil
		}
		calls := make([]call, len(found))
		for depth, s := range found {
			calls[depth] = call{functions.of(functionKey{cmp.Or(s.RawName, "[unknown]"), s.File, s.IsUnnamed}), s.Line}
		}
		t.locations[i].calls = calls
		return nil
	})
	if err != nil {
		return err
	}
	return functions.demangle()
}

// names returns what the location shows as, innermost first. There is at least one.
func (l *location) names() []string {
	switch {
	case len(l.calls) > 0:
		names := make([]string, len(l.calls))
		for i, c := range l.calls {
			names[i] = c.name
		}
		return names
	case l.binary == nil:
		return []string{"[unknown]"}
	case !l.binary.HasFile() && l.binary.Ref.Path != kernelPath:
		return []string{"[jit]"}
	}
	return []string{"[" + strings.Trim(path.Base(pathOf(l.binary)), "[]") + "]"}
}

// threadName falls back on the PID, as perf does.
func (g *group) threadName() string { return cmp.Or(g.thread, fmt.Sprint(":", g.pid)) }
