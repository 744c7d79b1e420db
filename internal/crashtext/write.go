package crashtext

import (
	"bufio"
	"cmp"
	"io"
	"iter"
	"strconv"

	"github.com/unwindd/unwindd/internal/symbol"
)

// An edit replaces a span of the text without colour codes.
type edit struct {
	start, end int
	// parts returns nil if the span stays as it is. It is called once, in the order of the text.
	parts func() iter.Seq[string]
	// between goes between two parts.
	between [3]string
}

// editLine replaces a span of a line. The line is repeated for each part, with its prefix and whatever follows.
func (p *parser) editLine(l line, start, end int, parts func() iter.Seq[string]) {
	p.edits = append(p.edits, edit{l.start + start, l.start + end, parts, [3]string{l.text[end:], p.newline, l.text[:start]}})
}

// eachCall yields a part for each of a frame's calls.
func eachCall(f *Frame, format func(call symbol.Symbol, isInlined bool) string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i, call := range f.Calls {
			if !yield(format(call, i < len(f.Calls)-1)) {
				return
			}
		}
	}
}

var annotated = pattern(`^ in\b`)

// annotate adds a frame whose names go after it, for the reports that have no form of their own
// for lines. printed is the function that the report gives, if any.
func (p *parser) annotate(l line, at int, f *Frame, printed string) {
	if annotated().MatchString(l.text[at:]) {
		return
	}
	p.addFrame(f)
	p.editLine(l, at, at, func() iter.Seq[string] {
		if len(f.Calls) == 0 || !f.hasLines() && f.Calls[0].Function == printed {
			return nil
		}
		return eachCall(f, annotation)
	})
}

// annotation is " in leaf at /src/f.c:3 (inlined)".
func annotation(call symbol.Symbol, isInlined bool) string {
	text := " in " + functionOf(call)
	if call.File != "" {
		text += " at " + withLine(call.File, call.Line)
	}
	if isInlined {
		text += " (inlined)"
	}
	return text
}

func functionOf(call symbol.Symbol) string { return cmp.Or(call.Function, "??") }

func withLine(file string, line uint32) string {
	if line == 0 {
		return file
	}
	return file + ":" + strconv.FormatUint(uint64(line), 10)
}

// Write writes the text with the names that its frames have been given. It can be called once.
func (r *Report) Write(w io.Writer) error {
	out := bufio.NewWriter(w)
	source := colouredText{rest: r.text, hasColour: len(r.plain) < len(r.text)}
	done := 0
	for _, e := range r.edits {
		parts := e.parts()
		if parts == nil {
			continue
		}
		source.advance(out, e.start-done, true)
		source.advance(out, e.end-e.start, false)
		done = e.end
		between := []string{}
		for part := range parts {
			for _, text := range between {
				_, _ = out.WriteString(text) // A bufio.Writer repeats its first error.
			}
			if _, err := out.WriteString(part); err != nil {
				return err
			}
			between = e.between[:]
		}
	}
	_, _ = out.WriteString(source.rest)
	return out.Flush()
}

// A colouredText is read by counts of bytes that leave out its colour codes.
type colouredText struct {
	rest      string
	hasColour bool
	// The next code starts and ends this far into rest. Both are 0 until it is looked for.
	codeStart, codeEnd int
}

// advance passes so many bytes, and writes them if they are kept. It writes the codes
// among them in any case, so that a colour that was turned on is turned off again.
func (t *colouredText) advance(out *bufio.Writer, count int, isKept bool) {
	for count > 0 {
		if t.hasColour && t.codeEnd == 0 {
			t.findCode()
		}
		length := count
		if t.hasColour {
			length = min(count, t.codeStart)
			t.codeStart, t.codeEnd = t.codeStart-length, t.codeEnd-length
		}
		if isKept {
			_, _ = out.WriteString(t.rest[:length]) // Flush has the error.
		}
		t.rest, count = t.rest[length:], count-length
		if count > 0 {
			_, _ = out.WriteString(t.rest[:t.codeEnd])
			t.rest, t.codeEnd = t.rest[t.codeEnd:], 0
		}
	}
}

func (t *colouredText) findCode() {
	span := colourCode.FindStringIndex(t.rest)
	t.hasColour = span != nil
	if t.hasColour {
		t.codeStart, t.codeEnd = span[0], span[1]
	}
}
