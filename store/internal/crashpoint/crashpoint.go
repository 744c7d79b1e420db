// Package crashpoint marks the moments between two writes that belong
// together, so that a test can kill the process at each of them.
package crashpoint

// Hook is nil outside tests.
var Hook func(name string)

// Reached reports that the named write is done and the next has not begun.
func Reached(name string) {
	if Hook != nil {
		Hook(name)
	}
}
