package server_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/server"
)

var scopes = []string{"query", "upload", "download", "delete", "crash", "profile"}

// newGuardedUser's server knows the token "s3cret-SCOPE" for each scope.
func newGuardedUser(t *testing.T, opts server.Options) *user {
	var file strings.Builder
	for _, scope := range scopes {
		fmt.Fprintf(&file, "s3cret-%s %s\n", scope, scope)
	}
	var err error
	if opts.Tokens, err = server.ReadTokens(strings.NewReader(file.String())); err != nil {
		t.Fatal(err)
	}
	return newUser(t, opts)
}

// opening says, by the rules of docs/operations.md, which scopes open a route or a
// method. It is nil for those that need no token.
func opening(call string) []string {
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(call, part) })
	}
	switch {
	case has("/healthz", "/readyz", "/openapi.json", "/ui/static/", "grpc.health"):
		return nil
	case has("/metrics", "grpc.reflection"):
		return []string{"query", "upload", "download", "delete"}
	case has("/v1/crashes"):
		return []string{"crash"}
	case has("v1development"):
		return []string{"profile"}
	case has("indMissing"):
		return []string{"query", "upload"}
	case has("PUT /v1/binaries", "UploadBinary", "/api/0/", "/v1/symbols", "/v1/uploads") || call == "POST /v1/binaries":
		return []string{"upload"}
	case has("DELETE ", "DeleteBinary"):
		return []string{"delete"}
	case has("/buildid/", " /symbols/"):
		return []string{"download"}
	}
	return []string{"query"}
}

// checkAccess tries every token on one call. try returns 401, 403 or any other code.
func checkAccess(t *testing.T, call string, try func(authorization string) int) {
	t.Helper()
	want := map[string]int{"": 401, "Bearer": 401, "Bearer s3cret": 401, "Basic s3cret-query": 401, "s3cret-query": 401}
	for _, scope := range scopes {
		if want["bearer  s3cret-"+scope] = 403; slices.Contains(opening(call), scope) {
			want["bearer  s3cret-"+scope] = 0
		}
	}
	for authorization, code := range want {
		if opening(call) == nil {
			code = 0
		}
		got := try(authorization)
		if got != 401 && got != 403 {
			got = 0
		}
		if got != code {
			t.Errorf("%s with %q: got %d, want %d", call, authorization, got, code)
		}
	}
}

func TestEveryRouteNeedsItsScope(t *testing.T) {
	u := newGuardedUser(t, server.Options{})
	routes := u.Routes()
	if len(routes) < 20 {
		t.Fatalf("only these routes are listed: %v", routes)
	}
	for _, route := range routes {
		checkAccess(t, route, func(authorization string) int {
			got := u.send(strings.NewReplacer("{build_id}", pushID, "{", "", "}", "").Replace(strings.ReplaceAll(route, "{address}", "1")), "", "Authorization", authorization)
			if got.code == 401 && got.header.Get("WWW-Authenticate") != "Bearer" {
				t.Errorf("%s: a 401 without its challenge", route)
			}
			return got.code
		})
	}
}

func TestEveryRPCNeedsItsScope(t *testing.T) {
	u := newGuardedUser(t, server.Options{})
	methods := u.Methods()
	if api := unwindv1.File_unwind_v1_unwind_proto.Services().Get(0).Methods(); len(methods) <= api.Len() {
		t.Fatalf("only these methods are listed: %v", methods)
	}
	for _, method := range methods {
		checkAccess(t, method, func(authorization string) int {
			ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", authorization)
			stream, err := u.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
			u.must(err)
			_ = stream.SendMsg(&emptypb.Empty{}) // a refusal shows in RecvMsg
			u.must(stream.CloseSend())
			return map[codes.Code]int{codes.Unauthenticated: 401, codes.PermissionDenied: 403}[status.Code(stream.RecvMsg(&emptypb.Empty{}))]
		})
	}
}

func TestTokenFiles(t *testing.T) {
	utf16 := "\xff\xfe" + strings.Join(strings.Split("a=b query,upload\r\n", ""), "\x00") + "\x00"
	for _, file := range []string{
		"a=b query,upload", "\uFEFFa=b\tQuery, UPLOAD \r\n", "# CI\n\n  a=b query upload # for builds\n", "a=b query\nother delete\na=b upload\n", utf16,
	} {
		tokens, err := server.ReadTokens(strings.NewReader(file))
		if err != nil {
			t.Fatalf("%q: %v", file, err)
		}
		u := newUser(t, server.Options{Tokens: tokens})
		u.ok("PUT /v1/binaries", u.file("push.so"), "Authorization", "Bearer a=b")
		u.ok("GET "+pushPath, "", "Authorization", "Bearer a=b")
		u.refused(u.send("DELETE "+pushPath, "", "Authorization", "Bearer a=b"), 403, "the scope delete")
	}
	for file, want := range map[string]string{
		"# none\n": "no token", "a query\ns3cret\n": "line 2: the token has no scope", "query s3cret": "line 1: a word after", "s3creté query": "printable ASCII",
		"s3cret query name=s3cret": "a name that is not the token",
	} {
		if _, err := server.ReadTokens(strings.NewReader(file)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v, want %q and no token", file, err, want)
		}
	}
}

func FuzzReadTokens(f *testing.F) {
	f.Add("# a\r\nb query, upload\n")
	f.Fuzz(func(t *testing.T, file string) {
		if tokens, err := server.ReadTokens(strings.NewReader(file)); (tokens == nil) == (err == nil) {
			t.Errorf("got %v and %v", tokens, err)
		}
	})
}

func TestOtherSitesAreRefused(t *testing.T) {
	u := newUserWithPush(t)
	for _, headers := range [][]string{{"Origin", "https://example.com"}, {"Origin", "null"}, {"Sec-Fetch-Site", "same-site"}} {
		u.refused(u.send("POST /v1/binaries", u.file("shapes-x86"), headers...), 403, "another origin")
		u.refused(u.send("DELETE "+pushPath, "", headers...), 403, "another origin")
	}
	u.refused(u.send("GET /buildid/"+pushID+"/executable", "", "Host", "rebound.example.com:7420"), 403, "--allow-anonymous")
	for _, host := range []string{"LocalHost:7420", "[::1]:7420", "app.localhost"} {
		u.ok("GET "+pushPath, "", "Host", host)
	}
	u.ok("DELETE "+pushPath, "", "Origin", u.URL, "Sec-Fetch-Site", "same-origin")
	newUser(t, server.Options{AllowAnonymous: true}).ok("GET /v1/binaries", "", "Host", "proxy.example.com")
}

func TestSecretsReachNoLogAndNoError(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	u := newGuardedUser(t, server.Options{Logger: slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	var said string
	for _, token := range []string{"s3cret-query", "s3cret-delete", "s3cret-wrong"} {
		for request, body := range map[string]string{
			"POST /v1/unwind":                 `{"samples":[{"stack":{"data":"s3cret!"}}]}`,
			"POST " + pushPath + ":step":      `{"stack":{"data":s3cret}}`,
			"POST /v1/captures":               "s3cret, not a core",
			"GET /v1/binaries?token=" + token: "",
		} {
			said += u.send(request, body, "Authorization", "Bearer "+token).body
		}
	}
	log, err := os.ReadFile(file.Name())
	u.must(err)
	if strings.Count(string(log), " call=") != 12 || strings.Contains(said+string(log), "s3cret") {
		t.Errorf("the answers:\n%s\nthe log:\n%s", said, log)
	}
}
