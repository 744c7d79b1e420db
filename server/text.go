package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/engine"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
)

func (s *service) SymbolizeText(ctx context.Context, req *unwindv1.SymbolizeTextRequest) (*unwindv1.SymbolizeTextResponse, error) {
	tracer := s.newTracer(ctx, forText)
	defer tracer.Close()
	out := &textAnswer{claim: claimOf(ctx), limit: s.opts.MaxRequestBytes}
	resp, err := api.SymbolizeText(ctx, req, tracer, s.textLimits(ctx), out)
	if err != nil {
		return nil, err
	}
	resp.Text = out.text.String()
	return resp, nil
}

// textLimits are for one reading of one text.
func (s *service) textLimits(ctx context.Context) api.TextLimits {
	const claimPerTextFrame = 256
	memory, frames := claimOf(ctx), 0
	return api.TextLimits{Names: memory.grow, Frame: func() error {
		frames++
		if frames > s.opts.MaxSamples {
			return fmt.Errorf("the text is %w: its frames pass the limit of %d (--max-samples); split it", errTooLarge, s.opts.MaxSamples)
		}
		return memory.grow(claimPerTextFrame)
	}}
}

func (r resolver) resolveByName(ctx context.Context, ref *engine.ModuleRef) (*engine.Module, error) {
	names, err := r.names()
	if errors.Is(err, engine.ErrTooManyToSearch) {
		return &engine.Module{Warning: err.Error()}, nil
	}
	if err != nil {
		return nil, err
	}
	id, err := names.Find(ref)
	if err != nil {
		return &engine.Module{Warning: err.Error()}, nil
	}
	return r.Resolve(ctx, &engine.ModuleRef{BuildID: id})
}

func (s *service) storedNames(ctx context.Context) (*engine.FileNames, error) {
	const pageSize = 1000
	names := new(engine.FileNames)
	for token, count := "", 0; count < engine.MaxSearchedByName; count += pageSize {
		page, next, err := s.store.List(ctx, pageSize, token)
		if err != nil {
			return nil, err
		}
		for _, stored := range page {
			a, _ := arch.ByName(stored.Arch) // One that is not known fits any.
			for _, file := range stored.Files {
				names.Add(file.Name, stored.BuildID, a)
			}
		}
		if next == "" {
			return names, nil
		}
		token = next
		if err := claimOf(ctx).grow(len(page) * claimPerItem); err != nil {
			return nil, err
		}
	}
	return nil, engine.ErrTooManyToSearch
}

// A textAnswer is bounded while it is written, since a short frame can have long names.
type textAnswer struct {
	claim *claim
	limit int
	text  strings.Builder
}

func (a *textAnswer) Write(p []byte) (int, error) {
	if a.text.Len()+len(p) > a.limit {
		return 0, fmt.Errorf("%w: it passes %d bytes; split the text", api.ErrAnswerTooLarge, a.limit)
	}
	if err := a.claim.grow(len(p)); err != nil {
		return 0, err
	}
	return a.text.Write(p)
}

func (h *rest) serveSymbolizeText(w http.ResponseWriter, r *http.Request) error {
	if strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/") {
		return api.Invalid("Content-Type", "is multipart, but the body must be the text itself: use curl --data-binary, not -F")
	}
	text, err := api.ReadText(r.Body)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	resp, err := h.service.SymbolizeText(r.Context(), &unwindv1.SymbolizeTextRequest{Text: text, BuildId: query.Get("buildId")})
	if err != nil {
		return err
	}
	if query.Get("format") != "json" {
		writeContent(w, http.StatusOK, textType, []byte(resp.GetText()))
		return nil
	}
	resp.Text = strings.ToValidUTF8(resp.GetText(), "\uFFFD")
	writeJSON(w, http.StatusOK, resp)
	return nil
}
