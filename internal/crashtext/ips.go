package crashtext

import (
	"errors"
	"io"
	"iter"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/symbol"
)

// Apple's .ips files are a line of JSON about the incident, and then the report as JSON:
//
//	{"threads":[{"frames":[{"imageIndex":0,"imageOffset":22120}]}],
//	 "lastExceptionBacktrace":[…], "usedImages":[{"uuid":"8ae8bbfe-…","path":"/var/Shop.app/Shop"}]}
//
// A frame is written again with the members that Apple's tools give it, and all else stays byte for byte.

var opensObject = pattern(`^\{~(?:"|$)`)

// An ipsFrame is an object in a list of frames.
type ipsFrame struct {
	ImageIndex  *int    `json:"imageIndex"`
	ImageOffset *uint64 `json:"imageOffset"`
	Symbol      string  `json:"symbol"`
	SourceFile  string  `json:"sourceFile"`

	start, end int // in the whole text
	text       string
	kind       Kind
}

type ipsImage struct {
	UUID string `json:"uuid"`
	Path string `json:"path"`
}

// An ipsReader takes the frames and images out of one JSON object.
type ipsReader struct {
	*parser
	decoder *jsontext.Decoder
	start   int
	frames  []ipsFrame
	images  []ipsImage
}

// readIPS reads the report that starts in a line, if one does.
func (p *parser) readIPS(l line) {
	brace := strings.IndexByte(l.text, '{')
	if l.start < p.jsonEnd || brace < 0 || !opensObject().MatchString(l.text[brace:]) {
		return
	}
	r := ipsReader{parser: p, start: l.start + brace}
	source := &prefixBlanker{rest: p.plain[r.start:], words: len(strings.Fields(l.text[:brace]))}
	r.decoder = jsontext.NewDecoder(source, lenient)
	err := r.readReport()
	p.jsonEnd = r.start + int(r.decoder.InputOffset())
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		p.jsonEnd = r.start + int(syntax.ByteOffset)
	}
	if len(r.images) == 0 { // What follows them may be cut off.
		return
	}
	p.ipsEnd = p.jsonEnd
	for _, frame := range r.frames {
		r.addIPSFrame(frame)
	}
}

var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func (r *ipsReader) readReport() error {
	return r.members(func(name string) error {
		switch name {
		case "threads":
			return r.elements(func(int) error { return r.members(r.readThreadMember) })
		case "lastExceptionBacktrace":
			return r.elements(func(int) error { return r.readFrame(Return) })
		case "usedImages":
			return r.elements(func(int) error {
				var image ipsImage
				if err := json.UnmarshalDecode(r.decoder, &image); err != nil {
					return err
				}
				r.images = append(r.images, image)
				return nil
			})
		}
		return r.decoder.SkipValue()
	})
}

func (r *ipsReader) readThreadMember(name string) error {
	if name != "frames" {
		return r.decoder.SkipValue()
	}
	return r.elements(func(i int) error {
		if i == 0 {
			return r.readFrame(Exact)
		}
		return r.readFrame(Return)
	})
}

func (r *ipsReader) readFrame(kind Kind) error {
	value, err := r.decoder.ReadValue()
	if err != nil {
		return err
	}
	end := r.start + int(r.decoder.InputOffset())
	frame := ipsFrame{start: end - len(value), end: end, text: string(value), kind: kind}
	err = json.Unmarshal(value, &frame, lenient)
	if err == nil && frame.ImageIndex != nil && frame.ImageOffset != nil && frame.SourceFile == "" {
		r.frames = append(r.frames, frame)
	}
	return nil
}

// members calls read for each member of an object, to consume its value. It skips any other value.
func (r *ipsReader) members(read func(name string) error) error {
	return r.inside('{', '}', func() error {
		name, err := r.decoder.ReadToken()
		if err != nil {
			return err
		}
		return read(name.String())
	})
}

// elements is members for a list.
func (r *ipsReader) elements(read func(i int) error) error {
	count := 0
	return r.inside('[', ']', func() error {
		if !r.hasRoom() {
			return r.err
		}
		count++
		return read(count - 1)
	})
}

func (r *ipsReader) inside(opening, closing jsontext.Kind, read func() error) error {
	if r.decoder.PeekKind() != opening {
		return r.decoder.SkipValue()
	}
	_, err := r.decoder.ReadToken()
	for err == nil && r.decoder.PeekKind() != closing {
		err = read()
	}
	if err == nil {
		_, err = r.decoder.ReadToken()
	}
	return err
}

func (r *ipsReader) addIPSFrame(frame ipsFrame) {
	index := *frame.ImageIndex
	if index < 0 || index >= len(r.images) {
		return
	}
	f := &Frame{Binary: appleBinary(r.images[index].UUID, r.images[index].Path), Address: *frame.ImageOffset, IsOffset: true, Kind: frame.kind}
	if f.Binary.BuildID == "" {
		return
	}
	r.Frames = append(r.Frames, f)
	r.edits = append(r.edits, edit{start: frame.start, end: frame.end, between: [3]string{","}, parts: func() iter.Seq[string] {
		if len(f.Calls) == 0 || frame.Symbol != "" && !f.hasLines() {
			return nil
		}
		var members map[string]jsontext.Value
		_ = json.Unmarshal([]byte(frame.text), &members, lenient) // It has been read once.
		return eachCall(f, func(call symbol.Symbol, isInlined bool) string { return ipsObject(members, f, call, isInlined) })
	}})
}

func ipsObject(members map[string]jsontext.Value, f *Frame, call symbol.Symbol, isInlined bool) string {
	object := map[string]any{}
	for name, value := range members {
		object[name] = value
	}
	object["symbol"], object["symbolLocation"] = functionOf(call), f.Distance
	if call.File != "" {
		object["sourceFile"], object["sourceLine"] = diskfile.BaseName(call.File), call.Line
	}
	if isInlined {
		object["inline"] = true
	}
	text, _ := json.Marshal(object, lenient, json.Deterministic(true)) // None of these values can fail.
	return string(text)
}

// A prefixBlanker reads a text with spaces in place of the first words of each line but the first, so that offsets stay.
type prefixBlanker struct {
	rest  string
	words int
	// pending is what is left of the line that is being read: so many spaces, and then so many bytes of rest.
	spaces, pending int
	isStarted       bool
}

func (b *prefixBlanker) Read(into []byte) (int, error) {
	if b.spaces == 0 && b.pending == 0 {
		if b.rest == "" {
			return 0, io.EOF
		}
		b.startLine()
	}
	if b.spaces > 0 {
		n := copy(into, strings.Repeat(" ", min(b.spaces, len(into))))
		b.spaces -= n
		return n, nil
	}
	n := copy(into, b.rest[:b.pending])
	b.rest, b.pending = b.rest[n:], b.pending-n
	return n, nil
}

func (b *prefixBlanker) startLine() {
	l := firstLine(b.rest)
	content := l.text
	for i := 0; b.isStarted && i < b.words && content != ""; i++ {
		content = strings.TrimLeftFunc(content, unicode.IsSpace)
		content = strings.TrimLeftFunc(content, func(r rune) bool { return !unicode.IsSpace(r) })
	}
	content = strings.TrimLeftFunc(content, unicode.IsSpace) // JSON allows no no-break space.
	b.isStarted, b.spaces, b.pending = true, len(l.text)-len(content), len(content)+len(l.end)
	b.rest = b.rest[b.spaces:]
}
