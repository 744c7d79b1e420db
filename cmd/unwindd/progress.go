package main

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progressDelay keeps short uploads from flashing a bar.
const progressDelay = 300 * time.Millisecond

// progress is a bar that appears on a terminal once a job proves long.
type progress struct {
	bar    *progressbar.ProgressBar // nil if there is no terminal
	showAt time.Time
}

func newProgress(w io.Writer, name string, size int64) *progress {
	if f, ok := w.(*os.File); !ok || !term.IsTerminal(int(f.Fd())) {
		return &progress{}
	}
	return &progress{bar: newBar(w, name, size), showAt: time.Now().Add(progressDelay)}
}

func newBar(w io.Writer, name string, size int64) *progressbar.ProgressBar {
	// A full bar cannot be cleared, and the server has yet to decode the file
	// when the last byte leaves. So the bar ends one byte further.
	return progressbar.NewOptions64(size+1,
		progressbar.OptionSetWriter(w),
		progressbar.OptionSetDescription(name),
		progressbar.OptionSetWidth(20),
		progressbar.OptionShowBytes(true),
		progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond),
	)
}

// A bar that cannot be drawn is no reason to fail an upload, so its errors are dropped.
func (p *progress) set(done int64) {
	if p.bar != nil && time.Now().After(p.showAt) {
		_ = p.bar.Set64(done)
	}
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
