// Package analysis derives rows from machine code, for code that has no unwind information.
//
// It works in stages, a file each:
//
//   - gaps.go picks the code to analyse, and bridge.go the padding that is executed.
//   - layout.go tells A32, Thumb and data apart, on 32-bit Arm.
//   - sweep.go reads it in file order, to learn what is called, jumped to and pointed at.
//   - callee.go finds the callees that never return or that pop their arguments.
//   - functions.go follows each known function from its entry.
//   - orphans.go finds a state for the code that no known path reaches.
//   - helpers.go, loops.go and continuations.go follow the habits of hand-written assembly.
//   - claim.go collects the rows, which pieces.go keeps.
//   - screen.go finds the functions whose stated rows may be wrong, and repair.go replaces those that are.
//
// Following code (flow.go, transfer.go) is abstract interpretation: a state says
// which registers and stack slots hold the CFA and the caller's values, and where
// paths meet only what they agree on is kept. No CFA or return address, no row.
// Most functions of x86-64 take a short cut through that (plain.go, plainframe.go).
//
// Memory is a small part of the code's size. Large code is read a block at a time (reader.go),
// functions are followed in batches, and what is kept of them is packed and has a limit (budget.go).
//
// # Finding functions
//
// Functions come from symbols, the entry point, init arrays and direct calls. Relocations, addresses in data
// and the edges of known rows suggest more. Code that no path reaches is tried as an entry, and as a part of
// the function before it. A start is accepted if the stack comes out even at a return, if it runs into known
// code with the same frame, or else if it does nothing that the ABI forbids.
//
// # Hand-written assembly
//
// These habits of dav1d, x264, x265, FFmpeg, OpenBLAS and musl are followed. 32-bit Arm and 32-bit Windows get
// only the first two.
//
//   - A realigned frame keeps the old SP in a register or a slot, as in cfa=rax+8.
//   - A jump table's first index is not 0.
//   - A scratch register holds the CFA or the return address during a call. The callee's rows then keep it.
//   - A helper overwrites preserved registers that its caller has saved. They are undefined in it.
//   - Functions with different frames share code that ends in a jump through a register, which then picks the
//     CFA.
//   - On x86, a counted loop pushes or pops on each turn, or the return address is popped into a buffer.
//
// # Checking stated rows
//
// A function passes if each instruction turns its row into the next, each jump leads to a row like its own, and
// each return leaves no frame. Any other is followed in full. If that confirms the fault, it gets derived rows,
// and none where the analysis has none. Servers check every function, and commands those that a walk reaches.
//
// # Limits
//
//   - A store through a pointer that is not known to be a stack address is not followed.
//   - A cold part takes its frame from the functions that jump to it, and has no row where they disagree.
//   - In a section of over 4 MiB, a gap of under 16 bytes up to a 16-byte boundary is taken for padding.
//   - The rows may take 8 MiB plus 24 times the analysed code, or 192 MiB plus that code, whichever is less.
//     Past that, the code gets a warning and no rows, and stated rows that needed correcting are dropped too.
package analysis
