package server_test

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/server"
)

const pushPage = "/ui/binaries/" + pushID

// A page is HTML as the server sent it.
type page struct {
	t    *testing.T
	html string
}

func (u *user) page(target string, headers ...string) page {
	u.t.Helper()
	return page{u.t, u.ok("GET "+target, "", headers...)}
}

// add uploads a file, and returns the path of its page.
func (u *user) add(name, content string) string {
	u.t.Helper()
	return "/ui/binaries/" + parse[struct{ Binaries []struct{ BuildID string } }](u.t, u.ok("PUT /v1/binaries?name="+url.QueryEscape(name), content)).Binaries[0].BuildID
}

func (u *user) addFixture(name string) string { return u.add(name, string(fixture.Read(u.t, name))) }

var htmlTag = regexp.MustCompile(`<[^>]*>`)

func textOf(markup string) string {
	return strings.Join(strings.Fields(html.UnescapeString(htmlTag.ReplaceAllString(markup, " "))), " ")
}

// all returns the text of the pattern's first group, for each match.
func (p page) all(pattern string) (texts []string) {
	for _, match := range regexp.MustCompile("(?s)"+pattern).FindAllStringSubmatch(p.html, -1) {
		texts = append(texts, textOf(match[1]))
	}
	return texts
}

func (p page) lists(pattern string, want ...string) {
	p.t.Helper()
	if diff := cmp.Diff(want, p.all(pattern)); diff != "" {
		p.t.Errorf("%s (-want +got):\n%s", pattern, diff)
	}
}

func (p page) says(phrases ...string) {
	p.t.Helper()
	for _, phrase := range phrases {
		if text := textOf(p.html); !strings.Contains(text, phrase) {
			p.t.Errorf("no %q in: %.3000s", phrase, text)
		}
	}
}

const (
	binaryNames = `<td class="name"><a href="/ui/binaries/[^"]+">(.*?)</a>`
	nextPage    = `rel="next" href="(.*?)"`
	commands    = `<pre>(.*?)</pre>`
)

func TestThePageOfAnEmptyServerSaysHowToStart(t *testing.T) {
	u := newUser(t, server.Options{})
	p := u.page("/")
	p.says("No binaries yet", "Drop files here")
	p.lists(commands, "curl -sS -T /bin/sh "+u.URL+"/v1/binaries")
}

func TestSearchingThePageOfBinaries(t *testing.T) {
	u := newUserWithPush(t)
	u.addFixture("elf/shapes-x86")
	u.addFixture("elf/shapes-arm64")
	u.addFixture("elf/mixed.stripped")
	u.addFixture("elf/mixed.debug")
	alias := parse[struct{ Aliases []string }](t, u.ok("GET "+pushPath, "")).Aliases[0]
	mixed := u.page("/?q=mixed").all(binaryNames)[0]
	for query, want := range map[string][]string{
		"":                                  {mixed, "elf/shapes-arm64", "elf/shapes-x86", "libf.so"},
		"  LIBF \r\n":                       {"libf.so"},
		"shapes":                            {"elf/shapes-arm64", "elf/shapes-x86"},
		"AArch64":                           {"elf/shapes-arm64"},
		"elf/ amd64":                        {mixed},
		"mixed.debug":                       {mixed},
		"mixed.stripped":                    {mixed},
		"001":                               {"libf.so"},
		"(/lib/libf.so+0x10005)":            {"libf.so +0x10005"},
		"0x0011-2233":                       {"libf.so"},
		"{" + strings.ToUpper(pushID) + "}": {"libf.so"},
		alias:                               {"libf.so"},
		alias[:8]:                           {"libf.so"},
		absentID:                            nil,
		"libf arm64":                        nil,
	} {
		u.page("/?q="+url.QueryEscape(query)).lists(binaryNames, want...)
	}
	u.page("/?q=nothing").says("No binary matches nothing")
}

