package server

import (
	"context"
	"net/http"
	"path"
	"slices"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // lets gRPC clients compress
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/api/apiwire"
	"github.com/unwindd/unwindd/internal/capacity"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// newGRPC returns the gRPC side, with the API registered.
func newGRPC(s *service) *grpc.Server {
	window := int32(s.opts.receiveWindow())
	g := grpc.NewServer(
		grpc.ForceServerCodecV2(answerCodec{}),
		grpc.InTapHandle(makeCancellable),
		grpc.StreamInterceptor(s.interceptStream),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.WaitForHandlers(true),
		grpc.ConnectionTimeout(s.opts.ClientTimeout),
		// A profiler's stream may be idle for ever, so only pings show that its host has gone.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 2 * time.Minute, Timeout: s.opts.ClientTimeout}),
		// Clients ping for the same reason; gRPC's own do so at most every 10 seconds.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}),
		// A new goroutine's stack has to grow, which takes longer than a step.
		grpc.NumStreamWorkers(uint32(capacity.Cores())),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(4*window),
		grpc.ReadBufferSize(int(window/16)),
		grpc.WriteBufferSize(int(window/16)),
		experimental.BufferPool(new(framePool)),
	)
	g.RegisterService(s.guarded(unwindv1.UnwindService_ServiceDesc), s)
	g.RegisterService(s.guarded(s.otlpService()), s)
	return g
}

// guarded returns a service whose unary calls pass the checks that interceptStream gives the others.
func (s *service) guarded(desc grpc.ServiceDesc) *grpc.ServiceDesc {
	desc.Methods = slices.Clone(desc.Methods)
	for i, method := range desc.Methods {
		switch method.MethodName {
		case "Unwind":
			method.Handler = listHandler(s, s.unwindInto)
		case "Symbolize":
			method.Handler = listHandler(s, s.symbolizeInto)
		}
		desc.Methods[i].Handler = s.guardUnary(method)
	}
	return &desc
}

// listHandler is the gRPC form of a listCall.
func listHandler[Request any](s *service, call listCall[Request]) grpc.MethodHandler {
	return func(_ any, ctx context.Context, receive func(any) error, _ grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC's order
		req := new(Request)
		if err := receive(req); err != nil {
			return nil, err
		}
		a := s.newAnswer(ctx, api.ProtoList{})
		defer a.close()
		if err := call(ctx, req, a); err != nil {
			return nil, err
		}
		if a.file != nil {
			// gRPC would compress it in memory.
			if err := grpc.SetSendCompressor(ctx, encoding.Identity); err != nil {
				return nil, err
			}
		}
		return a.message()
	}
}

// answerCodec passes on the answers that are already encoded.
type answerCodec struct{ apiwire.Codec }

func (c answerCodec) Marshal(v any) (mem.BufferSlice, error) {
	if encoded, ok := v.(mem.Buffer); ok {
		return mem.BufferSlice{encoded}, nil
	}
	return c.Codec.Marshal(v)
}

type cancelKey struct{}

// makeCancellable runs before a call's stream is made. Cancelling this context
// is the only way to end a wait inside gRPC for a slow client.
func makeCancellable(ctx context.Context, info *tap.Info) (context.Context, error) {
	ctx = withSubject(withRelayedPeer(ctx, info.Header), "")
	ctx, cancel := context.WithCancel(ctx) //nolint:govet // gRPC cancels the parent when the call ends
	return context.WithValue(ctx, cancelKey{}, cancel), nil
}

// awaitClient runs a receive or a send, and cancels the call if that takes too long.
func awaitClient(ctx context.Context, timeout time.Duration, wait func() error) error {
	timer := time.AfterFunc(timeout, ctx.Value(cancelKey{}).(context.CancelFunc))
	err := wait()
	if !timer.Stop() {
		return errSlow
	}
	return err
}

func (s *service) handleRPC(ctx context.Context, call string, run func(*claim) error) error {
	req := request{call: call, scope: rpcScopes[call], transport: "grpc"}
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		req.authorization = values[0]
	}
	compression := transportOf(ctx).RecvCompress()
	req.compressed = compression != "" && compression != encoding.Identity
	if p, ok := peer.FromContext(ctx); ok {
		req.peer = p.Addr
	}
	failure, httpCode := s.handle(ctx, req, run)
	if httpCode == http.StatusTooManyRequests && len(failure.Details()) == 0 {
		// This tells "not now" from "too large", which has the same code.
		failure, _ = failure.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(retryAfter)})
	}
	return failure.Err()
}

// guardUnary is used in place of an interceptor, which gRPC calls only once it has read the request.
func (s *service) guardUnary(method grpc.MethodDesc) grpc.MethodHandler {
	return func(impl any, ctx context.Context, _ func(any) error, _ grpc.UnaryServerInterceptor) (resp any, err error) { //nolint:revive // gRPC's order
		err = s.handleRPC(ctx, method.MethodName, func(c *claim) (err error) {
			in := &receiver{from: transportOf(ctx), claim: c, opts: &s.opts}
			resp, err = method.Handler(impl, withClaim(ctx, c), func(request any) error {
				return awaitClient(ctx, s.opts.ClientTimeout, func() error { return in.receiveOnly(request) })
			}, nil)
			return err
		})
		return resp, err
	}
}

func (s *service) interceptStream(impl any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return s.handleRPC(stream.Context(), path.Base(info.FullMethod), func(c *claim) error {
		ctx := stream.Context()
		return handler(impl, &guardedStream{
			ServerStream: stream, info: info, ctx: withClaim(ctx, c), deadline: deadline{timeout: s.opts.ClientTimeout},
			receiver: receiver{from: transportOf(ctx), claim: c, opts: &s.opts},
		})
	})
}

// A guardedStream holds each message of a stream to the limits.
type guardedStream struct {
	grpc.ServerStream
	receiver
	info     *grpc.StreamServerInfo
	ctx      context.Context
	deadline deadline
}

func (g *guardedStream) Context() context.Context { return g.ctx }

func (g *guardedStream) RecvMsg(message any) (err error) {
	if !g.info.IsClientStream {
		return awaitClient(g.ctx, g.opts.ClientTimeout, func() error { return g.receiveOnly(message) })
	}
	if _, isReadAhead := message.(*streamMessage); !isReadAhead {
		g.claim.release(g.claim.size()) // The message before is no longer in use.
	}
	if g.info.IsServerStream { // It is a conversation, in which the client may have nothing to say.
		_, err = g.receive(message)
		return err
	}
	start, size := time.Now(), 0
	err = awaitClient(g.ctx, g.deadline.left(), func() (err error) {
		size, err = g.receive(message)
		return err
	})
	g.deadline.record(start, size)
	return err
}

func (g *guardedStream) SendMsg(message any) error {
	return awaitClient(g.Context(), g.opts.ClientTimeout, func() error { return g.ServerStream.SendMsg(message) })
}
