//go:build conformance

package page

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/objfile"
	"github.com/unwindd/unwindd/server"
)

func (b *browser) run(words ...string) string {
	b.t.Helper()
	out, err := exec.CommandContext(b.t.Context(), words[0], words[1:]...).CombinedOutput()
	if err != nil {
		b.t.Fatalf("%q: %v\n%s", words, err, out)
	}
	return string(out)
}

// crash builds reported.c with some libraries that it never calls, and has Crashpad write a dump of it.
func (b *browser) crash() (program, dump string) {
	dir := b.t.TempDir()
	program = filepath.Join(dir, "reported")
	b.run("gcc", "-O2", "-g", "-Wl,--build-id,--no-as-needed", "-o", program, fixture.Path(b.t, "captures/reported.c"), "-lm", "-lresolv", "-lgcc_s")
	b.run(program, "/usr/lib/chromium/chrome_crashpad_handler", "--database="+dir, "--annotation=channel=beta")
	dumps, err := filepath.Glob(filepath.Join(dir, "*", "*.dmp"))
	if len(dumps) != 1 {
		b.t.Fatalf("the dumps are %v: %v", dumps, err)
	}
	return program, dumps[0]
}

func TestCrashpadsMinidumpWithAllItsModules(t *testing.T) {
	b, _ := visit(t, server.Options{})
	program, dump := b.crash()
	files := append([]string{program}, regexp.MustCompile(`/\S+`).FindAllString(b.run("ldd", program), -1)...)
	names := func(selector string) (names []string) {
		for _, path := range b.texts(selector) {
			names = append(names, filepath.Base(path))
		}
		return names
	}

	b.drop(".drop", dump)
	b.see(".facts", "SIGSEGV")
	missing := names("#missing td bdi")
	for _, file := range files {
		if !slices.Contains(missing, filepath.Base(file)) {
			t.Errorf("%s is not among the missing %q", file, missing)
		}
	}
	if len(files) < 6 || len(missing) != len(files) || missing[0] != "reported" {
		t.Errorf("of %q, these are missing: %q", files, missing)
	}

	b.drop("#missing .drop", files...)
	b.see(".stack", "reported.c:33")
	b.see(".ending", "The outermost frame was reached")
	b.check(`!document.querySelector(".guess, #unhelpful, #modules .warn")`)
	b.check(`[...document.querySelectorAll("#other-modules tr:has(.warn)")].every(row => row.textContent.includes("linux-vdso"))`)
	b.check(`[...document.querySelectorAll("#missing .need")].every(e => e.textContent.includes("debug file"))`)
	own := slices.DeleteFunc(b.texts(".stack td:nth-child(2) .symbol"), func(name string) bool {
		return !slices.Contains([]string{"store", "compare", "qsort_r", "sort", "main", "_start"}, name)
	})
	if got := strings.Join(own, " "); got != "store compare qsort_r sort main _start" {
		t.Errorf("the stack has %s", got)
	}
	listed := names(":is(#modules, #other-modules) td.name > bdi")
	if slices.ContainsFunc(missing, func(name string) bool { return !slices.Contains(listed, name) }) {
		t.Errorf("the modules are %q", listed)
	}
	for selector, text := range map[string]string{
		".facts": "SEGV_MAPERR", ".report": "SIGSEGV | store | compare | sort", ".registers": "rip", "#annotations": "beta", "#sources": "unwindd upload --sources",
	} {
		b.see(selector, text)
	}

	b.drop("h1", b.writeBundle(program, fixture.Path(t, "captures/reported.c")))
	b.see(".source[open] [aria-current]", "33 \t*wild = value; // the crash is here")
	b.see(".source:not([open]) [aria-current]", "sort();")
	b.check(`!document.querySelector("#unhelpful, #sources")`)
	b.resize(360, 700)
	b.check(`[document.documentElement, ...document.querySelectorAll(".card")].every(e => e.scrollWidth <= e.clientWidth)`)
}

// writeBundle makes a source bundle of one file.
func (b *browser) writeBundle(program, source string) (path string) {
	content, err := os.ReadFile(program)
	b.must(err)
	files, err := objfile.Open(bytes.NewReader(content), int64(len(content)))
	b.must(err)
	text, err := os.ReadFile(source)
	b.must(err)
	var file bytes.Buffer
	bundle, err := objfile.NewBundleWriter(&file, files[0])
	b.must(err)
	b.must(bundle.Add(source, text))
	b.must(bundle.Close())
	return b.write("reported.src.zip", file.Bytes())
}
