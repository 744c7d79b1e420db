package server

import (
	"fmt"
	"net/http"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/server/internal/web"
)

// pageCall is the call of the routes that a browser visits, whose failures are pages too.
const pageCall = "Page"

func (s *service) newSite() *web.Site {
	return &web.Site{Store: s.store, Table: s.table, Symbols: s.symbols, HasTokens: s.opts.Tokens != nil, HasTLS: s.opts.TLS != nil}
}

// pageRoutes are those of the web page. They are no part of the API.
func (h *rest) pageRoutes() []route {
	return []route{
		plainRoute(pageCall, "/", h.site.Binaries),
		{call: pageCall, method: http.MethodGet, template: "/ui/binaries/{build_id}", serve: func(w http.ResponseWriter, r *http.Request, path map[string]string) error {
			return h.site.Binary(w, callOf(r).original, path["build_id"])
		}},
		plainRoute(pageCall, "/ui/capture", func(w http.ResponseWriter, r *http.Request) error { return h.site.Capture(w, r, nil) }),
		{call: "UnwindCapture", method: http.MethodPost, template: "/ui/capture", isUpload: true, serve: h.serveCapturePage},
		{call: "PageFile", method: http.MethodGet, template: "/ui/static/{name}", serve: servePageFile},
	}
}

func (h *rest) serveCapturePage(w http.ResponseWriter, r *http.Request, _ map[string]string) error {
	result, err := h.service.unwindCapture(r.Context(), &unwindv1.UnwindCaptureRequest{Symbolize: true}, r.Body)
	if err != nil {
		return err
	}
	return h.site.Capture(w, callOf(r).original, result)
}

func servePageFile(w http.ResponseWriter, r *http.Request, path map[string]string) error {
	if !web.Static(w, callOf(r).original, path["name"]) {
		return fmt.Errorf("%w: the web page has no file %.64q", errNoRoute, path["name"])
	}
	return nil
}
