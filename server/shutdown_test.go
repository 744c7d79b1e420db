package server_test

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/server"
)

// startUploads leaves a REST and a gRPC upload waiting for their content.
func (u *user) startUploads(file string) (net.Conn, func() answer, unwindv1.UnwindService_UploadBinaryClient) {
	conn, next := u.dial("PUT /v1/binaries", len(file), expectContinue)
	next() // 100 Continue: the handler is running
	stream, err := u.rpc.UploadBinary(u.t.Context())
	u.must(err)
	u.must(stream.Send(&unwindv1.UploadBinaryRequest{}))
	// This call shares the connection, so the server has seen the upload start once it answers.
	_, err = u.rpc.ListBinaries(u.t.Context(), &unwindv1.ListBinariesRequest{})
	u.must(err)
	return conn, next, stream
}

func TestShutdownFinishesRequestsUnderWay(t *testing.T) {
	u := newUser(t, server.Options{})
	file := u.file("push.so")
	silent, err := net.Dial("tcp", u.Addr)
	u.must(err)
	defer silent.Close()
	conn, next, stream := u.startUploads(file)

	done := make(chan error)
	go func() { done <- u.Shutdown(t.Context()) }()
	if _, err := silent.Read(make([]byte, 1)); err == nil {
		t.Error("a connection without a request was not closed")
	}

	_, err = io.WriteString(conn, file)
	u.must(err)
	if got := next(); got.code != 200 {
		t.Errorf("REST upload: %v", got)
	}
	u.must(stream.Send(&unwindv1.UploadBinaryRequest{Data: []byte(file)}))
	_, err = stream.CloseAndRecv()
	u.must(err)
	u.must(<-done)
}

func TestShutdownCutsOffWhatOutlastsIt(t *testing.T) {
	u := newUser(t, server.Options{})
	conn, _, stream := u.startUploads("never sent")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := u.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	if _, err := conn.Read(make([]byte, 1)); err == nil {
		t.Error("the REST upload is still open")
	}
	if _, err := stream.CloseAndRecv(); err == nil {
		t.Errorf("the gRPC upload ended with %v", status.Code(err))
	}
}

func TestShutdownDoesNotWaitForHealthWatchers(t *testing.T) {
	u := newUser(t, server.Options{})
	watch, err := grpc_health_v1.NewHealthClient(u.conn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	u.must(err)
	_, err = watch.Recv()
	u.must(err)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	u.must(u.Shutdown(ctx))
	for err == nil {
		_, err = watch.Recv()
	}
	if status.Code(err) != codes.Unavailable {
		t.Errorf("the watch ended with %v, want Unavailable", err)
	}
}
