// Package symfile reads the lines of a Breakpad symbol file. Each is a record
// of fields between spaces, with numbers in bare hex:
//
//	MODULE Linux x86_64 6D1C…0 libpush.so
//	INFO CODE_ID 3F2A…
//	FUNC 1000 b 0 push
//	STACK CFI INIT 1000 b .cfa: $rsp 8 + .ra: .cfa -8 + ^
package symfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/unwindd/unwindd/internal/cursor"
)

const (
	maxLine    = 16 << 20 // the names of C++ templates reach megabytes
	bufferSize = 64 << 10
)

// systemAndMachine tells a symbol file from Fortran source, whose MODULE has one name.
var systemAndMachine = regexp.MustCompile(`^\w+\s+\w`)

// Is reports whether a file that starts with head is a symbol file.
func Is(head []byte) bool {
	s := NewScanner(bytes.NewReader(head))
	return s.Scan() && s.Take("MODULE") && systemAndMachine.Match(s.Rest())
}

// Scanner reads records, and the fields of the current one. Like a cursor, it
// remembers a record's first fault.
type Scanner struct {
	// SkipsSteps has Scan pass over the STACK CFI records that follow an INIT, which are most of many files.
	SkipsSteps bool

	r      io.Reader
	err    error // of r, or of a line that is too long
	buffer []byte
	next   int // where the next line starts in buffer

	line  int
	rest  []byte
	fault error
}

// NewScanner starts before the first record.
func NewScanner(r io.Reader) *Scanner {
	return &Scanner{r: asUTF8(r), buffer: make([]byte, 0, bufferSize)}
}

// asUTF8 goes by the byte order mark, since PowerShell saves a tool's output as UTF-16.
func asUTF8(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	if first, _ := buffered.Peek(1); len(first) == 1 && first[0] < utf8.RuneSelf { // A failure comes again in the next read.
		return buffered
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}

// Scan moves to the next line that is not blank.
func (s *Scanner) Scan() bool {
	for {
		line := s.buffer[s.next:]
		if end := bytes.IndexByte(line, '\n'); end >= 0 {
			line = line[:end+1]
		} else {
			line = s.finishLine()
		}
		if len(line) == 0 {
			return false
		}
		s.next += len(line)
		s.line++
		if s.SkipsSteps && isStep(line) {
			continue
		}
		s.rest, s.fault = bytes.TrimSpace(line), nil
		if len(s.rest) > 0 {
			return true
		}
	}
}

func isStep(line []byte) bool {
	const start = "STACK CFI "
	return len(line) > len(start) && string(line[:len(start)]) == start && hexDigits[line[len(start)]] != notHex
}

// finishLine reads the rest of a line that the buffer has only the start of. It returns none at the end.
func (s *Scanner) finishLine() []byte {
	s.buffer, s.next = append(s.buffer[:0], s.buffer[s.next:]...), 0
	for s.err == nil {
		searched := len(s.buffer)
		if searched >= maxLine {
			s.buffer = nil
			s.err = fmt.Errorf("%s: %w: it is longer than %d MiB", Place(s.line+1), cursor.ErrUnsupported, maxLine>>20)
			break
		}
		if searched == cap(s.buffer) {
			s.buffer = append(make([]byte, 0, 2*searched), s.buffer...)
		}
		var n int
		n, s.err = s.r.Read(s.buffer[searched:cap(s.buffer)])
		s.buffer = s.buffer[:searched+n]
		if end := bytes.IndexByte(s.buffer[searched:], '\n'); end >= 0 {
			return s.buffer[:searched+end+1]
		}
	}
	return s.buffer
}

// Err says why Scan stopped early, if it did.
func (s *Scanner) Err() error {
	if errors.Is(s.err, io.EOF) {
		return nil
	}
	return s.err
}

// Line returns the current line's number.
func (s *Scanner) Line() int { return s.line }

// Place names a line in messages.
func Place(line int) string { return fmt.Sprintf("symbol file line %d", line) }

// Fault returns what is wrong with the current record, or nil.
func (s *Scanner) Fault() error { return s.fault }

// Failf records that the current record is corrupt. An earlier fault wins.
func (s *Scanner) Failf(format string, args ...any) {
	if s.fault == nil {
		s.fault = fmt.Errorf("%s: %w: %s", Place(s.line), cursor.ErrCorrupt, fmt.Sprintf(format, args...))
	}
}

// Rest returns the fields that are unread. Like those of Field, its bytes last until Scan.
func (s *Scanner) Rest() []byte { return s.rest }

// Field returns the next field, which is empty at the end of the line.
func (s *Scanner) Field() []byte {
	rest, end := s.rest, 0
	for end < len(rest) && rest[end] > ' ' {
		end++
	}
	s.skip(end)
	return rest[:end]
}

// skip passes over a field of this length, and the spaces after it.
func (s *Scanner) skip(n int) {
	rest := s.rest
	for n < len(rest) && rest[n] <= ' ' {
		n++
	}
	s.rest = rest[n:]
}

// Take passes over the next field if it is word.
func (s *Scanner) Take(word string) bool {
	n := len(word)
	if len(s.rest) < n || s.rest[0] != word[0] || string(s.rest[:n]) != word || len(s.rest) > n && s.rest[n] > ' ' {
		return false
	}
	s.skip(n)
	return true
}

const notHex = 0xff

var hexDigits = func() (values [256]byte) {
	for c := range values {
		values[c] = notHex
	}
	for value := range byte(16) {
		values["0123456789abcdef"[value]], values["0123456789ABCDEF"[value]] = value, value
	}
	return values
}()

// Hex reads a number. what names it if it is none.
func (s *Scanner) Hex(what string) (n uint64) {
	rest, end := s.rest, 0
	for end < len(rest) && hexDigits[rest[end]] != notHex && n>>60 == 0 {
		n = n<<4 | uint64(hexDigits[rest[end]])
		end++
	}
	if end == 0 || end < len(rest) && rest[end] > ' ' {
		s.Failf("the %s, %.40q, is not a hex number", what, s.Field())
		return 0
	}
	s.skip(end)
	return n
}
