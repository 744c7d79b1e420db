// Package runtime stands in for Go's, with no more than the linker needs.
package runtime

type moduledata struct{ words [80]uintptr }

// The linker fills this in.
var firstmoduledata moduledata

var buildVersion, modinfo string

func mapinitnoop()       {}
func memequal32()        {}
func memequal64()        {}
func memequal_varlen()   {}
func unreachableMethod() {}

func goexit()
func morestack()
func morestack_noctxt()
func asyncPreempt()
func keepsInRegister()
func keepsDepth()
func switchesInLoop()
func sigreturn()

func start() {
	medium(1)
	large(1)
	asyncPreempt()
	keepsInRegister()
	keepsDepth()
	switchesInLoop()
	keep(&firstmoduledata)
	goexit()
}

// keep makes the linker keep a value and its type.
//
//go:noinline
func keep(any) {}

//go:noinline
func leaf(n int) int { return n + 1 }

//go:noinline
func medium(n int) int { return leaf(n) + n }

//go:noinline
func large(n int) int {
	var pad [600]int
	pad[n&511] = 1
	return pad[leaf(n)&511]
}
