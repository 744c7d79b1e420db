package perfdata

import "sync"

// Perf reads a path's build ID once, as it ends. If the recording maps several files
// at that path, as after a rebuild or an upgrade, the ID is at best that of the last.

// lastFileCheck returns Info.IsLastAtItsPath. A stream cannot be read ahead.
func lastFileCheck(in Input) func(*Mapping) bool {
	if in.File == nil {
		return func(*Mapping) bool { return true }
	}
	lastFiles := sync.OnceValue(func() map[string]*Mapping { return readLastFiles(in) })
	return func(m *Mapping) bool {
		last := lastFiles()[m.Path]
		return m.Inode == 0 || last != nil && last.isOfSameFile(m)
	}
}

// readLastFiles returns the last mapping of each path. It is nil where different
// files were on different devices: those of containers do not replace one another.
func readLastFiles(in Input) map[string]*Mapping {
	lastFiles := map[string]*Mapping{}
	// The reading that asks reports any fault.
	_, _ = Read(Input{File: in.File, Parts: in.Parts}, func(info *Info, records []*Record) error {
		for _, r := range records {
			m := r.Mapping
			if m == nil || m.Inode == 0 || info.BuildIDs[m.Path] == "" {
				continue
			}
			last, isSeen := lastFiles[m.Path]
			if !isSeen || last != nil && (last.isOfSameFile(m) || last.Major == m.Major && last.Minor == m.Minor) {
				lastFiles[m.Path] = m
			} else {
				lastFiles[m.Path] = nil
			}
		}
		return nil
	})
	return lastFiles
}

// isOfSameFile ignores the device, since each container's overlay shows a shared file on one of its own.
func (m *Mapping) isOfSameFile(other *Mapping) bool {
	return m.Inode == other.Inode && (m.Generation == other.Generation || m.Generation == 0 || other.Generation == 0)
}
