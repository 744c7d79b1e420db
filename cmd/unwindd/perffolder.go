package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/profile/perfdata"
)

// A recordingFolder is what perf record writes with --threads or --kcore: data, and with the first also data.0, data.1 and so on.
type recordingFolder struct {
	perfdata.Input
	size    int64
	written time.Time
	files   []*diskfile.File
}

func openRecordingFolder(path string) (*recordingFolder, error) {
	f := new(recordingFolder)
	err := f.add(filepath.Join(path, "data"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("is a folder, and has no file 'data' as one that perf record wrote does")
	}
	for number := 0; err == nil; number++ {
		err = f.add(filepath.Join(path, fmt.Sprint("data.", number)))
	}
	if !errors.Is(err, fs.ErrNotExist) {
		f.close()
		return nil, err
	}
	f.File = f.files[0].SectionReader
	for _, file := range f.files[1:] {
		f.Parts = append(f.Parts, file.SectionReader)
	}
	return f, nil
}

func (f *recordingFolder) add(path string) error {
	file, err := diskfile.Open(path)
	if err != nil {
		return err
	}
	f.files, f.size = append(f.files, file), f.size+file.Size()
	info, err := file.OS.Stat()
	if err == nil && info.ModTime().After(f.written) {
		f.written = info.ModTime()
	}
	return err
}

func (f *recordingFolder) close() {
	for _, file := range f.files {
		file.Close()
	}
}
