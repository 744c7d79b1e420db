//go:build conformance

package page

import (
	"bytes"
	"compress/gzip"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/server"
)

const callsID = "2e71e22e3a47a09d2d2ba3b10e8cfebf32988344"

// copyAs gives a fixture another name.
func (b *browser) copyAs(name, original string) (path string) {
	return b.write(name, fixture.Read(b.t, original))
}

// paste puts text on the clipboard, and presses Ctrl+V.
func (b *browser) paste(text string) {
	b.devtools("Browser.grantPermissions", object{"permissions": []string{"clipboardReadWrite", "clipboardSanitizedWrite"}})
	eval[any](b, "navigator.clipboard.writeText(arguments[0])", text)
	b.devtools("Input.dispatchKeyEvent", object{"type": "keyDown", "key": "v", "modifiers": 2, "commands": []string{"paste"}})
}

func TestANameDoesNotDecideWhatAFileIs(t *testing.T) {
	b, url := visit(t, server.Options{})
	for _, c := range []struct{ name, original, selector, text string }{
		{"System.Core.dll", "pe/x64.dll", ".files", "System.Core.dll"},
		{"core.sym", "symbols/calls.sym", ".files", "core.sym"},
		{"crash.dmp", "archives/app.deb", ".binaries", "push.so"},
		{"perf.data", "captures/tiny.core.gz", ".facts", "SIGSEGV"},
		{"core", "reports/tombstone.txt", "#named", "in innermost at /src/calls.h:6"},
	} {
		b.open(url + "/ui/capture")
		b.drop(".drop", b.copyAs(c.name, c.original))
		b.see(c.selector, c.text)
		b.check(`!document.querySelector(".failed")`)
	}
}

func TestAFileOfNoUseGetsTheCauseAndWhatToDo(t *testing.T) {
	b, url := visit(t, server.Options{})
	b.expected = []string{"400"}
	b.open(url + "/ui/capture")
	for _, c := range []struct{ content, cause, advice string }{
		{"", "the file is empty", "check ulimit -c"},
		{"It crashed again.\n", "this is text", "or else the core file or minidump itself"},
		{"ProblemType: Crash\n", "an Apport report", "apport-unpack"},
		{"\x01\x02\x03\x04", "format is not known", "send an ELF"},
	} {
		b.drop(".drop", b.write("core", []byte(c.content)))
		b.see(".failed", c.cause)
		b.see(".failed", c.advice)
	}
}

func TestPastingAReportAndThenDroppingWhatItLacks(t *testing.T) {
	b, url := visit(t, server.Options{})
	report := fixture.Read(t, "reports/sanitizer.txt")
	b.paste(string(report))
	b.see("#missing", "/opt/Shop (2)/libshop.so")
	b.drop("#missing .drop", fixture.Path(t, "symbols/calls.so"))
	b.see("#named", "#0 0x7f000000022a in innermost /src/calls.h:6\n")
	b.check(`!document.querySelector("#missing").textContent.includes("libshop") && !document.querySelector("#unhelpful")`)

	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	_, err := compressor.Write(report)
	b.must(err)
	b.must(compressor.Close())
	b.open(url)
	b.drop("h1", b.write("log.gz", packed.Bytes()))
	b.see("#named", "in innermost")

	b.open(url)
	b.tabTo("textarea")
	b.paste("0x22a\n0x251\n")
	b.press(tab + enter)
	b.see(".warnings", "give the build ID")
	b.tabTo("#build input")
	b.press(callsID + enter)
	b.see("#named", "0x251 in exported at /src/calls.cc:31")
	b.check(`sessionStorage.length + localStorage.length == 0 && !JSON.stringify(history.state).includes("22a")`)
}
