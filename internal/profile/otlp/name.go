package otlp

import (
	"cmp"
	"slices"

	profiles "go.opentelemetry.io/proto/otlp/profiles/v1development"

	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/naming"
	"github.com/unwindd/unwindd/internal/symbol"
)

// Name fills in the lines of the native locations that have no name, and adds to the tables of functions
// and strings. Nothing else changes, so after an error too the request says what it said.
// claim is told of the bytes that the names take.
func Name(tracer *engine.Tracer, req *Request, claim func(bytes int) error) (naming.Report, error) {
	if req.GetDictionary() == nil {
		return naming.Report{}, nil
	}
	d := newDictionary(req.GetDictionary())
	mappings := d.mappingsOfLocations()
	isCaller := d.callers(mappings)
	var unnamed []*profiles.Location
	var wanted []naming.Location
	for i, l := range d.LocationTable {
		if m := mappings[i]; m != nil && m != kernel && m.BuildID != "" && !d.hasName(m, l) {
			unnamed = append(unnamed, l)
			wanted = append(wanted, naming.Location{Mapping: m, Address: l.GetAddress(), IsCaller: isCaller[i]})
		}
	}
	if d.err != nil {
		return naming.Report{}, d.err
	}
	return naming.Name(tracer, wanted, func(i int, found []symbol.Symbol) error {
		unnamed[i].Lines = make([]*profiles.Line, len(found))
		for j, s := range found {
			unnamed[i].Lines[j] = &profiles.Line{FunctionIndex: d.addFunction(s.Function, s.RawName, s.File), Line: int64(s.Line)}
		}
		return claim(len(found) * naming.PartBytes)
	})
}

// kernel is the mapping of every kernel frame. Only the machine that ran them knows where they were.
var kernel = &naming.Mapping{Path: "[kernel]"}

// mappingsOfLocations has nil for a location without a mapping, and for an interpreter's, whose address is not one of code.
func (d *dictionary) mappingsOfLocations() []*naming.Mapping {
	described := make([]*naming.Mapping, len(d.MappingTable))
	for i := 1; i < len(described); i++ {
		m := d.MappingTable[i]
		id := func(key string) string { return d.attribute(m.GetAttributeIndices(), key) }
		buildID := cmp.Or(id(gnuIDKey), goID(id(goIDKey)), id(contentIDKey))
		described[i] = naming.NewMapping(m.GetMemoryStart(), m.GetMemoryLimit(), m.GetFileOffset(), d.text(m.GetFilenameStrindex()), buildID)
	}
	mappings := make([]*naming.Mapping, len(d.LocationTable))
	for i, l := range d.LocationTable {
		switch d.attribute(l.GetAttributeIndices(), frameTypeKey) {
		case "", "native", "go", "rust":
			mappings[i] = entry(d, "mapping_table", described, l.GetMappingIndex())
		case "kernel":
			mappings[i] = kernel
		}
	}
	return mappings
}

// goID returns "" for text that identifies no build, like Bazel's "redacted".
func goID(text string) string {
	id, _ := buildid.FromGo(text)
	return id
}

func (d *dictionary) callers(mappings []*naming.Mapping) []bool {
	isCaller := make([]bool, len(mappings))
	for _, stack := range d.StackTable {
		var callee *naming.Mapping
		for depth, index := range stack.GetLocationIndices() {
			m := entry(d, "location_table", mappings, index)
			if depth > 0 && m != nil && m.Calls(callee) {
				isCaller[index] = true
			}
			callee = m
		}
	}
	return isCaller
}

func (d *dictionary) hasName(m *naming.Mapping, l *profiles.Location) bool {
	return slices.ContainsFunc(l.GetLines(), func(line *profiles.Line) bool {
		f := entry(d, "function_table", d.FunctionTable, line.GetFunctionIndex())
		return !m.IsPlaceholder(cmp.Or(d.text(f.GetNameStrindex()), d.text(f.GetSystemNameStrindex())))
	})
}
