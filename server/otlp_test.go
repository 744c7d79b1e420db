package server_test

import (
	"compress/gzip"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	pprof "github.com/google/pprof/profile"
	collector "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/unwindd/unwindd/internal/profile/otlp"
	"github.com/unwindd/unwindd/server"
)

const otlpRoute, protobufType = "POST /v1development/profiles", "application/x-protobuf"

// A delivery is what a next hop has received.
type delivery struct {
	request *otlp.Request
	headers string
}

// A grpcHop gives every request the same answer.
type grpcHop struct {
	collector.UnimplementedProfilesServiceServer
	received chan delivery
	answer   *otlp.Response
	err      error
}

func (h *grpcHop) Export(ctx context.Context, req *otlp.Request) (*otlp.Response, error) {
	headers, _ := metadata.FromIncomingContext(ctx)
	h.received <- delivery{req, fmt.Sprint(map[string][]string(headers))} // Its own String hides the values.
	return h.answer, h.err
}

func startGRPCHop(t *testing.T, answer *otlp.Response, failure error) (url string, received chan delivery) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s, hop := grpc.NewServer(), &grpcHop{received: make(chan delivery, 8), answer: answer, err: failure}
	collector.RegisterProfilesServiceServer(s, hop)
	go func() { _ = s.Serve(l) }()
	t.Cleanup(s.Stop)
	return "grpc://" + l.Addr().String(), hop.received
}

func startHTTPHop(t *testing.T, code int, answer string, headers ...string) (url string, received chan delivery) {
	received = make(chan delivery, 8)
	hop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req := new(otlp.Request)
		body, err := gzip.NewReader(r.Body)
		if err == nil {
			wire, _ := io.ReadAll(body)
			err = proto.Unmarshal(wire, req)
		}
		if err != nil || r.URL.Path != "/base/v1development/profiles" {
			t.Errorf("%s: %v", r.URL, err)
		}
		received <- delivery{req, fmt.Sprint(r.Header)}
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(code)
		fmt.Fprint(w, answer)
	}))
	t.Cleanup(hop.Close)
	return hop.URL + "/base", received
}

