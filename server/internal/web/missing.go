package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/store"
)

const (
	needsBinary    = "the binary"
	needsDebugFile = "its debug file, for names"
)

// A missingFile is one that a capture, a profile or a report lacks.
type missingFile struct {
	Path, BuildID, Need string
	IsOnStack           bool
	// IsIdle says that it would not change what is shown.
	IsIdle bool
}

func (f missingFile) LacksOnlyNames() bool { return f.Need == needsDebugFile }

// A usedFile is one that a capture, a profile or a report refers to, missing or not.
type usedFile struct{ path, buildID string }

type missing struct {
	Needed, Idle excerpt[missingFile]
	Unhelpful    []unhelpfulFile
}

// An unhelpfulFile was just uploaded, and left the page as it was. Its name and the reason form a sentence.
type unhelpfulFile struct{ Name, Reason string }

func (m missing) IdleCount() int { return len(m.Idle.Items) + m.Idle.LeftOut }
func (m missing) Count() int     { return len(m.Needed.Items) + m.Needed.LeftOut + m.IdleCount() }

// IsIdleOpen keeps the hundreds of libraries of a large process from pushing its stacks out of sight.
func (m missing) IsIdleOpen() bool { return m.IdleCount() <= 20 }

// listMissing also says why the binaries in the request's parameters "added" do not help.
// Those that are also in "forNames" were stored already, and lacked only names.
func (s *Site) listMissing(r *http.Request, files []missingFile, used []usedFile) (missing, error) {
	const maxAdded = 50 // as many as the script sends
	var needed, idle []missingFile
	for _, file := range files {
		if file.IsIdle {
			idle = append(idle, file)
		} else {
			needed = append(needed, file)
		}
	}
	m := missing{Needed: firstOf(needed, maxModules), Idle: firstOf(idle, maxModules)}
	listed := slices.Concat(m.Needed.Items, m.Idle.Items)
	used = firstOf(used, maxModules).Items
	query := r.URL.Query()
	var unrelated []string
	for _, id := range firstOf(query["added"], maxAdded).Items {
		b, err := s.Store.Describe(r.Context(), id)
		if errors.Is(err, store.ErrNotFound) {
			continue
		} else if err != nil {
			return missing{}, err
		}
		name := cmp.Or(diskfile.BaseName(b.Name), b.BuildID)
		if reason := whyStillMissing(b, listed, used, slices.Contains(query["forNames"], id)); reason != "" {
			m.Unhelpful = append(m.Unhelpful, unhelpfulFile{name, reason})
		} else if isUnrelated(b, used) && s.describesCode(r.Context(), b) {
			unrelated = append(unrelated, name)
		}
	}
	if len(unrelated) > 0 {
		m.Unhelpful = append(m.Unhelpful, unhelpfulFile{strings.Join(unrelated, ", "), "cannot help: nothing here has such a build ID, or such a name."})
	}
	return m, nil
}

func hasID(b store.Binary, id string) bool {
	return id != "" && (id == b.BuildID || buildid.IsAmong(id, b.Aliases))
}

// whyStillMissing returns "" unless a binary seems meant for a file that is still missing.
func whyStillMissing(b store.Binary, files []missingFile, used []usedFile, isForNames bool) string {
	if i := slices.IndexFunc(files, func(f missingFile) bool { return hasID(b, f.BuildID) }); i >= 0 {
		if files[i].LacksOnlyNames() && !isForNames {
			return "" // The binary is what was asked for.
		}
		return fmt.Sprintf("has the right build ID, but is not enough. Still missing is %s.", files[i].Need)
	}
	if slices.ContainsFunc(used, func(f usedFile) bool { return hasID(b, f.buildID) }) {
		return ""
	}
	goesBy := namesOf(b)
	i := slices.IndexFunc(files, func(f missingFile) bool { return goesBy(f.Path) })
	switch {
	case i < 0:
		return ""
	case files[i].BuildID == "":
		return "cannot be matched, because no build ID was recorded for the file of that name. " +
			"Link the program with --build-id, or name this file to the unwindd command, which then goes by its name."
	case b.ContentID:
		return fmt.Sprintf("has no build ID, so it is not the file that ran, which has %s. Upload that very build.", text(files[i].BuildID))
	}
	return fmt.Sprintf("is another build: its ID is %s, and the one that ran has %s. Upload that very build.", b.BuildID, text(files[i].BuildID))
}

func isUnrelated(b store.Binary, used []usedFile) bool {
	goesBy := namesOf(b)
	return !slices.ContainsFunc(used, func(f usedFile) bool { return hasID(b, f.buildID) || goesBy(f.path) })
}

// describesCode is false for supplements and split DWARF, which only debug files refer to.
func (s *Site) describesCode(ctx context.Context, b store.Binary) bool {
	if b.HasUnwind {
		return true
	}
	t, err := s.Store.Table(ctx, b.BuildID)
	return err == nil && len(t.Image().Code) > 0
}
