//go:build linux && (amd64 || arm64)

package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/profile"
)

// A profileSink writes a recording's profiles where -o says, and tells of them on standard error.
type profileSink struct {
	*recording
	// retryServer, unless it is nil, is called after each profile.
	retryServer func(context.Context) error
	pusher      *pusher // nil without --push
	pushes      sync.WaitGroup

	// These are of the profile in progress. The file is nil for standard output.
	file   *outputFile
	start  time.Time
	unsent *bytes.Buffer // a copy for the pusher
	// warned has the subjects of the warnings so far, which later intervals do not repeat.
	warned map[string]bool
}

// newProfileSink opens the first file, so that a bad name is found before the command runs.
func newProfileSink(r *recording) (*profileSink, error) {
	s := &profileSink{recording: r, warned: map[string]bool{}}
	if r.pushURL != "" {
		var err error
		s.pusher, err = newPusher(r.pushURL)
		if err != nil {
			return nil, fmt.Errorf("--push: %w", err)
		}
	}
	if strings.HasSuffix(r.output, "/") {
		if err := os.MkdirAll(r.output, 0o777); err != nil { //nolint:gosec // as mkdir does
			return nil, s.fault(r.output, err)
		}
	}
	return s, s.open(time.Now())
}

func (s *profileSink) fault(path string, err error) error {
	return fmt.Errorf("the output %s: %w", api.Printable(path), diskfile.WithoutPath(err))
}

// pathAt returns the file for a profile that starts at this time, and whether we have made its name up.
func (s *profileSink) pathAt(start time.Time) (path string, isDated bool) {
	folder, name := filepath.Split(s.output)
	info, err := os.Stat(s.output)
	switch {
	case s.output == "" || err == nil && info.IsDir():
		folder, name = s.output, "unwindd"+s.format.Extension()
	case s.every == 0:
		return s.output, false
	}
	stem, _, _ := strings.Cut(name, ".")
	dated := stem + start.UTC().Format("-20060102T150405Z")
	path = filepath.Join(folder, dated+name[len(stem):])
	for number := 2; exists(path); number++ {
		path = filepath.Join(folder, fmt.Sprint(dated, "-", number, name[len(stem):]))
	}
	return path, true
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// open gives a dated file a hidden name at first, so that whatever collects the profiles sees only whole ones.
func (s *profileSink) open(start time.Time) (err error) {
	if s.output == "-" {
		return nil
	}
	path, isDated := s.pathAt(start)
	if isDated {
		// Others may write to the folder, and could leave a link at a name that they can guess.
		path = filepath.Join(filepath.Dir(path), ".unwindd-"+rand.Text()+".partial")
	}
	file, err := openOutput(path)
	if err != nil {
		return s.fault(cmp.Or(s.output, "folder"), err)
	}
	s.file = file
	return nil
}

// Begin implements profile.Sink.
func (s *profileSink) Begin(start time.Time) (io.Writer, error) {
	s.start = start
	if s.file == nil {
		if err := s.open(start); err != nil {
			return nil, err
		}
	}
	out := s.cmd.OutOrStdout()
	if s.file != nil {
		out = s.file
	}
	if s.pusher == nil {
		return out, nil
	}
	s.unsent = new(bytes.Buffer)
	return io.MultiWriter(out, s.unsent), nil
}

// End implements profile.Sink.
func (s *profileSink) End(summary *profile.Summary) error {
	path, err := s.finishFile()
	if err != nil {
		return s.fault(path, err)
	}
	s.tellWarnings(summary)
	stderr := s.cmd.ErrOrStderr()
	shown := api.Printable(path)
	if s.isFileTemporary() {
		shown = ""
	}
	if s.every > 0 {
		fmt.Fprintf(stderr, "%s: %s\n", cmp.Or(shown, s.start.Format(time.RFC3339)), summary.Brief())
		s.startPush(path)
		return nil
	}
	fmt.Fprint(stderr, summary)
	if isTerminal(os.Stderr) {
		fmt.Fprint(stderr, summary.Hottest())
	}
	if shown != "" {
		fmt.Fprintln(stderr, "Wrote", shown)
	}
	if s.pusher == nil {
		return nil
	}
	if err := s.push(path, s.unsent.Bytes()); err != nil {
		return err
	}
	fmt.Fprintln(stderr, "Pushed the profile")
	return nil
}

// isFileTemporary reports whether a profile's file is there only in case its push fails.
func (s *profileSink) isFileTemporary() bool { return s.pusher != nil && s.output == "" }

// startPush lets the recording go on, however slow or unwilling the server is.
func (s *profileSink) startPush(path string) {
	if s.pusher == nil {
		return
	}
	file := s.unsent.Bytes()
	s.pushes.Go(func() {
		if err := s.push(path, file); err != nil {
			report(s.cmd, err)
		}
	})
}

func (s *profileSink) push(path string, file []byte) error {
	warning, err := s.pusher.push(s.cmd.Context(), file)
	if err != nil {
		return fmt.Errorf("the profile was not pushed, and is in %s: %s", api.Printable(cmp.Or(path, "the output")), api.Printable(err.Error()))
	}
	if warning != "" {
		warn(s.cmd, "--push", warning)
	}
	if s.isFileTemporary() {
		_ = os.Remove(path) // Whatever collects the files may have taken it.
	}
	return nil
}

// finishFile returns "" for standard output.
func (s *profileSink) finishFile() (path string, err error) {
	if s.file == nil {
		return "", nil
	}
	file := s.file
	s.file = nil
	path, isDated := s.pathAt(s.start)
	_, err = file.Write(nil) // A text profile without samples is an empty file.
	err = cmp.Or(err, file.close())
	if err == nil && isDated {
		err = os.Rename(file.file.Name(), path)
	}
	return path, err
}

func (s *profileSink) tellWarnings(summary *profile.Summary) {
	const maxRemembered = 10_000
	if len(s.warned) > maxRemembered {
		clear(s.warned)
	}
	for _, w := range summary.Warnings() {
		if w.Subject == "" || !s.warned[w.Subject] {
			s.warned[w.Subject] = true
			warn(s.cmd, cmp.Or(w.Subject, "record"), w.Text)
		}
	}
	if s.retryServer == nil {
		return
	}
	if err := s.retryServer(s.cmd.Context()); err != nil {
		warn(s.cmd, "the server", fmt.Sprintf("only the files here were used for a part of this interval: %v", err))
	}
}

// close waits for the pushes. It closes a file that was not finished, and removes it if it is empty.
func (s *profileSink) close() {
	if s.pusher != nil {
		s.pushes.Wait()
		s.pusher.Close()
	}
	if s.file != nil {
		_ = s.file.close() // There is a greater fault to report.
	}
}
