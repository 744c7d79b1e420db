package server_test

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/capturetest"
	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/server"
)

// minidumpIn has threads whose frame pointers lead through a module with push.so's ID, at 0x400000.
func minidumpIn(module string, threads, frames int) string {
	id, _ := hex.DecodeString(pushID)
	dump := capturetest.Minidump{
		Processor: capturetest.AMD64, Platform: capturetest.Linux,
		Modules: []capturetest.Module{{Path: module, Base: 0x400000, Size: 0x20000, CodeView: "LEpB" + string(id)}},
	}
	const rsp, rbp, rip = 4, 5, 16
	registers := make([]uint64, rip+1)
	registers[rsp], registers[rbp], registers[rip] = 0x7000, 0x7000, 0x401004
	var stack []byte
	for i := range uint64(frames - 1) {
		stack, _ = binary.Append(stack, binary.LittleEndian, []uint64{0x7010 + uint64(len(stack)), 0x401014 + 8*i})
	}
	for i := range threads {
		dump.Threads = append(dump.Threads, capturetest.Thread{ID: uint32(i + 1), Registers: registers, StackAddress: 0x7000, Stack: stack})
	}
	return string(dump.Bytes())
}

const missingFiles = `id="missing">.*?<tbody>(.*?)</tbody>`

func TestThePageOfACoreListsWhatIsMissingAndThenHasTheFramesOfEuStack(t *testing.T) {
	u := newUser(t, server.Options{})
	before := page{t, u.ok("POST /ui/capture?name=my+core", u.packedCore())}
	id := u.uploadTiny()
	before.says("my core", "SIGSEGV", "Fault address 0x45", "crashed", "Stopped at a missing binary")
	before.says("Code SEGV_MAPERR", "CPU x86_64", "Thread 585 tiny", "rip 0x00007ff9c17f1253", "rsp 0x00007ff9c17f3fe8")
	before.lists(missingFiles, "/tmp/unwindd-tiny/tiny on a stack "+id+" the binary")
	before.lists(`<a href="(/ui/binaries/)`)
	before.lists(commands, "curl -sS -X POST -T - '"+u.URL+"/v1/captures?symbolize=true&format=text' < 'my core'")

	after := page{t, u.ok("POST /ui/capture", u.core())}
	after.says("Access write", "Signature SIGSEGV | store | work", "Modules on the stacks")
	var functions []string
	for _, frame := range regexp.MustCompile(`#\d+ +\w+ (\w+)`).FindAllStringSubmatch(string(fixture.Read(t, "captures/tiny.stack")), -1) {
		functions = append(functions, frame[1])
	}
	after.lists(`<div><bdi class="symbol">(.*?)</bdi>`, functions...)
	after.lists(`<p class="ending">(.*?)</p>`, slices.Repeat([]string{"The outermost frame was reached."}, 2)...)
	after.lists(missingFiles)
	after.lists(`(guess)`)
	links := after.all(`<a href="(/ui/binaries/.*?)"`)
	if len(links) != len(functions) {
		t.Fatalf("the links are %v", links)
	}
	for i, link := range links {
		if got := u.page(link).all(heading)[0]; !strings.HasPrefix(got, functions[i]) {
			t.Errorf("the frame of %s leads to %s", functions[i], got)
		}
	}
}

func TestGuessesAreMarked(t *testing.T) {
	u := newUser(t, server.Options{})
	p := page{t, u.ok("POST /ui/capture", minidumpIn("/lib/libf.so", 1, 2))}
	p.lists(`<tr class="guess">(.*?)</tr>`, "1 no name libf.so+0x1014 guess frame_pointer")
	p.says("2 frames, 1 guessed", "0 no name libf.so+0x1004 sample")

	u.add("libf.so", string(fixture.Library(t, pushID, 8)))
	page{t, u.ok("POST /ui/capture", minidumpIn("/lib/libf.so", 1, 2))}.lists(missingFiles, "/lib/libf.so on a stack "+pushID+" its debug file, for names")
}

