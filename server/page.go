package server

import (
	"fmt"
	"net/http"

	"github.com/unwindd/unwindd/server/internal/web"
)

// pageRoutes are no part of the API. The page's files are open, since the page that asks for a token needs its script.
func (h *rest) pageRoutes() []route {
	return []route{
		{pattern: "GET /", call: pageCall, scope: scopeQuery, serve: h.site.Binaries},
		{pattern: "GET /ui/binaries/{build_id}", call: pageCall, scope: scopeQuery, serve: h.serveBinaryPage},
		{pattern: "GET /ui/capture", call: pageCall, scope: scopeQuery, serve: h.serveCaptureForm},
		{pattern: "POST /ui/capture", call: "UnwindCapture", scope: scopeQuery, serve: h.serveCapturePage, isUpload: true},
		{pattern: "GET /ui/profile", call: pageCall, scope: scopeQuery, serve: h.serveProfileForm},
		{pattern: "POST /ui/profile", call: "PageProfile", scope: scopeQuery, serve: h.serveProfilePage, isUpload: true},
		{pattern: "GET /ui/report", call: pageCall, scope: scopeQuery, serve: h.serveReportForm},
		{pattern: "POST /ui/report", call: "SymbolizeText", scope: scopeQuery, serve: h.serveReportPage, isUpload: true},
		{pattern: "POST /ui/kind", call: "PageKind", scope: scopeQuery, serve: h.serveFileKind, isUpload: true},
		{pattern: "GET /ui/static/{name}", call: "PageFile", scope: everyone, serve: servePageFile},
	}
}

func (s *service) newSite() *web.Site {
	return &web.Site{Store: s.store, Table: s.table, Symbols: s.symbols, HasTokens: s.opts.Tokens != nil, HasTLS: s.opts.TLS != nil}
}

func (h *rest) serveBinaryPage(w http.ResponseWriter, r *http.Request) error {
	return h.site.Binary(w, r, r.PathValue("build_id"))
}

func servePageFile(w http.ResponseWriter, r *http.Request) error {
	if !web.Static(w, r, r.PathValue("name")) {
		return fmt.Errorf("%w: the web page has no file %.64q", errNoRoute, r.PathValue("name"))
	}
	return nil
}
