package crashtext

import (
	"iter"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// colourCode is a terminal's control sequence (ECMA-48, 5.4), or the choice of a character set that "tput sgr0" adds.
var colourCode = regexp.MustCompile(`\x1b(?:\[[0-?]*[ -/]*[@-~]|\(B)`)

// WithoutColour removes the codes by which a log sets a terminal's colours.
func WithoutColour(text string) string {
	if !strings.Contains(text, "\x1b") {
		return text
	}
	return colourCode.ReplaceAllLiteralString(text, "")
}

// A line is one of a text's, without its end.
type line struct {
	text  string
	start int    // in the whole text
	end   string // "\n", "\r\n", "\r", or nothing
}

func linesOf(text string) iter.Seq[line] {
	return func(yield func(line) bool) {
		for start := 0; start < len(text); {
			l := firstLine(text[start:])
			l.start = start
			if !yield(l) {
				return
			}
			start += len(l.text) + len(l.end)
		}
	}
}

func firstLine(text string) line {
	length := strings.IndexAny(text, "\r\n")
	switch {
	case length < 0:
		return line{text: text}
	case strings.HasPrefix(text[length:], "\r\n"):
		return line{text: text[:length], end: "\r\n"}
	}
	return line{text: text[:length], end: text[length : length+1]}
}

// maxLineBytes bounds the lines that patterns are tried on. No tool prints a longer frame.
const maxLineBytes = 64 << 10

// blank includes the no-break space that web pages and mail put in.
const blank = `[ \t\x{a0}]`

// pattern compiles a regular expression that ignores letter case, and in which
// a space stands for any run of blanks, "~" for any such run or none, and HEX for a number's digits.
// It is compiled on first use, so that other commands start sooner.
func pattern(expression string) func() *regexp.Regexp {
	expand := strings.NewReplacer(" ", `(?:`+blank+`+)`, "~", blank+"*", "HEX", `[[:xdigit:]]{1,16}`)
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("(?i)" + expand.Replace(expression)) })
}

// A match is where a pattern and its named groups lie in a line.
type match struct {
	pattern *regexp.Regexp
	text    string
	spans   []int
}

// find returns nil if the pattern is not in the text.
func find(compiled func() *regexp.Regexp, text string) *match {
	pattern := compiled()
	spans := pattern.FindStringSubmatchIndex(text)
	if spans == nil {
		return nil
	}
	return &match{pattern, text, spans}
}

// span returns -1 twice for a group that took no part.
func (m *match) span(group string) (start, end int) {
	i := m.pattern.SubexpIndex(group)
	return m.spans[2*i], m.spans[2*i+1]
}

func (m *match) has(group string) bool {
	start, _ := m.span(group)
	return start >= 0
}

func (m *match) get(group string) string {
	start, end := m.span(group)
	if start < 0 {
		return ""
	}
	return m.text[start:end]
}

// hex returns 0 for a group that took no part.
func (m *match) hex(group string) uint64 {
	value, _ := strconv.ParseUint(m.get(group), 16, 64) // HEX matches nothing else that fails.
	return value
}

// parseHex reads up to 64 bits, with or without "0x".
func parseHex(word string) (value uint64, ok bool) {
	if hasHexPrefix(word) {
		word = word[2:]
	}
	value, err := strconv.ParseUint(word, 16, 64)
	return value, err == nil
}

func hasHexPrefix(word string) bool {
	return strings.HasPrefix(word, "0x") || strings.HasPrefix(word, "0X")
}
