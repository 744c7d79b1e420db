package server

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/profile/naming"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

// profileLimits bound a profile that a request brings.
func (s *service) profileLimits(ctx context.Context) naming.Limits {
	return naming.Limits{MaxBytes: s.opts.MaxRequestBytes, Claim: claimOf(ctx).grow}
}

func (s *service) parseProfile(ctx context.Context, file []byte) (*pprof.Profile, error) {
	p, err := naming.Parse(file, s.profileLimits(ctx))
	if err != nil {
		return nil, err
	}
	if len(p.Mapping) > s.opts.MaxMappings {
		return nil, fmt.Errorf("the profile is %w: its mappings pass the limit of %d (--max-mappings)", errTooLarge, s.opts.MaxMappings)
	}
	return p, nil
}

func (s *service) SymbolizeProfile(ctx context.Context, req *unwindv1.SymbolizeProfileRequest) (*unwindv1.SymbolizeProfileResponse, error) {
	p, err := s.parseProfile(ctx, req.GetProfile())
	if err != nil {
		return nil, err
	}
	if req.GetBuildId() != "" {
		if err := naming.SetProgram(p, req.GetBuildId()); err != nil {
			return nil, &api.FieldError{Field: "buildId", Err: err}
		}
	}
	tracer := s.newTracer(ctx, forNames)
	defer tracer.Close()
	report, err := naming.Pprof(tracer, p)
	if err != nil {
		return nil, err
	}
	resp := &unwindv1.SymbolizeProfileResponse{
		MissingBuildIds: report.MissingBuildIDs, Warnings: report.Warnings,
		NamedLocations: uint32(report.Named), UnnamedLocations: uint32(report.Unnamed),
	}
	resp.Profile, err = naming.Encode(p)
	return resp, err
}

func (h *rest) serveSymbolizeProfile(w http.ResponseWriter, r *http.Request) error {
	if strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/") {
		return api.Invalid("Content-Type", "is multipart, but the body must be the profile itself: use curl --data-binary, not -F")
	}
	profile, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	resp, err := h.service.SymbolizeProfile(r.Context(), &unwindv1.SymbolizeProfileRequest{Profile: profile, BuildId: query.Get("buildId")})
	if err != nil {
		return err
	}
	if query.Get("format") == "json" {
		writeJSON(w, http.StatusOK, resp)
		return nil
	}
	const maxListed = 64 // Proxies refuse long headers.
	if missing := resp.GetMissingBuildIds(); len(missing) > 0 {
		w.Header().Set("Unwindd-Missing-Build-Ids", strings.Join(missing[:min(len(missing), maxListed)], ", "))
	}
	w.Header().Set("Unwindd-Unnamed-Locations", strconv.Itoa(int(resp.GetUnnamedLocations())))
	writeContent(w, http.StatusOK, "application/octet-stream", resp.GetProfile())
	return nil
}
