package symbols

import (
	"bytes"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"
)

// localChain lays files out under a new root, and names inRing in bin/app.
func localChain(t *testing.T, app []byte, others map[string][]byte) string {
	root := t.TempDir()
	others["bin/app"] = app
	for name, content := range others {
		path := filepath.Join(root, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, content, 0o644))
	}
	local := Local{DebugDir: filepath.Join(root, "debug")}
	result, _, err := local.Build(t.Context(), openBytes(t, app), filepath.Join(root, "bin/app"), nil)
	must(t, err)
	return chain(result.Index, inRing)
}

func TestDebugFilesAreFoundLocally(t *testing.T) {
	app, debug := read(t, "calls.stripped.so"), read(t, "calls.debug")
	installed := func(file []byte) string {
		id := openBytes(t, file).BuildID
		return "debug/.build-id/" + id[:2] + "/" + id[2:] + ".debug"
	}
	dwz, supplement := read(t, "calls.dwz-gnu.debug"), read(t, "calls.dwz-gnu.sup")
	for i, files := range []map[string][]byte{
		{installed(app): debug},
		{"bin/calls.debug": debug},
		{"bin/calls.debug": read(t, "calls-dwarf2.so"), "bin/.debug/calls.debug": debug},
		{"bin/.debug/calls.debug": dwz, "bin/.debug/calls.dwz-gnu.sup": supplement},
		{installed(app): dwz, installed(supplement): supplement},
	} {
		if got := localChain(t, app, files); got != ringChain {
			t.Errorf("layout %d: %q", i, got)
		}
	}
}

func TestWithoutAnIDTheChecksumDecides(t *testing.T) {
	app, debug := read(t, "calls.stripped.so"), read(t, "calls.debug")
	for _, file := range [][]byte{app, debug} {
		note := section(t, file, ".note.gnu.build-id")
		note[bytes.Index(note, []byte("GNU"))] = 'X'
	}
	if got := localChain(t, app, map[string][]byte{"bin/calls.debug": debug}); got != "" {
		t.Errorf("a changed file gives %q", got)
	}
	link := section(t, app, ".gnu_debuglink")
	le.PutUint32(link[len(link)-4:], crc32.ChecksumIEEE(debug))
	if got := localChain(t, app, map[string][]byte{"bin/calls.debug": debug}); got != ringChain {
		t.Errorf("the right file gives %q", got)
	}
}
