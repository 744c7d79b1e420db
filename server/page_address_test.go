package server_test

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/server"
)

const (
	heading    = `<h1[^>]*>(.*?)</h1>`
	currentRow = `<tr aria-current="true">(.*?)</tr>`
	rowStarts  = `data-stay>(.*?)</a>`
	boxes      = `<g class="\w+"><rect (?:.*?)>(.*?)</g>`
	drawings   = `<svg class="frame" [^>]*aria-label="(.*?)"`
	rulesSaid  = `<div>(<dt>[^<]*</dt> <dd><code>.*?)</div>`
)

func (u *user) lookUp(path, query string) page {
	u.t.Helper()
	return u.page(path + "?at=" + url.QueryEscape(query))
}

func TestThePageOfAnAddress(t *testing.T) {
	u := newUserWithPush(t)
	for _, typed := range []string{"0x1000a", "1000a", " 0X1000A\r\n", "0x 1 000a", "00000000`0001000a", "1000a:", "f+0xA", "<f+10>", "f + 0xa/0xd",
		"libf.so+0x1000a", "/lib/libf.so(+0x1000a) [0x7f000001000a]", "#1   0x00007f000001000a  libf.so+0x1000a  eh_frame",
	} {
		p := u.lookUp(pushPage, typed)
		p.lists(heading, "f +0xa")
		p.lists(currentRow, "0x10005 0x1000b eh_frame cfa=rsp+32 ra=[cfa-8] rbx=[cfa-16]")
		p.lists(rowStarts, "0x10000", "0x10001", "0x10005", "0x1000b", "0x1000c")
		p.lists(boxes, "the caller's frame", "return address", "saved rbx", "16 bytes")
		p.lists(drawings, "CFA is cfa; return address at cfa-8; saved rbx at cfa-16; rsp is cfa-32")
		p.lists(commands,
			"curl -sS "+u.URL+pushPath+"/rows/0x1000a",
			"curl -sS '"+u.URL+pushPath+"/rows?start=0x10000&end=0x1000d'",
			"curl -sS "+u.URL+pushPath+`:step -d '{"pc":"0x1000a","registers":{"rsp":"0x7ffc0000"}}'`)
	}
	for _, outside := range []string{"0", "0x7f3a1c076c15", "ffffffffffffffff"} {
		p := u.lookUp(pushPage, outside)
		p.says("No row covers", "subtract the load bias")
		p.lists(rowStarts, "0x10000", "0x10001", "0x10005", "0x1000b", "0x1000c")
	}
	u.lookUp(u.addFixture("elf/mixed.debug"), "400150").says("No row covers 0x400150. A walk that gets here can only guess.")
}

func TestAnAddressInAFileMayCountFromItsBase(t *testing.T) {
	u := newUser(t, server.Options{})
	path := u.add("Mixed.exe", string(fixture.Read(t, "elf/mixed")))
	for _, typed := range []string{"Mixed.exe+0x400161", "Mixed.exe+0x161", "mixed+0x161"} {
		u.lookUp(path, typed).says("At 0x400161")
	}
	u.lookUp(path, "libc.so.6+0x400161").says("No function matches", "search for that binary")
}

func TestCommandsQuoteTheHost(t *testing.T) {
	u := newUser(t, server.Options{AllowAnonymous: true})
	u.page("/", "Host", "a'$(b);c", "X-Forwarded-Proto", "https").lists(commands, `curl -sS -T /bin/sh 'https://a'\''$(b);c/v1/binaries'`)
}