func newForwarder(t *testing.T, url string, opts server.Options) *user {
	var err error
	opts.NextHop, err = server.OpenNextHop(url, map[string]string{"X-Key": "the-hops-secret"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(opts.NextHop.Close)
	return newUser(t, opts)
}

func wireOf(m proto.Message) string {
	wire, _ := proto.Marshal(m)
	return string(wire)
}

func unnamedRequest() *otlp.Request {
	return otlp.FromPprof(profileOf(pprof.Mapping{Limit: 0x1000, BuildID: callsID}, 0x22a, 0x25c), nil)
}

func namesAt(req *otlp.Request, location int) string {
	d := req.GetDictionary()
	var calls []string
	for _, line := range d.GetLocationTable()[location].GetLines() {
		calls = append(calls, fmt.Sprintf("%s:%d", d.GetStringTable()[d.GetFunctionTable()[line.GetFunctionIndex()].GetNameStrindex()], line.GetLine()))
	}
	return strings.Join(calls, " ")
}

func TestOTLPIsNamedAndPassedOnWithoutTheSendersToken(t *testing.T) {
	grpcURL, byGRPC := startGRPCHop(t, &otlp.Response{}, nil)
	httpURL, byHTTP := startHTTPHop(t, 200, "")
	for url, received := range map[string]chan delivery{grpcURL: byGRPC, httpURL: byHTTP} {
		const agent, admin = "the-agents-own-token-0123", "the-admins-own-token-0123"
		tokens, err := server.ReadTokens(strings.NewReader(agent + " profile\n" + admin + " upload,query"))
		u := newForwarder(t, url, server.Options{Tokens: tokens})
		u.must(err)
		u.ok("PUT /v1/binaries", u.file("../symbols/calls.so"), "Authorization", "Bearer "+admin)
		sent := unnamedRequest()
		sent.GetResourceProfiles()[0].ProtoReflect().SetUnknown([]byte("\xf8\x07\x01")) // a field of a later release
		u.refused(u.send(otlpRoute, "{}", "Content-Type", "application/json", "Authorization", "Bearer "+admin), 403, "scope profile")
		u.ok(otlpRoute, gzipOf(wireOf(sent)), "Content-Type", protobufType, "Content-Encoding", "gzip", "Authorization", "Bearer "+agent)
		client := collector.NewProfilesServiceClient(u.conn)
		if _, err := client.Export(t.Context(), sent); status.Code(err) != codes.Unauthenticated {
			t.Errorf("without a token: %v", err)
		}
		_, err = client.Export(metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+agent), sent, grpc.UseCompressor("gzip"))
		u.must(err)
		for range 2 {
			got := <-received
			if namesAt(got.request, 1) != namesAtLeaf || namesAt(got.request, 2) != namesInCall {
				t.Errorf("%s got %v", url, got.request)
			}
			if !proto.Equal(got.request.GetResourceProfiles()[0], sent.GetResourceProfiles()[0]) {
				t.Errorf("%s got other samples: %v", url, got.request)
			}
			if strings.Contains(got.headers, agent) || !strings.Contains(got.headers, "the-hops-secret") {
				t.Errorf("%s got the headers %s", url, got.headers)
			}
		}
		if metrics := u.ok("GET /metrics", "", "Authorization", "Bearer "+admin); !strings.Contains(metrics, `otlp_locations_total{outcome="named"} 4`) {
			t.Errorf("the metrics lack the four locations:\n%s", metrics)
		}
	}
}

func TestOTLPsJSONHasItsIDsInHex(t *testing.T) {
	const trace, span = "5b8efff798038103d269b633813fc60c", "eee19b7ec3c1b174"
	url, received := startHTTPHop(t, 200, "")
	u := newForwarder(t, url, server.Options{})
	u.ok(otlpRoute, `{"later":1,"resourceProfiles":[{"scopeProfiles":[{"profiles":[{"profileId":"`+trace+`"}]}]}],
		"dictionary":{"linkTable":[{},{"traceId":"`+trace+`","spanId":"`+span+`"}]}}`, "Content-Type", "application/json; charset=utf-8")
	got := (<-received).request
	link, p := got.GetDictionary().GetLinkTable()[1], got.GetResourceProfiles()[0].GetScopeProfiles()[0].GetProfiles()[0]
	if hex.EncodeToString(link.GetTraceId()) != trace || hex.EncodeToString(link.GetSpanId()) != span || hex.EncodeToString(p.GetProfileId()) != trace {
		t.Errorf("got %v", got)
	}
}

// What may be retried is from the tables of the OTLP specification.
func TestTheSenderGetsTheNextHopsFailure(t *testing.T) {
	overGRPC := func(st *status.Status) string {
		url, _ := startGRPCHop(t, nil, st.Err())
		return url
	}
	overHTTP := func(code int, answer string, headers ...string) string {
		url, _ := startHTTPHop(t, code, answer, headers...)
		return url
	}
	throttled, _ := status.New(codes.ResourceExhausted, "slow down").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(7 * time.Second)})
	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()
	for _, c := range []struct {
		url, reason string
		code        codes.Code
		http        int
		retryAfter  string
	}{
		{overGRPC(throttled), "slow down", codes.ResourceExhausted, 429, "7"},
		{overGRPC(status.New(codes.ResourceExhausted, "too big")), "too big", codes.ResourceExhausted, 413, ""},
		{overGRPC(status.New(codes.Aborted, "again")), "again", codes.Aborted, 503, ""},
		{overGRPC(status.New(codes.Internal, "a bug")), "a bug", codes.Internal, 500, ""},
		{overHTTP(429, "slow down", "Retry-After", "7"), "slow down", codes.ResourceExhausted, 429, "7"},
		{overHTTP(502, ""), "Bad Gateway", codes.Unavailable, 502, ""},
		{overHTTP(401, wireOf(&statuspb.Status{Message: "bad key the-hops-secret"}), "Content-Type", protobufType), "Unauthorized: bad key [redacted]", codes.Unauthenticated, 401, ""},
		{overHTTP(302, "", "Location", "/login"), "Found", codes.Unknown, 500, ""},
		{overHTTP(200, "<html>Log in"), "not OTLP's", codes.Unknown, 500, ""},
		{hangsUp.URL, "no answer", codes.Unavailable, 503, ""},
	} {
		u := newForwarder(t, c.url, server.Options{})
		got, reason := u.send(otlpRoute, wireOf(unnamedRequest()), "Content-Type", protobufType), new(statuspb.Status)
		u.must(proto.Unmarshal([]byte(got.body), reason))
		if got.code != c.http || got.header.Get("Retry-After") != c.retryAfter || !strings.Contains(reason.GetMessage(), c.reason) {
			t.Errorf("%s: HTTP gives %v", c.reason, got)
		}
		_, err := collector.NewProfilesServiceClient(u.conn).Export(t.Context(), unnamedRequest())
		delay, hasDelay := otlp.RetryDelay(status.Convert(err))
		if status.Code(err) != c.code || hasDelay != (c.retryAfter != "") || hasDelay && delay != 7*time.Second {
			t.Errorf("%s: gRPC gives %v, after %v", c.reason, err, delay)
		}
	}
}

