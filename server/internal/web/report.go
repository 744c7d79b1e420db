package web

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/crashtext"
	unwindv1 "github.com/unwindd/unwindd/proto/unwind/v1"
	"github.com/unwindd/unwindd/store"
)

const maxReportBytes = 2 << 20

// A Report is a pasted or dropped crash report, named as far as the server can.
type Report struct {
	Result   *unwindv1.SymbolizeTextResponse
	Frames   []*crashtext.Frame
	BuildID  string // as the user gave it
	IsPacked bool   // The API does not take it as it is.
}

type reportPage struct {
	Name, Text, BuildID, Command string
	BytesLeftOut                 int
	// AsksForID says that some frame does not tell its binary's build ID.
	AsksForID bool
	Warnings  excerpt[string]
	Missing   missing
}

// Report shows the text that the parameter name names or, if report is nil, asks for one.
func (s *Site) Report(w http.ResponseWriter, r *http.Request, report *Report) error {
	name := r.URL.Query().Get("name")
	page := reportPage{Name: cmp.Or(name, "Pasted text")}
	target := "/v1/symbolize:text"
	if report != nil && report.BuildID != "" {
		target += "?buildId=" + url.QueryEscape(report.BuildID)
	}
	if name == "" || report == nil || report.IsPacked {
		name = "report.txt"
	}
	page.Command = s.curl(r).command(target, "--data-binary", "@-") + " < " + shellWord(text(name))
	if report == nil {
		return render(w, http.StatusOK, reportTemplate, page)
	}
	page.Text, page.BuildID, page.Warnings = crashtext.WithoutColour(report.Result.GetText()), report.BuildID, excerptOf(report.Result.GetWarnings())
	if len(page.Text) > maxReportBytes {
		end := cmp.Or(strings.LastIndexByte(page.Text[:maxReportBytes], '\n')+1, maxReportBytes)
		page.Text, page.BytesLeftOut = page.Text[:end], len(page.Text)-end
	}
	var used []usedFile
	isUsed := map[usedFile]bool{}
	for _, f := range report.Frames {
		page.AsksForID = page.AsksForID || f.Binary.BuildID == ""
		if file := (usedFile{f.Binary.Path, f.Binary.BuildID}); !isUsed[file] {
			isUsed[file] = true
			used = append(used, file)
		}
	}
	files, err := s.missingFromReport(r, report, used)
	if err != nil {
		return err
	}
	page.Missing, err = s.listMissing(r, files, append(used, usedFile{buildID: report.BuildID}))
	if err != nil {
		return err
	}
	return render(w, http.StatusOK, reportTemplate, page)
}

// missingFromReport leaves the binaries that have only a name to the warnings, which say what became of each.
func (s *Site) missingFromReport(r *http.Request, report *Report, used []usedFile) (files []missingFile, err error) {
	paths := map[string]string{}
	for _, file := range used {
		if len(file.path) > len(paths[file.buildID]) {
			paths[file.buildID] = file.path
		}
	}
	for _, id := range firstOf(report.Result.GetMissingBuildIds(), maxModules).Items {
		file := missingFile{Path: paths[id], BuildID: id, Need: "the binary, or its debug file"}
		switch stored, err := s.Store.Describe(r.Context(), id); {
		case err == nil:
			file.Path, file.Need = cmp.Or(file.Path, stored.Name), needsDebugFile
		case !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrInvalid):
			return nil, err
		case file.Path == "" && report.BuildID == "":
			file.Need = api.SupplementKind(id)
		}
		files = append(files, file)
	}
	return files, nil
}
