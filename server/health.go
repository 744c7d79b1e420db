package server

import (
	"context"

	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
)

// healthService is the standard one, except that its checks agree with /readyz
// and its watches end when the server stops: a drain would wait for them in vain.
type healthService struct {
	*health.Server
	service *service
}

// ready returns nil if the server should be sent requests.
func (s *service) ready(ctx context.Context) error {
	if s.stopping.Err() != nil {
		return errStopping
	}
	if err := s.store.Ready(ctx); err != nil {
		s.opts.Logger.WarnContext(ctx, "not ready", "error", err)
		return errNotReady // whoever asks needs no token
	}
	return nil
}

func (h healthService) Check(ctx context.Context, req *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	resp, err := h.Server.Check(ctx, req)
	if err == nil && h.service.ready(ctx) != nil {
		resp.Status = grpc_health_v1.HealthCheckResponse_NOT_SERVING
	}
	return resp, err
}

func (h healthService) Watch(req *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(h.service.stopping, cancel)()
	err := h.Server.Watch(req, watchStream{stream, ctx})
	if h.service.stopping.Err() != nil {
		return errStopping
	}
	return err
}

type watchStream struct {
	grpc_health_v1.Health_WatchServer
	ctx context.Context
}

func (w watchStream) Context() context.Context { return w.ctx }
