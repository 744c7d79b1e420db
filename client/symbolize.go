package client

import (
	"context"
	"math"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/unwindd/unwindd/internal/apiwire"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// Symbolize returns the function, file, line and inlined calls of each address.
// An address without a name is not an error: its Status says why.
func (c *Client) Symbolize(ctx context.Context, request *unwindv1.SymbolizeRequest) (*unwindv1.SymbolizeResponse, error) {
	// The server bounds the answer, at more than gRPC's default limit.
	return c.api.Symbolize(ctx, request, grpc.MaxCallRecvMsgSize(math.MaxInt32), grpc.ForceCodecV2(locationCodec{encoding.GetCodecV2(proto.Name)}))
}

// locationCodec is gRPC's own, with a faster reader for the answer.
type locationCodec struct{ encoding.CodecV2 }

func (c locationCodec) Unmarshal(data mem.BufferSlice, v any) error {
	answer, ok := v.(*unwindv1.SymbolizeResponse)
	if !ok { // an interceptor's
		return c.CodecV2.Unmarshal(data, v)
	}
	wire := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer wire.Free()
	answer.Reset()
	return apiwire.ParseLocations(wire.ReadOnlyData(), answer)
}