func TestThePageOfAHugeCaptureSaysWhatItLeavesOut(t *testing.T) {
	u := newUser(t, server.Options{})
	p := page{t, u.ok("POST /ui/capture", minidumpIn("libf.so", 7, 1000))}
	shown := len(p.all(`<td class="number muted">(\d+)`))
	if shown < 4000 || shown > 5000 {
		t.Errorf("%d frames are shown", shown)
	}
	p.says("Threads 7", fmt.Sprintf("And %d more, which", 5000-shown), "And 2 more threads")
}

func TestThePageFoldsARecursionAndShowsTheProgramsTextAsText(t *testing.T) {
	const rsp, rbp, rip = 4, 5, 16
	registers := []uint64{rsp: 0x7000, rbp: 0x7000, rip: 0x401004}
	var stack []byte
	for _, pc := range append(slices.Repeat([]uint64{0x401014, 0x401024}, 1000), 0x401034) {
		stack, _ = binary.Append(stack, binary.LittleEndian, []uint64{0x7010 + uint64(len(stack)), pc})
	}
	dump := capturetest.Minidump{
		Processor: capturetest.AMD64, Platform: capturetest.Android,
		Threads:     []capturetest.Thread{{ID: 1, Name: "<b>ui", Registers: registers, StackAddress: 0x7000, Stack: stack}},
		Modules:     []capturetest.Module{{Path: "libf.so", Base: 0x400000, Size: 0x20000}, {Path: "libidle.so", Base: 0x500000, Size: 0x1000}},
		Annotations: &capturetest.Annotations{OfProcess: [][2]string{{"abort_message", "<script>no"}, {"<i>", "<u>"}}},
	}
	html := newUser(t, server.Options{}).ok("POST /ui/capture", string(dump.Bytes()))
	p := page{t, html}
	p.lists(`<td class="number muted">(\d+)`, "0", "1", "2", "2001")
	p.says("2,002 frames", "#1 to #2 recur 999 more times, down to #2000", "Thread 1 <b>ui", "Abort message <script>no", "<i> <u>")
	p.lists(`id="modules".*?<bdi>(.*?)</bdi>`, "libf.so")
	p.lists(`id="other-modules".*?<bdi>(.*?)</bdi>`, "libidle.so")
	p.lists(`(<script>no|<b>|<i>|<u>)`)
}

func TestSourceLinesDoNotCostTheReport(t *testing.T) {
	const rsp, rip = 4, 16
	id, _ := hex.DecodeString("5000000000000000000000000000000000000003")
	dump := capturetest.Minidump{
		Processor: capturetest.AMD64, Platform: capturetest.Linux,
		Modules: []capturetest.Module{{Path: "embedded.so", Base: 0x400000, Size: 0x2000, CodeView: "LEpB" + string(id)}},
	}
	for id := range uint32(100) {
		dump.Threads = append(dump.Threads, capturetest.Thread{ID: id, Registers: []uint64{rsp: 0x7000, rip: 0x40100c}, StackAddress: 0x7000, Stack: make([]byte, 8)})
	}
	show := func(u *user, headers ...string) page {
		u.ok("PUT /v1/binaries", string(fixture.Read(t, "sources/embedded.so")), "Authorization", "Bearer s3cret-upload")
		return page{t, u.ok("POST /ui/capture", string(dump.Bytes()), headers...)}
	}
	show(newUser(t, server.Options{})).says("4 return twice(a) + b;", "sourceLines=7")
	for reason, p := range map[string]page{
		"would pass --max-request": show(newUser(t, server.Options{MaxRequestBytes: 16 << 10})),
		"lacks the scope download": show(newGuardedUser(t, server.Options{}), "Authorization", "Bearer s3cret-query"),
	} {
		p.says("total /src/total.c:4", reason)
		p.lists(`(twice\(a\))`)
	}
}

func TestOnlyASupplementMayHelpWithoutBeingAModule(t *testing.T) {
	u := newUser(t, server.Options{})
	for name, want := range map[string][]string{
		"elf/mixed.debug":           {"mixed.debug cannot help: nothing here has such a build ID, or such a name."},
		"symbols/calls.dwz-gnu.sup": nil,
	} {
		id := strings.TrimPrefix(u.addFixture(name), "/ui/binaries/")
		page{t, u.ok("POST /ui/capture?added="+id, minidumpIn("libf.so", 1, 2))}.lists(`id="unhelpful"[^>]*>(.*?)</ul>`, want...)
	}
}
