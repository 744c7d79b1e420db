// Switches runs main.work, which visits the system stack, the vDSO, C, Go again
// and a signal handler. Tests single-step it between its two SIGUSR2s.
package main

/*
#include <signal.h>
extern int callback(int);
__attribute__((noinline)) static int inner(int n) { return callback(n) + 1; }
static int outer(int n) { return inner(n) * 2; }
static void mark(void) { raise(SIGUSR2); }
static void interrupt(void) { raise(SIGURG); }
*/
import "C"

import (
	"runtime"
	"time"
)

// Only the first thread is stepped.
func init() { runtime.LockOSThread() }

//go:noinline
func deep(n int) int {
	var pad [8 << 10]byte
	pad[n] = 1
	return int(pad[n/2])
}

//export callback
func callback(n C.int) C.int {
	if n > 0 {
		return C.int(deep(int(n))) // which moves the stack
	}
	return 0
}

//go:noinline
func work(n C.int) {
	var pcs [1]uintptr
	runtime.Callers(0, pcs[:])
	time.Now()
	C.outer(n)
	C.interrupt()
}

func main() {
	work(0) // binds symbols
	C.mark()
	work(1)
	C.mark()
}
