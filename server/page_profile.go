package server

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"golang.org/x/sync/semaphore"

	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/objfile/unpack"
	"github.com/unwindd/unwindd/internal/profile"
	"github.com/unwindd/unwindd/internal/profile/flame"
	"github.com/unwindd/unwindd/internal/profile/naming"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
	"github.com/unwindd/unwindd/server/internal/web"
)

func (h *rest) serveProfileForm(w http.ResponseWriter, r *http.Request) error {
	return h.site.Profile(w, r, nil)
}

func (h *rest) serveProfilePage(w http.ResponseWriter, r *http.Request) error {
	shown, err := h.service.readProfile(r.Context(), r.Body)
	if err != nil {
		return err
	}
	// Inlined calls can make the view far larger than the profile. A frame takes 4 bytes, and more as JSON.
	const claimPerViewFrame = 4
	frames, err := flame.CountFrames(shown.Pprof)
	if err != nil {
		return fmt.Errorf("the profile is %w: %w", errTooLarge, err)
	}
	if err := claimOf(r.Context()).grow(claimPerViewFrame * frames); err != nil {
		return err
	}
	shown.View, err = flame.Element(shown.Pprof)
	if err != nil {
		return fmt.Errorf("%w: %w", table.ErrCorrupt, err)
	}
	return h.site.Profile(w, r, shown)
}

// readProfile names a perf recording or a pprof profile, plain or compressed.
func (s *service) readProfile(ctx context.Context, sent io.Reader) (*web.Profile, error) {
	file := &claimingReader{ctx: ctx, service: s, file: sent}
	defer file.Release()
	content, err := unpack.NewPlainReader(file, s.opts.MaxUploadBytes)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	head, _ := content.Peek(kindBytes) // The next read repeats its error.
	if !isRecording(head) {
		return s.namePprofForPage(ctx, content)
	}
	checkRoom := func(size int64) error { return s.store.CheckRoom(s.opts.SpoolDir, size) }
	recording, err := diskfile.Spool(ctx, content, s.opts.SpoolDir, checkRoom)
	if err != nil {
		return nil, err
	}
	defer recording.Close()
	content.Close()
	// One window serves first the file's compression, and then that of perf record -z.
	if err := file.Claim(); err != nil {
		return nil, err
	}
	return s.convertRecording(ctx, recording)
}

func (s *service) namePprofForPage(ctx context.Context, content io.Reader) (*web.Profile, error) {
	data, err := s.readClaimed(ctx, content)
	if err != nil {
		return nil, err
	}
	p, err := s.parseProfile(ctx, data)
	if err != nil {
		return nil, err
	}
	tracer := s.newTracer(ctx, forCapture)
	defer tracer.Close()
	report, err := naming.Pprof(tracer, p)
	return &web.Profile{Pprof: p, Warnings: report.Warnings}, err
}

// readClaimed reads no more than a request may hold, and claims the memory as it goes.
func (s *service) readClaimed(ctx context.Context, content io.Reader) ([]byte, error) {
	bounded := &boundedReader{r: content, limit: int64(s.opts.MaxRequestBytes)}
	return io.ReadAll(io.TeeReader(bounded, &claimTally{claim: claimOf(ctx)}))
}

func (s *service) convertRecording(ctx context.Context, recording *diskfile.File) (*web.Profile, error) {
	// Records are held to put them in order: at most 512 MiB, and a claim stands for three times its size.
	if err := claimOf(ctx).grow(int(min(recording.Size(), 512<<20) / 3)); err != nil {
		return nil, err
	}
	var converted bytes.Buffer
	fromStore := resolver{service: s, purpose: forCapture, indexing: semaphore.NewWeighted(indexesAtOnce)}
	opts := profile.Options{Format: profile.Pprof, Resolver: fromStore, IsForeign: true}
	summary, err := profile.Convert(ctx, perfdata.Input{File: recording.SectionReader}, &converted, opts)
	if err != nil {
		return nil, api.Invalid("the recording", "cannot be read: %w", err)
	}
	p, err := naming.Parse(converted.Bytes(), s.profileLimits(ctx))
	if err != nil {
		return nil, err
	}
	shown := &web.Profile{Pprof: p, Summary: summary.String()}
	for _, warning := range summary.Warnings() {
		if warning.Subject != "" {
			warning.Text = warning.Subject + ": " + warning.Text
		}
		shown.Warnings = append(shown.Warnings, warning.Text)
	}
	return shown, nil
}
