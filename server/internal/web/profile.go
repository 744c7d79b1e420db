package web

import (
	"cmp"
	"context"
	"errors"
	"html/template"
	"net/http"
	"strings"

	pprof "github.com/google/pprof/profile"

	"github.com/unwindd/unwindd/internal/profile/naming"
	"github.com/unwindd/unwindd/store"
)

// A Profile is a dropped recording or pprof file, named as far as the server can.
type Profile struct {
	Pprof    *pprof.Profile
	View     template.HTML
	Summary  string // of the walks; empty unless it was a recording
	Warnings []string
}

type profilePage struct {
	Name, Summary string
	View          template.HTML // empty until a file is sent
	Warnings      excerpt[string]
	Missing       missing
	// LacksBinary puts the missing files before the graph, which is then not to be trusted.
	LacksBinary bool
}

// Profile shows the file that the parameter name names or, if p is nil, asks for a file.
func (s *Site) Profile(w http.ResponseWriter, r *http.Request, p *Profile) error {
	page := profilePage{Name: cmp.Or(r.URL.Query().Get("name"), "profile")}
	if p == nil {
		return render(w, http.StatusOK, profileTemplate, page)
	}
	binaries, others, err := s.missingFrom(r.Context(), p)
	if err != nil {
		return err
	}
	page.View, page.Summary, page.Warnings = p.View, p.Summary, excerptOf(p.Warnings)
	page.LacksBinary = len(binaries) > 0
	var used []usedFile
	for _, m := range p.Pprof.Mapping {
		used = append(used, usedFile{m.File, m.BuildID})
	}
	page.Missing, err = s.listMissing(r, append(binaries, others...), used)
	if err != nil {
		return err
	}
	return render(w, http.StatusOK, profileTemplate, page)
}

// isOfABinary is false for such as the vDSO and a JIT's code, which have no file that a user could drop.
func isOfABinary(m *pprof.Mapping) bool {
	if m.BuildID != "" {
		return !strings.HasPrefix(m.File, "[")
	}
	isJIT := strings.HasPrefix(m.File, "//") || strings.HasSuffix(m.File, ".map") || strings.HasSuffix(m.File, ".dump")
	return strings.HasPrefix(m.File, "/") && !isJIT
}

// missingFrom lists the files that would change what is shown.
func (s *Site) missingFrom(ctx context.Context, p *Profile) (binaries, others []missingFile, err error) {
	isRecording := p.Summary != ""
	lacksNames := naming.LackingNames(p.Pprof, naming.MappingsOf(p.Pprof))
	isListed := map[string]bool{}
	for _, m := range p.Pprof.Mapping {
		key := cmp.Or(m.BuildID, m.File)
		if isListed[key] || !isOfABinary(m) || !isRecording && !lacksNames[m] {
			continue
		}
		isListed[key] = true
		if m.BuildID == "" {
			others = append(others, missingFile{Path: m.File, Need: "nothing: record its build ID"})
			continue
		}
		stored, err := s.Store.Describe(ctx, m.BuildID)
		switch {
		case errors.Is(err, store.ErrInvalid): // A warning says that it is no build ID.
		case errors.Is(err, store.ErrNotFound), err == nil && isRecording && !stored.HasUnwind:
			binaries = append(binaries, missingFile{Path: m.File, BuildID: m.BuildID, Need: needsBinary})
		case err != nil:
			return nil, nil, err
		case !stored.HasSymbols:
			others = append(others, missingFile{Path: m.File, BuildID: m.BuildID, Need: needsDebugFile})
		}
	}
	return binaries, others, nil
}
