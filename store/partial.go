package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/store/internal/originals"
)

// A Breakpad symbol file may carry only the Breakpad ID, which is a part of its
// ELF file's build ID. It is stored under that until the whole is known, and
// under the whole from then on. Uploads of either lock the Breakpad ID.

// isFileOf reports whether b may be stored under id.
func isFileOf(b *decoder.Binary, id string) bool {
	own, err := parseID(b.BuildID)
	return err == nil && (own == id || b.PartialID && own == buildid.BreakpadOf(id))
}

// under returns a part with a partial ID as a file of the whole one.
func (p part) under(id string) part {
	p.file.BuildIDs = []string{id}
	p.file.Aliases = append(slices.Clip(p.file.Aliases), p.id)
	slices.Sort(p.file.Aliases)
	p.id = id
	return p
}

// partialID returns the ID under which symbol files may be waiting for p, or "".
func (p part) partialID() string {
	if id := buildid.BreakpadOf(p.id); slices.Contains(p.file.Aliases, id) {
		return id
	}
	return ""
}

// lockParts locks the IDs that an upload touches. It first moves a part with a
// partial ID to the binary that has the whole, if there is one.
func (s *Store) lockParts(ctx context.Context, parts []part, given string) (unlock func(), err error) {
	for {
		ids := []string{given}
		for _, p := range parts {
			ids = append(ids, p.id, p.partialID())
		}
		unlock, err := s.lock(ctx, slices.DeleteFunc(ids, func(id string) bool { return id == "" })...)
		p := parts[0]
		if err != nil || !p.binary.PartialID || p.partialID() != "" {
			return unlock, err
		}
		owners, err := s.originals.Owners(ctx, p.id)
		owners = slices.DeleteFunc(owners, func(id string) bool { return !isFileOf(p.binary.Binary, id) })
		if err == nil && len(owners) == 0 {
			return unlock, nil
		}
		unlock()
		if err != nil {
			return nil, err
		}
		if len(owners) > 1 {
			return nil, fmt.Errorf("%w ID: the file's, %s, is ambiguous, being an alias of %s: upload it under one of those",
				ErrInvalid, p.id, strings.Join(owners, " and "))
		}
		parts[0] = p.under(owners[0])
	}
}

// adopt moves the files that wait under p's partial ID to p's binary, and returns
// that binary. If it is cut short, uploading p again finishes it.
func (s *Store) adopt(ctx context.Context, p part, binary Binary) (Binary, error) {
	from := p.partialID()
	if from == "" {
		return binary, nil
	}
	waiting, err := s.originals.Files(ctx, from)
	if err != nil || len(waiting.Files) == 0 {
		return binary, err
	}
	for _, file := range waiting.Files {
		merged, err := s.copyTo(ctx, from, file, p.id)
		if isUnusable(err) || errors.Is(err, ErrInvalid) {
			return binary, nil // it is another build's, or damaged, and stays where it is
		} else if err != nil {
			return binary, err
		}
		binary = merged
	}
	return binary, s.removeLocked(ctx, from)
}

func (s *Store) copyTo(ctx context.Context, from string, file originals.File, to string) (Binary, error) {
	r, err := s.originals.OpenFile(ctx, from, file)
	if err != nil {
		return Binary{}, err
	}
	defer func() { _ = r.Close() }() // only read
	upload, err := s.originals.Receive(ctx, r)
	if err != nil {
		return Binary{}, err
	}
	defer upload.Discard()
	parts, err := identify(upload, PutOptions{Name: file.Name, BuildID: to})
	if err != nil {
		return Binary{}, err
	}
	parts[0].file.CreateTime = file.CreateTime
	binaries, err := s.putLocked(ctx, upload, parts, s.now())
	if err != nil {
		return Binary{}, err
	}
	return binaries[0], nil
}

// partialOwner returns the binary that is stored under a part of id, if any.
func (s *Store) partialOwner(ctx context.Context, id string) ([]string, error) {
	partial := buildid.BreakpadOf(id)
	if partial == "" {
		return nil, nil
	}
	version, err := s.originals.Version(ctx, partial)
	if version == "" {
		return nil, err
	}
	return []string{partial}, nil
}
