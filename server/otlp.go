package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"sync"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/unwindd/unwindd/internal/profile/otlp"
	"github.com/unwindd/unwindd/store"
)

// otlpCall is the name of OTLP's one method.
const otlpCall = "Export"

var (
	errNoNextHop   = errors.New("this server takes no OTLP profiles: start it with --otlp-forward URL")
	errContentType = errors.New("unsupported Content-Type")
)

// NextHop is where OTLP profiles go once they are named.
type NextHop = otlp.Exporter

// OpenNextHop takes a URL of http, https, grpc or grpcs, and the headers to send there. The caller closes it, after Shutdown.
func OpenNextHop(url string, headers map[string]string) (*NextHop, error) {
	return otlp.NewExporter(url, headers)
}

// otlpService takes its request as bytes, to bound them before they are parsed.
func (s *service) otlpService() grpc.ServiceDesc {
	desc := collector.ProfilesService_ServiceDesc
	desc.HandlerType = (*any)(nil)
	handler := func(_ any, ctx context.Context, receive func(any) error, _ grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC's order
		if s.opts.NextHop == nil {
			return nil, errNoNextHop
		}
		var wire []byte
		if err := receive(&wire); err != nil {
			return nil, err
		}
		req, err := otlp.Decode(wire, s.profileLimits(ctx))
		if err != nil {
			return nil, err
		}
		return s.forwardProfiles(ctx, req)
	}
	desc.Methods = []grpc.MethodDesc{{MethodName: otlpCall, Handler: handler}}
	return desc
}

func (s *service) serveOTLP(w http.ResponseWriter, r *http.Request) error {
	if s.opts.NextHop == nil {
		return errNoNextHop
	}
	decode := otlp.Decode
	switch contentType := mediaType(r); contentType {
	case otlp.ProtobufType:
	case jsonType:
		decode = otlp.DecodeJSON
	default:
		return fmt.Errorf("%w %.64q: use %s or %s", errContentType, contentType, otlp.ProtobufType, jsonType)
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	req, err := decode(body, s.profileLimits(r.Context()))
	if err != nil {
		return err
	}
	resp, err := s.forwardProfiles(r.Context(), req)
	if err != nil {
		return err
	}
	writeOTLP(w, r, http.StatusOK, resp)
	return nil
}

func mediaType(r *http.Request) string {
	contentType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return contentType
}

// writeOTLP answers in the request's encoding, as the protocol asks of failures too.
func writeOTLP(w http.ResponseWriter, r *http.Request, code int, m proto.Message) {
	contentType, marshal := jsonType, protojson.Marshal
	if mediaType(r) == otlp.ProtobufType {
		contentType, marshal = otlp.ProtobufType, proto.Marshal
	}
	content, _ := marshal(m) // Its strings are valid, and its details are of types that the server knows.
	writeContent(w, code, contentType, content)
}

// forwardProfiles keeps nothing: the sender has the next hop's answer, and does any retrying.
func (s *service) forwardProfiles(ctx context.Context, req *otlp.Request) (*otlp.Response, error) {
	if err := s.nameProfiles(ctx, req); err != nil {
		return nil, err
	}
	resp, err := s.opts.NextHop.Export(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("the next hop, %w", err)
	}
	return resp, nil
}

func (s *service) nameProfiles(ctx context.Context, req *otlp.Request) error {
	if len(req.GetDictionary().GetMappingTable()) > s.opts.MaxMappings {
		return fmt.Errorf("the request is %w: its mappings pass the limit of %d (--max-mappings)", errTooLarge, s.opts.MaxMappings)
	}
	tracer := s.newTracer(ctx, forNames)
	defer tracer.Close()
	// The collector's exporter gives up after 5 seconds. A slower download serves the next profile.
	tracer.FetchTimeout = min(tracer.FetchTimeout, 2*time.Second)
	report, err := otlp.Name(tracer, req, claimOf(ctx).grow)
	switch {
	case err == nil:
	case errors.Is(err, otlp.ErrMalformed), errors.Is(err, errBusy), errors.Is(err, store.ErrBusy), errors.Is(err, store.ErrUnavailable), ctx.Err() != nil:
		return err
	default: // No retry would mend it, and the samples are worth more than their names.
		s.opts.Logger.ErrorContext(ctx, "a profile is passed on without its names", "error", err)
	}
	s.metrics.locations.WithLabelValues("named").Add(float64(report.Named))
	s.metrics.locations.WithLabelValues("unnamed").Add(float64(report.Unnamed))
	for _, id := range report.MissingBuildIDs {
		if s.missedByProfiles.isNew(id) {
			s.opts.Logger.InfoContext(ctx, "a profile needs a binary or its symbols", "buildId", id)
		}
	}
	return nil
}

// An idSet keeps the log from repeating itself at every profile. Once it is full, nothing is new.
type idSet struct {
	mu  sync.Mutex
	ids map[string]bool
}

func (s *idSet) isNew(id string) bool {
	const maxIDs = 10_000
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ids[id] || len(s.ids) >= maxIDs {
		return false
	}
	if s.ids == nil {
		s.ids = map[string]bool{}
	}
	s.ids[id] = true
	return true
}