// By nm, calls.so has hidden at 0x21a, _ZN4shop4Till4ringEi at 0x224 and exported at 0x23f.
func TestFindingAFunctionByName(t *testing.T) {
	u := newUser(t, server.Options{})
	path := u.addFixture("symbols/calls.so")
	for _, typed := range []string{"_ZN4shop4Till4ringEi", "shop::Till::ring(int)", "shop::Till::ring", " SHOP::till::ring ( int ) "} {
		p := u.lookUp(path, typed)
		p.lists(heading, "shop::Till::ring(int)")
		p.says("At 0x224 , in _ZN4shop4Till4ringEi", "calls.cc:")
		for _, start := range p.all(`href="\?at=(\w+)" data-stay`) {
			if start < "0x224" || start >= "0x23f" {
				t.Errorf("%q lists a row at %s", typed, start)
			}
		}
	}
	u.lookUp(path, "ring").says("Functions that match", "shop::Till::ring(int)")
	u.lookUp(path, "hidden+0xa").says("The function is not that long")
	u.lookUp(u.addFixture("symbols/names.so"), "alias").says("At 0x800")
	other := newUser(t, server.Options{})
	other.lookUp(other.addFixture("symbols/calls.stripped.so"), "0x22a").says("a function without a name that starts at 0x224")
	u.lookUp(path, "innermost").says("No function matches", "always inlined")
	u.lookUp(u.addFixture("elf/mixed.stripped"), "main").says("No function matches", "drop its debug file")
}

func TestANameThatFitsSeveralFunctions(t *testing.T) {
	u := newUser(t, server.Options{})
	file := symbolFileHead
	for i, name := range []string{"add", "Add", "put(int)", "put(char)", "malloc_trim", "__libc_malloc", "a::operator+(b)", "face_up", "x1010"} {
		file += fmt.Sprintf("FUNC %x 10 0 %s\n", 0x1000+16*i, name)
	}
	for i := range 1000 {
		file += fmt.Sprintf("FUNC %x 4 0 many%d\n", 0x2000+4*i, 999-i)
	}
	path := u.add("f.sym", file+"STACK CFI INIT 1000 2000 .cfa: $rsp 8 + .ra: .cfa -8 + ^\n")
	const matches = `<a class="symbol" [^>]*>(.*?)</a>`
	u.lookUp(path, "put").lists(matches, "put(int)", "put(char)")
	u.lookUp(path, "put+4").lists(`<a class="symbol" href="(.*?)"`, "?at=0x1024", "?at=0x1034")
	u.lookUp(path, "ADD").lists(matches, "add", "Add")
	u.lookUp(path, "malloc").lists(matches, "__libc_malloc", "malloc_trim")
	u.lookUp(path, "face").lists(matches, "face_up")
	many := u.lookUp(path, "many")
	many.says("many0", "And 800 more.") // the shortest names, though they come last
	for typed, want := range map[string]string{
		"add": "add", "Add": "Add", "0xadd": "0xadd", "1010": "Add", "a::operator+": "a::operator+(b)", "put(char)": "put(char)",
	} {
		u.lookUp(path, typed).lists(heading, want)
	}
}

func TestEarlierAndLaterRowsLeadThroughTheTable(t *testing.T) {
	u := newUser(t, server.Options{})
	path := u.add("many", manyRowsELF(1))
	for link, start := range map[string]string{"next": "?at=0x10000", "prev": "?at=0x10063"} {
		seen := map[string]bool{}
		for next := []string{start}; len(next) > 0; {
			p := u.page(path + next[0])
			for _, row := range p.all(rowStarts) {
				seen[row] = true
			}
			next = p.all(`rel="` + link + `" href="(.*?)"`)
		}
		if len(seen) != 100 {
			t.Errorf("%q leads to %d rows of 100", link, len(seen))
		}
	}
}

