//go:build conformance

package conformance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// npmFile returns the path of a file in a package such as "fsevents@2.3.3",
// which is fetched once. Nothing in the package is run.
func npmFile(t testing.TB, spec, name string) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cache, err := os.UserCacheDir()
	check(err)
	folder := filepath.Join(cache, "unwindd", "npm", strings.ReplaceAll(spec, "/", "+"))
	if _, err := os.Stat(folder); err != nil {
		check(os.MkdirAll(filepath.Dir(folder), 0o755))
		unpacked, err := os.MkdirTemp(filepath.Dir(folder), "partial")
		check(err)
		defer os.RemoveAll(unpacked)
		downloads := t.TempDir()
		archive := strings.TrimSpace(run(t, "npm", "pack", "--silent", "--ignore-scripts", "--pack-destination", downloads, spec))
		run(t, "tar", "-xf", filepath.Join(downloads, archive), "--strip-components=1", "-C", unpacked)
		if err := os.Rename(unpacked, folder); !os.IsExist(err) { // another test may have been quicker
			check(err)
		}
	}
	return filepath.Join(folder, filepath.FromSlash(name))
}
