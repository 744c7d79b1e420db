// Package naming gives functions, lines and inlined calls to a profile that some other run has written.
// Such a profile has mappings and addresses, but does not say how its producer meant them.
//
// Addresses outside their mapping, as from Parca's agent, or in one from 0 to 0 or to 2⁶⁴−1, are taken as the
// binary was linked, unless the callers are then not at calls. The code also shows whether the producer has
// already stepped back from return addresses.
package naming

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/procfs"
	"github.com/unwindd/unwindd/internal/symbol"
)

// A Mapping is one of a profile's, as pprof and OTLP both describe it.
type Mapping struct {
	Start, Limit, Offset uint64
	Path, BuildID        string
	IsProgram            bool
}

// NewMapping cuts a path or an ID that is longer than any real one. All the mappings of a profile can share one long string.
func NewMapping(start, limit, offset uint64, path, buildID string) *Mapping {
	const maxPath, maxID = 4096, 256
	return &Mapping{Start: start, Limit: limit, Offset: offset, Path: path[:min(len(path), maxPath)], BuildID: buildID[:min(len(buildID), maxID)]}
}

// IsKernel reports whether the mapping is of Linux or one of its modules.
func (m *Mapping) IsKernel() bool {
	return m.Start >= 1<<63 || strings.HasPrefix(m.Path, "[kernel") || m.Path == "vmlinux" || strings.HasSuffix(m.Path, ".ko")
}

// IsPlaceholder reports whether a function's name only says which binary the code is in.
func (m *Mapping) IsPlaceholder(name string) bool {
	base := path.Base(m.file())
	return name == "" || name == "["+base+"]" || strings.HasPrefix(name, base+"+0x")
}

// file returns the path without the kernel's mark for a file that is gone.
func (m *Mapping) file() string { return strings.TrimSuffix(m.Path, procfs.DeletedSuffix) }

// A Location is an address that needs a name.
type Location struct {
	Mapping *Mapping
	Address uint64
	// IsCaller says that some stack has it as a frame that made a call.
	IsCaller bool
	// Symbol is set if only lines are wanted: it is the name that a stripped binary has given the function.
	Symbol string
}

// A Report says what was named, and what would help with the rest.
type Report struct {
	Named, Unnamed  int // of the locations that had no name
	MissingBuildIDs []string
	Warnings        []string
}

// A group is the locations of one mapping.
type group struct {
	*Mapping
	binary  *engine.Binary // nil if the mapping identifies none
	indexes []int
	problem string // why its locations get no names
}

// Name passes use the calls in progress at each location that has a name, innermost first. They last until use returns.
func Name(tracer *engine.Tracer, locations []Location, use func(i int, found []symbol.Symbol) error) (Report, error) {
	groups := groupsOf(tracer, locations)
	placed := make([]engine.Location, len(locations))
	if err := place(tracer, groups, locations, placed); err != nil {
		return Report{}, err
	}
	var report Report
	err := tracer.Name(placed, func(i int, found []symbol.Symbol) error {
		if known := locations[i].Symbol; known != "" {
			if len(found) == 0 || found[0].Line == 0 || found[len(found)-1].RawName != known {
				return nil
			}
			return use(i, found)
		}
		// A made-up name would keep the next tool from finding the real one.
		if len(found) == 0 || found[len(found)-1].IsUnnamed || found[len(found)-1].Function == "" {
			report.Unnamed++
			return nil
		}
		report.Named++
		return use(i, found)
	})
	report.addGaps(groups)
	return report, err
}

func groupsOf(tracer *engine.Tracer, locations []Location) (groups []*group) {
	byMapping := map[*Mapping]*group{}
	binaries := map[string]*engine.Binary{}
	for i, l := range locations {
		g := byMapping[l.Mapping]
		if g == nil {
			g = &group{Mapping: l.Mapping}
			g.findBinary(tracer, binaries)
			byMapping[l.Mapping] = g
			groups = append(groups, g)
		}
		g.indexes = append(g.indexes, i)
	}
	return groups
}

// findBinary lets the mappings of one build share a binary, as those of several processes do.
func (g *group) findBinary(tracer *engine.Tracer, known map[string]*engine.Binary) {
	ref := engine.ModuleRef{Path: g.file(), IsProgram: g.IsProgram}
	if g.BuildID != "" {
		id, err := parseID(g.BuildID)
		if err != nil {
			g.problem = fmt.Sprintf("%.140q is not a build ID", g.BuildID)
			return
		}
		ref.BuildID = id
	}
	key := cmp.Or(ref.BuildID, "path "+ref.Path)
	if known[key] == nil {
		known[key] = tracer.Add(ref)
	}
	g.binary = known[key]
}

// parseID also reads a Go build ID in hex, which is how Parca's agent writes it.
func parseID(text string) (string, error) {
	if raw, err := hex.DecodeString(text); err == nil {
		if id, isGo := buildid.FromGo(string(raw)); isGo {
			return id, nil
		}
	}
	return buildid.Parse(text)
}

func (r *Report) addGaps(groups []*group) {
	for _, g := range groups {
		warnings := []string{g.problem}
		if b := g.binary; b != nil {
			if b.Ref.BuildID != "" && (!b.HasSymbols() || g.problem == needsBinary) {
				r.MissingBuildIDs = append(r.MissingBuildIDs, b.Ref.BuildID)
			}
			warnings[0] = cmp.Or(b.Module.Warning, g.problem)
			if b.Symbols != nil {
				r.MissingBuildIDs = append(r.MissingBuildIDs, b.Symbols.Missing...)
				warnings = append(warnings, b.Symbols.Warnings...)
			}
		}
		for _, warning := range warnings {
			if warning != "" {
				text := fmt.Sprintf("%.300s: %s", cmp.Or(g.Path, g.BuildID, "a mapping without a file"), warning)
				r.Warnings = append(r.Warnings, strings.ToValidUTF8(text, "\uFFFD"))
			}
		}
	}
	slices.Sort(r.MissingBuildIDs)
	slices.Sort(r.Warnings)
	r.MissingBuildIDs, r.Warnings = slices.Compact(r.MissingBuildIDs), slices.Compact(r.Warnings)
}
