package server

import (
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

func TestPanicsCostOneRequest(t *testing.T) {
	var log strings.Builder
	s := New(nil, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}) // without a store, every call panics
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error)
	go func() { served <- s.Serve(l) }()
	conn, err := grpc.NewClient(l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	const id = "0011223344556677"
	client := unwindv1.NewUnwindServiceClient(conn)
	if _, err := client.GetBinary(t.Context(), &unwindv1.GetBinaryRequest{BuildId: id}); status.Code(err) != codes.Internal {
		t.Errorf("unary: got %v", err)
	}
	stream, err := client.DownloadTable(t.Context(), &unwindv1.DownloadTableRequest{BuildId: id})
	if err == nil {
		_, err = stream.Recv()
	}
	if status.Code(err) != codes.Internal {
		t.Errorf("stream: got %v", err)
	}
	resp, err := http.Get("http://" + l.Addr().String() + "/v1/binaries/" + id)
	if err != nil || resp.StatusCode != http.StatusInternalServerError {
		t.Fatalf("REST: got %v, %v", resp, err)
	}
	resp.Body.Close()

	if err := s.Shutdown(t.Context()); err != nil || <-served != nil {
		t.Errorf("shutting down: %v", err)
	}
	if got := strings.Count(log.String(), "msg=panic"); got != 3 {
		t.Errorf("%d panics were logged, want 3", got)
	}
}
