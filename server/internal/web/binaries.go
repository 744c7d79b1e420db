package web

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/store"
)

const (
	binariesPerPage = 50
	// The store has no index of names, so a search reads its list, and pauses after this many batches.
	searchBatch, searchBatches = 100, 50
)

type binariesPage struct {
	Query, NextToken string
	IsFirst          bool
	Binaries         []store.Binary
	UploadCommand    string
}

// Binaries lists the binaries that match the parameter q, from pageToken on.
func (s *Site) Binaries(w http.ResponseWriter, r *http.Request) (err error) {
	token := r.URL.Query().Get("pageToken")
	page := binariesPage{
		Query: strings.TrimSpace(r.URL.Query().Get("q")), IsFirst: token == "",
		UploadCommand: s.curl(r).command("/v1/binaries", "-T", "/bin/sh"),
	}
	if page.Query == "" {
		page.Binaries, page.NextToken, err = s.Store.List(r.Context(), binariesPerPage, token)
	} else {
		page.Binaries, page.NextToken, err = s.search(r.Context(), page.Query, token)
	}
	if err != nil {
		return err
	}
	if page.IsFirst && page.NextToken == "" { // only a whole list can be put in another order
		slices.SortStableFunc(page.Binaries, func(a, b store.Binary) int { return cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)) })
	}
	return render(w, http.StatusOK, binariesTemplate, page)
}

func (s *Site) search(ctx context.Context, query, token string) (found []store.Binary, next string, err error) {
	const shortestWholeID = 16 // fewer digits are more likely a name, or the start of an ID
	if id, err := buildid.Parse(query); err == nil && len(id) >= shortestWholeID {
		if b, err := s.Store.Describe(ctx, id); err == nil {
			return []store.Binary{b}, "", nil
		}
	}
	terms := termsOf(query)
	for range searchBatches {
		batch, next, err := s.Store.List(ctx, searchBatch, token)
		if err != nil {
			return nil, "", err
		}
		for i, b := range batch {
			if slices.ContainsFunc(terms, func(t term) bool { return !t.matches(b) }) {
				continue
			}
			if len(found) == binariesPerPage {
				if i > 0 { // only the store can make the token that leads to b
					_, token, err = s.Store.List(ctx, i, token)
				}
				return found, token, err
			}
			found = append(found, b)
		}
		if token = next; token == "" {
			break
		}
	}
	return found, token, nil
}

// A term is one word of a search, in each of the ways that it can be read.
type term struct{ name, idPrefix, arch string }

func termsOf(query string) (terms []term) {
	const maxTerms, shortestPrefix = 16, 4
	words := strings.Fields(query)
	for _, word := range words[:min(len(words), maxTerms)] {
		t := term{name: strings.ToLower(word)}
		if id, err := buildid.Parse(word); err == nil && len(id) >= shortestPrefix {
			t.idPrefix = id
		}
		if a, err := arch.ByName(word); err == nil {
			t.arch = a.Name
		}
		terms = append(terms, t)
	}
	return terms
}

func (t term) matches(b store.Binary) bool {
	inName := func(name string) bool { return strings.Contains(strings.ToLower(name), t.name) }
	startsID := func(id string) bool { return t.idPrefix != "" && strings.HasPrefix(id, t.idPrefix) }
	return inName(b.Name) || slices.ContainsFunc(b.Files, func(f store.File) bool { return inName(f.Name) }) ||
		startsID(b.BuildID) || slices.ContainsFunc(b.Aliases, startsID) || t.arch != "" && t.arch == b.Arch
}
