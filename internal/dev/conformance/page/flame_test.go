//go:build conformance

package page

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pprof "github.com/google/pprof/profile"
	"github.com/pierrec/lz4/v4"

	"github.com/unwindd/unwindd/internal/profile"
	"github.com/unwindd/unwindd/internal/profile/flame"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/internal/resolve/local"
	"github.com/unwindd/unwindd/server"
)

const busySource = `volatile long sink;
__attribute__((noinline)) void hot_loop(void) { for (long i = 0; i < 30000000; i++) sink += i; }
__attribute__((noinline)) void cool_loop(void) { for (long i = 0; i < 3000000; i++) sink -= i; }
__attribute__((noinline)) void work(void) { hot_loop(); cool_loop(); sink++; }
int main(void) { for (int i = 0; i < 12; i++) work(); return 0; }
`

// record builds a program that spends most of its time in hot_loop, and runs it under perf.
func (b *browser) record() (program, recording string) {
	dir := filepath.Dir(b.write("busy.c", []byte(busySource)))
	for _, line := range []string{
		"gcc -O1 -g -static -fomit-frame-pointer -Wl,--build-id -o busy busy.c",
		"perf record -N -e cpu-clock:u -F 999 -m 16M --call-graph dwarf -o perf.data -- ./busy",
	} {
		words := strings.Fields(line)
		command := exec.CommandContext(b.t.Context(), words[0], words[1:]...)
		command.Dir = dir
		if out, err := command.CombinedOutput(); err != nil {
			b.t.Fatalf("%s: %v\n%s", line, err, out)
		}
	}
	return filepath.Join(dir, "busy"), filepath.Join(dir, "perf.data")
}

func (b *browser) convert(recording string) *pprof.Profile {
	content, err := os.ReadFile(recording)
	b.must(err)
	finder := &local.Finder{}
	defer finder.Close()
	var converted bytes.Buffer
	_, err = profile.Convert(b.t.Context(), perfdata.Input{Stream: bytes.NewReader(content)}, &converted, profile.Options{Format: profile.Pprof, Resolver: finder})
	b.must(err)
	p, err := pprof.Parse(&converted)
	b.must(err)
	return p
}

func (b *browser) writeHTML(p *pprof.Profile, title string) (url string) {
	var html bytes.Buffer
	b.must(flame.WriteHTML(&html, p, title))
	return "file://" + b.write("profile.html", html.Bytes())
}

func (b *browser) writePprof(p *pprof.Profile, name string) (path string) {
	var file bytes.Buffer
	b.must(p.Write(&file))
	return b.write(name, file.Bytes())
}

// point moves the mouse to a row of the graph, at a share of its width, and returns what the details then say.
func (b *browser) point(row int, across float64, mouseEvents ...string) string {
	const rowHeight = 22
	at := eval[struct{ X, Y, Width float64 }](b, `(e => (e.parentElement.scrollIntoView({block: "center"}), e.getBoundingClientRect().toJSON()))(document.querySelector(".flame-scroller > div"))`)
	for _, event := range append([]string{"mouseMoved"}, mouseEvents...) {
		b.devtools("Input.dispatchMouseEvent", object{"type": event, "x": at.X + across*at.Width, "y": at.Y + (float64(row)+0.5)*rowHeight, "button": "left", "clickCount": 1})
	}
	return eval[string](b, `document.querySelector(".flame-name").textContent + " | " + document.querySelector(".flame-facts").textContent`)
}

func (b *browser) seeAt(row int, across float64, want string) {
	b.t.Helper()
	if got := b.point(row, across); !strings.HasPrefix(got, want) {
		b.t.Errorf("row %d at %v has %q, not %q", row, across, got, want)
	}
}

func (b *browser) findAndZoomToTheHotFunction() {
	b.t.Helper()
	b.see("flame-graph tbody tr:first-child", "hot_loop")
	b.see("flame-graph tbody tr:first-child", "busy.c:2")
	row := 0
	for row < 10 && !strings.HasPrefix(b.point(row, 0.3), "hot_loop") {
		row++
	}
	b.seeAt(row-2, 0.3, "main |")
	b.seeAt(row-1, 0.3, "work |")
	b.seeAt(row, 0.97, "cool_loop |")
	b.point(row, 0.3, "mousePressed", "mouseReleased")
	b.seeAt(row, 0.97, "hot_loop |")
	b.click("[name=reset]")
	b.seeAt(row, 0.97, "cool_loop |")

	b.click("[name=search]")
	b.press("_LOOP" + enter)
	b.see(".flame-status", "% match")
	b.check(`document.querySelectorAll("flame-graph tbody tr").length == 2`)
	b.seeAt(1, 0.97, "hot_loop |")
	b.click("[name=invert]")
	b.seeAt(2, 0.97, "work |")
}

