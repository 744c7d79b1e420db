// Crash prints two goroutines' stack bytes, and then has the runtime print their
// frames. One has faulted, and a signal has preempted the other, both in leaves.
//
// Tests build it with Go 1.18 and later, and run it with GOTRACEBACK=system,
// GOMAXPROCS=1 and GOGC=off.
package main

import (
	"runtime"
	"unsafe"
)

//go:linkname procPin runtime.procPin
func procPin() int

var spinnerStack uintptr

//go:noinline
func spin() {
	for {
	}
}

//go:noinline
func spinner() {
	var local int
	spinnerStack = uintptr(unsafe.Pointer(&local))
	spin()
}

//go:noinline
func dump(near uintptr, below, above uintptr) {
	const word = unsafe.Sizeof(near)
	print("stack ", near-below)
	for at := near - below; at < near+above; at += word {
		print(" ", *(*uintptr)(unsafe.Pointer(at)))
	}
	println()
}

//go:noinline
func report(top uintptr) {
	procPin() // so that the spinner stays where it is
	var local int
	here := uintptr(unsafe.Pointer(&local))
	dump(here, 256, top-here+512)
	dump(spinnerStack, 1536, 256)
	panic("reported")
}

//go:noinline
func fault(p *int) int { return *p }

//go:noinline
func large(n int) int {
	var pad [5000]byte
	pad[n] = byte(fault(nil))
	return int(pad[n/2])
}

// grow makes room, so that the stack does not move once its address has been taken.
//
//go:noinline
func grow(n int) byte {
	var pad [32 << 10]byte
	pad[n] = 1
	return pad[n/2]
}

//go:noinline
func grown(run func()) {
	grow(1)
	run()
}

func main() {
	entry := main
	println("main", **(**uintptr)(unsafe.Pointer(&entry)))
	go grown(spinner)
	for spinnerStack == 0 {
		runtime.Gosched()
	}
	grow(1)
	defer report(uintptr(unsafe.Pointer(&entry)))
	large(1)
}
