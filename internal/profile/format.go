package profile

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/internal/profile/flame"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// Format is a kind of output.
type Format string

// The formats.
const (
	Pprof   Format = "pprof"
	HTML    Format = "html"
	Firefox Format = "firefox"
	Folded  Format = "folded"
	PCs     Format = "pcs"
)

// Formats lists them for people.
const Formats = "pprof, html, firefox, folded or pcs"

var extensions = map[Format]string{Pprof: ".pb.gz", HTML: ".html", Firefox: ".json", Folded: ".folded", PCs: ".pcs"}

// Check returns an error unless f is one of the formats.
func (f Format) Check() error {
	if f.Extension() == "" {
		return fmt.Errorf("unknown format %q: use %s", f, Formats)
	}
	return nil
}

// Extension returns the usual end of a file's name.
func (f Format) Extension() string { return extensions[f] }

// IsText reports whether the format is lines that a terminal can show.
func (f Format) IsText() bool { return f == Folded || f == PCs }

// output is one Format.
type output interface {
	add(*stack)
	finish(context.Context, *perfdata.Info) error
}

// newOutput also returns the output's tally, if it has one.
func newOutput(format Format, bs *binaries, w *bufio.Writer) (output, *tally) {
	if format == PCs {
		return pcsOutput{w}, nil
	}
	t := newTally(bs, format != Folded)
	switch format {
	case Folded:
		return foldedOutput{t, w}, t
	case HTML:
		return htmlOutput{t, w}, t
	case Firefox:
		t.keepsTimeline = true
		return firefoxOutput{t, w}, t
	}
	return pprofOutput{t, w}, t
}

// htmlOutput shows the profile as any other pprof is shown.
type htmlOutput struct {
	*tally
	w io.Writer
}

func (o htmlOutput) finish(ctx context.Context, info *perfdata.Info) error {
	encoded, err := o.encodePprof(ctx, info)
	if err != nil {
		return err
	}
	p, err := pprof.Parse(bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	return flame.WriteHTML(o.w, p, o.title())
}

// title names a profile after the process with the most samples.
func (t *tally) title() string {
	title, samples := "", map[string]uint64{}
	for _, c := range t.counts {
		samples[c.process] += c.samples
		if samples[c.process] > samples[title] {
			title = c.process
		}
	}
	if title == "" {
		return "Profile"
	}
	return validText(title)
}
