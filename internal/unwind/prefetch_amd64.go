package unwind

// prefetch asks the processor for the cache lines of b, and does not wait for them.
//
//go:noescape
func prefetch(b []byte)
