package symfile_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/cursor"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/objfile/symfile"
)

func TestFaultsLastOneRecord(t *testing.T) {
	s := symfile.NewScanner(strings.NewReader("\r\nFUNCTION 0x10 zz\r\nFUNC 1F a name\r\n"))
	if s.Scan(); s.Take("FUNC") || !s.Take("FUNCTION") {
		t.Error("a keyword must be a whole field")
	}
	s.Hex("address")
	s.Hex("size")
	if err := s.Fault(); !errors.Is(err, cursor.ErrCorrupt) || !strings.Contains(err.Error(), `line 2: corrupt: the address, "0x10"`) {
		t.Errorf("got %v", err)
	}
	if !s.Scan() || !s.Take("FUNC") || s.Hex("address") != 0x1f || string(s.Rest()) != "a name" || s.Fault() != nil {
		t.Errorf("the next record leaves %q and %v", s.Rest(), s.Fault())
	}
}

func TestOverlongLineIsRefused(t *testing.T) {
	s := symfile.NewScanner(strings.NewReader("MODULE\n" + strings.Repeat("a", 16<<20+1)))
	if !s.Scan() || s.Scan() || !errors.Is(s.Err(), cursor.ErrUnsupported) || !strings.Contains(s.Err().Error(), "line 2") {
		t.Errorf("got %v", s.Err())
	}
}

func TestSkippedAndLongLinesKeepTheCount(t *testing.T) {
	long := strings.Repeat("a", 200<<10)
	s := symfile.NewScanner(strings.NewReader(strings.Repeat("STACK CFI 1f .cfa: $rsp\n", 9999) + long + "\nSTACK CFI INIT"))
	s.SkipsSteps = true
	if !s.Scan() || string(s.Rest()) != long || !s.Scan() || string(s.Rest()) != "STACK CFI INIT" || s.Line() != 10001 || s.Scan() {
		t.Errorf("line %d has %.40q", s.Line(), s.Rest())
	}
}

func TestHexHasUpTo64Bits(t *testing.T) {
	s := symfile.NewScanner(strings.NewReader("0ffffffffffffffff 10000000000000000"))
	if !s.Scan() || s.Hex("address") != 1<<64-1 || s.Fault() != nil || s.Hex("size") != 0 || s.Fault() == nil {
		t.Errorf("got %v", s.Fault())
	}
}

func fields(text []byte) (all []string) {
	for s := symfile.NewScanner(bytes.NewReader(text)); s.Scan(); all = append(all, "\n") {
		for len(s.Rest()) > 0 {
			all = append(all, string(s.Field()))
		}
	}
	return all
}

func FuzzScanner(f *testing.F) {
	f.Add(fixture.Read(f, "breakpad/push.so.sym"))
	f.Add([]byte("\xff\xfeM\x00 \x00a\x00\n\x00"))
	f.Add([]byte("\ufeff\x00a\t\x01b \n\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		got := fields(text)
		isUTF16 := bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff"))
		if crlf := fields(bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))); !isUTF16 && !slices.Equal(got, crlf) {
			t.Errorf("%q, but with CRLF %q", got, crlf)
		}
	})
}
