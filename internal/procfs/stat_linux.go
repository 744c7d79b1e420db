package procfs

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Stat is a part of what proc_pid_stat(5) has.
type Stat struct {
	Name   string
	Parent uint32
	// Age is the time since its fork. It counts the machine's sleep too.
	Age time.Duration
}

// ReadStat returns false for a process that has gone.
func ReadStat(pid uint32) (Stat, bool) {
	const parentField, startField, tick = 1, 19, 10 * time.Millisecond
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	text := string(content)
	nameStart, nameEnd := strings.IndexByte(text, '(')+1, strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[nameEnd+1:])
	if nameEnd < 0 || len(fields) <= startField {
		return Stat{}, false
	}
	parent, _ := strconv.ParseUint(fields[parentField], 10, 32)
	ticks, _ := strconv.ParseInt(fields[startField], 10, 64)
	var sinceBoot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &sinceBoot)
	return Stat{text[nameStart:nameEnd], uint32(parent), time.Duration(sinceBoot.Nano()) - time.Duration(ticks)*tick}, true
}
