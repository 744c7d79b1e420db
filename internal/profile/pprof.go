package profile

import (
	"cmp"
	"context"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// pprofOutput has a value for the number of samples, and one for each event.
type pprofOutput struct {
	*tally
	w io.Writer
}

func (o pprofOutput) finish(ctx context.Context, info *perfdata.Info) error {
	encoded, err := o.encodePprof(ctx, info)
	if err != nil {
		return err
	}
	compressed, err := gzip.NewWriterLevel(o.w, gzip.BestSpeed)
	if err != nil {
		return err
	}
	_, err = compressed.Write(encoded)
	return cmp.Or(err, compressed.Close())
}

// pprofEncoder writes the messages itself. Building them for pprof's own package takes longer than the walks do.
type pprofEncoder struct {
	*tally
	out         message
	textIndexes map[string]uint64
}

func (t *tally) encodePprof(ctx context.Context, info *perfdata.Info) ([]byte, error) {
	if err := t.name(info); err != nil {
		return nil, err
	}
	e := &pprofEncoder{tally: t, textIndexes: map[string]uint64{}}
	const perSample, perLocation = 128, 128 // about, in bytes
	e.out = make(message, 0, perSample*len(t.counts)+perLocation*len(t.locations))
	e.text("")
	events := t.events(info)
	e.addHeader(events)
	mappings, err := t.pprofMappings(ctx)
	if err != nil {
		return nil, err
	}
	e.addMappings(mappings)
	e.addLocations(mappings)
	e.addSamples(info, events)
	return e.out, nil
}

// text returns an index in the table of strings. A new string is written at once, so no other field of out may be under way.
func (e *pprofEncoder) text(s string) uint64 {
	index, isListed := e.textIndexes[s]
	if !isListed {
		index = uint64(len(e.textIndexes))
		e.textIndexes[s] = index
		e.out.addString(profileString, validText(s))
	}
	return index
}

func (e *pprofEncoder) valueType(name, unit string) (m message) {
	m.addNumber(valueTypeType, e.text(name))
	m.addNumber(valueTypeUnit, e.text(unit))
	return m
}

func (e *pprofEncoder) eventType(event *perfdata.Event) message {
	if event.IsClock {
		return e.valueType(event.Name, "nanoseconds")
	}
	return e.valueType(event.Name, "count")
}

func (e *pprofEncoder) addHeader(events []*perfdata.Event) {
	e.out.addMessage(profileSampleType, e.valueType("samples", "count"))
	for _, event := range events {
		e.out.addMessage(profileSampleType, e.eventType(event))
	}
	e.out.addMessage(profilePeriodType, e.eventType(events[0]))
	e.out.addNumber(profileDefaultSampleType, e.text(events[0].Name))
	e.out.addNumber(profilePeriod, events[0].Period())
	e.out.addNumber(profileDuration, e.lastTime-e.firstTime)
	if !e.start.IsZero() {
		e.out.addNumber(profileTime, uint64(e.start.UnixNano()))
	}
}

func (e *pprofEncoder) addLocations(mappings pprofMappings) {
	functionIDs := map[*function]uint64{}
	var m, line message
	for i := range e.locations {
		l := &e.locations[i]
		m = m[:0]
		m.addNumber(locationID, uint64(i+1))
		in, address := mappings.find(l)
		if in != nil {
			m.addNumber(locationMapping, in.id)
		}
		m.addNumber(locationAddress, address)
		for _, c := range l.calls {
			if functionIDs[c.function] == 0 {
				functionIDs[c.function] = uint64(len(functionIDs) + 1)
				e.addFunction(functionIDs[c.function], c.function)
			}
			line = line[:0]
			line.addNumber(lineFunction, functionIDs[c.function])
			line.addNumber(lineLine, uint64(c.line))
			m.addMessage(locationLine, line)
		}
		e.out.addMessage(profileLocation, m)
	}
}

func (e *pprofEncoder) addFunction(id uint64, f *function) {
	var m message
	m.addNumber(functionID, id)
	m.addNumber(functionName, e.text(f.name))
	m.addNumber(functionSystemName, e.text(f.symbol))
	m.addNumber(functionFile, e.text(f.file))
	e.out.addMessage(profileFunction, m)
}

func (e *pprofEncoder) addSamples(info *perfdata.Info, events []*perfdata.Event) {
	labels := map[*group]message{}
	var m, values message
	for _, c := range e.counts {
		if labels[c.group] == nil {
			labels[c.group] = e.labelsOf(c.group, info)
		}
		values = values[:0]
		values.addPacked(c.samples)
		for _, event := range events {
			values.addPacked(c.weight(event))
		}
		m = append(m[:0], labels[c.group]...)
		m.addString(sampleLocations, c.stack)
		m.addMessage(sampleValues, values)
		e.out.addMessage(profileSample, m)
	}
}

// labelsOf returns those fields of a sample.
func (e *pprofEncoder) labelsOf(g *group, info *perfdata.Info) (fields message) {
	addText := func(key, value string) {
		if value == "" {
			return
		}
		var label message
		label.addNumber(labelKey, e.text(key))
		label.addNumber(labelText, e.text(value))
		fields.addMessage(sampleLabel, label)
	}
	addNumber := func(key string, value uint64) {
		var label message
		label.addNumber(labelKey, e.text(key))
		label.addNumber(labelNumber, value)
		fields.addMessage(sampleLabel, label)
	}
	addText("host", info.Host)
	addText("container", g.container)
	addText("process", g.process)
	addText("thread", g.thread)
	addNumber("pid", uint64(g.pid))
	if g.certainFrames > 0 {
		addText("uncertain", "true")
		addNumber("certain_frames", uint64(g.certainFrames))
	}
	return fields
}

// validText is for readers that hold protobuf's strings to UTF-8. The kernel cuts thread names at any byte.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
