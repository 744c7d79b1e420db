//go:build !linux

package profile

import (
	"io/fs"
	"time"

	"github.com/unwindd/unwindd/internal/engine"
)

// No recording is made on this system, so none of its processes or files is here.

func mapOfRunning(uint32, time.Time) engine.Opener { return nil }
func hasInode(fs.FileInfo, uint64) bool            { return false }
