package server

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/unwindd/unwindd/internal/profile/otlp"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/server/internal/crashes"
	"github.com/unwindd/unwindd/server/internal/sentry"
	"github.com/unwindd/unwindd/server/internal/symupload"
	"github.com/unwindd/unwindd/store"
)

// sentryPrefix starts the paths of Sentry's API. Its client ends them with a slash, which the routes leave out.
const sentryPrefix = "/api/0/"

// outsideRoutes are for the clients of other products. Each protocol has its own package.
func (h *rest) outsideRoutes() []route {
	const key, chunks = symupload.TokenParameter, sentryPrefix + "organizations/{organization}/chunk-upload"
	s := h.service
	breakpad := symupload.Uploads{Store: s.uploadFromBody, Describe: s.store.Inspect, HasLines: s.hasSymbolFileWithLines}
	return []route{
		{pattern: "GET " + chunks, call: "SentryUpload", scope: scopeUpload, serve: s.sentry.Describe},
		{pattern: "POST " + chunks, call: "SentryUpload", scope: scopeUpload, serve: s.sentry.TakeChunks, isForm: true},
		{pattern: "POST " + sentryPrefix + "projects/{organization}/{project}/files/difs/assemble", call: "SentryUpload", scope: scopeUpload, serve: s.sentry.Assemble},

		{pattern: "POST /v1/symbols", call: "UploadBinary", scope: scopeUpload, serve: breakpad.TakeForm, isForm: true, tokenParameter: key},
		{pattern: "GET /v1/symbols/{name}/{build_id}:checkStatus", call: "SymUpload", scope: scopeUpload, serve: breakpad.CheckStatus, tokenParameter: key},
		{pattern: "POST /v1/uploads:create", call: "SymUpload", scope: scopeUpload, serve: breakpad.Create, tokenParameter: key},
		{pattern: "PUT /v1/uploads/{upload}", call: "UploadBinary", scope: scopeUpload, serve: breakpad.Put, isUpload: true, tokenParameter: key},
		{pattern: "POST /v1/uploads/{upload}:complete", call: "SymUpload", scope: scopeUpload, serve: breakpad.Complete, tokenParameter: key},

		{pattern: "POST /v1/crashes", call: "Crash", scope: scopeCrash, serve: s.serveCrash, isForm: true, tokenParameter: crashes.TokenParameter},

		{pattern: "POST " + otlp.Path, call: otlpCall, scope: scopeProfile, serve: s.serveOTLP},
	}
}

// uploadFromBody stores a file that is all or a part of a request's body.
func (s *service) uploadFromBody(r *http.Request, file io.Reader) error {
	body := r.Body.(*requestBody)
	_, err := s.upload(r.Context(), &unwindv1.UploadBinaryRequest{}, file, func() int64 { return body.sent.read })
	return err
}

func (s *service) newSentryUploads() *sentry.Uploads {
	return sentry.New(sentry.Options{
		SpoolDir: s.opts.SpoolDir, MaxWaitingBytes: 4 * s.opts.MaxUploadBytes, MaxFileBytes: s.opts.MaxUploadBytes,
		CheckRoom: func(size int64) error { return s.store.CheckRoom(s.opts.SpoolDir, size) },
		Store:     s.uploadFromSentry, IsFaultOfFile: isFaultOfFile,
	})
}

// uploadFromSentry logs each file, since one request brings many.
func (s *service) uploadFromSentry(ctx context.Context, name string, file io.Reader, sent int64) (*unwindv1.UploadBinaryResponse, error) {
	bounded := &boundedReader{r: file, limit: s.opts.MaxUploadBytes}
	resp, err := s.upload(ctx, &unwindv1.UploadBinaryRequest{Name: name}, bounded, func() int64 { return sent })
	outcome := &unwindv1.ArchiveMember{Name: name}
	for _, b := range resp.GetBinaries() {
		outcome.BuildIds = append(outcome.BuildIds, b.GetBuildId())
	}
	if err != nil {
		outcome.Error = err.Error()
	}
	s.logMember(ctx, outcome)
	return resp, err
}

// Reports is where the reports of crashes go.
type Reports = crashes.Destination

// OpenReports takes a folder, which it makes, or a URL of HTTP. A folder leaves st's reserve of disk free.
func OpenReports(where string, st *store.Store) (Reports, error) {
	return crashes.ParseDestination(where, st.CheckRoom)
}

func (s *service) serveCrash(w http.ResponseWriter, r *http.Request) error {
	if s.opts.Reports == nil {
		return fmt.Errorf("%w: start it with --reports DIR or --reports URL, or send the dump to /v1/captures to get its report back", errNoReports)
	}
	return crashes.Collector{Unwind: s.unwindCrash, Deliver: s.deliverReport}.Take(w, r)
}

func (s *service) unwindCrash(ctx context.Context, dump io.Reader) (*unwindv1.UnwindCaptureResponse, error) {
	const sourceLines = 5
	return s.walkCapture(ctx, &unwindv1.UnwindCaptureRequest{Symbolize: true, SourceLines: sourceLines}, dump)
}

// deliverReport keeps the cause of a failure from the sender, who may be anyone that has the app.
func (s *service) deliverReport(ctx context.Context, id string, report []byte) error {
	if err := s.opts.Reports.Deliver(ctx, id, report); err != nil {
		s.opts.Logger.ErrorContext(ctx, "a crash report could not be delivered", "report", id, "error", err)
		return errNotDelivered
	}
	return nil
}
