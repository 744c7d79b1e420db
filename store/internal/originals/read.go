package originals

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// ErrDamaged means that a stored file is gone or no longer has its hash.
var ErrDamaged = errors.New("damaged")

// Set is the files of a build ID at one moment.
type Set struct {
	// Version changes whenever the files or their descriptions do. It is empty if there are none.
	Version string
	Files   []File // in order of hash
}

// Find returns the file with this hash.
func (s Set) Find(sum string) (File, bool) {
	if i := slices.IndexFunc(s.Files, func(f File) bool { return f.SHA256 == sum }); i >= 0 {
		return s.Files[i], true
	}
	return File{}, false
}

// SameBut reports whether the sets have the same stored copies, apart from the file with this hash.
func (s Set) SameBut(sum string, other Set) bool {
	rest := func(s Set) []File {
		return slices.DeleteFunc(slices.Clone(s.Files), func(f File) bool { return f.SHA256 == sum })
	}
	return slices.EqualFunc(rest(s), rest(other), func(a, b File) bool { return a.objectName() == b.objectName() })
}

// Content is a stored file on the local disk.
type Content struct {
	*os.File
	Size      int64
	temporary bool
}

// Close closes the file, and removes it if it was downloaded.
func (c *Content) Close() error {
	if c.temporary {
		discard(c.File)
		return nil
	}
	return c.File.Close()
}

// reader is the half of a Keeper that folders and buckets have in common.
type reader struct{ objects objects }

// Version returns that of the build ID's Set, without reading descriptions.
func (r reader) Version(ctx context.Context, id string) (string, error) {
	names, err := r.descriptionNames(ctx, id)
	return versionOf(names), err
}

func versionOf(descriptionNames []string) string {
	if len(descriptionNames) == 0 {
		return ""
	}
	return digest(descriptionNames)
}

// Files returns the files of a build ID. One whose description is damaged is
// still there, with nothing known but its hash.
func (r reader) Files(ctx context.Context, id string) (Set, error) {
	copies, version, err := r.copies(ctx, id)
	set := Set{Version: version}
	for _, file := range copies {
		if last := len(set.Files) - 1; last >= 0 && set.Files[last].SHA256 == file.SHA256 {
			set.Files[last] = set.Files[last].merge(file)
		} else {
			set.Files = append(set.Files, file)
		}
	}
	return set, err
}

// copies returns a File for each description.
func (r reader) copies(ctx context.Context, id string) (copies []File, version string, err error) {
	// A description that vanishes has been deleted or superseded since it was listed.
	for range 10 {
		var names []string
		if names, err = r.descriptionNames(ctx, id); err != nil {
			return nil, "", err
		}
		if copies, err = r.readDescriptions(ctx, id, names); !errors.Is(err, fs.ErrNotExist) {
			return copies, versionOf(names), err
		}
	}
	return nil, "", fmt.Errorf("%w: the files of %s keep changing", ErrUnavailable, id)
}

func (r reader) readDescriptions(ctx context.Context, id string, names []string) (copies []File, err error) {
	for _, name := range names {
		text, err := r.objects.read(ctx, binaryKey(id)+"/"+name)
		if err != nil {
			return nil, err
		}
		match := descriptionName.FindStringSubmatch(name)
		file := File{suffix: match[2]}
		if json.Unmarshal(text, &file) != nil || file.descriptionName() != name {
			file = File{SHA256: match[1], suffix: match[2]}
		}
		file.description = name
		copies = append(copies, file)
	}
	return copies, nil
}

func (r reader) descriptionNames(ctx context.Context, id string) ([]string, error) {
	names, err := r.objects.names(ctx, binaryKey(id))
	return slices.DeleteFunc(names, func(name string) bool { return !descriptionName.MatchString(name) }), err
}

// Owners returns the build IDs that have the alias, in order.
func (r reader) Owners(ctx context.Context, alias string) ([]string, error) {
	candidates, err := r.objects.names(ctx, aliasKey(alias))
	if err != nil {
		return nil, err
	}
	for i, name := range candidates {
		candidates[i], _, _ = strings.Cut(name, suffixMark)
	}
	var owners []string
	for _, id := range slices.Compact(candidates) {
		set, err := r.Files(ctx, id)
		if err != nil {
			return nil, err
		}
		if hasAlias(set.Files, alias) {
			owners = append(owners, id)
		}
	}
	return owners, nil
}

// Present reports whether the file's bytes exist and have the right length.
func (r reader) Present(ctx context.Context, id string, file File) bool {
	size, err := r.objects.size(ctx, binaryKey(id)+"/"+file.objectName())
	return err == nil && size == file.Size
}

// OpenFile opens one of a Set's files, having checked its hash.
func (r reader) OpenFile(ctx context.Context, id string, file File) (*Content, error) {
	content, sum, err := r.objects.open(ctx, binaryKey(id)+"/"+file.objectName())
	if errors.Is(err, fs.ErrNotExist) {
		set, err := r.Files(ctx, id)
		if err != nil {
			return nil, err
		}
		if successor, ok := set.Find(file.SHA256); ok && successor.suffix != file.suffix {
			return r.OpenFile(ctx, id, successor)
		}
		return nil, fmt.Errorf("%w: it is missing from storage", ErrDamaged)
	}
	if err == nil && sum != file.SHA256 {
		_ = content.Close() // only read
		return nil, fmt.Errorf("%w: its stored bytes have changed", ErrDamaged)
	}
	return content, err
}
