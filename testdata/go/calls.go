// Calls runs each kind of frame that Go's assembler makes, for tests that
// single-step main.work. They build it with Go 1.18 and later.
package main

import "runtime"

// Only the first thread is stepped.
func init() { runtime.LockOSThread() }

type counter struct{ n int }

//go:noinline
func (c counter) count() int { return leaf(c.n) }

type wrapped struct{ *counter }

//go:noinline
func leaf(n int) int { return n + 1 }

//go:noinline
func framedLeaf(n int) byte {
	var pad [16]byte
	pad[n&15] = 1
	return pad[n>>1&15]
}

//go:noinline
func largeLeaf(n int) byte {
	var pad [4200]byte
	pad[n] = 1
	return pad[n/2]
}

//go:noinline
func medium(n int) byte {
	var pad [600]byte
	pad[n] = 1
	return pad[leaf(n)]
}

//go:noinline
func large(n int) byte {
	var pad [4200]byte
	pad[n] = 1
	return pad[leaf(n)]
}

//go:noinline
func early(n int) int {
	if n == 0 {
		return 0
	}
	return early(n-1) + 1
}

//go:noinline
func deferring(text []byte) (n int) {
	defer func() { n += early(2) }()
	return copy(text, text[1:])
}

//go:noinline
func work(c interface{ count() int }, text []byte) int {
	return c.count() + deferring(text) + int(framedLeaf(1)+largeLeaf(1)+medium(1)+large(1))
}

// grow makes room, so that work never changes stacks.
//
//go:noinline
func grow(n int) byte {
	var pad [32 << 10]byte
	pad[n] = 1
	return pad[leaf(n)]
}

func main() {
	grow(1)
	work(wrapped{&counter{1}}, make([]byte, 40))
}
