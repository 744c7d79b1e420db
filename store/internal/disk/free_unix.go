//go:build unix

package disk

import "golang.org/x/sys/unix"

// Free returns how many more bytes an ordinary user may write to dir's file system, and its size.
func Free(dir string) (free, total int64, err error) {
	var fs unix.Statfs_t
	err = unix.Statfs(dir, &fs)
	return int64(fs.Bavail) * int64(fs.Bsize), int64(fs.Blocks) * int64(fs.Bsize), err //nolint:unconvert // the types differ between systems
}