func TestPagesOfBinariesShowEachOnce(t *testing.T) {
	u := newUser(t, server.Options{})
	var all, odd []string
	for i := range 110 {
		name := fmt.Sprintf("lib%d-%s", i, []string{"even", "odd"}[i%2])
		u.add(name, string(fixture.Library(t, fmt.Sprintf("%040x", i+1), 1)))
		if all = append(all, name); i%2 == 1 {
			odd = append(odd, name)
		}
	}
	slices.Sort(all)
	slices.Sort(odd)
	u.page("/?page=3").says("101 to 110 of 110 binaries")
	u.page("/?page=9").lists(`rel="prev" href="(.*?)"`, "/?q=&page=3")
	for start, want := range map[string][]string{"/": all, "/?q=odd": odd, "/?q=lib109": {"lib109-odd"}} {
		var got [][]string
		for next := []string{start}; len(next) > 0; {
			p := u.page(next[0])
			got, next = append(got, p.all(binaryNames)), p.all(nextPage)
		}
		if diff := cmp.Diff(slices.Collect(slices.Chunk(want, 50)), got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", start, diff)
		}
	}
}

const legend = `<li><svg[^>]*>(.*?)</li>`

// mixed.rows has the rows. The code is 80 bytes from 0x400150 on.
func TestTheCodeIsDrawnBySource(t *testing.T) {
	u := newUser(t, server.Options{})
	path := u.addFixture("elf/mixed.debug")
	p := u.page(path)
	p.lists(legend, "debug_frame 40.0%, 7 rows", "no row 60.0%, 48 B")
	p.lists(`<ul class="gaps">(.*?)</ul>`, "0x400150 48 B")
	p.says("Warnings", "upload the executable too")

	u.addFixture("elf/mixed.stripped")
	p = u.page(path)
	p.lists(legend, "eh_frame 51.2%, 3 rows", "debug_frame 40.0%, 7 rows", "likely padding 8.8%, 7 B")
	p.says("elf/mixed.debug debug", "elf/mixed.stripped executable")
	p.lists(`<li class="id">(.*?)</li>`, parse[struct{ Aliases []string }](t, u.ok("GET /v1"+strings.TrimPrefix(path, "/ui"), "")).Aliases...)
	p.lists(`<pattern id="fill-(\w+)"[^>]*><rect[^>]*><path `, "debug_frame") // a texture, as well as a colour
	parts := p.all(`<a href="\?at=\w+" tabindex="-?\d"><title>(.*?)</title>`)
	if len(parts) != 80 {
		t.Fatalf("got %d parts: %v", len(parts), parts)
	}
	for _, part := range parts {
		address, kind, _ := strings.Cut(strings.TrimSuffix(part, ", 1 B"), ": ")
		if current := u.page(path + "?at=" + address).all(currentRow); len(current) != 1 || !strings.Contains(current[0], kind) {
			t.Errorf("%s leads to %q", part, current)
		}
	}
}

func TestThePictureOfAMillionRowsIsSmall(t *testing.T) {
	u := newUser(t, server.Options{})
	path := u.add("many", manyRowsELF(10_000))
	p := u.page(path)
	p.lists(legend, "debug_frame 100%, 1,000,000 rows")
	for _, p := range []page{p, u.page(path + "?at=0x90000")} {
		if len(p.html) > 150<<10 {
			t.Errorf("a page has %d bytes", len(p.html))
		}
	}
}

const symbolFileHead = "MODULE Linux x86_64 33221100554477668899AABBCCDDEEFF0 f\nINFO CODE_ID " + pushID + "\n"

func TestOneByteWithoutARowShowsAmongAMillion(t *testing.T) {
	u := newUser(t, server.Options{})
	const rules = " .cfa: $rsp 8 + .ra: .cfa -8 + ^\n"
	p := u.page(u.add("f.sym", symbolFileHead+"STACK CFI INIT 1000 80000"+rules+"STACK CFI INIT 81001 80000"+rules))
	p.lists(legend, "breakpad 99.9%, 2 rows", "no row <0.1%, 1 B")
	p.lists(`<title>0x81000: no row, 1 B</title><rect [^>]* height="(\d+)"`, "9")
}

