package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"google.golang.org/grpc"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// UnwindCapture streams a core file or a minidump to the server, and returns
// every thread's stack. The options, which may be nil, are the first message and
// need no data. Upload the answer's MissingBuildIds and call again for fuller stacks.
func (c *Client) UnwindCapture(ctx context.Context, file io.Reader, options *unwindv1.UnwindCaptureRequest) (*unwindv1.UnwindCaptureResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // after a read error, the server must not take the part for the whole
	// The server bounds the answer, at more than gRPC's default limit.
	stream, err := c.api.UnwindCapture(ctx, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return nil, err
	}
	err = stream.Send(cmp.Or(options, &unwindv1.UnwindCaptureRequest{}))
	for err == nil {
		// gRPC may read a message after Send returns, so each gets its own bytes.
		piece := bytes.NewBuffer(make([]byte, 0, pieceSize+bytes.MinRead))
		if _, err := piece.ReadFrom(io.LimitReader(file, pieceSize)); err != nil {
			return nil, fmt.Errorf("reading the capture: %w", err)
		} else if piece.Len() == 0 {
			break
		}
		err = stream.Send(&unwindv1.UnwindCaptureRequest{Data: piece.Bytes()})
	}
	if err != nil && !errors.Is(err, io.EOF) { // EOF from Send: the server has answered already
		return nil, err
	}
	return stream.CloseAndRecv()
}
