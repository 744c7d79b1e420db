package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/unwindd/unwindd/internal/workers"
)

// directory has the binaries' names, so that a list in their order does not read every
// record for each page. The first such list fills it, and later ones read what has changed.
type directory struct {
	updating *semaphore.Weighted

	mu      sync.Mutex
	byID    map[string]*entry
	sorted  []*entry // Lists in progress share it, so it is replaced and never changed.
	changes uint64
	// sortedAt is what changes was when sorted last had every binary.
	sortedAt uint64
}

// An entry is what a search and the order need of a binary.
type entry struct {
	id, name, arch string
	files          []File // only their names
	aliases        []string
	// stock tells whether another replica has changed the binary's files.
	stock amount
	// isRough says that only the descriptions of its files were read, which lack the architecture.
	isRough bool
}

func entryOf(b Binary, stock amount) *entry {
	e := &entry{id: b.BuildID, name: strings.ToLower(b.Name), arch: b.Arch, aliases: b.Aliases, stock: stock}
	for _, file := range b.Files {
		e.files = append(e.files, File{Name: file.Name})
	}
	return e
}

// set replaces a binary's entry. A nil one has it read again.
func (d *directory) set(id string, e *entry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changes++
	if e == nil {
		delete(d.byID, id)
	} else {
		d.byID[id] = e
	}
}

// invalidate has the next list compare the entries with the inventory.
func (d *directory) invalidate() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changes++
}

// A Listing is a part of the binaries that match a query, in order of name.
type Listing struct {
	Binaries []Binary
	Total    int // of all that match
	// Unread counts the binaries whose names are not known yet, and which Total
	// therefore lacks. Each call reads up to 5,000 more.
	Unread int
}

// ListByName returns up to count of the binaries that match query, after skipping some. It matches as
// Search does, and also by the first one to three digits of a build ID. With a bucket, it
// may take until the originals are next counted for another replica's upload to be listed.
func (s *Store) ListByName(ctx context.Context, query string, skip, count int) (Listing, error) {
	if skip < 0 || count < 0 {
		return Listing{}, fmt.Errorf("%w list: %d binaries after %d", ErrInvalid, count, skip)
	}
	matches, unread, err := s.entriesFor(ctx, query)
	if err != nil {
		return Listing{}, err
	}
	list := Listing{Total: len(matches), Unread: unread}
	matches = matches[min(skip, len(matches)):]
	matches = matches[:min(count, len(matches))]
	ids, shown := make([]string, len(matches)), map[string]*entry{}
	for i, e := range matches {
		ids[i], shown[e.id] = e.id, e
	}
	list.Binaries, err = s.matching(ctx, ids, nil)
	for _, b := range list.Binaries {
		if e := shown[b.BuildID]; e.stock.files > 0 && (e.isRough || e.name != strings.ToLower(b.Name)) {
			s.directory.set(e.id, entryOf(b, e.stock))
		}
	}
	return list, err
}

func (s *Store) entriesFor(ctx context.Context, query string) (matches []*entry, unread int, err error) {
	if ids, isWholeID := s.byWholeID(ctx, query); isWholeID {
		return []*entry{{id: ids[0]}}, 0, nil
	}
	terms := termsOf(query)
	all, unread, err := s.updateDirectory(ctx, slices.ContainsFunc(terms, func(t term) bool { return t.arch != "" }))
	if len(terms) == 0 {
		return all, unread, err
	}
	for _, e := range all {
		b := Binary{BuildID: e.id, Arch: e.arch, Files: e.files, Aliases: e.aliases}
		rulesOut := func(t term) bool { return !t.matches(b) && (t.digits == "" || !strings.HasPrefix(e.id, t.digits)) }
		if !slices.ContainsFunc(terms, rulesOut) {
			matches = append(matches, e)
		}
	}
	return matches, unread, err
}

// updateDirectory returns the entries in order, and how many binaries still have none.
func (s *Store) updateDirectory(ctx context.Context, needsArch bool) (sorted []*entry, unread int, err error) {
	if err := s.countOriginals(ctx); err != nil {
		return nil, 0, err
	}
	d := &s.directory
	if err := d.updating.Acquire(ctx, 1); err != nil {
		return nil, 0, err
	}
	defer d.updating.Release(1)
	d.mu.Lock()
	sorted, changes, isCurrent := d.sorted, d.changes, d.sortedAt == d.changes
	d.mu.Unlock()
	if isCurrent && (!needsArch || !slices.ContainsFunc(sorted, func(e *entry) bool { return e.isRough })) {
		return sorted, 0, nil
	}

	stocks := s.inventory.stocks()
	var lacking []string
	d.mu.Lock()
	maps.DeleteFunc(d.byID, func(id string, e *entry) bool {
		return e.stock != stocks[id] || stocks[id].files == 0 || needsArch && e.isRough
	})
	for id := range stocks {
		if d.byID[id] == nil {
			lacking = append(lacking, id)
		}
	}
	sorted = slices.Collect(maps.Values(d.byID))
	d.mu.Unlock()

	unread = max(0, len(lacking)-maxSearched)
	read, err := s.readEntries(ctx, lacking[unread:], stocks, needsArch)
	if err != nil {
		d.invalidate()
		return nil, 0, err
	}
	sorted = append(sorted, read...)
	slices.SortFunc(sorted, func(a, b *entry) int { return cmp.Or(strings.Compare(a.name, b.name), strings.Compare(a.id, b.id)) })
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sorted, d.sortedAt = sorted, changes
	if unread > 0 {
		d.changes++
	}
	return sorted, unread, nil
}

// readEntries keeps each entry as it comes, so that a request which ends early has still made progress.
func (s *Store) readEntries(ctx context.Context, ids []string, stocks map[string]amount, needsArch bool) ([]*entry, error) {
	entries := make([]*entry, len(ids))
	var group workers.Group
	group.SetLimit(listedAtOnce)
	for i, id := range ids {
		group.Go(func() error {
			e, err := s.readEntry(ctx, id, stocks[id], needsArch)
			if e == nil {
				return err
			}
			s.directory.mu.Lock()
			defer s.directory.mu.Unlock()
			entries[i], s.directory.byID[id] = e, e
			return nil
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(entries, func(e *entry) bool { return e == nil }), err
}

// readEntry returns nil for a binary that has been deleted. It decodes one that has no summary only if it must.
func (s *Store) readEntry(ctx context.Context, id string, stock amount, needsArch bool) (*entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if b, ok := s.withoutDecoding(ctx, id); ok && (b.Arch != "" || !needsArch) {
		e := entryOf(b, stock)
		e.isRough = b.Arch == ""
		return e, nil
	}
	b, err := s.listed(ctx, id, nil)
	if err != nil || b.BuildID == "" {
		return nil, err
	}
	return entryOf(b, stock), nil
}

// withoutDecoding returns a binary's record, or else what the descriptions of its files say. It leaves failures for listed to report.
func (s *Store) withoutDecoding(ctx context.Context, id string) (Binary, bool) {
	known, isCurrent, err := s.catalogued(ctx, id)
	if isCurrent || err != nil {
		return known.Binary, isCurrent
	}
	if b, ok := s.summary(ctx, id, known.Version); ok {
		return b, true
	}
	stored, err := s.originals.Files(ctx, id)
	if err != nil {
		return Binary{}, false
	}
	b, ok := describedBy(id, stored.Files)
	return b, ok && b.Name != ""
}
