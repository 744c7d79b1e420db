package otlp_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"

	pprof "github.com/google/pprof/profile"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/unwindd/unwindd/internal/dev/servertest"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile/naming"
	"github.com/unwindd/unwindd/internal/profile/otlp"
)

func TestHeadersAreReadAndNeverQuoted(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_PROFILES_HEADERS", "")
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20a+b==, x-tenant = 7,")
	if got, err := otlp.HeadersFromEnvironment(); !maps.Equal(got, map[string]string{"Authorization": "Basic a+b==", "x-tenant": "7"}) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, bad := range []string{"secret", "a=secret%", "a=secret%0A", "Bearer secret=="} {
		t.Setenv("OTEL_EXPORTER_OTLP_PROFILES_HEADERS", bad)
		if _, err := otlp.HeadersFromEnvironment(); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func TestTheSamplesOfAnotherReleaseKeepTheirBytes(t *testing.T) {
	// The sample's field 2, which has 32 bits in our release, holds a value of 64.
	wire := protowire.AppendVarint(nil, 5_000_000_000)
	for _, field := range []protowire.Number{2, 2, 2, 2, 1} { // from that list out to the request
		wire = protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), wire)
	}
	req, err := otlp.Decode(wire, naming.Limits{MaxBytes: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := proto.Marshal(req); string(got) != string(wire) {
		t.Errorf("got %x, %v, want %x", got, err, wire)
	}
}

type noBinaries struct{}

func (noBinaries) Resolve(context.Context, *engine.ModuleRef) (*engine.Module, error) {
	return &engine.Module{}, nil
}

func FuzzDecodeAndName(f *testing.F) {
	p, err := pprof.ParseData(servertest.Profile("abcd", 0x22a))
	if err != nil {
		f.Fatal(err)
	}
	for _, marshal := range []func(proto.Message) ([]byte, error){proto.Marshal, protojson.Marshal} {
		seed, _ := marshal(otlp.FromPprof(p, nil))
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, decode := range []func([]byte, naming.Limits) (*otlp.Request, error){otlp.Decode, otlp.DecodeJSON} {
			req, err := decode(body, naming.Limits{MaxBytes: 1 << 20})
			if err != nil {
				continue
			}
			tracer := engine.NewTracer(t.Context(), noBinaries{})
			_, err = otlp.Name(tracer, req, func(int) error { return nil })
			tracer.Close()
			if err != nil && !errors.Is(err, otlp.ErrMalformed) {
				t.Fatal(err)
			}
			if _, err := proto.Marshal(req); err != nil {
				t.Fatal(err)
			}
		}
	})
}
