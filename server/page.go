package server

import (
	"fmt"
	"net/http"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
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

func (h *rest) serveCaptureForm(w http.ResponseWriter, r *http.Request) error {
	return h.site.Capture(w, r, nil)
}

func (h *rest) serveCapturePage(w http.ResponseWriter, r *http.Request) error {
	result, err := h.service.unwindCapture(r.Context(), &unwindv1.UnwindCaptureRequest{Symbolize: true}, r.Body)
	if err != nil {
		return err
	}
	return h.site.Capture(w, r, result)
}

func servePageFile(w http.ResponseWriter, r *http.Request) error {
	if !web.Static(w, r, r.PathValue("name")) {
		return fmt.Errorf("%w: the web page has no file %.64q", errNoRoute, r.PathValue("name"))
	}
	return nil
}
