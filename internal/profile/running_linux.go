package profile

import (
	"io/fs"
	"syscall"
	"time"

	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/procfs"
)

// mapOfRunning returns the JIT map of a process that has run since a date, by its own root and ID, or nil.
func mapOfRunning(pid uint32, since time.Time) engine.Opener {
	stat, isRunning := procfs.ReadStat(pid)
	if !isRunning || time.Since(since) > stat.Age+tolerance {
		return nil
	}
	if found := procfs.FindJITMap(pid); found != nil {
		return found
	}
	return nil
}

func hasInode(file fs.FileInfo, number uint64) bool {
	stat, ok := file.Sys().(*syscall.Stat_t)
	return ok && stat.Ino == number
}
