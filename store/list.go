package store

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/internal/workers"
	"github.com/unwindd/unwindd/store/internal/originals"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	listedAtOnce    = 8 // each may wait for the bucket
	// One request reads the records of at most this many binaries.
	maxSearched = 5000
)

// List returns a page of binaries in order of build ID, and the token of the
// next page, which is empty after the last. A pageSize of 0 means 100, and more
// than 1000 means 1000. A binary that can no longer be decoded is listed with
// only its ID and a warning.
func (s *Store) List(ctx context.Context, pageSize int, pageToken string) ([]Binary, string, error) {
	return s.Search(ctx, "", pageSize, pageToken)
}

// Search is List for the binaries that match each word of query: by a part of a name in any
// letter case, by architecture, or by the start of an ID. A page may be short and still not be the last.
func (s *Store) Search(ctx context.Context, query string, pageSize int, pageToken string) (page []Binary, next string, err error) {
	if pageSize < 0 {
		return nil, "", fmt.Errorf("%w pageSize: %d is negative", ErrInvalid, pageSize)
	}
	pageSize = min(cmp.Or(pageSize, defaultPageSize), maxPageSize)
	after, err := parsePageToken(pageToken)
	if err != nil {
		return nil, "", err
	}
	terms, toRead := termsOf(query), pageSize
	if len(terms) > 0 {
		toRead = maxSearched
	}
	ids, isWholeID := s.byWholeID(ctx, query)
	if isWholeID {
		terms = nil
	} else {
		ids, err = s.originals.IDs(ctx, after, toRead+1)
		if err != nil {
			return nil, "", err
		}
	}
	if len(ids) > toRead {
		ids, next = ids[:toRead], pageTokenAfter(ids[toRead-1])
	}
	for batch := range slices.Chunk(ids, defaultPageSize) {
		found, err := s.matching(ctx, batch, terms)
		if err != nil {
			return nil, "", err
		}
		page = append(page, found...)
		if len(page) > pageSize {
			return page[:pageSize], pageTokenAfter(page[pageSize-1].BuildID), nil
		}
	}
	return page, next, nil
}

// byWholeID finds the binary that a query names in full, in any spelling.
func (s *Store) byWholeID(ctx context.Context, query string) (ids []string, ok bool) {
	const shortestWholeID = 16 // Fewer digits are more likely a name, or the start of an ID.
	id, err := buildid.Parse(query)
	if err != nil || len(id) < shortestWholeID {
		return nil, false
	}
	id, err = s.resolve(ctx, id)
	return []string{id}, err == nil
}

func (s *Store) matching(ctx context.Context, ids []string, terms terms) ([]Binary, error) {
	binaries := make([]Binary, len(ids))
	var group workers.Group
	group.SetLimit(listedAtOnce)
	for i, id := range ids {
		group.Go(func() (err error) {
			binaries[i], err = s.listed(ctx, id, terms)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(binaries, func(b Binary) bool { return b.BuildID == "" || !terms.match(b) }), nil
}

// listed returns the zero Binary for one that has been deleted since it was listed, and may for one that terms rule out.
func (s *Store) listed(ctx context.Context, id string, terms terms) (Binary, error) {
	b, err := s.summarized(ctx, id, terms)
	if !errors.Is(err, ErrNotFound) && !isUndecodable(err) {
		return b, err
	}
	if version, err := s.originals.Version(ctx, id); version == "" {
		return Binary{}, err
	}
	return Binary{BuildID: id, Warnings: []string{validText(err.Error())}}, nil
}

// summarized decodes only a binary that was stored without a summary, and gives it one.
func (s *Store) summarized(ctx context.Context, id string, terms terms) (Binary, error) {
	known, isCurrent, err := s.catalogued(ctx, id)
	if isCurrent || err != nil {
		return known.Binary, err
	}
	if b, ok := s.summary(ctx, id, known.Version); ok {
		return b, nil
	}
	stored, err := s.originals.Files(ctx, id)
	if err != nil || terms.ruleOut(id, stored.Files) {
		return Binary{}, err
	}
	unlock, err := s.lock(ctx, id)
	if err != nil {
		return Binary{}, err
	}
	defer unlock()
	l, err := s.loadLocked(ctx, id)
	if err != nil {
		return Binary{}, err
	}
	if len(l.binary.Files) == len(stored.Files) { // A file that is left out may come back from a backup.
		s.saveSummary(ctx, l)
	}
	return l.binary.clone(), nil
}

func pageTokenAfter(id string) string { return base64.RawURLEncoding.EncodeToString([]byte(id)) }

// parsePageToken returns the last build ID of the page before.
func parsePageToken(token string) (string, error) {
	if token == "" {
		return "", nil
	}
	if last, err := base64.RawURLEncoding.DecodeString(token); err == nil {
		if id, err := parseID(string(last)); err == nil && id == string(last) {
			return id, nil
		}
	}
	return "", fmt.Errorf("%w pageToken: pass the nextPageToken of the page before, unchanged", ErrInvalid)
}

// A term is one word of a search, in each of the ways that it can be read.
type term struct {
	name, idPrefix, arch string
	digits               string // idPrefix, however short
}

type terms []term

func termsOf(query string) (all terms) {
	const maxTerms, shortestPrefix = 16, 4
	words := strings.Fields(query)
	for _, word := range words[:min(len(words), maxTerms)] {
		t := term{name: strings.ToLower(word)}
		t.digits, _ = buildid.Parse(word) // A word that is no ID has none.
		if len(t.digits) >= shortestPrefix {
			t.idPrefix = t.digits
		}
		if a, err := arch.ByName(word); err == nil {
			t.arch = a.Name
		}
		all = append(all, t)
	}
	return all
}

func (all terms) match(b Binary) bool {
	return !slices.ContainsFunc(all, func(t term) bool { return !t.matches(b) })
}

// ruleOut reports whether the descriptions of a binary's files show that it cannot match.
func (all terms) ruleOut(id string, files []originals.File) bool {
	b, ok := describedBy(id, files)
	return ok && slices.ContainsFunc(all, func(t term) bool { return t.arch == "" && !t.matches(b) })
}

// describedBy returns the names and aliases in the descriptions of a binary's files. They lack
// its architecture, and the name of a file that was uploaded without one, for which ok is false.
func describedBy(id string, files []originals.File) (b Binary, ok bool) {
	b.BuildID = id
	for _, file := range files {
		if file.Name == "" {
			return b, false
		}
		b.Name = cmp.Or(b.Name, file.Name)
		b.Files, b.Aliases = append(b.Files, File{Name: file.Name}), append(b.Aliases, file.Aliases...)
	}
	return b, true
}

func (t term) matches(b Binary) bool {
	hasName := func(f File) bool { return strings.Contains(strings.ToLower(f.Name), t.name) }
	startsID := func(id string) bool { return t.idPrefix != "" && strings.HasPrefix(id, t.idPrefix) }
	return slices.ContainsFunc(b.Files, hasName) || startsID(b.BuildID) || slices.ContainsFunc(b.Aliases, startsID) ||
		t.arch != "" && t.arch == b.Arch
}
