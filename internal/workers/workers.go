// Package workers runs goroutines whose panics reach whoever waits for them. A
// panic on a bare goroutine ends the process, however its starter guards itself.
package workers

import (
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Group is an errgroup.Group whose Wait panics if one of its goroutines did.
type Group struct {
	group    errgroup.Group
	panicked atomic.Pointer[string]
}

// SetLimit bounds how many run at once.
func (g *Group) SetLimit(n int) { g.group.SetLimit(n) }

// Go runs work on a new goroutine.
func (g *Group) Go(work func() error) {
	g.group.Go(func() error {
		defer func() {
			if cause := recover(); cause != nil {
				g.panicked.CompareAndSwap(nil, new(fmt.Sprintf("%v\n\non a worker:\n%s", cause, debug.Stack())))
			}
		}()
		return work()
	})
}

// Wait returns the first error, once all have ended.
func (g *Group) Wait() error {
	err := g.group.Wait()
	if cause := g.panicked.Load(); cause != nil {
		panic(*cause)
	}
	return err
}
