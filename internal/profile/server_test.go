package profile

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unwindd/unwindd/client"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

func TestALostServerCostsNoStacks(t *testing.T) {
	for _, lostAt := range []string{unwindv1.UnwindService_GetBinary_FullMethodName, unwindv1.UnwindService_Symbolize_FullMethodName} {
		refuse := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, call grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			if method == lostAt {
				return status.Error(codes.PermissionDenied, "the token has been withdrawn")
			}
			return call(ctx, method, req, reply, cc, opts...)
		}
		c, err := client.New(StartServer(t), grpc.WithUnaryInterceptor(refuse))
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		expect(t, running(pushPath(t), pushID, at(3, 1).Sample(nested(base))), setup{Client: c}, Folded, "app;[truncated];f;f;f 1\n")
	}
}
