//go:build cgo

// Callsc spends a second in C.
package main

/*
#include <time.h>

static void spin(void) {
	while (clock() < CLOCKS_PER_SEC)
		for (volatile int i = 0; i < 1000000; i++)
			;
}
*/
import "C"

func main() { C.spin() }
