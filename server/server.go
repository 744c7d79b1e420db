// Package server serves the unwind.v1 API from a store, as gRPC and as REST on one port.
package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // lets gRPC clients compress
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/unwindd/unwindd/internal/debuginfod"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/store"
)

// Options adjust a Server. The zero value gives the defaults.
type Options struct {
	// MaxUploadBytes bounds an uploaded file, after decompression. The default is 8 GiB.
	MaxUploadBytes int64
	// MaxRequestBytes bounds a JSON body or a gRPC message, after decompression. The default is 256 MiB.
	MaxRequestBytes int
	// SpoolDir holds each capture, in a file without a name, while it is unwound.
	// The default is the system's temporary folder.
	SpoolDir string
	// Debuginfod lists servers to ask, in order, for the binaries and the debug
	// files that a query needs and the store lacks. By default none is asked.
	Debuginfod []*url.URL
	// DebuginfodTimeout bounds the download of one file from one server. The default is 90 s.
	DebuginfodTimeout time.Duration
	// Logger receives the failures that are not the client's fault. The default is slog's.
	Logger *slog.Logger
}

// greetingTimeout is how long a new connection may take to say what it wants.
const greetingTimeout = 30 * time.Second

// A Server answers gRPC and REST requests.
type Server struct {
	grpc   *grpc.Server
	http   *http.Server
	health *health.Server

	upstream *debuginfod.Fetcher // nil if there is none

	stopping context.Context
	stop     context.CancelFunc
	handlers sync.RWMutex // read-locked by each running REST handler
}

// New returns a server for st. The caller closes st, after Shutdown.
func New(st *store.Store, opts Options) *Server {
	opts.MaxUploadBytes = cmp.Or(opts.MaxUploadBytes, 8<<30)
	opts.MaxRequestBytes = cmp.Or(opts.MaxRequestBytes, 256<<20)
	opts.DebuginfodTimeout = cmp.Or(opts.DebuginfodTimeout, 90*time.Second)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())

	s := &Server{health: health.NewServer()}
	s.stopping, s.stop = context.WithCancel(context.Background())
	svc := &service{store: st, opts: opts, stopping: s.stopping}
	svc.upstream = svc.newUpstream()
	s.upstream = svc.upstream
	s.grpc = grpc.NewServer(
		grpc.ForceServerCodecV2(newAliasingCodec()),
		grpc.UnaryInterceptor(svc.interceptUnary),
		grpc.StreamInterceptor(svc.interceptStream),
		grpc.MaxRecvMsgSize(opts.MaxRequestBytes),
		grpc.WaitForHandlers(true),
		// Sample batches and uploads are large, and the default windows and buffers are small.
		grpc.StaticStreamWindowSize(4<<20),
		grpc.StaticConnWindowSize(16<<20),
		grpc.ReadBufferSize(256<<10),
		grpc.WriteBufferSize(256<<10),
	)
	unwindv1.RegisterUnwindServiceServer(s.grpc, svc)
	grpc_health_v1.RegisterHealthServer(s.grpc, healthService{s.health, s.stopping})
	s.health.SetServingStatus(unwindv1.UnwindService_ServiceDesc.ServiceName, grpc_health_v1.HealthCheckResponse_SERVING)
	reflection.Register(s.grpc)

	rest := newREST(s.stopping, svc)
	s.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.handlers.RLock()
			defer s.handlers.RUnlock()
			rest.ServeHTTP(w, r)
		}),
		ReadHeaderTimeout: greetingTimeout,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(opts.Logger.Handler(), slog.LevelWarn),
	}
	return s
}

// Serve answers the connections that arrive on l, and closes l when it returns.
// After Shutdown it returns nil.
func (s *Server) Serve(l net.Listener) error {
	grpcConns, httpConns := newConnQueue(l.Addr()), newConnQueue(l.Addr())
	group, ctx := errgroup.WithContext(s.stopping)
	group.Go(func() error { return splitConns(ctx, l, grpcConns, httpConns) })
	group.Go(func() error { return s.grpc.Serve(grpcConns) })
	group.Go(func() error { return s.http.Serve(httpConns) })
	if err := group.Wait(); s.stopping.Err() == nil {
		return err
	}
	return nil
}

// Shutdown stops taking requests and waits for those under way. If ctx ends
// first, it cancels them and returns ctx's error. Either way none is still
// using the store when it returns.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stop()
	s.health.Shutdown()
	keepWaiting := context.AfterFunc(ctx, func() {
		s.http.Close()
		s.grpc.Stop()
	})
	var servers sync.WaitGroup
	servers.Go(s.grpc.GracefulStop)
	err := s.http.Shutdown(context.WithoutCancel(ctx))
	servers.Wait()
	if s.upstream != nil {
		s.upstream.Wait()
	}
	// Close, unlike gRPC's Stop, does not wait for the handlers that it cuts off.
	s.handlers.Lock()
	defer s.handlers.Unlock()
	if !keepWaiting() {
		return errors.Join(ctx.Err(), err)
	}
	return err
}