func TestTheLargestGapsAreListed(t *testing.T) {
	u := newUser(t, server.Options{})
	file := symbolFileHead
	for i, gap := range []int{100, 112, 101, 111, 102, 110, 103, 109, 104, 108, 105, 107, 0} {
		file += fmt.Sprintf("STACK CFI INIT %x %x .cfa: $rsp 8 + .ra: .cfa -8 + ^\n", 0x1000+256*i, 256-gap)
	}
	p := u.page(u.add("f.sym", file))
	p.says("The largest of 12 gaps", "0x1190 112 B")
	p.lists(`<li><a class="id".*?</a>(.*?) B`, "112", "111", "110", "109", "108", "107", "105", "104", "103", "102")
}

func TestFailuresArePages(t *testing.T) {
	u := newUserWithPush(t)
	for _, c := range []struct {
		target, phrase string
		code           int
	}{
		{"/ui/binaries/" + absentID, absentID, http.StatusNotFound},
		{"/ui/binaries/libf.so", "buildId", http.StatusBadRequest},
		{"/?page=!", "number", http.StatusBadRequest},
		{"/?q=a&page=0", "number", http.StatusBadRequest},
	} {
		got := u.send("GET "+c.target, "")
		if got.code != c.code || !strings.HasPrefix(got.header.Get("Content-Type"), "text/html") {
			t.Errorf("%s: %d %v", c.target, got.code, got.header)
		}
		page{t, got.body}.says(c.phrase)
	}
	u.refused(u.send("GET /ui/static/..%2Ftemplates%2Flayout.html", ""), http.StatusNotFound, "has no file")
	u.refused(u.send("POST /ui/capture", "a secret"), http.StatusBadRequest, "neither a Linux core file nor a minidump")
}

func TestPagesLoadOnlyTheirOwnFiles(t *testing.T) {
	u := newUserWithPush(t)
	for _, target := range []string{"/", pushPage, pushPage + "?at=0x10005", pushPage + "?at=none", "/ui/capture", "/ui/profile", "/ui/report", "/ui/binaries/" + absentID} {
		got := u.send("GET "+target, "")
		policy, p := got.header.Get("Content-Security-Policy"), page{t, got.body}
		if !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") || got.header.Get("Cache-Control") != "no-store" {
			t.Errorf("%s: %v", target, got.header)
		}
		p.lists(`(<style|<script>| style=| on\w+=|(?:href|src|action)="(?:\w+:|//))`)
		p.lists(`(?:<link [^>]*href|<script [^>]*src)="/ui/static/(.*?)"`, "icon.svg", "page.css", "flame.css", "page.js", "flame.js")
	}
	for name, contentType := range map[string]string{"icon.svg": "image/svg+xml", "page.css": "text/css", "page.js": "text/javascript", "flame.css": "text/css", "flame.js": "text/javascript"} {
		got := u.send("GET /ui/static/"+name, "")
		again := u.send("GET /ui/static/"+name, "", "If-None-Match", got.header.Get("ETag"))
		if got.code != http.StatusOK || !strings.HasPrefix(got.header.Get("Content-Type"), contentType) || again.code != http.StatusNotModified {
			t.Errorf("%s: %d %v, then %d", name, got.code, got.header, again.code)
		}
	}
}

