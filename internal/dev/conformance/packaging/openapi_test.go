//go:build conformance && linux

package packaging

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/fixture"
	"github.com/unwindd/unwindd/internal/dev/servertest"
	"github.com/unwindd/unwindd/server"
)

// A recorder keeps each request to a server, and its answer, in a file.
type recorder struct {
	t        *testing.T
	url, dir string
	requests []string // as in "GET /healthz"
	files    []string
}

const boundary = "next-part"

func (r *recorder) send(status int, request, body string) string {
	r.t.Helper()
	method, target, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(r.t.Context(), method, r.url+target, strings.NewReader(body))
	must(r.t, err)
	switch {
	case json.Valid([]byte(body)):
		req.Header.Set("Content-Type", "application/json")
	case strings.HasPrefix(body, "--"+boundary):
		req.Header.Set("Content-Type", "multipart/form-data; boundary="+boundary)
	case strings.Contains(target, ":text"):
		req.Header.Set("Content-Type", "text/plain")
	case body != "":
		req.Header.Set("Content-Type", "application/octet-stream")
	}
	sent, err := httputil.DumpRequestOut(req, true)
	must(r.t, err)
	response, err := http.DefaultClient.Do(req)
	must(r.t, err)
	defer response.Body.Close()
	received, err := httputil.DumpResponse(response, true)
	must(r.t, err)
	answer, err := io.ReadAll(response.Body)
	must(r.t, err)
	if response.StatusCode != status {
		r.t.Fatalf("%s: %s %.500s; want %d", request, response.Status, answer, status)
	}
	r.requests = append(r.requests, method+" "+req.URL.EscapedPath())
	r.files = append(r.files, write(r.t, filepath.Join(r.dir, fmt.Sprint(len(r.files))), string(sent)+string(received)))
	return string(answer)
}

func (r *recorder) upload(request, name string) (id string) {
	var answer struct{ Binaries []struct{ BuildID string } }
	must(r.t, json.Unmarshal([]byte(r.send(200, request, string(fixture.Read(r.t, name)))), &answer))
	return answer.Binaries[0].BuildID
}

// useEveryRoute ends with a step.
func (r *recorder) useEveryRoute() {
	const push = "/v1/binaries/" + pushID
	r.upload("PUT "+push+"?name=push.so", "elf/push.so")
	mixed := r.upload("PUT /v1/binaries", "elf/mixed")
	tiny := r.upload("POST /v1/binaries", "captures/tiny")
	for _, target := range []string{
		"/healthz", "/readyz", "/metrics", "/v1/binaries?pageSize=2", push, push + "/rows/0x10007", push + "/verification",
		push + "/rows?start=0x10000&source=SOURCE_EH_FRAME", "/v1/binaries/" + mixed + "/rows", "/v1/binaries/" + mixed + "/verification",
		push + "/table", push + "/table?format=packed", push + "/table?format=bpf", push + "/table?format=breakpad",
		"/buildid/" + mixed + "/executable", "/buildid/" + mixed + "/debuginfo", "/buildid/" + mixed + "/section/.text",
		"/symbols/push.so/" + pushID + "/push.so.sym",
	} {
		r.send(200, "GET "+target, "")
	}
	walk := `{"withRegisters":true,"symbolize":true,"mappings":[{"start":"0x0","end":"0x20000","buildId":"` + pushID + `"}],"samples":[` + pushStep + `]}`
	core := string(fixture.Read(r.t, "captures/tiny.core.gz"))
	for _, query := range []string{"", "?format=text"} {
		r.send(200, "POST /v1/unwind"+query, walk)
		r.send(200, "POST /v1/captures"+query, core)
	}
	r.send(200, "PUT /v1/captures?symbolize=true&maxFrames=2&guess=GUESS_NONE", core)
	r.send(200, "POST /v1/symbolize", `{"addresses":[{"buildId":"`+pushID+`","address":"0x10005"},{"buildId":"abcdef01","offset":"0x1"}]}`)
	r.send(200, "POST /v1/symbolize:text?buildId="+pushID, "0x10005\n")
	r.send(200, "POST /v1/symbolize:text?format=json&buildId="+pushID, "0x10005\n")
	r.send(200, "POST /v1/symbolize:profile", string(servertest.Profile("abcdef01", 0x10005)))
	r.send(200, "POST /v1/symbolize:profile?format=json", string(servertest.Profile(pushID, 0x10005)))
	r.send(200, "POST /v1/crashes", "--"+boundary+"\r\nContent-Disposition: form-data; name=upload_file_minidump; filename=core\r\n"+
		"Content-Type: application/octet-stream\r\n\r\n"+core+"\r\n--"+boundary+"--\r\n")
	r.send(200, "GET /buildid/"+r.upload("PUT /v1/binaries", "sources/embedded.so")+"/source/%2Fsrc%2Ftotal.c", "")
	r.send(200, "POST /v1/binaries:findMissing", `{"buildIds":["abcdef01"],"need":"NEED_SYMBOLS"}`)
	r.send(200, "DELETE /v1/binaries/"+tiny, "")
	r.send(404, "GET /v1/binaries/"+tiny, "")
	r.send(400, "POST "+push+":step", `{"pc":"0x10007","registers":{"nonesuch":"0x1"}}`)
	r.send(200, "POST "+push+":step", `{"pc":"0x10007","registers":{"rsp":"0x7ffc0000"}}`)
	r.send(200, "POST "+push+":step", pushStep)
}

