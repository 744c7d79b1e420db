package bench

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/unwindd/unwindd/client"
	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/internal/servertest"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

const (
	stackCopyBytes    = 8 << 10
	samplesPerMessage = 64
)

// Clients and servers are all in this process. Each sample has 8 KiB of stack
// and at least 30 frames, at PCs spread evenly over libLLVM.
func BenchmarkStream(b *testing.B) {
	const rounds = 8
	path := libLLVM(b)
	t := decode(b, path, decoder.Options{})
	var samples []client.Sample
	for _, s := range madeUpSamples(t, 2048) {
		stack := append(s.Memory[0].Data, make([]byte, stackCopyBytes)...)[:stackCopyBytes]
		samples = append(samples, client.Sample{Registers: []uint64{s.PC, s.Memory[0].Address, 0}, Stack: stack})
	}

	c, err := client.New(servertest.Start(b).Addr)
	must(b, err)
	defer c.Close()
	uploaded, err := c.UploadFile(b.Context(), path, client.UploadOptions{})
	must(b, err)
	frames := 0
	p, err := c.NewProfiler(b.Context(), client.ProfilerOptions{
		Arch: "x86_64", Registers: []string{"pc", "sp", "fp"}, OnStack: func(s client.Stack) { frames += len(s.Frames) },
	})
	must(b, err)
	must(b, p.Map(&unwindv1.Mapping{End: 1 << 32, Placement: &unwindv1.Mapping_Bias{}, BuildId: uploaded.Binaries[0].GetBuildId()}))
	sent := 0
	ours := func() {
		for range rounds {
			for _, s := range samples {
				if err := p.Add(s); err != nil {
					b.Fatal(err)
				}
			}
		}
		sent += rounds * len(samples)
		must(b, p.Flush())
	}
	discard := discardingStream(b)
	message := wrapperspb.Bytes(bytes.Repeat(samples[0].Stack, samplesPerMessage))
	race(b, ours, func() { discard(message, rounds*len(samples)/samplesPerMessage) })
	must(b, p.Close())
	b.ReportMetric(rounds*float64(len(samples)), "samples")
	b.ReportMetric(float64(frames)/float64(sent), "frames/sample")
}

// discardingStream serves a gRPC stream that only receives, with our server's windows and buffers.
func discardingStream(b *testing.B) func(message *wrapperspb.BytesValue, count int) {
	srv := grpc.NewServer(
		grpc.StaticStreamWindowSize(4<<20), grpc.StaticConnWindowSize(16<<20), grpc.ReadBufferSize(256<<10), grpc.WriteBufferSize(256<<10),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			for stream.RecvMsg(new(wrapperspb.BytesValue)) == nil { //nolint:revive // receiving is all it does
			}
			return nil
		}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	go func() { _ = srv.Serve(listener) }()
	b.Cleanup(srv.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithWriteBufferSize(256<<10))
	must(b, err)
	b.Cleanup(func() { conn.Close() })
	return func(message *wrapperspb.BytesValue, count int) {
		stream, err := conn.NewStream(context.Background(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/peer.Peer/Discard")
		must(b, err)
		for range count {
			must(b, stream.SendMsg(message))
		}
		must(b, stream.CloseSend())
		if err := stream.RecvMsg(new(wrapperspb.BytesValue)); !errors.Is(err, io.EOF) {
			b.Fatal(err)
		}
	}
}
