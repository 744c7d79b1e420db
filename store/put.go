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
	"github.com/unwindd/unwindd/internal/buildid"
	"github.com/unwindd/unwindd/store/internal/originals"
)

const maxNameLength = 4096 // Linux's PATH_MAX

// PutOptions say what an upload is. All are optional.
type PutOptions struct {
	// Name is a label for people. It is never used as a path.
	Name string
	// BuildID must be one of the file's IDs. If the file carries none, it becomes an alias.
	BuildID string
	// RequireID refuses a file that carries no ID.
	RequireID bool
	// SHA256, in hex, must be the file's hash. For a compressed file, that of its content will do too.
	SHA256 string
	// MaxContentBytes bounds the content of a compressed file, unless it is 0.
	MaxContentBytes int64
	// Sent, for a reader that is itself a decompressor, returns the bytes that it has been sent.
	Sent func() int64
	// Identified is told the build IDs in the file as soon as they are known. The file may still be refused.
	Identified func(buildIDs []string)
	// Window accounts for the memory that expanding an archive takes.
	Window Window
}

// A Window is room for one decompressor.
type Window interface {
	// Claim takes the room, unless it is held already.
	Claim() error
	// Release gives it back, if it is held. It is called once nothing more is to be expanded.
	Release()
}

// part is one of the binaries in an upload.
type part struct {
	id     string
	binary member
	file   originals.File
}

// Put stores a file and returns the binaries in it, each merged with the files
// that its build ID already has. When it returns, they are durable and can be
// queried. A file that is refused, or whose ctx ends first, leaves nothing behind.
// One that is compressed is stored expanded.
func (s *Store) Put(ctx context.Context, r io.Reader, opts PutOptions) (_ []Binary, err error) {
	defer s.recoverPanic(&err)
	in, err := s.receive(ctx, r, opts)
	if err != nil {
		return nil, err
	}
	defer in.content.Close()
	return s.putFile(ctx, in)
}

func (s *Store) putFile(ctx context.Context, in *incoming) ([]Binary, error) {
	began := s.now()
	if !in.content.Compressed {
		in.wire.hash = nil // Receive computes the same.
	}
	upload, err := s.originals.Receive(ctx, in.content)
	if err != nil {
		return nil, err
	}
	defer upload.Discard()
	in.content.Close()
	if in.opts.Window != nil {
		in.opts.Window.Release()
	}
	if in.content.Compressed {
		upload.Compressed = []string{in.wire.sum()}
	}
	return s.putUpload(ctx, upload, in.opts, in.expansion, began)
}

