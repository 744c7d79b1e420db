//go:build conformance && conformance_full && linux

package record

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	profiles "go.opentelemetry.io/proto/otlp/profiles/v1development"
	"google.golang.org/protobuf/proto"

	"github.com/unwindd/unwindd/internal/profile/otlp"
)

func freeAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	return l.Addr().String()
}

// startReceiver runs the collector's receiver, and returns its two URLs, and a function that waits for a request.
func startReceiver(t *testing.T, collector string) (urls []string, next func() *otlp.Request) {
	grpcAddress, httpAddress := freeAddress(t), freeAddress(t)
	cmd := command(t, "", collector, "receive", grpcAddress, httpAddress)
	cmd.Stderr = os.Stderr
	_, err := cmd.StdinPipe() // It runs while this is open.
	must(t, err)
	printed, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context has ended it.
	lines := bufio.NewReader(printed)
	_, err = lines.ReadString('\n')
	must(t, err)
	return []string{"grpc://" + grpcAddress, "http://" + httpAddress}, func() *otlp.Request {
		line, err := lines.ReadString('\n')
		must(t, err)
		wire, err := base64.StdEncoding.DecodeString(line)
		must(t, err)
		req := new(otlp.Request)
		must(t, proto.Unmarshal(wire, req))
		return req
	}
}

func TestFromTheCollectorsExporterToItsReceiver(t *testing.T) {
	collector := filepath.Join(t.TempDir(), "collector")
	run(t, "../../collector", "go", "build", "-o", collector)
	dir := buildStripped(t, linkings["lld"])
	backend, accepted := startBackend(t, http.StatusOK)
	recorded := record(t, dir, "--push", backend, "./app")
	sent := <-accepted
	link := &profiles.Link{TraceId: []byte("sixteen bytes..."), SpanId: []byte("and 8...")}
	sent.Dictionary.LinkTable = append(sent.Dictionary.LinkTable, link)
	wire, err := proto.Marshal(sent)
	must(t, err)
	if bytes.Contains(wire, []byte("inlined.c")) {
		t.Fatal("the profile has its names already")
	}
	receivers, next := startReceiver(t, collector)
	for _, receiver := range receivers {
		address := startForwarder(t, dir, receiver)
		for _, encoding := range []string{"grpc", "proto", "json"} {
			t.Run(encoding+" to "+strings.Split(receiver, ":")[0], func(t *testing.T) {
				send := command(t, "", collector, "send", encoding, address)
				send.Stdin = bytes.NewReader(wire)
				output(t, send)
				got := next()
				checkArrival(t, dir, got, recorded.Profile)
				first := func(req *otlp.Request) *profiles.Profile {
					return req.GetResourceProfiles()[0].GetScopeProfiles()[0].GetProfiles()[0]
				}
				if !proto.Equal(first(got), first(sent)) || !proto.Equal(got.GetDictionary().GetLinkTable()[1], link) {
					t.Errorf("got %v\nwant %v", got, sent)
				}
			})
		}
	}
}
