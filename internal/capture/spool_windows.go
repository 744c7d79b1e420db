package capture

import (
	"cmp"
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// createFleeting has the system delete the file, as an open one cannot lose its name.
func createFleeting(dir string) (*os.File, error) {
	name := filepath.Join(cmp.Or(dir, os.TempDir()), "capture-"+rand.Text())
	return os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL|windows.O_FILE_FLAG_DELETE_ON_CLOSE, 0o600)
}
