package client

import (
	"context"
	"math"

	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// Verify has the server check a binary's unwind information against its code,
// and returns all that it finds.
func (c *Client) Verify(ctx context.Context, buildID string) (*unwindv1.VerifyBinaryResponse, error) {
	return c.api.VerifyBinary(ctx, &unwindv1.VerifyBinaryRequest{BuildId: buildID, Limit: math.MaxInt32})
}
