// Package kernelwalk walks stacks in the kernel, with an eBPF program, on x86_64 and arm64.
//
//	clock tick ─▶ bpf/walk.c ─▶ ring ─▶ Program.Read ─▶ Sample ─▶ engine
//	                  ▲                                              │
//	                  └─ tables, and each process's mappings ◀─ Tables.Teach
//
// The program starts out knowing nothing. Where it cannot go on, it hands the sample over with a
// copy of the stack. The engine finishes that walk, and so loads the tables that the program lacked.
//
// What the program knows of a process always lags behind. Three things keep that from giving a wrong frame:
// it files mappings under a key that changes with exec, and with the amount of mapped code; it compares a
// word of each library with its file's; and Tables.Confirms holds each walk against the kernel's own
// records of mappings. The last is the guarantee. The others spare the samples that it would have to cut.
//
// It also hands over at a row that does not fit, in a JIT's code, in a 32-bit process, past 3,072 frames, and
// in a process's mappings beyond the 128 that walks reached last. In a binary with over 16 MiB of code, CFI is
// checked only once a sample has used it, so a wrong row may cut stacks for up to a second.
package kernelwalk

// The object is committed, so that building needs no Clang.
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -tags linux -output-stem walk -type sample -type frame -type header -type mapping -type page -type kind -type limit bpf bpf/walk.c -- -Wall -Werror -mcpu=v3
