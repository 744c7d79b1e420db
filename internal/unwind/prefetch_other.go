//go:build !amd64

package unwind

// prefetch reads a byte of each cache line of b. The sum keeps the loads in the program.
//
//go:noinline
func prefetch(b []byte) (sum byte) {
	const line = 64
	for ; len(b) >= 4*line; b = b[4*line:] {
		sum += b[0] + b[line] + b[2*line] + b[3*line]
	}
	return sum
}
