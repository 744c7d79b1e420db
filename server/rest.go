package server

import (
	"math"
	"net/http"
	"net/netip"
	"path"
	"strconv"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/api/apijson"
	"github.com/unwindd/unwindd/internal/profile/otlp"
	"github.com/unwindd/unwindd/server/internal/web"
)

const (
	jsonType = "application/json"
	textType = "text/plain; charset=utf-8"
)

// rest is the REST side: the gateway's mapping of the service, the calls whose
// bodies are raw bytes, the routes for operators, and the web page.
type rest struct {
	service *service
	site    *web.Site
	mux     *http.ServeMux
	gateway *runtime.ServeMux
}

func newREST(svc *service) *rest {
	h := &rest{service: svc, site: svc.newSite(), mux: http.NewServeMux(), gateway: newGateway(svc)}
	// The mux matches only paths, so that a wrong method or path gets our own error, in JSON.
	byPath := map[string][]route{"/": nil}
	for _, rt := range h.routes() {
		byPath[rt.muxPath()] = append(byPath[rt.muxPath()], rt)
	}
	for muxPath, routes := range byPath {
		h.mux.HandleFunc(muxPath, func(w http.ResponseWriter, r *http.Request) { h.answer(w, r, routes) })
	}
	return h
}

func (h *rest) ServeHTTP(w http.ResponseWriter, original *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	body := h.service.newRequestBody(w, original)
	defer body.finish(h.service.opts.MaxUploadBytes)
	r := original.Clone(original.Context())
	r.Body = body
	if r.Method == http.MethodPut && r.URL.Path == "/v1/binaries/" {
		r.URL.Path = "/v1/binaries" // an upload needs no build ID
	}
	moveSourcePath(r.URL)
	if strings.HasPrefix(r.URL.Path, sentryPrefix) {
		r.URL.Path, r.URL.RawPath = strings.TrimSuffix(r.URL.Path, "/"), ""
	}
	switch escaped := r.URL.EscapedPath(); {
	case strings.HasPrefix(escaped+"/", "/v1/binaries//"), r.URL.Path == "/v1/binaries/:step": // as from an unset shell variable
		h.refuse(w, r, api.Invalid("buildId", "is missing from the path"))
	case path.Clean("/"+escaped) != escaped: // the mux would redirect
		h.answer(w, r, nil)
	default:
		h.mux.ServeHTTP(w, r)
	}
}

// refuse answers a request that has no route.
func (h *rest) refuse(w http.ResponseWriter, r *http.Request, err error) {
	failure, code := h.service.statusOf(r.Context(), "", err)
	writeJSON(w, code, failure.Proto())
}

// answer admits a request and serves it by one of routes, which are those of its path.
func (h *rest) answer(w http.ResponseWriter, r *http.Request, routes []route) {
	rt, err := chooseRoute(routes, w, r)
	if err != nil {
		h.refuse(w, r, err)
		return
	}
	r = r.WithContext(withSubject(r.Context(), r.PathValue("build_id")))
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // only for the log
	req := request{call: rt.call, scope: rt.scope, transport: "rest", authorization: rt.authorization(r), tokenParameter: rt.tokenParameter, peer: peer}
	failure, code := h.service.handle(r.Context(), req, func(memory *claim) error { return h.serve(w, r, rt, memory) })
	switch code {
	case 0:
		return
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", strconv.Itoa(int(retryAfter.Seconds())))
	}
	if rt.call == otlpCall {
		if delay, _ := otlp.RetryDelay(failure); delay > 0 {
			w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(delay.Seconds()))))
		}
		writeOTLP(w, r, code, failure.Proto())
		return
	}
	if rt.call == pageCall {
		h.site.Failure(w, code, failure.Message())
		return
	}
	writeJSON(w, code, failure.Proto())
}

// serve checks an admitted request against its route, and runs the route's handler.
func (h *rest) serve(w http.ResponseWriter, r *http.Request, rt *route, memory *claim) error {
	if err := h.service.checkOrigin(r); err != nil {
		return err
	}
	if rt.message != nil {
		if err := rt.checkQuery(r); err != nil {
			return err
		}
		if err := rt.checkPath(r); err != nil {
			return err
		}
	}
	body := r.Body.(*requestBody)
	if rt.isUpload || rt.isForm {
		if !rt.isForm && strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/") {
			return api.Invalid("Content-Type", "is multipart, but the body must be the file itself: use curl -T, not -F")
		}
		body.limit = h.service.opts.MaxUploadBytes
	} else {
		body.limit, body.claim = int64(h.service.opts.MaxRequestBytes), memory
	}
	err := rt.serve(w, r.WithContext(withClaim(r.Context(), memory)))
	if err != nil && body.err != nil {
		return body.err
	}
	return err
}

func (h *rest) serveUnwind(w http.ResponseWriter, r *http.Request) error {
	if wantsText(r) {
		return serveList(h.service, w, r, h.service.unwindInto, api.StacksText{}, textType)
	}
	return serveList(h.service, w, r, h.service.unwindInto, api.JSONList("stacks"), jsonType)
}

func (h *rest) serveSymbolize(w http.ResponseWriter, r *http.Request) error {
	return serveList(h.service, w, r, h.service.symbolizeInto, api.JSONList("locations"), jsonType)
}

// serveList is the REST form of a listCall. The gateway would hold the whole answer in memory, twice.
func serveList[Request any](s *service, w http.ResponseWriter, r *http.Request, call listCall[Request], format api.ListFormat, contentType string) error {
	req := new(Request)
	if err := r.Body.(*requestBody).decodeJSON(&s.opts, any(req).(proto.Message)); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	a := s.newAnswer(r.Context(), format)
	defer a.close()
	if err := call(r.Context(), req, a); err != nil {
		return err
	}
	a.serve(w, contentType)
	return nil
}

func serveOK(w http.ResponseWriter, _ *http.Request) error {
	writeContent(w, http.StatusOK, textType, []byte("ok\n"))
	return nil
}

func (h *rest) serveReady(w http.ResponseWriter, r *http.Request) error {
	if err := h.service.ready(r.Context()); err != nil {
		return err
	}
	return serveOK(w, r)
}

func serveOpenAPI(w http.ResponseWriter, _ *http.Request) error {
	writeContent(w, http.StatusOK, jsonType, openAPI)
	return nil
}

func (h *rest) serveMetrics(w http.ResponseWriter, r *http.Request) error {
	h.service.metrics.handler.ServeHTTP(w, r)
	return nil
}

func writeJSON(w http.ResponseWriter, code int, m proto.Message) {
	writeContent(w, code, jsonType, apijson.Marshal(m))
}

// writeContent states the length, so that the client has a whole answer even while its body is being drained.
func writeContent(w http.ResponseWriter, code int, contentType string, content []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(content)))
	w.WriteHeader(code)
	_, _ = w.Write(content) // fails only if the client has gone
}
