package profile

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// firefoxOutput writes the Firefox Profiler's processed format, with a track for each thread and event.
// The profiler upgrades a file from the version that it states.
type firefoxOutput struct {
	*tally
	w io.Writer
}

const processedVersion, geckoVersion = 47, 27

type jsonObject = map[string]any

// The categories colour the timeline.
const (
	categoryOther = iota // The profiler needs one that is grey.
	categoryUser
	categoryKernel
	categoryJIT
	categoryGuessed
)

func firefoxCategories() (categories []jsonObject) {
	for _, c := range [][2]string{
		categoryOther: {"Other", "grey"}, categoryUser: {"User", "yellow"}, categoryKernel: {"Kernel", "orange"},
		categoryJIT: {"JIT", "green"}, categoryGuessed: {"Guessed", "red"},
	} {
		categories = append(categories, jsonObject{"name": c[0], "color": c[1], "subcategories": []string{"Other"}})
	}
	return categories
}

type trackKey struct {
	pid, tid uint32
	event    uint16
}

func (o firefoxOutput) finish(_ context.Context, info *perfdata.Info) error {
	if err := o.name(info); err != nil {
		return err
	}
	slices.SortStableFunc(o.timeline, func(a, b timedWeight) int { return cmp.Compare(a.time, b.time) })
	means := o.meanWeights()
	byKey := map[trackKey]*firefoxTrack{}
	var tracks []*firefoxTrack
	for _, w := range o.timeline {
		if w.weight == 0 {
			continue
		}
		key := trackKey{w.count.pid, w.tid, w.event}
		if byKey[key] == nil {
			byKey[key] = newFirefoxTrack(o.tally, key)
			tracks = append(tracks, byKey[key])
		}
		byKey[key].addSample(w.count, milliseconds(float64(w.time-min(o.firstTime, w.time))), float64(w.weight)/means[w.event])
	}
	events := o.events(info)
	threads := []jsonObject{}
	for _, track := range tracks {
		thread := track.object()
		if len(events) > 1 {
			name := info.Events[track.event].Name
			thread["name"], thread["tid"] = fmt.Sprintf("%s (%s)", thread["name"], name), fmt.Sprint(track.tid, " ", name)
		}
		if info.Events[track.event].IsClock {
			thread["samples"].(jsonObject)["threadCPUDelta"] = track.microseconds(means[track.event])
		}
		threads = append(threads, thread)
	}
	return json.NewEncoder(o.w).Encode(jsonObject{"meta": o.meta(events[0], means), "libs": []any{}, "pages": []any{}, "threads": threads})
}

func milliseconds(nanoseconds float64) float64 { return nanoseconds / float64(time.Millisecond) }

// meanWeights has one for each event. The profiler counts samples, so a sample of that weight counts as 1.
func (o firefoxOutput) meanWeights() []float64 {
	means, counts := make([]float64, len(o.isCounted)), make([]float64, len(o.isCounted))
	for _, w := range o.timeline {
		means[w.event] += float64(w.weight)
		counts[w.event] += float64(min(w.weight, 1))
	}
	for i := range means {
		means[i] /= max(counts[i], 1)
	}
	return means
}

func (o firefoxOutput) meta(first *perfdata.Event, means []float64) jsonObject {
	interval := 1.0 // Only a clock has one of its own.
	if first.IsClock && first.Index < len(means) && means[first.Index] > 0 {
		interval = milliseconds(means[first.Index])
	}
	start := o.start
	if start.IsZero() {
		start = time.Unix(0, 0)
	}
	return jsonObject{
		"version": geckoVersion, "preprocessedProfileVersion": processedVersion, "product": o.title(), "importedFrom": "unwindd",
		"interval": interval, "startTime": start.UnixMilli(), "processType": 0, "stackwalk": 1, "categories": firefoxCategories(), "markerSchema": []any{},
		"sampleUnits":  jsonObject{"time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs"},
		"symbolicated": true, "symbolicationNotSupported": true, "usesOnlyOneStackType": true, "sourceCodeIsNotOnSearchfox": true,
	}
}
