//go:build linux && (amd64 || arm64)

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/unwindd/unwindd/internal/profile/naming"
	"github.com/unwindd/unwindd/internal/profile/otlp"
)

// A pusher sends a recording's profiles as OTLP. It is safe for concurrent use.
type pusher struct {
	*otlp.Exporter
	attributes map[string]string
}

func newPusher(url string) (*pusher, error) {
	attributes, err := otlp.AttributesFromEnvironment()
	if err != nil {
		return nil, err
	}
	exporter, err := newExporter(url)
	return &pusher{exporter, attributes}, err
}

// push sends a pprof file, and returns the server's warning, if it has one. It is an error if any part was not taken.
func (p *pusher) push(ctx context.Context, file []byte) (warning string, err error) {
	parsed, err := naming.Parse(file, naming.Limits{MaxBytes: math.MaxInt})
	if err != nil || len(parsed.Sample) == 0 {
		return "", err
	}
	resp, err := p.exportWithRetries(ctx, otlp.FromPprof(parsed, p.attributes))
	partial := resp.GetPartialSuccess()
	if partial.GetRejectedProfiles() > 0 {
		return "", fmt.Errorf("the server rejected %d of its parts: %s", partial.GetRejectedProfiles(), partial.GetErrorMessage())
	}
	return partial.GetErrorMessage(), err
}

// exportWithRetries outlasts a busy moment, but not an outage. All its attempts share the time of one.
func (p *pusher) exportWithRetries(ctx context.Context, req *otlp.Request) (*otlp.Response, error) {
	const maxAttempts = 3
	deadline := time.Now().Add(otlp.Timeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for attempt := 1; ; attempt++ {
		resp, err := p.Export(ctx, req)
		failure, isFailure := errors.AsType[*otlp.Failure](err)
		if !isFailure || !failure.IsRetryable() || attempt == maxAttempts {
			return resp, err
		}
		pause := max(failure.RetryAfter, time.Duration(attempt)*time.Second)
		if time.Until(deadline) < pause {
			return nil, err
		}
		time.Sleep(pause)
	}
}
