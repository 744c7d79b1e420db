package server

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/crashtext"
	"github.com/unwindd/unwindd/internal/objfile/unpack"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/server/internal/web"
)

func (h *rest) serveReportForm(w http.ResponseWriter, r *http.Request) error {
	return h.site.Report(w, r, nil)
}

func (h *rest) serveReportPage(w http.ResponseWriter, r *http.Request) error {
	ctx, s := r.Context(), h.service
	text, isPacked, err := s.readReport(ctx, r.Body)
	if err != nil {
		return err
	}
	// The API's answer has neither the paths of the binaries, nor whether there were any frames.
	parsed, err := crashtext.Parse(ctx, text, s.textLimits(ctx).Frame)
	if err != nil {
		return err
	}
	if len(parsed.Frames) == 0 && len(parsed.Warnings) == 0 {
		return fmt.Errorf("%w: this is text, and has no frame that lacks its names; give a sanitizer's report, a tombstone, an Apple crash report, "+
			"glibc's backtrace or a kernel oops, or else the core file or minidump itself", table.ErrUnsupported)
	}
	shown := &web.Report{Frames: parsed.Frames, BuildID: r.URL.Query().Get("buildId"), IsPacked: isPacked}
	if parsed.IsOnlyAddresses && shown.BuildID == "" { // The API would refuse it, but the page can ask.
		shown.Result = &unwindv1.SymbolizeTextResponse{Text: text, Warnings: []string{"the text has only addresses: give the build ID of the binary that they are in"}}
		return h.site.Report(w, r, shown)
	}
	shown.Result, err = s.SymbolizeText(ctx, &unwindv1.SymbolizeTextRequest{Text: text, BuildId: shown.BuildID})
	if err != nil {
		return err
	}
	return h.site.Report(w, r, shown)
}

// readReport reads a text, plain or compressed.
func (s *service) readReport(ctx context.Context, sent io.Reader) (text string, isPacked bool, err error) {
	file := &claimingReader{ctx: ctx, service: s, file: sent}
	defer file.Release()
	content, err := unpack.NewPlainReader(file, s.opts.MaxUploadBytes)
	if err != nil {
		return "", false, err
	}
	defer content.Close()
	data, err := s.readClaimed(ctx, content)
	if err != nil {
		return "", false, err
	}
	text, err = api.ReadText(bytes.NewReader(data))
	return text, content.Compressed, err
}
