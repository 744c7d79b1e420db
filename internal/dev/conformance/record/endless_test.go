//go:build conformance && linux

package record

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/unwindd/unwindd/internal/dev/servertest"
)

// startEndless records a script each second until the test ends.
func startEndless(t *testing.T, dir, script string, flags ...string) (pid int, printed func() string) {
	words := append([]string{unwindd, "record", "--every", "1s", "-o", "profiles/"}, flags...)
	cmd := command(t, dir, append(words, "sh", "-c", script)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	printed = startLogged(t, cmd)
	t.Cleanup(func() { _ = cmd.Wait() })
	return cmd.Process.Pid, printed
}

func hasAProfileWith(t *testing.T, dir, function string) bool {
	paths, _ := filepath.Glob(filepath.Join(dir, "profiles/unwindd-*"))
	for _, path := range paths {
		if samplesIn(readProfile(t, path), function) > 0 {
			return true
		}
	}
	return false
}

func TestAnUnusedProgramIsLetGo(t *testing.T) {
	t.Parallel()
	dir := buildChains(t, "gcc -O2 -fomit-frame-pointer")
	pid, _ := startEndless(t, dir, "./chains ms=1000 depth=2; until test -e again; do sleep 0.5; done; ./chains ms=600000 large")
	isOpen := func() bool { return hasOpen(pid, filepath.Join(dir, "chains")) }
	waitFor(t, "the program to be opened", isOpen)
	waitFor(t, "the program to be closed", func() bool { return !isOpen() })
	must(t, os.WriteFile(filepath.Join(dir, "again"), nil, 0o644))
	waitFor(t, "its names, the second time", func() bool { return hasAProfileWith(t, dir, "f_large") })
}

// startGate listens for a server. It hangs up on every client until it is opened.
func startGate(t *testing.T, server string, isOpen *atomic.Bool) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		if !isOpen.Load() {
			return
		}
		behind, err := net.Dial("tcp", server)
		if err != nil {
			return
		}
		defer behind.Close()
		go func() { _, _ = io.Copy(client, behind) }()
		_, _ = io.Copy(behind, client)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().String()
}

func TestAServerMayComeLate(t *testing.T) {
	t.Parallel()
	dir := buildChains(t, "gcc -O2 -g -fomit-frame-pointer")
	server := servertest.Start(t)
	run(t, dir, unwindd, "upload", "--server", server.Addr, "chains")
	run(t, dir, "strip", "chains")
	var isOpen atomic.Bool
	_, printed := startEndless(t, dir, "./chains ms=600000 depth=2", "--server", startGate(t, server.Addr, &isOpen))

	waitFor(t, "a profile by the files here", func() bool { return hasAProfileWith(t, dir, "__libc_start_main") })
	waitFor(t, "a warning", func() bool { return strings.Contains(printed(), "only the files here") })
	if hasAProfileWith(t, dir, "f_spin") {
		t.Fatal("a stripped program has names without the server")
	}
	isOpen.Store(true)
	waitFor(t, "the server's names", func() bool { return hasAProfileWith(t, dir, "f_spin") })
}
