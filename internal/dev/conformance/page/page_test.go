//go:build conformance

package page

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/capturetest"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/servertest"
	"github.com/unwindd/unwindd/server"
)

const (
	pushID   = "00112233445566778899aabbccddeeff00112233"
	pushPage = "/ui/binaries/" + pushID
)

// visit opens the first page of a new server.
func visit(t testing.TB, opts server.Options) (b *browser, url string) {
	url = servertest.StartWith(t, opts).URL
	b = newBrowser(t)
	b.open(url)
	return b, url
}

func withTokens(t *testing.T) server.Options {
	tokens, err := server.ReadTokens(strings.NewReader("s3cret query,upload\nreader query\nwriter upload\n"))
	if err != nil {
		t.Fatal(err)
	}
	return server.Options{Tokens: tokens}
}

func (b *browser) write(name string, content []byte) (path string) {
	path = filepath.Join(b.t.TempDir(), name)
	b.must(os.WriteFile(path, content, 0o600))
	return path
}

func (b *browser) check(expression string) {
	b.t.Helper()
	if !eval[bool](b, expression) {
		b.t.Errorf("at %s, it is not so that %s", eval[string](b, "location.href"), expression)
	}
}

func TestDroppingBinaries(t *testing.T) {
	b, url := visit(t, server.Options{})
	b.expected = []string{"400"}
	b.see("h1", "No binaries yet")
	b.drop(".drop", fixture.Path(t, "elf/mixed.stripped"))
	b.see(".legend", "eh_frame")
	b.drop("h1", fixture.Path(t, "elf/mixed.debug"))
	b.see(".legend", "debug_frame")

	b.drop("h1", b.write("notes.txt", []byte("some notes")), t.TempDir(), fixture.Path(t, "macho/modes-fat"), fixture.Path(t, "orc/module-6.12.ko.xz"))
	b.see(".binaries", "modes-fat")
	b.check(`document.querySelectorAll(".binaries tbody tr").length == 4`)
	b.see(".failed", "this is text")
	b.see(".failed", "for a folder")

	b.open(url)
	b.choose(".drop input", fixture.Path(t, "elf/push.so"))
	b.see("h1", "push.so")
	b.back()
	b.see(".binaries", "push.so")
}

func TestDroppingACaptureAndThenWhatItLacks(t *testing.T) {
	b, url := visit(t, server.Options{})
	b.drop("h1", fixture.Path(t, "captures/tiny.core.gz"))
	b.see("#missing", "unwindd-tiny/tiny")
	b.see(".guess", "guess")
	b.drop("#missing .drop", fixture.Path(t, "captures/tiny"))
	b.see(".stack", "tiny.c:16")
	b.check(`!document.querySelector("#missing, .guess")`)
	b.click(".stack a")
	b.see("h1", "store")
	b.back()
	b.see(".stack", "tiny.c:16")
	b.check(`sessionStorage.length + localStorage.length == 0 && !JSON.stringify(history.state).includes("tiny")`)

	packed := fixture.Read(t, "captures/tiny.core.gz")
	expanded, err := gzip.NewReader(bytes.NewReader(packed))
	b.must(err)
	core, err := io.ReadAll(expanded)
	b.must(err)
	b.open(url)
	b.drop(".drop", b.write("known by its bytes", core))
	b.see("h1", "known by its bytes")
	b.open(url)
	b.choose(".drop input", b.write("libpacked.so", packed))
	b.see("h1", "libpacked.so")
	b.see(".stack", "tiny.c:16")
}

func TestSigningIn(t *testing.T) {
	b, url := visit(t, withTokens(t))
	b.expected = []string{"401", "403"}
	b.see("#token:focus", "")
	b.press("wrong" + enter)
	b.see("#failure", "does not know this token")
	b.check(`sessionStorage.length == 0`)
	b.press("writer" + enter)
	b.see("#failure", "scope query")
	b.press(" Bearer s3cret " + enter)
	b.see("h1", "No binaries yet")
	b.drop(".drop", fixture.Path(t, "elf/push.so"))
	b.see("h1", "push.so")
	b.click(".map a")
	b.see(".frame", "return address")
	b.reload()
	b.see(".frame", "return address")
	b.drop("h1", fixture.Path(t, "captures/tiny.core.gz"))
	b.see(".facts", "SIGSEGV")
	b.check(`![document.documentElement.outerHTML, location.href, ...performance.getEntries().map(e => e.name)].join().includes("s3cret")`)
	b.check(`document.cookie == "" && localStorage.length == 0`)

	b.click("#sign-out")
	b.see("h1", "Sign in")
	b.back()
	b.see("h1", "Sign in")
	b.open(url + pushPage + "?at=10005")
	b.see("#token:focus", "")
	b.press("reader" + enter)
	b.see("[aria-current]", "cfa=rsp+32")
	b.drop("h1", fixture.Path(t, "elf/mixed"))
	b.see(".failed", "scope upload")
}

