package server_test

import (
	"bufio"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/server"
)

// The types of these fields are part of the contract: counts are numbers, and a size is a string.
type described struct {
	BuildID, Name, Arch  string
	ContentID            bool
	RowCount, TableBytes int
	Warnings             []string
	Files                []struct{ SHA256, Size string }
	Sources              []struct {
		Source   string
		RowCount int
	}
}

type binaries struct {
	Binaries      []described
	NextPageToken string
}

func (u *user) upload(fixture string) described {
	u.t.Helper()
	return parse[binaries](u.t, u.ok("PUT /v1/binaries", u.file(fixture))).Binaries[0]
}

func hashOf(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func TestUploadListDelete(t *testing.T) {
	u := newUser(t, server.Options{})
	sameJSON(t, u.ok("GET /v1/binaries", ""), `{"binaries":[]}`)
	file := u.file("push.so")
	b := parse[binaries](t, u.ok("POST /v1/binaries?name=lib+f.so", file)).Binaries[0]
	got := fmt.Sprintln(b.BuildID, b.Name, b.Arch, b.RowCount, b.Sources, b.Files, b.Warnings != nil, b.TableBytes > 0)
	if want := fmt.Sprintf("%s lib f.so x86_64 5 [{SOURCE_EH_FRAME 5}] [{%s %d}] true true\n", pushID, hashOf(file), len(file)); got != want {
		t.Errorf("got  %swant %s", got, want)
	}

	other := u.upload("mixed").BuildID
	first := parse[binaries](t, u.ok("GET /v1/binaries?pageSize=1", ""))
	second := parse[binaries](t, u.ok("GET /v1/binaries?pageSize=1&pageToken="+first.NextPageToken, ""))
	if all := slices.Concat(first.Binaries, second.Binaries); len(all) != 2 || all[0].BuildID != pushID || all[1].BuildID != other || second.NextPageToken != "" {
		t.Errorf("pages: %v, then %v", first, second)
	}

	asked := fmt.Sprintf(`{"buildIds":[%q,"0xCD-CD-CD-CD-CD-CD-CD-CD"]}`, strings.ToUpper(pushID))
	sameJSON(t, u.ok("POST /v1/binaries:findMissing", asked), `{"missingBuildIds":["0xCD-CD-CD-CD-CD-CD-CD-CD"]}`)
	sameJSON(t, u.ok("DELETE "+pushPath, ""), `{}`)
	u.refused(u.send("GET "+pushPath, ""), 404, pushID)
	sameJSON(t, u.ok("POST /v1/binaries:findMissing", asked), strings.Replace(asked, "buildIds", "missingBuildIds", 1))
}

func TestEachFileMeetsItsNeed(t *testing.T) {
	for fixture, unmet := range map[string]string{"mixed.debug": "NEED_UNWIND", "mixed.stripped": "NEED_SYMBOLS", "mixed": ""} {
		u := newUser(t, server.Options{})
		id := u.upload(fixture).BuildID
		for _, need := range []string{"NEED_UNWIND", "NEED_SYMBOLS"} {
			got := u.ok("POST /v1/binaries:findMissing", fmt.Sprintf(`{"buildIds":[%q],"need":%q}`, id, need))
			if strings.Contains(got, id) != (need == unmet) {
				t.Errorf("%s, %s: got %s", fixture, need, got)
			}
		}
		got := u.ok("POST /v1/unwind", fmt.Sprintf(`{"mappings":[{"end":1,"buildId":%q}]}`, id))
		if strings.Contains(got, id) != (unmet == "NEED_UNWIND") {
			t.Errorf("%s, unwind: got %s", fixture, got)
		}
	}
}

func TestGivenIDBecomesAnAlias(t *testing.T) {
	u := newUser(t, server.Options{})
	b := parse[binaries](t, u.ok("PUT /v1/binaries/"+absentID, u.file("push-noid.so"))).Binaries[0]
	sameJSON(t, u.ok("GET /v1/binaries/"+absentID+"/rows/0x10005", ""), pushRow)
	got := parse[stacks](t, u.ok("POST /v1/unwind", `{"mappings":[{"end":"0x20000","buildId":"`+absentID+`"}],"samples":[{"pc":"0x10005"}]}`))
	if !b.ContentID || got.Stacks[0].Frames[0]["buildId"] != b.BuildID || len(got.MissingBuildIDs) > 0 {
		t.Errorf("uploaded %v, unwound %v", b, got)
	}
}

func TestBadUploadsLeaveNothing(t *testing.T) {
	u := newUser(t, server.Options{})
	file := u.file("push.so")
	u.refused(u.send("PUT /v1/binaries", "#!/bin/sh\n"), 400, "binary")
	u.refused(u.send("PUT /v1/binaries", ""), 400, "empty")
	u.refused(u.send("PUT /v1/binaries", file[:100]), 400, "truncated")
	u.refused(u.send("PUT /v1/binaries", file[:18]+"\x4b\x00"+file[20:]), 400, "VAX")
	u.refused(u.send("PUT /v1/binaries/"+absentID, file), 400, pushID)
	u.refused(u.send("PUT "+pushPath+"?sha256="+hashOf("other"), file), 400, hashOf(file))
	u.refused(u.send("PUT /v1/binaries?name=%ff", file), 400, "name: is not valid UTF-8")
	u.refused(u.send("PUT /v1/binaries?name="+strings.Repeat("n", 4097), file), 400, "name: it has 4097 bytes")
	u.refused(u.send("PUT /v1/binaries?title=f", file), 400, `"title"`)
	u.refused(u.send("PUT /v1/binaries/libf.so", file), 400, "drop the slash")
	u.refused(u.send("PUT /v1/binaries/dd", file), 400, "drop the slash")
	u.refused(u.send("PUT "+pushPath+"/libf.so", file), 404, "drop the slash")
	u.refused(u.send("POST /v1/binaries", file, "Content-Type", "multipart/form-data; boundary=x"), 400, "use curl -T")
	u.refused(u.send("PUT /v1/binaries", file, "Content-Encoding", "br"), 415, "use gzip, zstd or none")
	u.refused(u.send("PUT /v1/binaries", file, "Content-Encoding", "gzip"), 400, "as gzip")
	for encoding, compress := range compressors {
		whole := compress(file)
		u.refused(u.send("PUT /v1/binaries", whole[:len(whole)-2], "Content-Encoding", encoding), 400, "as "+encoding)
	}
	sameJSON(t, u.ok("GET /v1/binaries", ""), `{"binaries":[]}`)
}

func TestOtherCodeUnderOneID(t *testing.T) {
	u := newUserWithPush(t)
	u.refused(u.send("PUT /v1/binaries", u.file("push-other.so")), 409, pushID)
	if _, err := u.streamUpload(&unwindv1.UploadBinaryRequest{}, u.file("push-other.so"), 1<<20); status.Code(err) != codes.AlreadyExists {
		t.Errorf("gRPC: got %v", err)
	}
	sameJSON(t, u.ok("GET "+pushPath+"/rows/0x10005", ""), pushRow)
}

// dial sends the start of a request, and returns the connection and a function that reads the next answer.
func (u *user) dial(request string, length int, headers string) (net.Conn, func() answer) {
	conn, err := net.Dial("tcp", u.Addr)
	u.must(err)
	u.t.Cleanup(func() { conn.Close() })
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n%s\r\n", request, length, headers)
	u.must(err)
	answers := bufio.NewReader(conn)
	return conn, func() answer {
		resp, err := http.ReadResponse(answers, nil)
		u.must(err)
		return u.read(resp)
	}
}

const expectContinue = "Expect: 100-continue\r\n"

func TestKnownHashIsAnsweredBeforeTheBody(t *testing.T) {
	u := newUser(t, server.Options{})
	file := u.file("push.so")
	request := "PUT " + pushPath + "?sha256=" + strings.ToUpper(hashOf(file))
	conn, next := u.dial(request, len(file), expectContinue)
	if got := next(); got.code != http.StatusContinue {
		t.Fatalf("an unknown file was not asked for: %v", got)
	}
	_, err := io.WriteString(conn, file)
	u.must(err)
	want := next().body

	for _, headers := range []string{expectContinue, ""} {
		_, next := u.dial(request, len(file), headers)
		sameJSON(t, next().body, want)
	}

	// This client reads only after it has written more than the sockets can hold.
	conn, next = u.dial(request, 32<<20, "")
	_, err = conn.Write(make([]byte, 32<<20))
	u.must(err)
	sameJSON(t, next().body, want)

	stream, err := u.rpc.UploadBinary(t.Context())
	u.must(err)
	u.must(stream.Send(&unwindv1.UploadBinaryRequest{BuildId: pushID, Sha256: hashOf(file)}))
	early := &unwindv1.UploadBinaryResponse{}
	u.must(stream.RecvMsg(early))
	sameMessage(t, early, want)
}

func TestInterruptedUploadIsNotStored(t *testing.T) {
	u := newUser(t, server.Options{})
	file := u.file("push.so")
	conn, next := u.dial("PUT /v1/binaries", len(file)+1, "")
	_, err := io.WriteString(conn, file)
	u.must(err)
	u.must(conn.(*net.TCPConn).CloseWrite())
	u.refused(next(), 400, "cannot read the request body")
	sameJSON(t, u.ok("GET /v1/binaries", ""), `{"binaries":[]}`)
}

func compressWith(newWriter func(io.Writer) io.WriteCloser) func(string) string {
	return func(content string) string {
		var out strings.Builder
		w := newWriter(&out)
		_, _ = io.WriteString(w, content) // into memory
		w.Close()
		return out.String()
	}
}

var compressors = map[string]func(string) string{
	"gzip": compressWith(func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }),
	"zstd": compressWith(func(w io.Writer) io.WriteCloser { z, _ := zstd.NewWriter(w); return z }),
}

