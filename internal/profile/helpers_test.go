package profile

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/perftest"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/resolve/local"
	"github.com/unwindd/unwindd/internal/resolve/uploading"
)

// Function f of push.so is at file offset 0x1000. It pushes one word, makes room
// for two, and calls.
const (
	pushID      = "00112233445566778899aabbccddeeff00112233"
	base        = 0x7f0000001000
	afterCall   = 7
	stackTop    = 0x7ffc0000
	pushOffset  = 0x1000
	kernelStart = 0xffffffff81000000
)

func at(time uint64, pid uint32) perftest.Thread {
	return perftest.Thread{Time: time, PID: pid, TID: pid}
}

// nested is a sample at the entry of f, which was called by f, which was called by f.
func nested(f uint64) perftest.Sample {
	return perftest.Sample{
		Registers: perftest.AMD64(f, stackTop, 0),
		Stack:     []uint64{f + afterCall, 0, 0, 0, f + afterCall},
		Uncounted: []uint64{0, 0, 0, f + afterCall},
	}
}

const nestedPCs = "0x7f0000001000 0x7f0000001007 0x7f0000001007\n"

// running starts process 1 as "app", with a file at base.
func running(path, buildID string, then ...[]byte) perftest.Recording {
	return perftest.Recording{Records: append([][]byte{at(1, 1).Exec("app"), at(2, 1).Map(base, 0x1000, pushOffset, path, buildID)}, then...)}
}

func pushPath(t testing.TB) string { return filepath.Clean(fixture.Path(t, "elf/push.so")) }

func idOf(t *testing.T, path string) string {
	file, err := diskfile.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	binaries, err := objfile.Open(file, file.Size())
	if err != nil {
		t.Fatal(err)
	}
	return binaries[0].BuildID
}

func write(t *testing.T, content []byte, pathParts ...string) string {
	t.Helper()
	path := filepath.Join(pathParts...)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, content, 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// setup has the options, and what the resolver is made from.
type setup struct {
	Options
	Client   *client.Client
	DebugDir string
	Given    []string
}

func convert(t *testing.T, data []byte, opts setup) (string, *Summary, error) {
	files := &local.Finder{DebugDir: opts.DebugDir, PerfCache: opts.Cache}
	defer files.Close()
	for _, path := range opts.Given {
		if err := files.Add(t.Context(), path, true); err != nil {
			t.Fatal(err)
		}
	}
	opts.Resolver = files
	if opts.Client != nil {
		opts.Resolver = &uploading.Resolver{Files: files, Server: opts.Client, MaxOutage: time.Minute}
	}
	var out bytes.Buffer
	summary, err := Convert(t.Context(), perfdata.Input{File: io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))}, &out, opts.Options)
	return out.String(), summary, err
}

func expect(t *testing.T, r perftest.Recording, opts setup, format Format, want string) *Summary {
	t.Helper()
	opts.Format = format
	got, summary, err := convert(t, r.File(), opts)
	if err != nil {
		t.Fatal(err)
	}
	if got != want {
		t.Errorf("the output is\n%swant\n%s%v", got, want, summary.Warnings())
	}
	return summary
}

// StartServer returns its address. It is set from outside the package, which the server imports.
var StartServer func(*testing.T) string

func connect(t *testing.T) *client.Client {
	c, err := client.New(StartServer(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

// bothWays runs a test in process, and through an empty server.
func bothWays(t *testing.T, test func(*testing.T, setup)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) { test(t, setup{}) })
	t.Run("server", func(t *testing.T) { test(t, setup{Client: connect(t)}) })
}