func (r *recorder) checkNoRouteIsLeftOut(document string) {
	var described struct{ Paths map[string]map[string]any }
	must(r.t, json.Unmarshal([]byte(document), &described))
	for template, operations := range described.Paths {
		for method := range operations {
			route := strings.ToUpper(method) + " " + template
			pattern := regexp.MustCompile("^" + regexp.MustCompile(`\{\w+\}`).ReplaceAllString(route, "[^/:]+") + "$")
			if !slices.ContainsFunc(r.requests, pattern.MatchString) {
				r.t.Errorf("useEveryRoute does not use %s", route)
			}
		}
	}
}

// The judge is kin-openapi, which had no part in writing the document.
func TestOpenAPI(t *testing.T) {
	dir := t.TempDir()
	run(t, filepath.Join(repository, "internal/dev/tools"), "go", "build", "-o", dir, "./openapicheck")
	validate := func(t *testing.T, document string, exchanges ...string) (string, error) {
		return try(dir, "./openapicheck", append([]string{write(t, filepath.Join(dir, "openapi.json"), document)}, exchanges...)...)
	}
	reports, err := server.OpenReports(t.TempDir(), servertest.Start(t).Store)
	must(t, err)
	r := &recorder{t: t, url: servertest.StartWith(t, server.Options{Reports: reports}).URL, dir: dir}
	document := r.send(200, "GET /openapi.json", "")
	r.useEveryRoute()
	r.checkNoRouteIsLeftOut(document)
	_, err = validate(t, document, r.files...)
	must(t, err)

	// The document allows decimal too, for the sake of requests.
	hexOnly := replaced(t, document, `^(0[xX][0-9a-fA-F]+|[0-9]+)$`, `^0x[0-9a-f]+$`)
	_, err = validate(t, hexOnly, r.files...)
	must(t, err)

	// Each change keeps the length of the body.
	step := read(t, r.files[len(r.files)-1])
	for fault, c := range map[string]struct{ document, exchange, complaint string }{
		"a faulty document":    {replaced(t, document, `"in": "path"`, `"in": "road"`), step, "openapi.json: "},
		"a number for hex":     {document, replaced(t, step, `"0x401234"`, `4198964   `), "must be a string"},
		"decimal for hex":      {hexOnly, replaced(t, step, `"0x401234"`, `"04198964"`), "doesn't match the regular expression"},
		"an undescribed field": {document, replaced(t, step, `"savedAt"`, `"savedIn"`), "savedIn"},
	} {
		t.Run("the judge sees "+fault, func(t *testing.T) {
			out, err := validate(t, c.document, write(t, filepath.Join(dir, "faulty"), c.exchange))
			if err == nil {
				t.Fatal("it passes")
			}
			mentions(t, out, c.complaint)
		})
	}
}
