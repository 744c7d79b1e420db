// Grow makes the runtime grow the stack of one goroutine after another.
package main

import "time"

//go:noinline
func recurse(depth int) int {
	var room [64]int
	room[depth%len(room)] = depth
	if depth == 0 {
		return 0
	}
	return recurse(depth-1) + room[3]
}

//go:noinline
func worker(done chan int) { done <- recurse(300) }

func main() {
	for start := time.Now(); time.Since(start) < time.Second; {
		done := make(chan int)
		go worker(done)
		<-done
	}
}