func TestTheSenderGetsAPartialSuccess(t *testing.T) {
	partial := &otlp.Response{PartialSuccess: &collector.ExportProfilesPartialSuccess{RejectedProfiles: 2, ErrorMessage: "too old"}}
	grpcURL, _ := startGRPCHop(t, partial, nil)
	httpURL, _ := startHTTPHop(t, 200, wireOf(partial), "Content-Type", protobufType)
	for _, url := range []string{grpcURL, httpURL} {
		u := newForwarder(t, url, server.Options{})
		sameJSON(t, u.ok(otlpRoute, "{}", "Content-Type", "application/json"), `{"partialSuccess":{"rejectedProfiles":"2","errorMessage":"too old"}}`)
		if got, err := collector.NewProfilesServiceClient(u.conn).Export(t.Context(), unnamedRequest()); !proto.Equal(got, partial) {
			t.Errorf("%s: got %v, %v", url, got, err)
		}
	}
}

func TestBadOTLPIsRefused(t *testing.T) {
	url, received := startHTTPHop(t, 200, "")
	u := newForwarder(t, url, server.Options{MaxRequestBytes: 1 << 20})
	asJSON := func(u *user, text string) answer { return u.send(otlpRoute, text, "Content-Type", "application/json") }
	u.refused(asJSON(newUser(t, server.Options{}), "{}"), 404, "--otlp-forward")
	u.refused(u.send(otlpRoute, "{}"), 415, protobufType)
	u.refused(asJSON(u, "{"), 400, "not valid OTLP")
	u.refused(asJSON(u, `{"resourceProfiles":[{"scopeProfiles":[{"profiles":[{"sample":[{}]}]}]}]}`), 400, "earlier release")
	u.refused(asJSON(u, `{"dictionary":{"locationTable":[{},{"mappingIndex":3}]}}`), 400, "outside the 0 entries of mapping_table")
	u.refused(asJSON(u, `{"resourceProfiles":[{}`+strings.Repeat(",{}", 100_000)+`]}`), 413, "each of its parts")
	if got := u.send(otlpRoute, strings.Repeat("\x12\x00", 100_000), "Content-Type", protobufType); got.code != 413 {
		t.Errorf("empty dictionaries: %v", got)
	}
	if len(received) > 0 {
		t.Errorf("the next hop got %v", <-received)
	}
}