func TestByKeyboardAlone(t *testing.T) {
	b, url := visit(t, server.Options{})
	b.drop(".drop", fixture.Path(t, "elf/mixed"), fixture.Path(t, "elf/push.so"))
	b.see(".binaries", "push.so")
	b.open(url)
	b.tabTo(".skip")
	b.press(enter + tab + "MIXED" + enter)
	b.see("tbody:not(:has(tr + tr))", "mixed")
	b.tabTo("input[type=file]")
	b.check(`getComputedStyle(document.activeElement.parentElement).outlineStyle == "solid"`)
	b.tabTo(".binaries a")
	b.press(enter)
	b.see("h1", "mixed")

	// The picture starts at 0x400150, with a byte to a cell and 64 to a line.
	b.tabTo(".map a")
	b.press(arrowRight + arrowRight + arrowDown + tab)
	b.check(`document.activeElement.matches(".legend a")`)
	b.tabTo(".map a")
	b.press(enter)
	b.see(".calls", "At 0x400192")
	b.tabTo(".rows a")
	b.press(tab + enter)
	b.see("[aria-current]:has(:focus)", "0x400182")
	b.tabTo("[data-copy]")
	b.press(enter)
	b.see("[data-copy]", "Copied")
	b.tabTo("input[type=search]")
	b.press("400161" + enter)
	b.see(".frame", "saved rbx")
}

const hostile = `"'><img src=x onerror=alert(1)>&amp;`

// everyPage calls look on a page of each kind, with long and hostile names on each.
func everyPage(b *browser, url string, look func()) {
	name := hostile + strings.Repeat("W", 150)
	symbols := "MODULE Linux x86_64 33221100554477668899AABBCCDDEEFF0 f\nINFO CODE_ID " + pushID + "\nFILE 1 " + name +
		"\nFUNC 1000 10 0 " + name + "1\n1000 10 7 1\nFUNC 1010 10 0 " + name + "2\n" +
		"STACK CFI INIT 1000 20 .cfa: $rsp 24 + .ra: .cfa -8 + ^ $rbx: .cfa -16 + ^\nSTACK CFI INIT 1020 8 .cfa: <img>\n"
	const rsp, rbp, rip = 4, 5, 16
	dump := capturetest.Minidump{
		Processor: capturetest.AMD64, Platform: capturetest.Linux, Modules: []capturetest.Module{{Path: name, Base: 0x400000, Size: 0x20000}},
		Threads: []capturetest.Thread{{
			Registers: []uint64{rsp: 0x7000, rbp: 0x7000, rip: 0x401004}, StackAddress: 0x7000, Stack: []byte{8: 0x14, 0x10, 0x40, 15: 0},
		}},
	}
	b.drop("h1", b.write(name, []byte(symbols)))
	b.see("h1", name)
	b.see("#transfers", name)
	b.see(".warnings", "<img>")
	look()
	b.drop("h1", b.write(name, dump.Bytes()))
	b.see(".guess", name)
	look()
	shown := smallProfile()
	shown.Mapping[0].File, shown.Mapping[0].BuildID = name, "c0ffee00c0ffee00"
	b.drop("h1", b.writePprof(shown, name))
	b.see("#missing", name)
	b.see("flame-graph tbody", "onerror")
	look()
	b.drop("h1", b.write(name, []byte("#0 0x7f0000001004 (/"+name+"+0x1004) (BuildId: "+pushID+")\n#1 0x1 (/"+name+"+0x1) (BuildId: c0ffee00)\n#2 0x2 (/other+0x2)\n")))
	b.see("#named", name+"1")
	look()
	b.drop("h1", b.write(name, fixture.Library(b.t, "c0ffee01", 1)))
	b.see("#unhelpful", name)
	look()
	for _, path := range []string{"/", pushPage + "?at=1000", pushPage + "?at=onerror"} {
		b.open(url + path)
		b.see("main", name)
		look()
	}
}

