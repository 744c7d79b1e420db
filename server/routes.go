package server

import (
	_ "embed"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/api/apijson"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

//go:embed openapi.json
var openAPI []byte // written by proto/generate.sh

// A route is one method on one path of the REST side.
type route struct {
	pattern string // such as "POST /v1/binaries/{build_id}:step"
	call    string // its name in logs and metrics
	scope   scope  // a token needs one of these
	serve   func(http.ResponseWriter, *http.Request) error

	// message has the fields that the path and the query set. If it is nil, the
	// query is not checked: probes and browsers add parameters of their own.
	message  protoreflect.MessageDescriptor
	query    []string // the JSON names of the fields that the query may set
	format   string   // what ?format= takes besides json, if the route has that parameter
	isUpload bool     // the body is a file, not JSON
	isForm   bool     // the body is a form with files
	// tokenParameter is the query's parameter for the token, for a client that can send no header.
	tokenParameter string
}

// pageCall is the call of the routes that a browser visits, whose failures are pages too.
const pageCall = "Page"

func (h *rest) routes() []route {
	binaryID := (&unwindv1.GetBinaryRequest{}).ProtoReflect().Descriptor()
	return slices.Concat(h.outsideRoutes(), h.pageRoutes(), []route{
		rpcRoute("PUT /v1/binaries", "UploadBinary", h.serveUpload, "name", "sha256"),
		rpcRoute("POST /v1/binaries", "UploadBinary", h.serveUpload, "name", "sha256"),
		rpcRoute("PUT /v1/binaries/{build_id}", "UploadBinary", h.serveUpload, "name", "sha256"),
		rpcRoute("POST /v1/captures", "UnwindCapture", h.serveCapture, "symbolize", "maxFrames", "guess", "sourceLines"),
		rpcRoute("PUT /v1/captures", "UnwindCapture", h.serveCapture, "symbolize", "maxFrames", "guess", "sourceLines"), // as curl -T sends it
		rpcRoute("GET /v1/binaries/{build_id}/table", "DownloadTable", h.serveTable, "format"),

		rpcRoute("GET /v1/binaries", "ListBinaries", h.serveGateway),
		rpcRoute("GET /v1/binaries/{build_id}", "GetBinary", h.serveGateway),
		rpcRoute("DELETE /v1/binaries/{build_id}", "DeleteBinary", h.serveGateway),
		rpcRoute("POST /v1/binaries:findMissing", "FindMissingBinaries", h.serveGateway),
		rpcRoute("GET /v1/binaries/{build_id}/rows/{address}", "GetRow", h.serveGateway),
		rpcRoute("GET /v1/binaries/{build_id}/rows", "ListRows", h.serveGateway),
		rpcRoute("GET /v1/binaries/{build_id}/verification", "VerifyBinary", h.serveGateway),
		rpcRoute("POST /v1/binaries/{build_id}:step", "Step", h.serveGateway),
		rpcRoute("POST /v1/unwind", "Unwind", h.serveUnwind),
		rpcRoute("POST /v1/symbolize", "Symbolize", h.serveSymbolize),
		rpcRoute("POST /v1/symbolize:text", "SymbolizeText", h.serveSymbolizeText, "buildId"),
		rpcRoute("POST /v1/symbolize:profile", "SymbolizeProfile", h.serveSymbolizeProfile, "buildId"),

		{pattern: "GET /buildid/{build_id}/executable", call: "Debuginfod", scope: scopeDownload, serve: h.serveExecutable, message: binaryID},
		{pattern: "GET /buildid/{build_id}/debuginfo", call: "Debuginfod", scope: scopeDownload, serve: h.serveDebuginfo, message: binaryID},
		{pattern: "GET /buildid/{build_id}/source", call: "Debuginfod", scope: scopeDownload, serve: h.serveSource}, // see moveSourcePath
		{pattern: "GET /buildid/{build_id}/section/{name}", call: "Debuginfod", scope: scopeDownload, serve: h.serveSection},
		{pattern: "GET /symbols/{name}/{key}/{file}", call: "SymbolServer", scope: scopeDownload, serve: h.serveSymbolFile},

		// Probes carry no token, and the API's description holds no secret.
		{pattern: "GET /healthz", call: "Health", scope: everyone, serve: serveOK},
		{pattern: "GET /readyz", call: "Ready", scope: everyone, serve: h.serveReady},
		{pattern: "GET /openapi.json", call: "OpenAPI", scope: everyone, serve: serveOpenAPI},
		{pattern: "GET /metrics", call: "Metrics", scope: anyToken, serve: h.serveMetrics},
	})
}

// otherFormats has the calls that can answer in another format than JSON.
var otherFormats = map[string]string{"Unwind": "text", "UnwindCapture": "text", "SymbolizeText": "text", "SymbolizeProfile": "pprof"}

// rpcRoute is the REST form of a gRPC method, and needs the same scope. Unless query names
// the parameters, a route without a body takes every field that is not in its path.
func rpcRoute(pattern, call string, serve func(http.ResponseWriter, *http.Request) error, query ...string) route {
	method := unwindv1.File_unwind_v1_unwind_proto.Services().Get(0).Methods().ByName(protoreflect.Name(call))
	rt := route{
		pattern: pattern, call: call, scope: rpcScopes[call], serve: serve,
		message: method.Input(), query: query,
		format: otherFormats[call], isUpload: method.IsStreamingClient(),
	}
	if query != nil || rt.method() == http.MethodPost {
		return rt
	}
	for i := range rt.message.Fields().Len() {
		field := rt.message.Fields().Get(i)
		if !strings.Contains(pattern, "{"+field.TextName()+"}") {
			rt.query = append(rt.query, field.JSONName())
		}
	}
	return rt
}

// authorization returns a request's credentials in the form of the header that carries a bearer token.
func (rt *route) authorization(r *http.Request) string {
	if token := r.URL.Query().Get(rt.tokenParameter); rt.tokenParameter != "" && token != "" {
		return "Bearer " + token
	}
	// Clients of symbol servers take a password in the URL, and many no header.
	if _, password, ok := r.BasicAuth(); ok && rt.scope == scopeDownload {
		return "Bearer " + password
	}
	return r.Header.Get("Authorization")
}

func (rt *route) method() string {
	method, _, _ := strings.Cut(rt.pattern, " ")
	return method
}

// muxPath is the route's path as http.ServeMux takes it. A wildcard there must be
// a whole segment, so it also matches the verb that follows it, such as ":step".
func (rt *route) muxPath() string {
	_, path, _ := strings.Cut(rt.pattern, " ")
	if path == "/" {
		return "/{$}"
	}
	if before, _, found := strings.Cut(path, "}:"); found {
		return before + "}"
	}
	return path
}

// verbOf returns what follows a path's colon, with the colon, or "" if it has none.
func verbOf(path string) string {
	before, _, _ := strings.Cut(path, ":")
	return path[len(before):]
}

// chooseRoute picks among the routes of the request's path, by verb and by method.
// If only the method is wrong, it sets the Allow header.
func chooseRoute(routes []route, w http.ResponseWriter, r *http.Request) (*route, error) {
	var allowed []string
	for i, rt := range routes {
		if verbOf(rt.pattern) != verbOf(r.URL.Path) {
			continue
		}
		if rt.method() == r.Method || rt.method() == http.MethodGet && r.Method == http.MethodHead {
			return &routes[i], nil
		}
		allowed = append(allowed, rt.method())
	}
	path := r.URL.EscapedPath()
	hint := ""
	if r.Method == http.MethodPut && strings.HasPrefix(path, "/v1/binaries/") {
		hint = "; " + slashHint
	} else if r.Method == http.MethodPost && verbOf(r.URL.Path) == "" && strings.HasPrefix(path, "/v1/binaries/") {
		hint = "; a step is POST /v1/binaries/{buildId}:step"
	}
	if len(allowed) == 0 {
		return nil, fmt.Errorf("%w: %s %.200s; /openapi.json lists the routes%s", errNoRoute, r.Method, path, hint)
	}
	slices.Sort(allowed)
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	return nil, fmt.Errorf("%w: %.200s takes %s, not %s%s", errMethod, path, strings.Join(allowed, " or "), r.Method, hint)
}

// checkPath rewrites the path's values as the gateway reads them: it knows no hex.
func (rt *route) checkPath(r *http.Request) error {
	for i := range rt.message.Fields().Len() {
		field := rt.message.Fields().Get(i)
		text := r.PathValue(field.TextName())
		if text == "" {
			continue
		}
		plain, err := plainParameter(field, strings.TrimSuffix(text, verbOf(rt.pattern)))
		if err != nil {
			return err
		}
		r.SetPathValue(field.TextName(), plain)
	}
	return nil
}

// checkQuery refuses the parameters that the route does not know, which the gateway
// would ignore. It rewrites the rest as the gateway reads them: numbers and enums in decimal.
func (rt *route) checkQuery(r *http.Request) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return &api.FieldError{Field: "query", Err: err}
	}
	checked := url.Values{}
	for name, values := range query {
		field := apijson.Field(rt.message, name)
		isFormat := rt.format != "" && name == "format"
		switch {
		case !isFormat && (field == nil || !slices.Contains(rt.query, field.JSONName())):
			return api.Invalid("query", "unknown parameter %.32q; %s", name, rt.describeQuery())
		case len(values) > 1 || !isFormat && checked.Has(field.JSONName()):
			return api.Invalid(name, "is given twice")
		case values[0] == "": // as from an unset shell variable
		case isFormat:
			format := strings.ToLower(values[0])
			if format != rt.format && format != "json" {
				return api.Invalid(name, "must be %s or json", rt.format)
			}
			checked.Set(name, format)
		default:
			plain, err := plainParameter(field, values[0])
			if err != nil {
				return err
			}
			checked.Set(field.JSONName(), plain)
		}
	}
	r.URL.RawQuery = checked.Encode()
	return nil
}

// wantsText reports whether a request that has passed checkQuery asks for its answer as text.
func wantsText(r *http.Request) bool { return r.URL.Query().Get("format") == "text" }

func (rt *route) describeQuery() string {
	switch {
	case rt.format != "" && len(rt.query) > 0:
		return "this route takes format, " + strings.Join(rt.query, ", ")
	case rt.format != "":
		return "this route takes only format, and the rest in its body"
	case len(rt.query) == 0:
		return "this route takes none"
	default:
		return "this route takes " + strings.Join(rt.query, ", ")
	}
}

func plainParameter(field protoreflect.FieldDescriptor, text string) (string, error) {
	value, err := apijson.ParseScalar(field, text)
	if err != nil {
		return "", &api.FieldError{Field: field.JSONName(), Err: err}
	}
	return value.String(), nil
}
