package flame

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	pprof "github.com/google/pprof/profile"
	"github.com/klauspost/compress/gzip"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/profile/numbering"
)

const (
	maxFrames    = 50_000_000
	maxTextBytes = 4096
	// maxListedBytes bounds the names of all events, functions and threads together.
	maxListedBytes = 64 << 20

	truncatedName = "[truncated]"
)

// data is what view/stacks.js reads. Its numbers are indexes of its lists.
type data struct {
	Events       []event    `json:"events"`
	DefaultEvent int        `json:"defaultEvent"`
	Threads      []thread   `json:"threads"`
	Binaries     []string   `json:"binaries"`
	Files        []string   `json:"files"`
	Functions    []function `json:"functions"`
	Frames       []frame    `json:"frames"`
	Stacks       []stack    `json:"stacks"`
}

type event struct {
	Name string `json:"name"`
	Unit string `json:"unit"`
}

type thread struct {
	Name    string `json:"name"`
	Process string `json:"process"`
}

type function struct {
	Name   string `json:"name"`
	Binary int32  `json:"binary"`
}

type frame struct {
	Function  int32 `json:"fn"`
	File      int32 `json:"file"`
	Line      int64 `json:"line,omitempty"`
	IsInlined bool  `json:"isInlined,omitempty"`
	IsGuessed bool  `json:"isGuessed,omitempty"`
}

// A stack begins with the Shared outermost frames of the one before it, and goes on inward with Frames.
type stack struct {
	Shared int     `json:"shared"`
	Frames []int32 `json:"frames"`
	Thread int32   `json:"thread"`
	Values []int64 `json:"values"`
}

type builder struct {
	threads         numbering.List[thread]
	binaries, files numbering.List[string]
	functions       numbering.List[function]
	frames          numbering.List[frame]
	// These have the frames of each location, outermost first.
	certain, guessed map[*pprof.Location][]int32
	// One long string of a profile can be in any number of its parts.
	texts       map[string]string
	listedBytes int
}

// text is the function of that name, with its results shared.
func (b *builder) text(s string) string {
	s = s[:min(len(s), maxTextBytes+1)]
	shown, ok := b.texts[s]
	if !ok {
		shown = text(s)
		b.texts[s] = shown
	}
	return shown
}

func (b *builder) addFunction(f function) int32 {
	if !b.functions.Has(f) {
		b.listedBytes += len(f.Name)
	}
	return int32(b.functions.IndexOf(f))
}

func (b *builder) addThread(t thread) int32 {
	if !b.threads.Has(t) {
		b.listedBytes += len(t.Name) + len(t.Process)
	}
	return int32(b.threads.IndexOf(t))
}

func dataOf(p *pprof.Profile) (*data, error) {
	if err := check(p); err != nil {
		return nil, err
	}
	// Without a default, pprof's own tools show the last.
	d := &data{DefaultEvent: len(p.SampleType) - 1}
	b := builder{certain: map[*pprof.Location][]int32{}, guessed: map[*pprof.Location][]int32{}, texts: map[string]string{}}
	for i, t := range p.SampleType {
		d.Events = append(d.Events, event{b.text(t.Type), b.text(t.Unit)})
		b.listedBytes += len(d.Events[i].Name) + len(d.Events[i].Unit)
		if t.Type == p.DefaultSampleType {
			d.DefaultEvent = i
		}
	}
	for _, s := range p.Sample {
		if b.listedBytes > maxListedBytes {
			break
		}
		d.Stacks = append(d.Stacks, stack{Frames: b.framesOfSample(s), Thread: b.addThread(b.threadOf(s)), Values: s.Value})
	}
	if b.listedBytes > maxListedBytes {
		return nil, fmt.Errorf("a flame graph can show %d MiB of names, and the profile has more", maxListedBytes>>20)
	}
	shareFrames(d.Stacks)
	d.Threads, d.Binaries, d.Files = b.threads.Values, b.binaries.Values, b.files.Values
	d.Functions, d.Frames = b.functions.Values, b.frames.Values
	return d, nil
}

func check(p *pprof.Profile) error {
	if len(p.SampleType) == 0 {
		return errors.New("the profile has no sample types")
	}
	for i, s := range p.Sample {
		if len(s.Value) != len(p.SampleType) {
			return fmt.Errorf("sample %d has %d values for %d sample types", i, len(s.Value), len(p.SampleType))
		}
	}
	_, err := CountFrames(p)
	return err
}

