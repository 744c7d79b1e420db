package web

import (
	"net/http"
	"strings"

	"github.com/unwindd/unwindd/store"
)

// A lookup is what the pages about one binary share: its heading, and the form that asks for a place in it.
type lookup struct {
	Binary store.Binary
	Query  string
}

type binaryPage struct {
	lookup
	Files             excerpt[store.File]
	Aliases, Warnings excerpt[string]
	Code              *codeMap
	TableCommand      string
}

// Binary shows a binary or, with the parameter at, an address or a function in it.
func (s *Site) Binary(w http.ResponseWriter, r *http.Request, id string) error {
	t, err := s.Table(r.Context(), id)
	if err != nil {
		return err
	}
	b, err := s.Store.Describe(r.Context(), id)
	if err != nil {
		return err
	}
	asked := lookup{b, strings.TrimSpace(r.URL.Query().Get("at"))}
	if asked.Query != "" {
		return s.find(w, r, asked, t)
	}
	return render(w, http.StatusOK, binaryTemplate, binaryPage{
		lookup: asked, Files: excerptOf(b.Files), Aliases: excerptOf(b.Aliases), Warnings: excerptOf(b.Warnings),
		Code: mapCode(t), TableCommand: s.curl(r).about(b.BuildID, "/table?format=text"),
	})
}
