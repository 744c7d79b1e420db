package store

import (
	"fmt"
	"strings"

	"github.com/unwindd/unwindd/internal/buildid"
)

// resolution remembers which build ID a spelling or alias stands for. Any
// upload or delete may change that, so it holds only until the next one.
type resolution struct {
	id      string
	changes uint64
}

// resolve returns the build ID of the stored binary that name stands for.
func (s *Store) resolve(name string) (string, error) {
	changes := s.changes.Load()
	if r, ok := s.names.GetIfPresent(name); ok && r.changes == changes {
		return r.id, nil
	}
	name = strings.Clone(name) // it may point into a request's buffer
	canonical, err := parseID(name)
	if err != nil {
		return "", err
	}
	ids, err := s.owners(canonical)
	if err == nil && len(ids) == 0 {
		ids, err = s.partialOwner(canonical)
	}
	switch {
	case err != nil:
		return "", err
	case len(ids) == 0:
		return "", notFound(canonical)
	case len(ids) > 1:
		return "", fmt.Errorf("%w ID: %s is ambiguous, being an alias of %s: use one of those", ErrInvalid, canonical, strings.Join(ids, " and "))
	}
	s.names.Set(name, resolution{ids[0], changes})
	return ids[0], nil
}

// owners returns the binaries that answer to a canonical ID. A binary's own
// build ID outranks others' aliases, or it could not be named at all.
func (s *Store) owners(id string) ([]string, error) {
	version, err := s.originals.Version(id)
	if err != nil {
		return nil, err
	}
	if version != "" {
		return []string{id}, nil
	}
	return s.originals.Owners(id)
}

func parseID(text string) (string, error) {
	id, err := buildid.Parse(text)
	if err != nil {
		return "", fmt.Errorf("%w ID: %w", ErrInvalid, err)
	}
	return id, nil
}

func notFound(id string) error {
	return fmt.Errorf("binary %s %w: upload it first", id, ErrNotFound)
}
