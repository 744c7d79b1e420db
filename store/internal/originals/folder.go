// Package originals keeps uploaded files, from which all else is derived:
//
//	format                             the version of this layout
//	binaries/93/93ac…/SHA256           a file, named by its content
//	binaries/93/93ac…/SHA256.TAG.json  its description; TAG is a hash of its name and aliases
//	aliases/5d/5d1f…/93ac…             empty: 5d1f… may be an alias of 93ac…
//	incoming/                          uploads and changes in progress
//
// Outside incoming, an object is written whole and never edited, and there is
// no shared index, so the layout also suits a bucket whose writers take no
// locks. A description is written last: without one, a file or an alias
// pointer counts for nothing. A file that holds several binaries is stored
// under each, so deleting needs no reference counts.
//
// IDs must be canonical, because they become paths, and the caller must not
// change one ID from two goroutines at once.
package originals

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

const formatVersion = 1

// Folder is the originals in a local directory.
type Folder struct {
	root string
	// dirs keeps an empty directory from being pruned just as a writer for
	// another ID is about to use it.
	dirs sync.Mutex
}

// CheckFormat refuses a folder that this release cannot read. It writes nothing.
func CheckFormat(root string) error {
	path := filepath.Join(root, "format")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || version < 1 {
		return fmt.Errorf("%s holds %.20q, which is not a storage format version", path, text)
	}
	if version > formatVersion {
		return fmt.Errorf("%s has storage format %d and this release reads up to %d: run a newer unwindd", root, version, formatVersion)
	}
	return nil
}

// Open creates the folder or clears up after its last user. The folder must
// have passed CheckFormat, and no other process may be using it.
func Open(root string) (*Folder, error) {
	f := &Folder{root: filepath.Clean(root)}
	if err := os.MkdirAll(f.incoming(), 0o700); err != nil {
		return nil, err
	}
	if err := f.recoverChanges(); err != nil {
		return nil, err
	}
	marker := filepath.Join(f.root, "format")
	if _, err := os.Stat(marker); !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	if err := f.write(marker, strings.NewReader(fmt.Sprintln(formatVersion))); err != nil {
		return nil, err
	}
	return f, syncDir(filepath.Dir(f.root))
}

// IDs returns, in order, up to n build IDs that sort after the given one.
func (f *Folder) IDs(after string, n int) ([]string, error) {
	shards, err := list(filepath.Join(f.root, "binaries"), fs.ModeDir)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, name := range shards {
		if name < shard(after) {
			continue
		}
		inShard, err := list(filepath.Join(f.root, "binaries", name), fs.ModeDir)
		if err != nil {
			return nil, err
		}
		for _, id := range inShard {
			if id <= after {
				continue
			}
			version, err := f.Version(id)
			if err != nil {
				return nil, err
			}
			if version == "" {
				continue
			}
			if ids = append(ids, id); len(ids) == n {
				return ids, nil
			}
		}
	}
	return ids, nil
}

// Owners returns the build IDs that have the alias, in order.
func (f *Folder) Owners(alias string) ([]string, error) {
	candidates, err := list(f.aliasDir(alias), 0)
	if err != nil {
		return nil, err
	}
	var owners []string
	for _, id := range candidates {
		files, err := f.Files(id)
		if err != nil {
			return nil, err
		}
		if hasAlias(files, alias) {
			owners = append(owners, id)
		}
	}
	return owners, nil
}

func (f *Folder) incoming() string { return filepath.Join(f.root, "incoming") }

func (f *Folder) binaryDir(id string) string {
	return filepath.Join(f.root, "binaries", shard(id), id)
}

func (f *Folder) aliasDir(alias string) string {
	return filepath.Join(f.root, "aliases", shard(alias), alias)
}

// shard spreads IDs over directories, so that a page of the list reads only a few.
func shard(id string) string { return id[:min(2, len(id))] }
