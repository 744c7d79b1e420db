// Shared by the programs that the conformance tests single-step. Each exits
// with 0 only if it ran as written.
#define NOINLINE __attribute__((noinline))

// Keep a value, or the memory behind a pointer, from the optimiser.
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))
#define ESCAPE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")
