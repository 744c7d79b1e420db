package server_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/server"
)

const namedText = `<div class="lines">(.*?)</div>`

func TestThePageOfAReportHasTheTextOfTheAPI(t *testing.T) {
	u := newUser(t, server.Options{})
	u.add("calls.so", string(fixture.Read(t, "symbols/calls.so")))
	for _, kind := range []string{"sanitizer", "tombstone", "apple", "ips", "glibc", "oops"} {
		report := string(fixture.Read(t, "reports/"+kind+".txt"))
		if got := u.ok("POST /ui/kind", report); got != "report" {
			t.Errorf("%s is taken for a %s", kind, got)
		}
		want := strings.Join(strings.Fields(u.ok("POST /v1/symbolize:text", report)), " ")
		page{t, u.ok("POST /ui/report", "\x1b[1;31m"+report)}.lists(namedText, want)
	}
}

func TestThePageOfAReportKeepsToLimits(t *testing.T) {
	const frame = "#0 0x1 (/f+0x1) (BuildId: c0ffee00)\n"
	long := frame + strings.Repeat(strings.Repeat("x", 1023)+"\n", 3<<10)
	p := page{t, newUser(t, server.Options{}).ok("POST /ui/report", long)}
	p.says("And 1.0 MiB more")
	if len(p.html) > 2<<20+10<<10 {
		t.Errorf("the page has %d bytes", len(p.html))
	}
	small := newUser(t, server.Options{MaxRequestBytes: 4 << 10, MaxSamples: 3})
	small.refused(small.send("POST /ui/report", long[:8<<10]), http.StatusRequestEntityTooLarge, "limit is 4096")
	small.refused(small.send("POST /ui/report", strings.Repeat(frame, 4)), http.StatusRequestEntityTooLarge, "--max-samples")
	guarded := newGuardedUser(t, server.Options{})
	guarded.refused(guarded.send("POST /ui/report", frame, "Authorization", "Bearer s3cret-upload"), http.StatusForbidden, "scope query")
}
