package originals

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// ErrDamaged means that a stored file is gone or no longer has its hash.
var ErrDamaged = errors.New("damaged")

var descriptionName = regexp.MustCompile(`^[0-9a-f]{64}\.[0-9a-f]{16}\.json$`)

// File describes one file of one build ID. It is the stored form too.
type File struct {
	SHA256     string    `json:"sha256"`
	Size       int64     `json:"size"`
	Name       string    `json:"name,omitempty"`
	BuildIDs   []string  `json:"buildIds"` // every binary in the file
	Aliases    []string  `json:"aliases,omitempty"`
	CreateTime time.Time `json:"createTime"`
	// Compressed has the hashes of the compressed forms in which the file was sent.
	Compressed []string `json:"compressed,omitempty"`
}

// descriptionName depends on the name, the aliases and the compressed forms, so
// that giving a stored file another adds an object instead of editing one.
func (file File) descriptionName() string {
	return file.SHA256 + "." + digest(slices.Concat([]string{file.Name}, file.Aliases, file.Compressed))[:16] + ".json"
}

// Covers reports whether storing the description of other would add nothing.
func (file File) Covers(other File) bool {
	adds := func(have, given []string) bool {
		return slices.ContainsFunc(given, func(s string) bool { return !slices.Contains(have, s) })
	}
	addsName := file.Name == "" && other.Name != ""
	return file.SHA256 == other.SHA256 && file.Size == other.Size && !addsName &&
		!adds(file.Aliases, other.Aliases) && !adds(file.Compressed, other.Compressed)
}

// HasHash reports whether sum is the hash of the file, or of a compressed form of it.
func (file File) HasHash(sum string) bool {
	return file.SHA256 == sum || slices.Contains(file.Compressed, sum)
}

// merge joins two descriptions of one file. The earlier has the say.
func (file File) merge(other File) File {
	if file.CreateTime.IsZero() || !other.CreateTime.IsZero() && other.CreateTime.Before(file.CreateTime) {
		file, other = other, file
	}
	file.Name = cmp.Or(file.Name, other.Name)
	file.Aliases = slices.Concat(file.Aliases, other.Aliases)
	file.Compressed = slices.Concat(file.Compressed, other.Compressed)
	return file
}

// Version changes whenever the files of a build ID or their descriptions do. It is
// empty if the ID has no files.
func (f *Folder) Version(id string) (string, error) {
	names, err := f.descriptionNames(id)
	if len(names) == 0 {
		return "", err
	}
	return digest(names), nil
}

// Files returns the files of a build ID in order of hash. One whose description
// is damaged is still there, with nothing known but its hash.
func (f *Folder) Files(id string) ([]File, error) {
	names, err := f.descriptionNames(id)
	if err != nil {
		return nil, err
	}
	var files []File
	for _, name := range names {
		text, err := os.ReadFile(filepath.Join(f.binaryDir(id), name))
		if errors.Is(err, fs.ErrNotExist) {
			continue // deleted since it was listed
		}
		if err != nil {
			return nil, err
		}
		var file File
		if json.Unmarshal(text, &file) != nil || file.descriptionName() != name {
			file = File{SHA256: name[:2*sha256.Size]}
		}
		if last := len(files) - 1; last >= 0 && files[last].SHA256 == file.SHA256 {
			files[last] = files[last].merge(file)
		} else {
			files = append(files, file)
		}
	}
	return files, nil
}

// Present reports whether the file's bytes exist and have the right length.
func (f *Folder) Present(id string, file File) bool {
	info, err := os.Stat(filepath.Join(f.binaryDir(id), file.SHA256))
	return err == nil && info.Size() == file.Size
}

// OpenFile opens a stored file, having checked its hash, and returns its size.
func (f *Folder) OpenFile(ctx context.Context, id, sum string) (*os.File, int64, error) {
	r, err := os.Open(filepath.Join(f.binaryDir(id), sum))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, fmt.Errorf("%w: it is missing from storage", ErrDamaged)
	}
	if err != nil {
		return nil, 0, err
	}
	got, size, err := copyAndHash(ctx, io.Discard, r)
	if err == nil && got != sum {
		err = fmt.Errorf("%w: its stored bytes have changed", ErrDamaged)
	}
	if err != nil {
		_ = r.Close()
		return nil, 0, err
	}
	return r, size, nil
}

func (f *Folder) descriptionNames(id string) ([]string, error) {
	names, err := list(f.binaryDir(id), 0)
	return slices.DeleteFunc(names, func(name string) bool { return !descriptionName.MatchString(name) }), err
}

func hasAlias(files []File, alias string) bool {
	return slices.ContainsFunc(files, func(file File) bool { return slices.Contains(file.Aliases, alias) })
}

func digest(lines []string) string {
	sum := sha256.Sum256([]byte(strings.Join(lines, "\n")))
	return hex.EncodeToString(sum[:])
}