func (s *Store) putUpload(ctx context.Context, upload *originals.Upload, opts PutOptions, expansion *expansion, began time.Duration) ([]Binary, error) {
	parts, err := identify(upload, opts)
	if err != nil {
		return nil, err
	}
	if opts.Identified != nil {
		opts.Identified(parts[0].file.BuildIDs)
	}
	if err := expansion.add(parts); err != nil {
		return nil, err
	}
	unlock, err := s.lockParts(ctx, parts, opts.BuildID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if parts[0].binary.ContentID && opts.BuildID != "" {
		if err := s.checkUnclaimed(ctx, opts.BuildID, parts[0]); err != nil {
			return nil, err
		}
	}
	release, err := s.reserveQuota(ctx, parts)
	if err != nil {
		return nil, err
	}
	binaries, err := s.putLocked(ctx, upload, parts, began)
	release()
	for i := 0; i < len(binaries) && err == nil; i++ {
		binaries[i], err = s.adopt(ctx, parts[i], binaries[i])
	}
	return binaries, err
}

// putLocked decodes everything before it stores anything, so that a refusal has nothing to undo.
func (s *Store) putLocked(ctx context.Context, upload *originals.Upload, parts []part, began time.Duration) ([]Binary, error) {
	binaries := make([]Binary, len(parts))
	sets := map[int]*fileSet{}
	files := map[string]originals.File{}
	for i, p := range parts {
		if l, ok := s.alreadyStored(ctx, p, began); ok {
			binaries[i] = l.binary.clone()
			continue
		}
		set, err := s.merge(ctx, upload, p)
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
	err := s.originals.Add(ctx, upload, files)
	s.changes.Add(1)
	s.damaged.InvalidateAll() // A file's time may be too coarse to show its repair.
	for id := range files {
		s.hot.Invalidate(id)
		s.dropIndexes(id)
		s.recount(ctx, id)
	}
	if err != nil {
		return nil, fmt.Errorf("storing the file: %w", err)
	}
	for i, set := range sets {
		binaries[i] = s.publishUpload(ctx, set, files[set.id])
		if !parts[i].binary.Object.IsSupplement() {
			s.indexSoon(binaries[i])
		}
	}
	return binaries, nil
}

// publishUpload makes known a set that has just gained a file.
func (s *Store) publishUpload(ctx context.Context, set *fileSet, file originals.File) Binary {
	asked := s.now()
	s.intact.Set(set.id+file.SHA256, asked)
	s.markNoted(set.id)
	stored, _ := s.originals.Files(ctx, set.id)
	if _, ok := stored.Find(file.SHA256); ok && stored.SameBut(file.SHA256, set.stored) {
		l := s.publish(set, stored, asked)
		if l.unchecked == nil { // Otherwise the check saves it, or else the first list does.
			s.saveSummary(ctx, l)
		}
		return l.binary.clone()
	}
	// Another replica has changed the binary too, or there is no telling. The next query decodes what is there.
	files := append(slices.DeleteFunc(set.stored.Files, func(f originals.File) bool { return f.SHA256 == file.SHA256 }), file)
	slices.SortFunc(files, func(a, b originals.File) int { return strings.Compare(a.SHA256, b.SHA256) })
	return newBinary(set, files)
}

// alreadyStored returns p's binary if p would add nothing to it. Any doubt,
// such as a damaged copy, is settled by storing the upload again.
func (s *Store) alreadyStored(ctx context.Context, p part, began time.Duration) (*loaded, bool) {
	stored, err := s.originals.Files(ctx, p.id)
	file, _ := stored.Find(p.file.SHA256)
	if err != nil || !file.Covers(p.file) {
		return nil, false
	}
	// The uploads that wait together share one reading of the stored copy.
	if checked, ok := s.intact.GetIfPresent(p.id + file.SHA256); !ok || checked <= began {
		checked = s.now()
		r, err := s.openOriginal(ctx, p.id, file)
		if err != nil {
			return nil, false
		}
		_ = r.Close() // only read
		s.intact.Set(p.id+file.SHA256, checked)
	}
	s.forgetUnless(p.id, stored.Version)
	s.noteUse(ctx, p.id)
	l, err := s.loadLocked(ctx, p.id)
	return l, err == nil && l.binary.has(p.file.SHA256)
}

// merge decodes p together with the files that its build ID has.
func (s *Store) merge(ctx context.Context, upload *originals.Upload, p part) (*fileSet, error) {
	set, err := s.openFiles(ctx, p.id, p.file.SHA256)
	if err != nil {
		return nil, err
	}
	defer set.close()
	if err := set.add(p.file.SHA256, p.binary); err != nil {
		return nil, fmt.Errorf("%w; to replace that binary, delete it first", err)
	}
	if s.mayCheckLater(set, p.binary) {
		return set, s.decodeUnchecked(ctx, set, upload)
	}
	return set, s.decodeFiles(ctx, set, decoder.Options{})
}

// checkUnclaimed refuses to give p an ID that stands for another binary: queries
// by that ID would reach the other one, or stop working.
func (s *Store) checkUnclaimed(ctx context.Context, given string, p part) error {
	if given == p.id || slices.Contains(p.binary.Aliases, given) {
		return nil // the file's own
	}
	owners, err := s.owners(ctx, given)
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
		matched = matched || ids[i] == opts.BuildID || buildid.IsAmong(opts.BuildID, aliases)
		parts[i] = part{ids[i], newMember(b, upload.Size), originals.File{
			SHA256: upload.SHA256, Size: upload.Size, Name: opts.Name, BuildIDs: ids, Aliases: aliases, CreateTime: now,
			Compressed: upload.Compressed,
		}}
		if len(b.Object.SplitUnits) > 1 {
			parts[i].file.SplitUnits = b.Object.SplitUnits
		}
		if !matched && isFileOf(b, opts.BuildID) {
			parts[i], matched = parts[i].under(opts.BuildID), true
		}
	}
	if opts.RequireID && binaries[0].ContentID {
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
	if len(b.Object.SplitUnits) > 1 {
		names = append(slices.Clip(names), packagesAlias)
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
	owners, err := s.owners(ctx, opts.BuildID)
	if err != nil || len(owners) != 1 {
		return nil, false, err
	}
	stored, err := s.originals.Files(ctx, owners[0])
	i := slices.IndexFunc(stored.Files, func(f originals.File) bool { return f.HasHash(opts.SHA256) })
	if i < 0 {
		return nil, false, err
	}
	var binaries []Binary
	for _, id := range stored.Files[i].BuildIDs {
		b, ok, err := s.holdingFile(ctx, id, stored.Files[i].SHA256)
		if !ok {
			return nil, false, err
		}
		binaries = append(binaries, b)
	}
	return binaries, len(binaries) > 0, nil
}

// holdingFile returns a binary as the originals have it now, if it has the file.
// That counts as an upload, which keeps the binary from expiring.
func (s *Store) holdingFile(ctx context.Context, name, sum string) (b Binary, ok bool, err error) {
	defer func() {
		if errors.Is(err, ErrNotFound) {
			err = nil
		}
	}()
	id, err := s.resolve(ctx, name)
	if err != nil {
		return b, false, err
	}
	unlock, err := s.lock(ctx, id)
	if err != nil {
		return b, false, err
	}
	stored, err := s.originals.Files(ctx, id)
	file, ok := stored.Find(sum)
	if ok = ok && s.originals.Present(ctx, id, file); ok {
		s.forgetUnless(id, stored.Version)
		s.noteUse(ctx, id)
	}
	unlock()
	if ok {
		b, err = s.describe(ctx, id)
	}
	return b, err == nil && b.has(sum), err
}
