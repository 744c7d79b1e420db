package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"google.golang.org/grpc/metadata"
)

var (
	errUnauthenticated = errors.New("not authenticated")
	errForbidden       = errors.New("forbidden")
)

// rpcScopes has, for every gRPC method, the scopes of which a token needs one.
// A method that is not here is refused.
var rpcScopes = map[string]scope{
	"UploadBinary":        scopeUpload,
	"FindMissingBinaries": scopeUpload | scopeQuery,
	"DeleteBinary":        scopeDelete,

	"ListBinaries":  scopeQuery,
	"GetBinary":     scopeQuery,
	"GetRow":        scopeQuery,
	"ListRows":      scopeQuery,
	"DownloadTable": scopeQuery,
	"VerifyBinary":  scopeQuery,
	"Step":          scopeQuery,
	"Unwind":        scopeQuery,
	"UnwindInParts": scopeQuery,
	"UnwindStream":  scopeQuery,
	"UnwindCapture": scopeQuery,
	"Symbolize":     scopeQuery,
	"SymbolizeText": scopeQuery,

	"SymbolizeProfile": scopeQuery,
	otlpCall:           scopeProfile,

	"ServerReflectionInfo": anyToken,

	// The health service is for probes, which carry no token.
	"Check": everyone,
	"List":  everyone,
	"Watch": everyone,
}

// authorize is the one check of tokens. It notes in about what it learns of the request's token.
func (s *service) authorize(req request, about *subject) error {
	needed := req.scope
	if needed == everyone && req.compressed {
		needed = anyToken // a thousandth of --max-request could take all of it
	}
	if s.opts.Tokens == nil || needed == everyone {
		return nil
	}
	kind, token, _ := strings.Cut(strings.TrimSpace(req.authorization), " ")
	if !strings.EqualFold(kind, "Bearer") && req.tokenParameter != "" {
		return fmt.Errorf("%w: add ?%s=TOKEN to the URL", errUnauthenticated, req.tokenParameter)
	} else if !strings.EqualFold(kind, "Bearer") {
		return fmt.Errorf(`%w: send the header "Authorization: Bearer TOKEN", or use --token`, errUnauthenticated)
	}
	about.scopes, about.token = s.opts.Tokens.find(strings.TrimSpace(token))
	switch {
	case about.scopes == 0 && strings.TrimSpace(token) == "":
		return fmt.Errorf(`%w: no token follows "Bearer"; if the command reads it from $UNWINDD_TOKEN, set that first`, errUnauthenticated)
	case about.scopes == 0:
		return fmt.Errorf("%w: the server does not know this token", errUnauthenticated)
	case about.scopes&needed == 0:
		return fmt.Errorf("%w: %s needs a token with the scope %s", errForbidden, req.call, needed)
	}
	return nil
}

// checkStreamToken checks the token of an open stream again. The channel is closed when that is next due.
func (s *service) checkStreamToken(ctx context.Context) (<-chan struct{}, error) {
	if s.opts.Tokens == nil {
		return nil, nil
	}
	replaced := s.opts.Tokens.current.Load().replaced
	req := request{call: "UnwindStream", scope: rpcScopes["UnwindStream"]}
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		req.authorization = values[0]
	}
	return replaced, s.authorize(req, new(subject))
}

var crossOrigin = http.NewCrossOriginProtection()

// checkOrigin keeps other sites' pages from using their visitor's server.
func (s *service) checkOrigin(r *http.Request) error {
	if crossOrigin.Check(r) != nil {
		return fmt.Errorf("%w: the request comes from a web page of another origin", errForbidden)
	}
	// A page can also point its own name at 127.0.0.1, and is then of the same origin.
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if s.opts.Tokens != nil || s.opts.AllowAnonymous || local == nil || !local.IP.IsLoopback() {
		return nil
	}
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	// Nobody can register a name without a dot.
	if _, err := netip.ParseAddr(host); err == nil || !strings.Contains(host, ".") || strings.HasSuffix(host, ".localhost") {
		return nil
	}
	return fmt.Errorf("%w: a server without tokens answers only to localhost and to IP addresses; behind a proxy, start it with --allow-anonymous", errForbidden)
}
