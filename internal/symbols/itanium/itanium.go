// Package itanium demangles the usual C++ names quickly, and declines the rest.
//
// github.com/ianlancetaylor/demangle reads every name, but builds a tree and copies it at
// each substitution, which is a third of the work of indexing a large C++ program. This
// reader joins text as it goes. What it accepts, it must spell as that library does.
// The grammar is in the Itanium C++ ABI, 5.1.
package itanium

import (
	"regexp"
	"strings"
	"sync"
	"unsafe"
)

// Substitutions can double the text and the work with each few bytes.
const (
	maxLength = 16 << 10
	maxJoined = 256 << 10
	maxSteps  = 4096
)

// reader remembers that it has declined, and then has nothing left to read.
type reader struct {
	rest        string
	hasDeclined bool
	steps       int
	joined      []byte // holds the texts

	substitutions []substitution
	// isRereading says that the substitutions of what is being read are known.
	isRereading bool
	// arguments are those of the function whose type is being read.
	arguments  []part
	inLambda   bool
	parameters int // counts the uses of template parameters
	// In an expansion, pack is the index of the argument that is expanded, and element that of its current element.
	element, pack int
}

// none is the element outside an expansion, and the pack before one has been met.
const none = -1

// A part is a name, a type or a template argument.
type part struct {
	// A pointer's star goes between the two, as in "void (*" and ")(int)".
	left, right string
	kind        kind
	// last is the last identifier of a name, which its constructors share.
	last     string
	elements []part // of a pack
}

type kind uint8

const (
	plain kind = iota
	builtin
	constant
	lvalueReference
	rvalueReference
	function
	array
	pack
	// unusual takes no further qualifier or declarator here.
	unusual
)

// A substitution is a part that a later one may refer to.
type substitution struct {
	part
	// mangled is set if it has template parameters, whose meaning depends on where it is used.
	mangled  string
	isPrefix bool
}

var readers = sync.Pool{New: func() any { return new(reader) }}

var cloneSuffix = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\.[a-z0-9_]+(\.[0-9]+)*`) })

// Demangle is false for a name that is unusual, long or malformed.
func Demangle(name string) (string, bool) {
	rest, isMangled := strings.CutPrefix(name, "_Z")
	if !isMangled {
		return "", false
	}
	r, _ := readers.Get().(*reader)
	defer r.release()
	r.rest, r.element = rest, none
	text := r.encoding(true)
	for r.rest != "" {
		suffix := cloneSuffix().FindString(r.rest)
		if suffix == "" {
			return "", false
		}
		r.rest = r.rest[len(suffix):]
		text = r.join(text, " [clone ", suffix, "]")
	}
	if r.hasDeclined {
		return "", false
	}
	return strings.Clone(text), true
}

// release keeps no pointer into the name, whose memory may be unmapped.
func (r *reader) release() {
	clear(r.substitutions)
	*r = reader{joined: r.joined[:0], substitutions: r.substitutions[:0]}
	readers.Put(r)
}

func (r *reader) decline() part {
	r.rest, r.hasDeclined = "", true
	return part{}
}

// step bounds the work, and with it the depth of calls. It is false once the reader has declined.
func (r *reader) step() bool {
	r.steps++
	if r.steps > maxSteps || r.hasDeclined {
		r.decline()
	}
	return !r.hasDeclined
}

// peek returns 0 at the end.
func (r *reader) peek() byte {
	if r.rest == "" {
		return 0
	}
	return r.rest[0]
}

func (r *reader) take(prefix string) (found bool) {
	r.rest, found = strings.CutPrefix(r.rest, prefix)
	return found
}

func (r *reader) expect(prefix string) {
	if !r.take(prefix) {
		r.decline()
	}
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func (r *reader) digits() string {
	n := 0
	for n < len(r.rest) && isDigit(r.rest[n]) {
		n++
	}
	digits := r.rest[:n]
	r.rest = r.rest[n:]
	return digits
}

// index reads "_" as 0, "0_" as 1, and so on.
func (r *reader) index(base int) int {
	if r.take("_") {
		return 0
	}
	n := 0
	for !r.take("_") {
		digit := strings.IndexByte("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[:base], r.peek())
		if digit < 0 || n > maxLength {
			r.decline()
			return 0
		}
		n, r.rest = n*base+digit, r.rest[1:]
	}
	return n + 1
}

// join returns a text that lasts until the next name.
func (r *reader) join(texts ...string) string {
	start := len(r.joined)
	for _, text := range texts {
		if len(r.joined)-start+len(text) >= maxLength || len(r.joined) > maxJoined {
			return r.decline().left
		}
		r.joined = append(r.joined, text...)
	}
	return unsafe.String(unsafe.SliceData(r.joined[start:]), len(r.joined)-start) //nolint:gosec // bytes are only ever added
}

// A mark is where a part starts.
type mark struct {
	rest       string
	parameters int
}

func (r *reader) mark() mark { return mark{r.rest, r.parameters} }

// remember makes a substitution of the part that has just been read.
func (r *reader) remember(p part, start mark, isPrefix bool) {
	if r.isRereading {
		return
	}
	s := substitution{part: p, isPrefix: isPrefix}
	if r.parameters != start.parameters {
		s.mangled = start.rest[:len(start.rest)-len(r.rest)]
	}
	r.substitutions = append(r.substitutions, s)
}

// substitution reads what follows an "S", other than "t".
func (r *reader) substitution() part {
	if c := r.peek(); c >= 'a' {
		p, isKnown := abbreviations[c]
		r.rest = r.rest[1:]
		// Before a constructor, the library spells out the template arguments that these stand for.
		if next := r.peek(); !isKnown || next == 'B' || p.last == "" && (next == 'C' || next == 'D') {
			return r.decline()
		}
		return p
	}
	i := r.index(36)
	if i >= len(r.substitutions) {
		return r.decline()
	}
	s := &r.substitutions[i]
	if s.mangled == "" {
		return s.part
	}
	return r.reread(s.mangled, s.isPrefix)
}

func (r *reader) reread(mangled string, isPrefix bool) (p part) {
	rest, wasRereading := r.rest, r.isRereading
	r.rest, r.isRereading = mangled, true
	if isPrefix {
		p = r.prefix().part
	} else {
		p = r.typeOrPack()
	}
	if r.hasDeclined || r.rest != "" {
		return r.decline()
	}
	r.rest, r.isRereading = rest, wasRereading
	return p
}

var abbreviations = map[byte]part{
	'a': {left: "std::allocator", last: "allocator"},
	'b': {left: "std::basic_string", last: "basic_string"},
	's': {left: "std::string"}, 'i': {left: "std::istream"}, 'o': {left: "std::ostream"}, 'd': {left: "std::iostream"},
}
