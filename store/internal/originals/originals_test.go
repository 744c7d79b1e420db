package originals

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const content = "two binaries in one file"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// addFat stores content as the binaries aa01 and bb02, which share the alias ff.
func addFat(t *testing.T, f *Folder) (sum string, err error) {
	t.Helper()
	u, err := f.Receive(t.Context(), strings.NewReader(content))
	must(t, err)
	defer u.Discard()
	file := File{SHA256: u.SHA256, Size: u.Size, BuildIDs: []string{"aa01", "bb02"}, Aliases: []string{"ff"}}
	return u.SHA256, f.Add(t.Context(), u, map[string]File{"aa01": file, "bb02": file})
}

func wantBinaries(t *testing.T, f *Folder, want ...string) {
	t.Helper()
	ids, err := f.IDs(t.Context(), "", 10)
	must(t, err)
	owners, err := f.Owners(t.Context(), "ff")
	must(t, err)
	if !slices.Equal(ids, want) || !slices.Equal(owners, want) {
		t.Fatalf("IDs are %v and the alias's owners %v, want %v", ids, owners, want)
	}
}

func TestBinariesOfOneFileAreIndependent(t *testing.T) {
	f, err := Open(t.TempDir(), 0)
	must(t, err)
	sum, err := addFat(t, f)
	must(t, err)
	for ids := []string{"aa01", "bb02"}; len(ids) > 0; ids = ids[1:] {
		wantBinaries(t, f, ids...)
		r, err := f.OpenFile(t.Context(), ids[0], File{SHA256: sum})
		must(t, err)
		got, err := io.ReadAll(r)
		must(t, r.Close())
		if err != nil || string(got) != content {
			t.Fatalf("%s has %q, %v", ids[0], got, err)
		}
		must(t, f.Remove(t.Context(), ids[0]))
	}
	wantBinaries(t, f)
}

func TestAFailedAddStoresNoBinary(t *testing.T) {
	f, err := Open(t.TempDir(), 0)
	must(t, err)
	sum, err := addFat(t, f)
	must(t, err)
	must(t, f.Remove(t.Context(), "aa01"))
	must(t, f.Remove(t.Context(), "bb02"))
	// A directory in its place makes the very last write fail.
	last := File{SHA256: sum, Aliases: []string{"ff"}}.descriptionName()
	must(t, os.MkdirAll(filepath.Join(f.binaryDir("bb02"), last), 0o700))
	if _, err := addFat(t, f); err == nil {
		t.Fatal("Add succeeded")
	}
	wantBinaries(t, f)
	if left, _ := filepath.Glob(filepath.Join(f.root, "*", "*")); len(left) != 0 {
		t.Errorf("left behind: %v", left)
	}
}
