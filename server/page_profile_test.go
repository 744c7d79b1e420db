package server_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"net/http"
	"slices"
	"strings"
	"testing"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/server"
)

// plainPprof has one stack in push.so. Its location stands for so many calls, which have no names.
func plainPprof(u *user, frames, calls int) string {
	m := &pprof.Mapping{ID: 1, File: "/lib/libf.so", BuildID: pushID, Start: 0x10000, Limit: 0x20000}
	f := &pprof.Function{ID: 1}
	l := &pprof.Location{ID: 1, Mapping: m, Address: 0x10007, Line: slices.Repeat([]pprof.Line{{Function: f}}, calls)}
	p := &pprof.Profile{
		SampleType: []*pprof.ValueType{{Type: "samples", Unit: "count"}},
		Mapping:    []*pprof.Mapping{m}, Function: []*pprof.Function{f}, Location: []*pprof.Location{l},
		Sample: []*pprof.Sample{{Value: []int64{1}, Location: slices.Repeat([]*pprof.Location{l}, frames)}},
	}
	var file strings.Builder
	u.must(p.WriteUncompressed(&file))
	return file.String()
}

func TestADroppedFileIsKnownByItsContent(t *testing.T) {
	u := newUser(t, server.Options{})
	var archive bytes.Buffer
	// Read as protobuf, this name is four of a profile's fields.
	u.must(tar.NewWriter(&archive).WriteHeader(&tar.Header{Name: "H1H2H3H4"}))
	for _, c := range []struct{ what, content, kind string }{
		{"a library", u.file("push.so"), "binary"},
		{"an archive", archive.String(), "binary"},
		{"text", "Hello, and some notes", "report"},
		{"a log that starts like a profile", "H1H2H3H4 \x1b[31mfailed\r\n", "report"},
		{"text in UTF-16", "\xff\xfeH\x00i\x00", "report"},
		{"a symbol file", symbolFileHead, "binary"},
		{"a script", "#!/bin/sh\n", "binary"},
		{"noise", "\x01\x02\x03", "binary"},
		{"Apport's report", "ProblemType: Crash\n", "capture"},
		{"a core", u.core(), "capture"},
		{"a minidump", minidumpIn("libf.so", 1, 2), "capture"},
		{"a recording", "PERFILE2", "profile"},
		{"a profile", plainPprof(u, 1, 0), "profile"},
		{"a long profile that starts with its time", "\x48\x01" + plainPprof(u, 9000, 0), "profile"},
		{"a heap profile", "heap_v2/524288\n", "profile"},
	} {
		var packed strings.Builder
		compressor := gzip.NewWriter(&packed)
		_, err := compressor.Write([]byte(c.content))
		u.must(err)
		u.must(compressor.Close())
		for _, file := range []string{c.content, packed.String()} {
			if got := u.ok("POST /ui/kind?name=core.gz", file); got != c.kind {
				t.Errorf("%s in %d bytes: %q", c.what, len(file), got)
			}
		}
	}
	u.refused(u.send("POST /ui/kind", ""), http.StatusBadRequest, "the file is empty; copy it again")
	if got := u.ok("POST /ui/kind", string(fixture.Read(t, "orc/module-6.12.ko.xz")[:30])); got != "more" {
		t.Errorf("too little of a compressed file: %q", got)
	}
}

func TestThePageOfAProfileListsWhatIsMissing(t *testing.T) {
	u := newUser(t, server.Options{})
	page{t, u.ok("POST /ui/profile", plainPprof(u, 1, 0))}.lists(missingFiles, "/lib/libf.so "+pushID+" the binary")
	withoutID := strings.Replace(plainPprof(u, 1, 0), "\x32\x28"+pushID, "\x32\x00", 1) // in the table of strings
	page{t, u.ok("POST /ui/profile", withoutID)}.lists(missingFiles, "/lib/libf.so no build ID nothing: record its build ID")
	u.add("libf.so", string(fixture.Library(t, pushID, 8)))
	page{t, u.ok("POST /ui/profile", plainPprof(u, 1, 0))}.lists(missingFiles, "/lib/libf.so "+pushID+" its debug file, for names")
}

func TestOneLongNameCannotFillTheView(t *testing.T) {
	u := newUser(t, server.Options{})
	p := profileOf(pprof.Mapping{}, 1)
	process := map[string][]string{"process": {strings.Repeat("a", 8<<10)}}
	for pid := range int64(20_000) {
		p.Sample = append(p.Sample, &pprof.Sample{Value: []int64{1}, Label: process, NumLabel: map[string][]int64{"pid": {pid}}})
	}
	u.refused(u.send("POST /ui/profile", u.encoded(p)), http.StatusBadRequest, "MiB of names")
}

func TestBadAndHugeProfilesAreRefused(t *testing.T) {
	u := newUser(t, server.Options{})
	u.refused(u.send("POST /ui/profile", plainPprof(u, 100, 0)[:40]), http.StatusBadRequest, "not a valid pprof profile")
	u.refused(u.send("POST /ui/profile", "PERFILE2"), http.StatusBadRequest, "ends within its header")
	u.refused(u.send("POST /ui/profile", "2ELIFREP"), http.StatusBadRequest, "big-endian")
	u.refused(u.send("POST /ui/profile", plainPprof(u, 10_000, 10_000)), http.StatusRequestEntityTooLarge, "frames in all")

	small := newUser(t, server.Options{MaxUploadBytes: 16 << 10, MaxRequestBytes: 4 << 10})
	small.refused(small.send("POST /ui/profile", plainPprof(u, 8<<10, 0)), http.StatusRequestEntityTooLarge, "limit is 4096")
	small.refused(small.send("POST /ui/profile", "PERFILE2"+strings.Repeat("x", 16<<10)), http.StatusRequestEntityTooLarge, "limit is 16384")

	guarded := newGuardedUser(t, server.Options{})
	guarded.refused(guarded.send("POST /ui/kind", "PERFILE2"), http.StatusUnauthorized, "Authorization")
	guarded.refused(guarded.send("POST /ui/profile", "PERFILE2", "Authorization", "Bearer s3cret-upload"), http.StatusForbidden, "scope query")
}
