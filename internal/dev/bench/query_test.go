package bench

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/dev/servertest"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/store"
)

// tuning gives a peer our server's workers, windows and buffers.
func tuning() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.NumStreamWorkers(uint32(runtime.GOMAXPROCS(0))), grpc.StaticStreamWindowSize(4 << 20), grpc.StaticConnWindowSize(16 << 20),
		grpc.ReadBufferSize(256 << 10), grpc.WriteBufferSize(256 << 10),
	}
}

func listen(b *testing.B, register func(*grpc.Server), options ...grpc.ServerOption) (address string) {
	srv := grpc.NewServer(options...)
	register(srv)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	go func() { _ = srv.Serve(listener) }()
	b.Cleanup(srv.Stop)
	return listener.Addr().String()
}

func dial(b *testing.B, address string) *grpc.ClientConn {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithWriteBufferSize(256<<10))
	must(b, err)
	b.Cleanup(func() { conn.Close() })
	return conn
}

// serving starts our server with some files, and returns their build IDs.
func serving(b *testing.B, paths ...string) (s *servertest.Server, c *client.Client, ids []string) {
	s = servertest.Start(b)
	c, err := client.New(s.Addr)
	must(b, err)
	b.Cleanup(func() { c.Close() })
	for _, path := range paths {
		uploaded, err := c.UploadFile(b.Context(), path, client.UploadOptions{})
		must(b, err)
		ids = append(ids, uploaded.Binaries[0].GetBuildId())
		_, err = c.Table(b.Context(), ids[len(ids)-1]) // It waits for the check in the background.
		must(b, err)
	}
	return s, c, ids
}

type idleService struct {
	unwindv1.UnimplementedUnwindServiceServer
}

func (idleService) Step(context.Context, *unwindv1.StepRequest) (*unwindv1.StepResponse, error) {
	return &unwindv1.StepResponse{}, nil
}

// One caller, at rows from all over libLLVM. The peer gets the same requests, and answers with nothing.
func BenchmarkStep(b *testing.B) {
	s, c, ids := serving(b, libLLVM(b))
	t := decode(b, libLLVM(b), decoder.Options{})
	var requests []*unwindv1.StepRequest
	for _, sample := range madeUpSamples(t, 2000) {
		stack := sample.Memory[0]
		requests = append(requests, &unwindv1.StepRequest{
			BuildId: ids[0], Pc: &sample.PC, Registers: map[string]uint64{"rsp": stack.Address},
			Stack: &unwindv1.Region{Data: stack.Data[:t.RulesAt(sample.PC).CFA.Offset]},
		})
	}
	for _, request := range requests {
		answer, err := c.Step(b.Context(), request)
		if must(b, err); answer.GetCaller().GetPc() == 0 {
			b.Fatalf("no caller at %#x: %s", request.GetPc(), answer.GetStopDetail())
		}
	}
	calling := func(step func(context.Context, *unwindv1.StepRequest) (*unwindv1.StepResponse, error)) func() {
		return func() {
			for _, request := range requests {
				_, err := step(b.Context(), request)
				must(b, err)
			}
		}
	}
	generated := func(address string) func() {
		api := unwindv1.NewUnwindServiceClient(dial(b, address))
		return calling(func(ctx context.Context, r *unwindv1.StepRequest) (*unwindv1.StepResponse, error) {
			return api.Step(ctx, r)
		})
	}
	idle := func(options ...grpc.ServerOption) func() {
		return generated(listen(b, func(srv *grpc.Server) { unwindv1.RegisterUnwindServiceServer(srv, idleService{}) }, options...))
	}
	compare := func(name string, ours, peer func()) {
		b.Run(name, func(b *testing.B) {
			times := interleave(b, func() {}, ours, peer)
			b.ReportMetric(float64(times[0].Microseconds())/float64(len(requests)), "µs/call")
			b.ReportMetric(float64(times[1].Microseconds())/float64(len(requests)), "peer-µs/call")
			b.ReportMetric(times[0].Seconds()/times[1].Seconds(), "x-the-latency")
		})
	}
	compare("default-peer", calling(c.Step), idle())
	compare("tuned-peer", calling(c.Step), idle(tuning()...))
	compare("generated-client", generated(s.Addr), idle(tuning()...))
}

// The store is opened again before each round, off the clock. Both read from the page cache.
func BenchmarkFirstQuery(b *testing.B) {
	dir, plain := b.TempDir(), filepath.Join(b.TempDir(), "table")
	st, err := store.Open(dir, store.Options{})
	must(b, err)
	defer func() { must(b, st.Close()) }()
	file, err := os.Open(libLLVM(b))
	must(b, err)
	defer file.Close()
	stored, err := st.Put(b.Context(), file, store.PutOptions{})
	must(b, err)
	var t *table.Table
	query := func() {
		t, err = st.Table(b.Context(), stored[0].BuildID)
		if must(b, err); t.RulesAt(t.Image().Code[0].Start) == nil {
			b.Fatal("the code's first byte has no row")
		}
	}
	query()
	must(b, os.WriteFile(plain, t.Bytes(), 0o600))
	restart := func() {
		must(b, st.Close())
		st, err = store.Open(dir, store.Options{})
		must(b, err)
	}
	times := interleave(b, restart, query, func() {
		_, err := os.ReadFile(plain)
		must(b, err)
	})
	b.ReportMetric(times[0].Seconds()*1000, "ms")
	b.ReportMetric(times[1].Seconds()*1000, "peer-ms")
	b.ReportMetric(times[0].Seconds()/times[1].Seconds(), "x-the-time")
}