func TestTheHotFunctionOfARecordingInTheFile(t *testing.T) {
	b := newBrowser(t)
	_, recording := b.record()
	b.open(b.writeHTML(b.convert(recording), "busy"))
	b.findAndZoomToTheHotFunction()
	b.check(`performance.getEntriesByType("resource").length == 0`)
}

func TestTheHotFunctionOfARecordingInThePage(t *testing.T) {
	b, url := visit(t, server.Options{})
	program, recording := b.record()
	b.drop(".drop", recording)
	b.see("#missing", program)
	b.see("flame-graph tbody tr:first-child", "[busy]")
	b.drop("#missing .drop", program)
	b.see("#summary", "reached the outermost frame")
	b.findAndZoomToTheHotFunction()
	b.check(`!document.querySelector("#missing") && sessionStorage.length + localStorage.length == 0`)
	b.click(".brand")
	b.see(".binaries", "busy")
	b.check(`document.querySelectorAll(".binaries tbody tr").length == 1`)
	b.back()
	b.see("flame-graph tbody", "hot_loop")

	// The first block of LZ4 is longer than what the page sends at first.
	content, err := os.ReadFile(recording)
	b.must(err)
	noise := make([]byte, 200<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // It never fails.
	var packed bytes.Buffer
	compressor := lz4.NewWriter(&packed)
	_, err = compressor.Write(append(content, noise...))
	b.must(err)
	b.must(compressor.Close())
	b.open(url + "/ui/capture")
	b.drop(".drop", b.write("core.1.gz", packed.Bytes()))
	b.see("flame-graph tbody tr:first-child", "hot_loop")
}

func TestAPprofFileIsNamedInThePage(t *testing.T) {
	b, _ := visit(t, server.Options{})
	program, recording := b.record()
	p := b.convert(recording)
	p.Function = nil
	for _, l := range p.Location {
		l.Line = nil
	}
	b.drop("h1", b.writePprof(p, "libbusy.so"))
	b.see("#missing", program)
	b.see("flame-graph tbody tr:first-child", "[busy]")
	b.drop("h1", program)
	b.findAndZoomToTheHotFunction()
}

// A maker builds a profile from the names of functions.
type maker struct {
	*pprof.Profile
	locations map[string]*pprof.Location
}

func newMaker() *maker {
	return &maker{&pprof.Profile{
		SampleType: []*pprof.ValueType{{Type: "samples", Unit: "count"}, {Type: "cpu", Unit: "nanoseconds"}},
		Mapping:    []*pprof.Mapping{{ID: 1, File: "/bin/app"}},
	}, map[string]*pprof.Location{}}
}

// add takes a stack from the outermost function inward. In "a+b", b is inlined into a.
func (m *maker) add(thread string, samples, milliseconds int64, names ...string) *pprof.Sample {
	s := &pprof.Sample{Value: []int64{samples, milliseconds * 1e6}, Label: map[string][]string{"thread": {thread}}}
	for _, name := range slices.Backward(names) {
		if m.locations[name] == nil {
			l := &pprof.Location{ID: uint64(len(m.Location) + 1), Mapping: m.Mapping[0]}
			for _, call := range slices.Backward(strings.Split(name, "+")) {
				f := &pprof.Function{ID: uint64(len(m.Function) + 1), Name: call, Filename: "/src/app.c"}
				m.Function = append(m.Function, f)
				l.Line = append(l.Line, pprof.Line{Function: f, Line: 7})
			}
			m.locations[name] = l
			m.Location = append(m.Location, l)
		}
		s.Location = append(s.Location, m.locations[name])
	}
	m.Sample = append(m.Sample, s)
	return s
}

const hostileFunction = "</script><!--" + hostile

func smallProfile() *pprof.Profile {
	m := newMaker()
	m.add("ui", 1, 400, "main", "walk", "walk", "parse+next")
	guessed := m.add("ui", 1, 100, "main", "walk", "emit")
	guessed.NumLabel = map[string][]int64{"certain_frames": {1}}
	m.add("io", 5, 300, "[truncated]", "read", "")
	m.add(hostile, 1, 200, hostileFunction+"\xff\u202e"+strings.Repeat("W", 1e5))
	return m.Profile
}

func TestTheViewsSumsAndMarks(t *testing.T) {
	b := newBrowser(t)
	b.open(b.writeHTML(smallProfile(), hostileFunction))
	b.see(".flame-status", "1 s cpu · 30.0% cut short")
	b.see("h1", hostileFunction)
	b.see("tbody", "<img src=x onerror=alert(1)>&amp;\uFFFD\\u202eWWW")
	b.check(`!document.querySelector("main img") && !document.body.textContent.includes("\u202e")`)
	b.seeAt(2, 0.1, "walk | 500 ms (50.0%) · self 0 (0%) · 20.0% guessed · app · /src/app.c:7")
	b.seeAt(3, 0.45, "emit | 100 ms (10.0%) · self 100 ms (10.0%) · app")
	b.seeAt(5, 0.1, "next | 400 ms (40.0%) · self 400 ms (40.0%) · inlined")
	b.seeAt(1, 0.6, "[truncated] | 300 ms (30.0%) · these stacks were cut short")
	b.seeAt(3, 0.6, "[app] |")

	// Only the guessed fifth of main is hatched, and the root of the cut stacks is red.
	const pixels = `((row, across) => {
		const graph = document.querySelector("canvas"), copy = new OffscreenCanvas(14, 1).getContext("2d");
		copy.drawImage(graph, -Math.round(graph.width * across), -row * 22 - 2);
		return copy.getImageData(0, 0, 14, 1).data;
	})`
	b.check(`new Set(` + pixels + `(1, .05)).size > 4 && new Set(` + pixels + `(1, .3)).size <= 4`)
	b.check(`(([red, green]) => red > 3 * green)(` + pixels + `(1, .7))`)

	b.click("[name=total]")
	b.see("tbody tr:nth-child(2)", "500 ms50.0%walk") // The recursion counts once.
	b.click("[name=invert]")
	b.seeAt(1, 0.1, "next | 400 ms")
	b.seeAt(2, 0.1, "parse | 400 ms")
	b.click("[name=event] option:first-child")
	b.seeAt(1, 0.1, "[app] | 5 (62.5%)")
	b.click("[name=thread] option:nth-child(2)")
	b.see(".flame-status", "2 samples")
	b.click("[name=search]")
	b.press("/^(emit")
	b.see(".flame-status", "no function matches")
	b.press("/")
	b.see(".flame-status", "Invalid regular expression")
	b.press("\ue003|nothing)$/") // Backspace first
	b.see(".flame-status", "50.0% match")
}

func TestTheViewByKeyboardAlone(t *testing.T) {
	b := newBrowser(t)
	b.open(b.writeHTML(smallProfile(), "keys"))
	b.see(".flame-name", "all")
	b.tabTo(".flame-scroller")
	b.press(arrowDown + arrowRight + arrowDown + enter)
	b.see(".flame-name", "read")
	b.seeAt(2, 0.1, "read |")
	b.press(escape)
	b.seeAt(2, 0.11, "walk |")
	b.tabTo("tbody button")
	b.press(enter)
	b.seeAt(1, 0.9, "next |")
	b.press(escape + escape)
	b.seeAt(1, 0.1, "main |")
}

func TestADeepStackAndAnEmptyProfile(t *testing.T) {
	b, m := newBrowser(t), newMaker()
	b.open(b.writeHTML(m.Profile, "empty"))
	b.see(".flame-status", "No samples")

	m.add("", 1, 1, append(slices.Repeat([]string{"again"}, 16383), "innermost")...)
	m.add("", -1, -1, "less")
	b.open(b.writeHTML(m.Profile, "deep"))
	b.see(".flame-status", "negative stacks left out: 1")
	b.tabTo(".flame-scroller")
	b.press(endKey)
	b.seeAt(16384, 0.5, "innermost |")
	b.seeAt(16383, 0.5, "again |")
}

func BenchmarkOpening100000Stacks(bench *testing.B) {
	// Stacks have 20 to 60 of 20,000 functions, and branch at every frame, so that they share little.
	m, random := newMaker(), rand.New(rand.NewPCG(1, 2))
	for i := range 100_000 {
		var names []string
		function := 0
		for range 19 + random.IntN(41) {
			function = (function*7 + 1 + int(random.ExpFloat64())) % 19_000
			names = append(names, fmt.Sprintf("space::Class%d::method(int, char const*)", function))
		}
		m.add(fmt.Sprint("worker ", i%8), 1, 1+random.Int64N(9), append(names, fmt.Sprint("leaf", i%1000))...)
	}
	isSeen := map[string]bool{}
	for _, s := range m.Sample {
		isSeen[fmt.Sprint(s.Location)] = true
	}
	if len(isSeen) != len(m.Sample) {
		bench.Fatalf("only %d stacks are distinct", len(isSeen))
	}
	bench.Run("file", func(bench *testing.B) {
		b := newBrowser(bench)
		url := b.writeHTML(m.Profile, "large")
		for bench.Loop() {
			b.open(url)
			b.see("flame-graph tbody", "leaf")
		}
	})
	bench.Run("page", func(bench *testing.B) {
		b, url := visit(bench, server.Options{})
		path := b.writePprof(m.Profile, "large")
		for bench.Loop() {
			b.open(url)
			b.drop("h1", path)
			b.see("flame-graph tbody", "leaf")
		}
	})
}
