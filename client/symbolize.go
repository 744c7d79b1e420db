package client

import (
	"context"
	"math"

	"google.golang.org/grpc"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// Symbolize returns the function, file, line and inlined calls of each address.
// An address without a name is not an error: its Status says why.
func (c *Client) Symbolize(ctx context.Context, request *unwindv1.SymbolizeRequest) (*unwindv1.SymbolizeResponse, error) {
	// The server bounds the answer, at more than gRPC's default limit.
	return c.api.Symbolize(ctx, request, grpc.MaxCallRecvMsgSize(math.MaxInt32), withCodec)
}
