package server

import (
	"context"
	"errors"
	"net/http"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/api/backtrace"
	"github.com/unwindd/unwindd/internal/diskfile"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/server/internal/web"
)

func (h *rest) serveCaptureForm(w http.ResponseWriter, r *http.Request) error {
	return h.site.Capture(w, r, nil)
}

// serveCapturePage does without source lines where they would cost the whole report.
func (h *rest) serveCapturePage(w http.ResponseWriter, r *http.Request) error {
	ctx, s := r.Context(), h.service
	file, err := s.spool(ctx, r.Body)
	if err != nil {
		return err
	}
	defer file.Close()
	var shown web.Capture
	if s.allowSourceLines(ctx, web.SourceLines) != nil {
		shown.WhyNoSource = "this token lacks the scope download"
	} else {
		shown.Result, err = s.walkForPage(ctx, file, web.SourceLines)
	}
	if errors.Is(err, api.ErrAnswerTooLarge) {
		shown.WhyNoSource = "with them the report would pass --max-request"
	}
	if shown.WhyNoSource != "" {
		shown.Result, err = s.walkForPage(ctx, file, 0)
	}
	if err != nil {
		return err
	}
	return h.site.Capture(w, r, &shown)
}

func (s *service) walkForPage(ctx context.Context, file *diskfile.File, sourceLines uint32) (*unwindv1.UnwindCaptureResponse, error) {
	tracer := s.newTracer(ctx, forCapture)
	defer tracer.Close()
	request, err := backtrace.NewRequest(&unwindv1.UnwindCaptureRequest{Symbolize: true, SourceLines: sourceLines}, tracer, s.opts.MaxRequestBytes)
	if err != nil {
		return nil, err
	}
	return s.walkSpooled(ctx, request, file)
}