func TestFramesOfEveryShape(t *testing.T) {
	u := newUser(t, server.Options{})
	path := u.add("f.sym", symbolFileHead+`STACK CFI INIT 1000 10 .cfa: $rbp 16 + .ra: .cfa -8 + ^ $rbp: .cfa -16 + ^ $rbx: $rbp -24 + ^
STACK CFI INIT 1010 10 .cfa: $rsp 160 + ^ .ra: $rsp 168 + ^ $rbx: $rsp 128 + ^
STACK CFI INIT 1020 10 .cfa: $rsp 8 + .ra: $rdi $rbx: $r12 $rbp: .cfa 16 -
STACK CFI INIT 1030 10 .cfa: $rsp $rax + .ra: .cfa -8 + ^ $rbx: $rsp $rax + ^
`)
	u.lookUp(path, "1000").lists(boxes, "the caller's frame", "return address", "saved rbp", "16 bytes", "saved rbx")
	u.lookUp(path, "1000").lists(drawings, "CFA is cfa; return address at cfa-8; saved rbp at cfa-16; rbp is cfa-16; saved rbx at cfa-40")
	u.lookUp(path, "1010").lists(boxes, "return address", "saved CFA", "24 bytes", "saved rbx", "128 bytes")
	u.lookUp(path, "1020").lists(rulesSaid, "CFA rsp+8 the canonical frame address", "Return address rdi held in the register rdi",
		"rbx r12 held in the register r12", "rbp cfa-16 computed, not read from memory")
	computed := u.lookUp(path, "1030")
	computed.lists(drawings, "CFA is cfa; return address at cfa-8")
	computed.says("plus) the result of this postfix expression", "plus)] in memory, at the result of this postfix expression")

	plt := u.addFixture("elf/shapes-x86_64") // 0x380-0x3a0 cfa=plt(11)
	u.lookUp(plt, "38a").says("here it is rsp+8")
	u.lookUp(plt, "38b").lists(drawings, "CFA is cfa; return address at cfa-8; rsp is cfa-16")
	u.lookUp(u.addFixture("captures/tiny"), "_start").says("Return address undefined this is the outermost frame")
	u.lookUp(u.addFixture("elf/shapes-arm64"), "458").says("held in the register x30", "pointer authentication code")
	u.lookUp(u.addFixture("elf/mixed"), "40019a").lists(boxes, "the caller's frame", "return address", "saved r12", "rbp, popped", "rbx, popped")
}

func TestEverySlotOfARowIsDrawn(t *testing.T) {
	u := newUser(t, server.Options{})
	slot := regexp.MustCompile(`(\w+)=\[(cfa[-+]?\d*)\]`)
	for _, arch := range []string{"x86_64", "x86", "arm64", "arm", "riscv64", "ppc64le", "s390x"} {
		name := "elf/shapes-" + arch
		path, slots := u.addFixture(name), 0
		for line := range strings.Lines(string(fixture.Read(t, name+".rows"))) {
			start, _, _ := strings.Cut(line, "-")
			drawn := strings.Split(strings.Join(u.lookUp(path, start).all(drawings), "; "), "; ")
			for _, rule := range slot.FindAllStringSubmatch(line, -1) {
				slots++
				label := regexp.MustCompile(`\b` + strings.Replace(rule[1], "ra", "(ra|return address)", 1) + `\b.* at ` + regexp.QuoteMeta(rule[2]) + `$`)
				if !slices.ContainsFunc(drawn, label.MatchString) {
					t.Errorf("%s: %s is drawn as %q", arch, line, drawn)
				}
			}
		}
		if slots == 0 {
			t.Errorf("%s has no slots", name)
		}
	}
}

func FuzzPageOfAPlace(f *testing.F) {
	f.Add("1000 10 .cfa: $rsp 9223372036854775807 + .ra: .cfa -9223372036854775808 + ^ $rbx: $rsp 1 + ^", "f+0xffffffffffffffff")
	f.Add("fffffffffffffff0 f .cfa: $rbp ^ .ra: $rdi", "FFFFFFFF`FFFFFFF8")
	f.Add("0 1 .cfa: $rsp .ra: .undef", "\xff<+>")
	s, _ := startForFuzzing(f)
	f.Fuzz(func(t *testing.T, record, query string) {
		u := &user{Server: s, t: t}
		if u.send("PUT /v1/binaries", symbolFileHead+"FUNC 1000 10 0 f\nSTACK CFI INIT "+record+"\n").code != http.StatusOK {
			return
		}
		defer u.ok("DELETE "+pushPath, "")
		for _, at := range append(u.page(pushPage).all(`</svg>\s*<a href="\?at=(\w+)`), query[:min(len(query), 1000)]) {
			u.lookUp(pushPage, at)
		}
	})
}
