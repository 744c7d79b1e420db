package profile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/perftest"
)

const (
	isNamed   = "app;[truncated];f;f;f 1\n"
	isUnnamed = "app;[truncated];[lib.so] 1\n"
	// noPID is above any that Linux gives.
	noPID = 1<<22 + 1
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// now returns a thread at the present time, which is well apart from what came before and comes after.
func now(t *testing.T) perftest.Thread {
	time.Sleep(3 * tolerance)
	defer time.Sleep(3 * tolerance)
	var clock unix.Timespec
	must(t, unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock))
	return at(uint64(clock.Nano()), noPID)
}

var monotonicEvent = []perftest.Event{{Name: "cpu-clock", RegisterMask: perftest.MaskAMD64, IsMonotonic: true}}

// recordNow samples the file that is now at a path, and records no ID for it.
func recordNow(t *testing.T, path string) perftest.Recording {
	var stat unix.Stat_t
	must(t, unix.Stat(path, &stat))
	thread := now(t)
	return perftest.Recording{Events: monotonicEvent, Records: [][]byte{
		thread.Exec("app"),
		thread.MapInode(base, 0x1000, pushOffset, path, unix.Major(stat.Dev), unix.Minor(stat.Dev), stat.Ino),
		thread.Sample(nested(base)),
	}}
}

func folded(t *testing.T, r perftest.Recording, opts setup) string {
	opts.Format = Folded
	got, _, err := convert(t, r.Pipe(), opts)
	must(t, err)
	return strings.Replace(got, " 250000\n", " 1\n", 1)
}

func TestAFileNeedsEvidenceThatItRan(t *testing.T) {
	const otherID = "ffeeddccbbaa99887766554433221100ffeeddcc"
	push := fixture.Read(t, "elf/push.so")
	replace := func(t *testing.T, path string) { must(t, os.Rename(write(t, push, path+".new"), path)) }
	overwrite := func(t *testing.T, path string) { write(t, push, path) }
	for name, c := range map[string]struct {
		during, after func(t *testing.T, path string)
		host, laterID string
		isGiven       bool
		want          string
	}{
		"left alone":                        {want: isNamed},
		"replaced":                          {after: replace, want: isUnnamed},
		"overwritten":                       {after: overwrite, want: isUnnamed},
		"overwritten during the recording":  {during: overwrite, want: isUnnamed},
		"on another machine":                {host: "elsewhere.invalid", want: isUnnamed},
		"named by the user":                 {after: replace, isGiven: true, want: isNamed},
		"with an ID":                        {laterID: pushID, want: isNamed},
		"with an ID, installed again":       {laterID: pushID, after: replace, want: isNamed},
		"with the ID of its replacement":    {laterID: pushID, during: replace, want: isUnnamed},
		"with the ID of its new content":    {laterID: pushID, during: overwrite, want: isUnnamed},
		"named by the user against that ID": {laterID: otherID, isGiven: true, want: isUnnamed},
		"overwritten with an old date": {want: isUnnamed, after: func(t *testing.T, path string) {
			overwrite(t, path)
			must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := write(t, push, t.TempDir(), "lib.so")
			r, opts := recordNow(t, path), setup{}
			r.Host = c.host
			if c.laterID != "" {
				r.BuildIDs = map[string]string{path: c.laterID}
			}
			if c.during != nil {
				c.during(t, path)
			}
			opts.Written = time.Now()
			time.Sleep(tolerance)
			if c.after != nil {
				c.after(t, path)
			}
			if c.laterID == "" {
				opts.Written = time.Now().Add(time.Second) // The recording has been copied since.
			}
			if c.isGiven {
				opts.Given = []string{path}
			}
			if got := folded(t, r, opts); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestAFileThatPerfHasLinkedIsUnchanged(t *testing.T) {
	dir := t.TempDir()
	path := write(t, fixture.Read(t, "elf/push.so"), dir, "lib.so")
	r, entry := recordNow(t, path), filepath.Join(dir, ".build-id", pushID[:2], pushID[2:])
	must(t, os.MkdirAll(entry, 0o755))
	must(t, os.Link(path, filepath.Join(entry, "elf")))
	if got := folded(t, r, setup{Options: Options{Cache: dir}}); got != isNamed {
		t.Errorf("got %q", got)
	}
}

func TestAReplacementAsPerfEndsLendsNoID(t *testing.T) {
	for _, isLinkedLater := range []bool{false, true} {
		dir := t.TempDir()
		push := fixture.Read(t, "elf/push.so")
		path := write(t, push, dir, "lib.so")
		r := recordNow(t, path)
		r.BuildIDs = map[string]string{path: pushID}
		must(t, os.Rename(write(t, push, path+".new"), path))
		var stat unix.Stat_t
		must(t, unix.Stat(path, &stat))
		opts := setup{Options: Options{Cache: dir, Written: time.Unix(stat.Ctim.Unix())}}
		if isLinkedLater {
			time.Sleep(tolerance)
			entry := filepath.Join(dir, ".build-id", pushID[:2], pushID[2:])
			must(t, os.MkdirAll(entry, 0o755))
			must(t, os.Link(path, filepath.Join(entry, "elf")))
		}
		if got := folded(t, r, opts); got != isUnnamed {
			t.Errorf("linked later: %v; got %q", isLinkedLater, got)
		}
	}
}

func TestAJITMapMustBeOfThatProcess(t *testing.T) {
	const jit, name = 0x40000, "perf-4194305.map"
	hour := func(n time.Duration) time.Time { return time.Now().Add(n * time.Hour) }
	for why, c := range map[string]struct {
		host           string
		modified       time.Time
		exits, isGiven bool
		isUsed         bool
	}{
		"its own":                   {isUsed: true, exits: true},
		"still being written":       {modified: hour(1), isUsed: true},
		"an earlier process's":      {modified: hour(-1)},
		"a later process's":         {modified: hour(1), exits: true},
		"another machine's":         {host: "elsewhere.invalid"},
		"brought from that machine": {host: "elsewhere.invalid", modified: hour(-1), isGiven: true, isUsed: true},
	} {
		thread := now(t)
		r := perftest.Recording{Events: monotonicEvent, Host: c.host, Records: [][]byte{
			thread.Exec("app"), thread.Map(jit, 0x1000, 0, "//anon", ""), thread.Sample(perftest.Sample{Registers: perftest.AMD64(jit, stackTop, 0)}),
		}}
		if c.exits {
			r.Records = append(r.Records, thread.Exit())
		}
		opts := setup{Options: Options{JITDir: t.TempDir()}}
		path := write(t, []byte("40000 10 compiled\n"), opts.JITDir, name)
		must(t, os.Chtimes(path, time.Time{}, c.modified))
		opts.Written = time.Now()
		if c.isGiven {
			opts.JITFiles = []string{path}
		}
		if got := folded(t, r, opts); strings.Contains(got, "compiled") != c.isUsed {
			t.Errorf("%s: got %q", why, got)
		}
	}
}
