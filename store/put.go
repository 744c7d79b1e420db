package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/unwindd/unwindd/decoder"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/store/internal/originals"
)

const maxNameLength = 4096 // Linux's PATH_MAX

// PutOptions say what an upload is. All are optional.
type PutOptions struct {
	// Name is a label for people. It is never used as a path.
	Name string
	// BuildID must be one of the file's IDs. If the file carries none, it becomes an alias.
	BuildID string
	// RequireID refuses a file unless BuildID is the very one that it carries.
	RequireID bool
	// SHA256, in hex, must be the file's hash. For a compressed file, that of its content will do too.
	SHA256 string
	// MaxExpanded bounds the content of a compressed file, unless it is 0.
	MaxExpanded int64
}

// part is one of the binaries in an upload.
type part struct {
	id     string
	binary *decoder.Binary
	file   originals.File
}

// Put stores a file and returns the binaries in it, each merged with the files
// that its build ID already has. When it returns, they are durable and can be
// queried. A file that is refused, or whose ctx ends first, leaves nothing behind.
// One that is compressed with gzip, xz or zstd is stored expanded.
func (s *Store) Put(ctx context.Context, r io.Reader, opts PutOptions) ([]Binary, error) {
	opts, err := opts.canonical()
	if err != nil {
		return nil, err
	}
	upload, err := s.originals.ReceiveExpanded(ctx, r, opts.MaxExpanded)
	if err != nil {
		return nil, err
	}
	defer upload.Discard()
	parts, err := identify(upload, opts)
	if err != nil {
		return nil, err
	}
	unlock, err := s.lockParts(ctx, parts, opts.BuildID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if parts[0].binary.ContentID && opts.BuildID != "" {
		if err := s.checkUnclaimed(opts.BuildID, parts[0]); err != nil {
			return nil, err
		}
	}
	binaries, err := s.putLocked(ctx, upload, parts)
	for i := 0; i < len(binaries) && err == nil; i++ {
		binaries[i], err = s.adopt(ctx, parts[i], binaries[i])
	}
	return binaries, err
}

// putLocked decodes everything before it stores anything, so that a refusal has nothing to undo.
func (s *Store) putLocked(ctx context.Context, upload *originals.Upload, parts []part) ([]Binary, error) {
	binaries := make([]Binary, len(parts))
	sets := map[int]*fileSet{}
	files := map[string]originals.File{}
	for i, p := range parts {
		if l, ok := s.alreadyStored(ctx, p); ok {
			binaries[i] = l.binary.clone()
			continue
		}
		set, err := s.merge(ctx, p)
		if err != nil {
			return nil, err
		}
		sets[i], files[p.id] = set, p.file
	}
	if len(sets) == 0 {
		return binaries, nil
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	err := s.originals.Add(upload, files)
	s.changes.Add(1)
	for id := range files {
		s.hot.Invalidate(id)
		s.dropSymbols(id)
	}
	if err != nil {
		return nil, fmt.Errorf("storing the file: %w", err)
	}
	for i, set := range sets {
		l, err := s.publish(set)
		if err != nil {
			return nil, err
		}
		binaries[i] = l.binary.clone()
	}
	return binaries, nil
}

// alreadyStored returns p's binary if p would add nothing to it. Any doubt,
// such as a damaged copy, is settled by storing the upload again.
func (s *Store) alreadyStored(ctx context.Context, p part) (*loaded, bool) {
	files, err := s.originals.Files(p.id)
	if err != nil || !slices.ContainsFunc(files, func(f originals.File) bool { return f.Covers(p.file) }) {
		return nil, false
	}
	r, _, err := s.originals.OpenFile(ctx, p.id, p.file.SHA256)
	if err != nil {
		return nil, false
	}
	_ = r.Close() // only read
	l, err := s.loadLocked(ctx, p.id)
	return l, err == nil && l.binary.has(p.file.SHA256)
}

// merge decodes p together with the files that its build ID has.
func (s *Store) merge(ctx context.Context, p part) (*fileSet, error) {
	set, err := s.openFiles(ctx, p.id, p.file.SHA256)
	if err != nil {
		return nil, err
	}
	defer set.close()
	if err := set.add(p.file.SHA256, member{p.binary, p.file.Size}); err != nil {
		return nil, fmt.Errorf("%w; to replace that binary, delete it first", err)
	}
	return set, s.decodeFiles(ctx, set)
}

// checkUnclaimed refuses to give p an ID that stands for another binary: queries
// by that ID would reach the other one, or stop working.
func (s *Store) checkUnclaimed(given string, p part) error {
	if given == p.id || slices.Contains(p.binary.Aliases, given) {
		return nil // the file's own
	}
	owners, err := s.owners(given)
	if err != nil || len(owners) == 0 || slices.Contains(owners, p.id) {
		return err
	}
	return fmt.Errorf("%w: ID %s already stands for binary %s; to replace that binary, delete it first", decoder.ErrConflict, given, owners[0])
}

// identify reads an upload's headers and holds it to what opts says about it.
func identify(upload *originals.Upload, opts PutOptions) ([]part, error) {
	if opts.SHA256 != "" && opts.SHA256 != upload.SHA256 && !slices.Contains(upload.Compressed, opts.SHA256) {
		if len(upload.Compressed) > 0 {
			return nil, fmt.Errorf("%w sha256: the bytes received have %s and their content has %s, not %s", ErrInvalid, upload.Compressed[0], upload.SHA256, opts.SHA256)
		}
		return nil, fmt.Errorf("%w sha256: the %d bytes received have %s, not %s", ErrInvalid, upload.Size, upload.SHA256, opts.SHA256)
	}
	binaries, err := decoder.Open(upload.File, upload.Size)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, b := range binaries {
		id, err := parseID(b.BuildID)
		if err != nil {
			return nil, fmt.Errorf("the file has an %w", err)
		}
		if slices.Contains(ids, id) {
			return nil, fmt.Errorf("%w: two binaries in the file have build ID %s; upload them separately", table.ErrUnsupported, id)
		}
		ids = append(ids, id)
	}
	parts := make([]part, len(binaries))
	matched, now := opts.BuildID == "", time.Now().UTC()
	for i, b := range binaries {
		aliases := aliasesOf(b, ids[i], opts.BuildID)
		matched = matched || ids[i] == opts.BuildID || slices.Contains(aliases, opts.BuildID)
		parts[i] = part{ids[i], b, originals.File{
			SHA256: upload.SHA256, Size: upload.Size, Name: opts.Name, BuildIDs: ids, Aliases: aliases, CreateTime: now,
			Compressed: upload.Compressed,
		}}
		if !matched && isFileOf(b, opts.BuildID) {
			parts[i], matched = parts[i].under(opts.BuildID), true
		}
	}
	if opts.RequireID && (binaries[0].ContentID || !slices.Contains(ids, opts.BuildID)) {
		matched = false
	}
	if !matched {
		return nil, fmt.Errorf("%w ID: the file's build ID is %s, not %s", ErrInvalid, strings.Join(ids, " and "), opts.BuildID)
	}
	return parts, nil
}

// aliasesOf returns the sorted, canonical aliases of b, whose build ID is id.
func aliasesOf(b *decoder.Binary, id, given string) []string {
	names := b.Aliases
	if b.ContentID {
		names = append(slices.Clip(names), given)
	}
	var aliases []string
	for _, name := range names {
		// What does not parse could never be asked for.
		if alias, err := parseID(name); err == nil && alias != id {
			aliases = append(aliases, alias)
		}
	}
	slices.Sort(aliases)
	return slices.Compact(aliases)
}

func (o PutOptions) canonical() (_ PutOptions, err error) {
	if len(o.Name) > maxNameLength {
		return o, fmt.Errorf("%w name: it has %d bytes, and the limit is %d", ErrInvalid, len(o.Name), maxNameLength)
	}
	o.Name = validText(o.Name)
	if o.BuildID != "" {
		if o.BuildID, err = parseID(o.BuildID); err != nil {
			return o, err
		}
	}
	if o.SHA256 != "" {
		sum, err := hex.DecodeString(strings.TrimSpace(o.SHA256))
		if err != nil || len(sum) != sha256.Size {
			return o, fmt.Errorf("%w sha256: %.80q is not 64 hex digits", ErrInvalid, o.SHA256)
		}
		o.SHA256 = hex.EncodeToString(sum)
	}
	return o, nil
}

// Holding reports whether the store has the file with this hash under this ID,
// so that it need not be sent, and if so returns what Put would.
func (s *Store) Holding(ctx context.Context, buildID, sha256 string) ([]Binary, bool, error) {
	opts, err := PutOptions{BuildID: buildID, SHA256: sha256}.canonical()
	if err != nil || opts.BuildID == "" || opts.SHA256 == "" {
		return nil, false, err
	}
	owners, err := s.owners(opts.BuildID)
	if err != nil || len(owners) != 1 {
		return nil, false, err
	}
	files, err := s.originals.Files(owners[0])
	i := slices.IndexFunc(files, func(f originals.File) bool { return f.HasHash(opts.SHA256) })
	if i < 0 {
		return nil, false, err
	}
	var binaries []Binary
	for _, id := range files[i].BuildIDs {
		b, err := s.Describe(ctx, id)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return nil, false, err
		}
		if !b.has(files[i].SHA256) || !s.originals.Present(b.BuildID, files[i]) {
			return nil, false, nil
		}
		binaries = append(binaries, b)
	}
	return binaries, len(binaries) > 0, nil
}
