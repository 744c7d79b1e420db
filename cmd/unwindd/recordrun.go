//go:build linux && (amd64 || arm64)

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/unwindd/unwindd/internal/api"
	"github.com/unwindd/unwindd/internal/diskfile"
	"github.com/unwindd/unwindd/internal/engine"
	"github.com/unwindd/unwindd/internal/profile"
	"github.com/unwindd/unwindd/internal/profile/sampler"
	"github.com/unwindd/unwindd/internal/resolve/uploading"
)

func (r *recording) run() error {
	r.files.isLive, r.files.isEndless = true, r.every > 0
	var child *child
	if len(r.command) > 0 {
		child = newChild(r.command)
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	if child != nil {
		signal.Notify(signals, syscall.SIGQUIT)
	}
	defer signal.Stop(signals)
	// A write to a closed pipe then fails, and does not kill us while the command runs.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := r.files.withResolver(nil, func(resolver engine.Resolver) error { return r.record(resolver, child, signals) })
	if child == nil {
		return err
	}
	return child.result(r.cmd, err, signals)
}

func (r *recording) record(resolver engine.Resolver, child *child, signals <-chan os.Signal) error {
	sink, err := newProfileSink(r)
	if err != nil {
		return err
	}
	defer sink.close()
	if server, hasServer := resolver.(*uploading.Resolver); hasServer && r.every > 0 {
		sink.retryServer = server.Retry
	}
	target := sampler.Target{PIDs: r.pids, Cgroup: r.cgroup}
	if child != nil {
		target.Command = child.Cmd
	}
	s, err := sampler.Start(target, r.frequency)
	if err != nil {
		return err
	}
	defer s.Close()
	if s.Fallback != "" {
		fmt.Fprintln(r.cmd.ErrOrStderr(), "unwindd:", s.Fallback)
	}
	if child != nil {
		go child.wait()
	} else if r.duration == 0 {
		fmt.Fprintln(r.cmd.ErrOrStderr(), "unwindd: recording; Ctrl-C finishes")
	}
	written := make(chan struct{})
	var stopper sync.WaitGroup
	stopper.Go(func() { r.stopWhenDue(s, child, signals, written) })
	defer stopper.Wait()
	defer close(written)
	options := profile.Options{Format: r.format, Resolver: resolver, JITDir: profile.SystemJITDir}
	return profile.Record(r.cmd.Context(), s, r.every, sink, options)
}

// stopWhenDue ends the sampling at the first of its reasons, and the program at a second signal.
func (r *recording) stopWhenDue(s *sampler.Sampler, child *child, signals <-chan os.Signal, written <-chan struct{}) {
	var timeIsUp <-chan time.Time
	if r.duration > 0 {
		timeIsUp = time.After(r.duration)
	}
	var exited <-chan struct{}
	if child != nil {
		exited = child.exited
	}
	for isInterrupted := false; ; {
		select {
		case <-written:
			return
		case <-timeIsUp:
		case <-exited:
			exited = nil
		case received := <-signals:
			child.forward(received)
			if received == syscall.SIGQUIT { // A JVM prints its threads, and goes on.
				continue
			}
			// Some senders, such as timeout, signal both a process and its group. So only Ctrl-C counts twice.
			if isInterrupted && received == os.Interrupt && isInForeground() {
				os.Exit(statusOfSignal(syscall.SIGINT))
			}
			isInterrupted = true
		}
		s.Stop()
	}
}

// A child is the command that is being recorded.
type child struct {
	*exec.Cmd
	exited chan struct{}
}

func newChild(command []string) *child {
	c := &child{exec.Command(command[0], command[1:]...), make(chan struct{})} //nolint:gosec // Running it is the point.
	if errors.Is(c.Err, exec.ErrDot) {                                         // A shell would run it too.
		c.Err = nil
	}
	c.Stdin, c.Stdout, c.Stderr = os.Stdin, os.Stdout, os.Stderr
	return c
}

func (c *child) wait() {
	_ = c.Wait() // ProcessState has the outcome.
	close(c.exited)
}

// forward passes on a signal, unless it is from the terminal, which has signalled the child too. The child may be nil.
func (c *child) forward(received os.Signal) {
	hasKey := received == os.Interrupt || received == syscall.SIGQUIT
	if c != nil && (!hasKey || !isInForeground()) {
		_ = c.Process.Signal(received) // It may have exited.
	}
}

func isInForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// statusOfSignal is what a shell gives for a command that the signal has killed.
func statusOfSignal(s syscall.Signal) int { return 128 + int(s) }

// result waits for the child, and returns its exit status as a shell would. A failure to record turns only a 0 into 1.
func (c *child) result(cmd *cobra.Command, failure error, signals <-chan os.Signal) error {
	const cannotRun, notFound = 126, 127
	if start, isStart := errors.AsType[*sampler.StartError](failure); isStart {
		name := api.Printable(c.Args[0])
		if errors.Is(start, exec.ErrNotFound) || errors.Is(start, fs.ErrNotExist) {
			return &exitError{notFound, fmt.Errorf("%s: there is no such command", name)}
		}
		return &exitError{cannotRun, fmt.Errorf("%s: %w", name, diskfile.WithoutPath(start.Err))}
	}
	if c.Process == nil {
		return failure
	}
	// A fault is told at once, since the command may run for long.
	if failure != nil {
		report(cmd, failure)
	}
	c.await(cmd, signals)
	status := c.ProcessState.ExitCode()
	if state := c.ProcessState.Sys().(syscall.WaitStatus); state.Signaled() {
		status = statusOfSignal(state.Signal())
	}
	if status == 0 && failure == nil {
		return nil
	}
	return &exitError{status: cmp.Or(status, 1)}
}

func (c *child) await(cmd *cobra.Command, signals <-chan os.Signal) {
	isSlow := time.After(time.Second)
	for {
		select {
		case <-c.exited:
			return
		case <-isSlow:
			fmt.Fprintln(cmd.ErrOrStderr(), "unwindd: waiting for the command to end")
		case received := <-signals:
			c.forward(received)
		}
	}
}
