package otlp

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	pprof "github.com/google/pprof/profile"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	profiles "go.opentelemetry.io/proto/otlp/profiles/v1development"
	resource "go.opentelemetry.io/proto/otlp/resource/v1"

	"github.com/unwindd/unwindd/internal/profile/naming"
)

// These give the recorder's labels their names in OpenTelemetry's semantic conventions. Other labels keep theirs.
var (
	resourceKeys = map[string]string{"host": "host.name", "container": "container.id", "process": "process.executable.name", "pid": "process.pid"}
	sampleKeys   = map[string]string{"thread": "thread.name", "tid": "thread.id"}
)

// A label's value is a string or an int64.
type label struct {
	key   string
	value any
}

func (l label) anyValue() *common.AnyValue {
	if number, ok := l.value.(int64); ok {
		return &common.AnyValue{Value: &common.AnyValue_IntValue{IntValue: number}}
	}
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: l.value.(string)}}
}

type converter struct {
	*dictionary
	from       *pprof.Profile
	locations  map[*pprof.Location]int32
	attributes map[label]int32
	stacks     map[string]int32
}

// FromPprof converts a recording. Each process is a resource, with a profile for each type of value, and with the extra attributes.
func FromPprof(p *pprof.Profile, extra map[string]string) *Request {
	c := &converter{from: p, locations: map[*pprof.Location]int32{}, attributes: map[label]int32{}, stacks: map[string]int32{"": 0}}
	c.dictionary = newDictionary(&profiles.ProfilesDictionary{
		MappingTable: []*profiles.Mapping{{}}, LocationTable: []*profiles.Location{{}}, StackTable: []*profiles.Stack{{}},
		AttributeTable: []*profiles.KeyValueAndUnit{{}}, LinkTable: []*profiles.Link{{TraceId: make([]byte, 16), SpanId: make([]byte, 8)}},
	})
	c.addLocations()
	req := &Request{Dictionary: c.ProfilesDictionary}
	byProcess := map[string]*profiles.ResourceProfiles{}
	for _, s := range p.Sample {
		ofProcess, ofSample := c.splitLabels(s)
		key := fmt.Sprintf("%#v", ofProcess)
		if byProcess[key] == nil {
			byProcess[key] = c.newResource(ofProcess, extra)
			req.ResourceProfiles = append(req.ResourceProfiles, byProcess[key])
		}
		stack := c.addStack(s.Location)
		for i, to := range byProcess[key].ScopeProfiles[0].Profiles {
			if s.Value[i] != 0 {
				to.Samples = append(to.Samples, &profiles.Sample{StackIndex: stack, AttributeIndices: ofSample, Values: s.Value[i : i+1]})
			}
		}
	}
	return req
}

func (c *converter) addLocations() {
	described := naming.MappingsOf(c.from)
	indexes := map[*pprof.Mapping]int32{}
	for _, m := range c.from.Mapping {
		to := &profiles.Mapping{MemoryStart: m.Start, MemoryLimit: m.Limit, FileOffset: m.Offset, FilenameStrindex: c.addString(m.File)}
		if m.BuildID != "" {
			to.AttributeIndices = append(to.AttributeIndices, c.addAttribute(label{gnuIDKey, m.BuildID}))
		}
		const contentDigits = 32 // A file without a build ID goes by this hash, and pprof does not say which kind it has.
		if len(m.BuildID) == contentDigits {
			to.AttributeIndices = append(to.AttributeIndices, c.addAttribute(label{contentIDKey, m.BuildID}))
		}
		indexes[m], c.MappingTable = int32(len(c.MappingTable)), append(c.MappingTable, to)
	}
	for _, l := range c.from.Location {
		to := &profiles.Location{MappingIndex: indexes[l.Mapping], Address: l.Address}
		m := described[l.Mapping]
		hasID := m != nil && m.BuildID != ""
		if m != nil && m.IsKernel() {
			to.AttributeIndices = []int32{c.addAttribute(label{frameTypeKey, "kernel"})}
		} else if hasID {
			to.AttributeIndices = []int32{c.addAttribute(label{frameTypeKey, "native"})}
		}
		// Servers name only the locations that have no lines.
		if !hasID || m.HasName(l) {
			for _, line := range l.Line {
				f := line.Function
				to.Lines = append(to.Lines, &profiles.Line{FunctionIndex: c.addFunction(f.Name, f.SystemName, f.Filename), Line: line.Line})
			}
		}
		c.locations[l], c.LocationTable = int32(len(c.LocationTable)), append(c.LocationTable, to)
	}
}

// splitLabels takes the first value of each label, since an attribute's key must be unique.
func (c *converter) splitLabels(s *pprof.Sample) (ofProcess []label, ofSample []int32) {
	values := map[string]any{}
	for key, numbers := range s.NumLabel {
		values[key] = numbers[0]
	}
	for key, texts := range s.Label {
		values[key] = texts[0]
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if name := resourceKeys[key]; name != "" {
			ofProcess = append(ofProcess, label{name, values[key]})
		} else {
			ofSample = append(ofSample, c.addAttribute(label{cmp.Or(sampleKeys[key], key), values[key]}))
		}
	}
	return ofProcess, ofSample
}

func (c *converter) newResource(labels []label, extra map[string]string) *profiles.ResourceProfiles {
	labels = slices.DeleteFunc(labels, func(l label) bool { return extra[l.key] != "" })
	for _, key := range slices.Sorted(maps.Keys(extra)) {
		labels = append(labels, label{key, extra[key]})
	}
	process := new(resource.Resource)
	for _, l := range labels {
		process.Attributes = append(process.Attributes, &common.KeyValue{Key: l.key, Value: l.anyValue()})
	}
	scope := &profiles.ScopeProfiles{Scope: &common.InstrumentationScope{Name: "unwindd"}}
	for _, kind := range c.from.SampleType {
		to := &profiles.Profile{
			SampleType: c.valueType(kind), PeriodType: c.valueType(c.from.PeriodType), Period: c.from.Period,
			TimeUnixNano: uint64(c.from.TimeNanos), DurationNano: uint64(c.from.DurationNanos), ProfileId: make([]byte, 16),
		}
		_, _ = rand.Read(to.ProfileId) // It never fails. The ID lets a server notice a second delivery.
		scope.Profiles = append(scope.Profiles, to)
	}
	return &profiles.ResourceProfiles{Resource: process, ScopeProfiles: []*profiles.ScopeProfiles{scope}}
}

func (c *converter) valueType(t *pprof.ValueType) *profiles.ValueType {
	if t == nil {
		return nil
	}
	return &profiles.ValueType{TypeStrindex: c.addString(t.Type), UnitStrindex: c.addString(t.Unit)}
}

func (c *converter) addAttribute(l label) int32 {
	if c.attributes[l] == 0 {
		c.attributes[l] = int32(len(c.AttributeTable))
		c.AttributeTable = append(c.AttributeTable, &profiles.KeyValueAndUnit{KeyStrindex: c.addString(l.key), Value: l.anyValue()})
	}
	return c.attributes[l]
}

func (c *converter) addStack(frames []*pprof.Location) int32 {
	stack := &profiles.Stack{LocationIndices: make([]int32, len(frames))}
	var key []byte
	for i, l := range frames {
		stack.LocationIndices[i] = c.locations[l]
		key = binary.AppendUvarint(key, uint64(c.locations[l]))
	}
	index, isKnown := c.stacks[string(key)]
	if !isKnown {
		index = int32(len(c.StackTable))
		c.stacks[string(key)], c.StackTable = index, append(c.StackTable, stack)
	}
	return index
}
