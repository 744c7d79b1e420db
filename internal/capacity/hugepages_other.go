//go:build !linux

package capacity

// PreferHugePages does nothing: only Linux can be asked.
func PreferHugePages(int) {}
