//go:build !windows

package capture

import "os"

// createFleeting takes the file's name away while it is still empty.
func createFleeting(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, "capture-*")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