// CountFrames counts the frames and inlined calls of all stacks, and fails if no browser could hold them.
func CountFrames(p *pprof.Profile) (frames int, err error) {
	for _, s := range p.Sample {
		for _, l := range s.Location {
			frames += max(len(l.Line), 1)
			if frames > maxFrames {
				return 0, fmt.Errorf("a flame graph can show %d frames in all, and the stacks have more", maxFrames)
			}
		}
	}
	return frames, nil
}

func (b *builder) threadOf(s *pprof.Sample) thread {
	label := func(key string) string {
		if values := s.Label[key]; len(values) > 0 {
			return b.text(values[0])
		}
		return ""
	}
	process := label("process")
	if pids := s.NumLabel["pid"]; len(pids) > 0 {
		process = fmt.Sprintf("%s %d", cmp.Or(process, "process"), pids[0])
	}
	return thread{Name: cmp.Or(label("thread"), label("thread.name"), label("thread_name")), Process: process}
}

// framesOfSample lists the outermost first.
func (b *builder) framesOfSample(s *pprof.Sample) []int32 {
	certain := int64(len(s.Location))
	if counts := s.NumLabel["certain_frames"]; len(counts) > 0 {
		certain = counts[0]
	}
	frames := make([]int32, 0, len(s.Location))
	for i, l := range slices.Backward(s.Location) {
		isGuessed := int64(i) >= certain
		known := b.certain
		if isGuessed {
			known = b.guessed
		}
		ofLocation, ok := known[l]
		if !ok {
			ofLocation = b.framesOfLocation(l, isGuessed)
			known[l] = ofLocation
		}
		frames = append(frames, ofLocation...)
	}
	return frames
}

func (b *builder) framesOfLocation(l *pprof.Location, isGuessed bool) (frames []int32) {
	binary := ""
	if l.Mapping != nil && l.Mapping.File != "" {
		binary = b.text(path.Base(l.Mapping.File[max(len(l.Mapping.File)-maxTextBytes, 0):]))
	}
	lines := l.Line
	if len(lines) == 0 {
		lines = []pprof.Line{{}}
	}
	for i, line := range slices.Backward(lines) {
		f := cmp.Or(line.Function, &pprof.Function{})
		name := b.text(cmp.Or(f.Name, f.SystemName))
		if name == "" {
			name = b.text("[" + cmp.Or(strings.Trim(binary, "[]"), "unknown") + "]")
		}
		number := b.frames.IndexOf(frame{
			Function:  b.addFunction(function{name, int32(b.binaries.IndexOf(binary))}),
			File:      int32(b.files.IndexOf(b.text(f.Filename))),
			Line:      line.Line,
			IsInlined: i < len(lines)-1,
			IsGuessed: isGuessed && name != truncatedName,
		})
		frames = append(frames, int32(number))
	}
	return frames
}

// shareFrames sorts whole stacks, and takes from each what it has in common with the one before.
func shareFrames(stacks []stack) {
	slices.SortFunc(stacks, func(a, b stack) int { return slices.Compare(a.Frames, b.Frames) })
	var previous []int32
	for i := range stacks {
		whole := stacks[i].Frames
		shared := 0
		for shared < min(len(whole), len(previous)) && whole[shared] == previous[shared] {
			shared++
		}
		stacks[i].Shared, stacks[i].Frames = shared, whole[shared:]
		previous = whole
	}
}

// text cuts a name short, and spells out characters that would hide or reorder their neighbours.
func text(s string) string {
	if len(s) > maxTextBytes {
		s = s[:maxTextBytes] + "…"
	}
	return api.Printable(strings.ToValidUTF8(s, "\uFFFD"))
}

func (d *data) pack() (string, error) {
	var packed strings.Builder
	encoder := base64.NewEncoder(base64.StdEncoding, &packed)
	compressor, err := gzip.NewWriterLevel(encoder, gzip.BestSpeed)
	if err != nil {
		return "", err
	}
	err = errors.Join(json.NewEncoder(compressor).Encode(d), compressor.Close(), encoder.Close())
	return packed.String(), err
}