func TestHostileNamesAreText(t *testing.T) {
	b, url := visit(t, server.Options{})
	everyPage(b, url, func() { b.check(`!document.querySelector("main img, #transfers img")`) })
}

func TestANarrowScreenDoesNotScrollSideways(t *testing.T) {
	b, url := visit(t, server.Options{})
	b.resize(360, 700)
	everyPage(b, url, func() {
		b.check(`[document.documentElement, ...document.querySelectorAll(".card")].every(e => e.scrollWidth <= e.clientWidth)`)
	})
}

// contrasts finds the page's brightness, and the least contrast of any text as WCAG 2 defines it.
const contrasts = `(() => {
	const luminance = colour => colour.match(/[\d.]+/g).slice(0, 3).map(c => c / 255)
		.map(c => c <= .04045 ? c / 12.92 : ((c + .055) / 1.055) ** 2.4).reduce((sum, c, i) => sum + c * [.2126, .7152, .0722][i], 0);
	const behind = e => (c => c == "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : c)(getComputedStyle(e).backgroundColor);
	const result = {page: luminance(behind(document.body)), least: 21};
	for (const e of document.body.querySelectorAll("*")) {
		if (!e.checkVisibility() || ![...e.childNodes].some(n => n instanceof Text && n.data.trim())) continue;
		const pair = [getComputedStyle(e)[e instanceof SVGElement ? "fill" : "color"], behind(e)].map(c => luminance(c) + .05);
		const contrast = Math.max(...pair) / Math.min(...pair);
		if (contrast < result.least) Object.assign(result, {least: contrast, where: e.outerHTML});
	}
	return result;
})()`

func TestTextIsLegibleInLightAndDark(t *testing.T) {
	b, url := visit(t, server.Options{})
	everyPage(b, url, func() {
		for _, scheme := range []string{"light", "dark"} {
			b.prefer(scheme)
			got := eval[struct {
				Page, Least float64
				Where       string
			}](b, contrasts)
			if (got.Page < 0.1) != (scheme == "dark") || got.Least < 4.5 || got.Where == "" {
				t.Errorf("%s: %+v", scheme, got)
			}
		}
	})
}

func TestTheCommandsShownWork(t *testing.T) {
	b, _ := visit(t, withTokens(t))
	b.expected = []string{"401"}
	const name = `-it's $(exit) {a,b} [1].core.gz`
	core := b.write(name, fixture.Read(t, "captures/tiny.core.gz"))
	run := func(wanted ...string) {
		t.Helper()
		commands := eval[[]string](b, `[...document.querySelectorAll("pre")].map(e => e.innerText)`)
		if len(commands) != len(wanted) {
			t.Fatalf("the commands are %q", commands)
		}
		for i, command := range commands {
			shell := exec.CommandContext(t.Context(), "sh", "-c", command)
			shell.Dir, shell.Env = filepath.Dir(core), []string{"PATH=" + os.Getenv("PATH"), "UNWINDD_TOKEN=s3cret"}
			if out, err := shell.CombinedOutput(); err != nil || !strings.Contains(string(out), wanted[i]) {
				t.Errorf("%s: %v, no %s in:\n%s", command, err, wanted[i], out)
			}
		}
	}
	b.see("#token:focus", "")
	b.press("s3cret" + enter)
	b.see("h1", "No binaries yet")
	run(`"hasUnwind":true`)
	b.drop("h1", fixture.Path(t, "elf/push.so"))
	b.see("h1", "push.so")
	run(string(fixture.Read(t, "elf/push.so.rows")))
	b.press(tab + tab + "10007" + enter)
	b.see("[aria-current]", "cfa=rsp+32 ra=[cfa-8] rbx=[cfa-16]")
	run(`"text":"cfa=rsp+32 ra=[cfa-8] rbx=[cfa-16]"`, `"start":"0x1000c"`, `"cfa":"0x7ffc0020"`)
	b.drop("h1", core, fixture.Path(t, "captures/tiny"))
	b.see("h1", name)
	run("store at /src/tiny.c:16")
}