func TestCompressedBodies(t *testing.T) {
	for encoding, compress := range compressors {
		u := newUser(t, server.Options{})
		file := u.file("push.so")
		u.ok("PUT /v1/binaries?sha256="+hashOf(file), compress(file), "Content-Encoding", strings.ToUpper(encoding))
		got := u.send("POST /v1/unwind", compress(unwindJSON), "Content-Encoding", encoding)
		sameJSON(t, got.body, u.ok("POST /v1/unwind", unwindJSON))
	}
}

func TestSizeLimits(t *testing.T) {
	const limit = 256 << 10
	u := newUser(t, server.Options{MaxUploadBytes: limit, MaxRequestBytes: limit})
	file := u.file("push.so")
	file += strings.Repeat("\x00", limit-len(file))
	request := "{}" + strings.Repeat(" ", limit-2)
	for route, body := range map[string]string{"PUT /v1/binaries": file, "POST /v1/unwind": request} {
		u.ok(route, body)
		_, next := u.dial(route, limit+1, expectContinue)
		u.refused(next(), 413, "the limit is 262144 bytes")
		for encoding, compress := range compressors {
			u.ok(route, compress(body), "Content-Encoding", encoding)
			u.refused(u.send(route, compress(body+" "), "Content-Encoding", encoding), 413, "the limit is 262144 bytes")
		}
	}
	if _, err := u.streamUpload(&unwindv1.UploadBinaryRequest{}, file+" ", 1000); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("gRPC upload: got %v", err)
	}
	if _, err := u.rpc.Unwind(t.Context(), deepSamples(50, 100)); status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "UnwindInParts") {
		t.Errorf("a large answer: got %v", err)
	}
}

func TestAFileKeepsItsFirstName(t *testing.T) {
	u := newUser(t, server.Options{})
	for _, c := range []struct{ given, want string }{{"", ""}, {"first.so", "first.so"}, {"second.so", "first.so"}, {"", "first.so"}} {
		u.ok("PUT /v1/binaries?name="+c.given, u.file("push.so"))
		if got := parse[struct{ Name string }](t, u.ok("GET "+pushPath, "")).Name; got != c.want {
			t.Errorf("after an upload named %q: got %q, want %q", c.given, got, c.want)
		}
	}
}
