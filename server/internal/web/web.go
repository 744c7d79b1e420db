// Package web renders the pages that a browser sees. It checks no token and no
// limit: the server does that for them as for every request.
//
// Each page is whole HTML, and its size has a bound whatever a binary holds.
// static/page.js adds only what HTML cannot do: send files, and send a token.
package web

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"path"
	"strconv"
	"sync"
	"time"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/profile/flame"
	"github.com/unwindd/unwindd/internal/symbols"
	"github.com/unwindd/unwindd/store"
)

// Site is the pages of one server.
type Site struct {
	Store *store.Store
	// Table and Symbols are the server's own, which may ask a debuginfod server first.
	Table   func(ctx context.Context, id string) (*table.Table, error)
	Symbols func(ctx context.Context, id string) (result *symbols.Result, isStripped bool, err error)

	HasTokens, HasTLS bool
}

//go:embed templates static
var files embed.FS

var (
	binariesTemplate = parse("binaries")
	binaryTemplate   = parse("binary")
	addressTemplate  = parse("address")
	matchesTemplate  = parse("matches")
	captureTemplate  = parse("capture")
	profileTemplate  = parse("profile")
	reportTemplate   = parse("report")
	failureTemplate  = parse("failure")
)

// parse leaves the work to a page's first visit, since most commands serve none.
func parse(page string) func() *template.Template {
	return sync.OnceValue(func() *template.Template {
		return template.Must(template.New("layout.html").Funcs(formats).ParseFS(files, "templates/layout.html", "templates/parts.html", "templates/"+page+".html"))
	})
}

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// render writes nothing unless the whole page can be made.
func render(w http.ResponseWriter, code int, page func() *template.Template, content any) error {
	var html bytes.Buffer
	if err := page().Execute(&html, content); err != nil {
		return err
	}
	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Length", strconv.Itoa(html.Len()))
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("Cache-Control", "no-store")
	h.Set("Referrer-Policy", "same-origin") // with no-referrer, a browser may send the page's own uploads as "Origin: null"
	w.WriteHeader(code)
	_, _ = html.WriteTo(w) // fails only if the client has gone
	return nil
}

// Failure shows an error or, if another token could mend it, asks for one.
func (s *Site) Failure(w http.ResponseWriter, code int, message string) {
	page := struct {
		Title, Message string
		AsksForToken   bool
	}{Title: http.StatusText(code), Message: message}
	if s.HasTokens && (code == http.StatusUnauthorized || code == http.StatusForbidden) {
		page.Title, page.AsksForToken = "Sign in", true
		page.Message = "This token may not see the pages: it lacks the scope query. Sign in with another."
	}
	if code == http.StatusUnauthorized {
		page.Message = "" // it speaks of headers and flags
	}
	if render(w, code, failureTemplate, page) != nil {
		http.Error(w, message, code)
	}
}

// staticTypes is not left to package mime, which on Windows believes the registry.
var staticTypes = map[string]string{".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml"}

func staticFile(name string) ([]byte, error) {
	switch name {
	case "flame.js":
		return []byte(flame.Script), nil
	case "flame.css":
		return []byte(flame.Style), nil
	}
	return files.ReadFile("static/" + name)
}

// Static sends one of the files that every page loads, and reports whether there is one of this name.
func Static(w http.ResponseWriter, r *http.Request, name string) bool {
	content, err := staticFile(name)
	if err != nil {
		return false
	}
	w.Header().Set("Content-Type", staticTypes[path.Ext(name)])
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	return true
}
