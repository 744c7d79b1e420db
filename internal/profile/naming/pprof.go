package naming

import (
	"fmt"
	"slices"
	"strings"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/symbol"
)

// Pprof names the locations of p that have no name. It changes neither samples nor addresses.
func Pprof(tracer *engine.Tracer, p *pprof.Profile) (Report, error) {
	mappings := MappingsOf(p)
	isCaller := callersOf(p, mappings)
	isGo := slices.ContainsFunc(p.Function, func(f *pprof.Function) bool { return strings.HasPrefix(f.Name, "runtime.") })
	lacksNames := LackingNames(p, mappings)
	var chosen []*pprof.Location
	var wanted []Location
	for _, l := range p.Location {
		if !lacksNames[l.Mapping] {
			continue
		}
		m := mappings[l.Mapping]
		known := ""
		if m.HasName(l) {
			known = bareSymbolOf(l)
			if known == "" {
				continue
			}
		}
		address := l.Address
		// Go gives a C frame one empty line, and takes 1 off its address even where it was interrupted.
		if isGo && len(l.Line) == 1 && l.Line[0].Function.Name == "" && !isCaller[l] {
			address++
		}
		chosen = append(chosen, l)
		wanted = append(wanted, Location{Mapping: m, Address: address, IsCaller: isCaller[l], Symbol: known})
	}
	functions := newFunctionTable(p)
	report, err := Name(tracer, wanted, func(i int, found []symbol.Symbol) error {
		chosen[i].Line = make([]pprof.Line, len(found))
		for j, s := range found {
			chosen[i].Line[j] = pprof.Line{Function: functions.add(s), Line: int64(s.Line)}
		}
		return nil
	})
	setFlags(p, lacksNames, LackingNames(p, mappings))
	return report, err
}

// LackingNames returns the mappings that have a location without a name.
func LackingNames(p *pprof.Profile, mappings map[*pprof.Mapping]*Mapping) map[*pprof.Mapping]bool {
	lacksNames := map[*pprof.Mapping]bool{}
	for _, l := range p.Location {
		if l.Mapping != nil && !mappings[l.Mapping].HasName(l) {
			lacksNames[l.Mapping] = true
		}
	}
	return lacksNames
}

// bareSymbolOf returns "" unless a location has a function and no more, as an exported one of a stripped binary does.
func bareSymbolOf(l *pprof.Location) string {
	if len(l.Line) != 1 || l.Line[0].Line != 0 {
		return ""
	}
	return l.Line[0].Function.SystemName
}

// SetProgram gives a build ID to the mappings of a profile's program, which pprof takes to be the first.
func SetProgram(p *pprof.Profile, buildID string) error {
	id, err := buildid.Parse(buildID)
	if err != nil || len(p.Mapping) == 0 {
		return err
	}
	program := p.Mapping[0]
	if stated, _ := parseID(program.BuildID); stated != "" && stated != id {
		return fmt.Errorf("the profile gives another for its program: %s", stated)
	}
	for _, m := range p.Mapping {
		if m.File == program.File && m.BuildID == "" {
			m.BuildID = id
		}
	}
	return nil
}

// MappingsOf describes each of a profile's mappings. pprof takes the first for the program.
func MappingsOf(p *pprof.Profile) map[*pprof.Mapping]*Mapping {
	mappings := map[*pprof.Mapping]*Mapping{}
	for i, m := range p.Mapping {
		mappings[m] = NewMapping(m.Start, m.Limit, m.Offset, m.File, m.BuildID)
		mappings[m].IsProgram = i == 0
	}
	return mappings
}

// HasName reports whether a location of the mapping has more than a placeholder.
func (m *Mapping) HasName(l *pprof.Location) bool {
	return slices.ContainsFunc(l.Line, func(line pprof.Line) bool { return !m.IsPlaceholder(line.Function.Name) })
}

// Calls reports whether a frame in m made a call to the frame in callee. Code that
// entered the kernel was interrupted instead. Either mapping may be nil.
func (m *Mapping) Calls(callee *Mapping) bool {
	return callee == nil || !callee.IsKernel() || m != nil && m.IsKernel()
}

func callersOf(p *pprof.Profile, mappings map[*pprof.Mapping]*Mapping) map[*pprof.Location]bool {
	isCaller := map[*pprof.Location]bool{}
	for _, s := range p.Sample {
		for i := 1; i < len(s.Location); i++ {
			if l := s.Location[i]; !isCaller[l] && mappings[l.Mapping].Calls(mappings[s.Location[i-1].Mapping]) {
				isCaller[l] = true
			}
		}
	}
	return isCaller
}

// setFlags describes the mappings that had unnamed locations. With any flag set, pprof would not try to name what is left.
func setFlags(p *pprof.Profile, lackedNames, lacksNames map[*pprof.Mapping]bool) {
	for m := range lackedNames {
		m.HasFunctions, m.HasFilenames, m.HasLineNumbers, m.HasInlineFrames = !lacksNames[m], false, false, false
	}
	for _, l := range p.Location {
		if m := l.Mapping; lackedNames[m] && m.HasFunctions && l.Line[0].Line != 0 {
			m.HasFilenames, m.HasLineNumbers, m.HasInlineFrames = true, true, true
		}
	}
}

// A functionTable adds each function to a profile once.
type functionTable struct {
	profile *pprof.Profile
	byName  map[[3]string]*pprof.Function
	isTaken map[uint64]bool
	lastID  uint64
}

func newFunctionTable(p *pprof.Profile) *functionTable {
	t := &functionTable{profile: p, byName: map[[3]string]*pprof.Function{}, isTaken: map[uint64]bool{0: true}}
	for _, f := range p.Function {
		t.byName[[3]string{f.Name, f.SystemName, f.Filename}] = f
		t.isTaken[f.ID] = true
	}
	return t
}

func (t *functionTable) add(s symbol.Symbol) *pprof.Function {
	key := [3]string{s.Function, s.RawName, s.File}
	if t.byName[key] == nil {
		for t.isTaken[t.lastID] {
			t.lastID++
		}
		t.isTaken[t.lastID] = true
		t.byName[key] = &pprof.Function{ID: t.lastID, Name: s.Function, SystemName: s.RawName, Filename: s.File}
		t.profile.Function = append(t.profile.Function, t.byName[key])
	}
	return t.byName[key]
}