func TestWithoutATokenEveryPageIsTheSameForm(t *testing.T) {
	u := newGuardedUser(t, server.Options{})
	u.ok("PUT /v1/binaries?name=libf.so", u.file("push.so"), "Authorization", "Bearer s3cret-upload")
	form := page{t, u.send("GET /", "").body}
	form.says("Sign in")
	form.lists(`<input id="token" ([^>]*name=)`) // or a browser could put it in a URL
	for _, target := range []string{"/?q=libf", pushPage, pushPage + "?at=0x10005", "/ui/binaries/" + absentID, "/?token=s3cret-query"} {
		if got := u.send("GET "+target, "", "Cookie", "token=s3cret-query"); got.code != http.StatusUnauthorized || got.body != form.html {
			t.Errorf("%s: %d %s", target, got.code, got.body)
		}
	}
	page{t, u.send("GET /", "", "Authorization", "Bearer s3cret-upload").body}.says("Sign in", "it lacks the scope query")

	p := u.page(pushPage, "Authorization", "Bearer s3cret-query")
	p.lists(commands, `curl -sS -H "Authorization: Bearer $UNWINDD_TOKEN" '`+u.URL+pushPath+`/table?format=text'`)
	p.lists(`(s3cret)`)
}

func TestPagesKeepToTheServersGuards(t *testing.T) {
	u := newUserWithPush(t)
	got := u.send("GET /", "", "Host", "rebound.example.com")
	if got.code != http.StatusForbidden || strings.Contains(got.body, "libf") || strings.Contains(got.body, "<form") {
		t.Errorf("under another name: %d %s", got.code, got.body)
	}
	u.refused(u.send("POST /ui/capture", u.core(), "Origin", "https://example.com"), http.StatusForbidden, "another origin")
	u.ok("POST /ui/capture", u.core(), "Origin", u.URL, "Sec-Fetch-Site", "same-origin")
	small := newUser(t, server.Options{MaxUploadBytes: 8 << 10})
	small.refused(small.send("POST /ui/capture", u.packedCore()), http.StatusRequestEntityTooLarge, "limit")
	if metrics := u.ok("GET /metrics", ""); !strings.Contains(metrics, `unwindd_requests_total{call="Page",code="PermissionDenied",transport="rest"} 1`) {
		t.Errorf("the refusal is not counted:\n%s", metrics)
	}
}

func TestHostileNamesStayText(t *testing.T) {
	const hostile = `"'><img src=x>{{.}}&amp;`
	u := newUser(t, server.Options{})
	path := u.add(hostile, symbolFileHead+"FILE 1 "+hostile+"\nFUNC 1000 10 0 "+hostile+"1\n1000 10 7 1\nFUNC 1010 10 0 "+hostile+"2\u202e\n"+
		"STACK CFI INIT 1000 20 .cfa: $rsp 8 + .ra: .cfa -8 + ^\nSTACK CFI INIT 1020 8 .cfa: <img>\n")
	query := url.QueryEscape(hostile)
	pages := []page{
		u.page("/"), u.page("/?q=" + query + "x"), u.page(path), u.page(path + "?at=1000"), u.page(path + "?at=1010"),
		u.page(path + "?at=" + query), u.page(path + "?at=" + query + "x"),
		{t, u.ok("POST /ui/capture?name="+query, minidumpIn(hostile, 1, 2))},
		{t, u.ok("POST /ui/report?name="+query, hostile+"\u202e\n#0 0x1004 (/f+0x1004) (BuildId: "+pushID+")\n")},
	}
	for _, p := range pages {
		p.says(hostile)
		if strings.Contains(p.html, "<img src=x") || strings.Contains(p.html, "<img>") || strings.Contains(p.html, "\u202e") {
			t.Errorf("a name is markup in:\n%s", p.html)
		}
	}
	pages[2].says(`"<img>" has no value`)
	pages[3].says(hostile + ":7")
	pages[4].says(`2\u202e`)
	if long := u.page("/?q=" + strings.Repeat("é", 2000)).all(`<q>(.*?)</q>`); len(long) != 1 || long[0] != strings.Repeat("é", 500)+"…" {
		t.Errorf("a long name is shown as %q", long)
	}
}
