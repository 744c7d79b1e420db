//go:build conformance

package page

import (
	"bytes"
	"debug/elf"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/servertest"
	"github.com/unwindd/unwindd/server"
	"github.com/unwindd/unwindd/store"
)

const systemLibc = "/lib/x86_64-linux-gnu/libc.so.6"

// search fills in the page's search box.
func (b *browser) search(query string) {
	b.t.Helper()
	field := b.element("input[type=search]")
	call[any](b, "POST", field+"/clear", object{})
	call[any](b, "POST", field+"/value", object{"text": query + enter})
}

func (b *browser) texts(selector string) []string {
	b.t.Helper()
	return eval[[]string](b, `[...document.querySelectorAll(arguments[0])].map(e => e.textContent)`, selector)
}

// isInView is an expression: all of an element is in the window.
func isInView(selector string) string {
	const test = `(r => r.height > 0 && r.top > -1 && r.bottom < innerHeight + 1 && r.left >= 0 && r.right <= innerWidth)`
	return fmt.Sprintf(`%s(document.querySelector(%q).getBoundingClientRect())`, test, selector)
}

func TestLookingUpFunctionsAndAddressesOfTheCLibrary(t *testing.T) {
	b, url := visit(t, server.Options{})
	libc, err := elf.Open(systemLibc)
	b.must(err)
	defer libc.Close()
	exported, err := libc.DynamicSymbols()
	b.must(err)
	addressOf := func(name string) string {
		return fmt.Sprintf("%#x", exported[slices.IndexFunc(exported, func(s elf.Symbol) bool { return s.Name == name })].Value)
	}
	b.drop("h1", systemLibc, fixture.Path(t, "elf/push.so"))
	b.see(".binaries", "libc.so.6")
	b.click(".binaries a")
	b.see("h1", "libc.so.6")
	id := b.texts(".facts .id")[0]

	// Each pair names one function, so one of each is not the name that stacks show.
	aliases := 0
	for _, name := range []string{"strchr", "mktime", "index", "timelocal"} {
		b.search(name)
		b.see("h1", name)
		b.see(".calls", "At "+addressOf(name))
		b.check(fmt.Sprintf(`document.querySelector("h1").textContent == %q`, name))
		aliases += len(b.texts("#alias"))
	}
	if aliases < 2 {
		t.Errorf("%d lookups say that the function has another name", aliases)
	}

	place := "libc.so.6+" + addressOf("qsort_r")
	b.search(place)
	b.see("h1", "qsort_r")
	b.open(url + pushPage)
	b.search(place)
	b.see(".elsewhere", "search for that binary")
	b.click(".elsewhere")
	b.see(".binaries", place)
	b.click(".binaries a")
	b.see("h1", "qsort_r")

	b.open(url)
	b.search(id[:3])
	b.see("#total", "1 binary")
	b.see(".binaries", "libc.so.6")
}

func TestManyBinariesAreInOrderOfNameWithATotal(t *testing.T) {
	s, b := servertest.Start(t), newBrowser(t)
	var want []string
	for i := range 105 {
		name := fmt.Sprintf("%s%03d.so", []string{"lib", "LIB"}[i%2], i)
		_, err := s.Store.PutAll(t.Context(), bytes.NewReader(fixture.Library(t, fmt.Sprintf("%040x", 1000-i), 1)), store.PutOptions{Name: name})
		b.must(err)
		want = append(want, name)
	}
	b.open(s.URL)
	b.see("#total", "1 to 50 of 105 binaries")
	got := b.texts(".binaries a")
	eval[any](b, `document.querySelector("[rel=next]").focus()`)
	for _, total := range []string{"51 to 100 of 105", "101 to 105 of 105"} {
		b.press(enter)
		b.see("#total", total)
		b.see(".pages a:focus", "")
		got = append(got, b.texts(".binaries a")...)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the pages list %s", strings.Join(got, " "))
	}
}

// openLongFunction shows the first rows of a function that has 100.
func openLongFunction(t *testing.T, width int) *browser {
	b, url := visit(t, server.Options{})
	b.resize(width, 700)
	symbols := "MODULE Linux x86_64 33221100554477668899AABBCCDDEEFF0 f\nINFO CODE_ID " + pushID +
		"\nFUNC 1000 64 0 long\nSTACK CFI INIT 1000 64 .cfa: $rsp 8 + .ra: .cfa -8 + ^\n"
	for i := 1; i < 100; i++ {
		symbols += fmt.Sprintf("STACK CFI %x .cfa: $rsp %d +\n", 0x1000+i, 8+8*i)
	}
	b.drop("h1", b.write("long.sym", []byte(symbols)))
	b.see("h1", "long.sym")
	b.open(url + pushPage + "?at=long")
	b.see("h1", "long")
	return b
}

func TestOnANarrowScreenAChosenRowShowsItsFrameAndItsSource(t *testing.T) {
	b := openLongFunction(t, 400)
	b.click("#row-0x1020")
	b.see("[aria-current]:has(:focus)", "0x1020")
	b.see(".origin", "The row at 0x1020, from breakpad")
	b.check(isInView(".frame"))
	b.check(isInView(".origin"))
	b.check(`[...document.querySelectorAll(".rows tbody tr")].every(row => row.innerText.includes("breakpad"))`)

	b.drop("h1", fixture.Path(t, "captures/tiny"), fixture.Path(t, "captures/tiny.core.gz"))
	b.see(".stack", "tiny.c:16")
	b.check(`document.querySelector(".stack").innerText.includes("eh_frame")`)
}

func TestTheFocusStaysOnLaterAndEarlierRows(t *testing.T) {
	b := openLongFunction(t, 1200)
	eval[any](b, `document.querySelector("[rel=next]").focus()`)
	for _, step := range []struct{ current, focused string }{
		{"0x1029", "Later rows"}, {"0x1052", "Earlier rows"}, {"0x1029", "Earlier rows"}, // No rows are later than the second page's.
	} {
		b.press(enter)
		b.see("[aria-current] a", step.current)
		b.see("a:focus", step.focused)
		b.check(isInView("a:focus"))
	}
}
