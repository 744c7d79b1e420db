// Asks Wine's RtlVirtualUnwind about many addresses. On x64 this is a Windows
// program with no C library. On ARM64 it is a Linux program that maps ntdll.dll.
//
// Its input is blobs, each after its size in 8 bytes: the loaded image, the
// queries, and on ARM64 ntdll's base and entry, then ntdll as loaded. An answer
// is the caller's PC and 48 registers: 32 general ones, then 16 vector ones.
// Each register starts at a value of its own, and each stack slot holds its
// address plus TAG.
typedef unsigned long long u64;
typedef struct { unsigned pc, entry; } Query;
typedef void *Unwinder(unsigned, u64, u64, u64, u64 *, void **, u64 *, void *);

#define STACK 0x10000000ull
#define SPACING 0x200000ull
#define STACK_SIZE (34 * SPACING)
#define TAG (1ull << 36)

#ifdef _WIN32
enum { PC = 31, GENERAL = 15, GENERALS = 16, VECTORS = 52 }; // in CONTEXT, by words
void *VirtualAlloc(u64, u64, unsigned, unsigned), *GetStdHandle(int);
int ReadFile(void *, void *, unsigned, unsigned *, void *), WriteFile(void *, void *, unsigned, unsigned *, void *);
void ExitProcess(unsigned);
Unwinder RtlVirtualUnwind;
#define exit ExitProcess
static void *map(u64 at, u64 size) { return VirtualAlloc(at, size, 0x3000, 4); }
static int get(void *to, u64 size) { unsigned n; return ReadFile(GetStdHandle(-10), to, size, &n, 0) ? n : 0; }
static int put(void *from, u64 size) { unsigned n; return WriteFile(GetStdHandle(-11), from, size, &n, 0) ? n : 0; }
#else
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
enum { PC = 33, GENERAL = 1, GENERALS = 32, VECTORS = 34 };
static void *map(u64 at, u64 size) { return mmap((void *)at, size, 7, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0); }
static int get(void *to, u64 size) { return read(0, to, size); }
static int put(void *from, u64 size) { return write(1, from, size); }
#endif

static void transfer(int (*some)(void *, u64), void *data, u64 size) {
	for (u64 done = 0, n; done < size; done += n)
		if ((int)(n = some((char *)data + done, size - done)) <= 0)
			exit(1);
}

static void *blob(u64 at, u64 *size) {
	transfer(get, size, 8);
	void *data = map(at, *size);
	transfer(get, data, *size);
	return data;
}

int main(void) {
	u64 size, queryBytes, *stack = map(STACK, STACK_SIZE);
	u64 image = (u64)blob(0, &size);
	Query *queries = blob(0, &queryBytes);
#ifdef _WIN32
	Unwinder *unwind = RtlVirtualUnwind;
#else
	u64 *ntdll = blob(0, &size), *thread = map(0, 0x20000);
	blob(ntdll[0], &size);
	Unwinder *unwind = (Unwinder *)ntdll[1];
	thread[0x60 / 8] = (u64)thread + 0x10000; // its process block, where it looks for debug options
	__asm__ volatile("mov x18, %0" : : "r"(thread));
#endif
	for (u64 i = 0; i < STACK_SIZE / 8; i++)
		stack[i] = STACK + 8 * i + TAG;
	u64 count = queryBytes / sizeof *queries, (*answers)[49] = map(0, count * sizeof *answers), *context = map(0, 4096);
	for (u64 q = 0; q < count; q++) {
		for (int r = 0; r < GENERALS; r++)
			context[GENERAL + r] = STACK + (r + 1) * SPACING;
		for (int r = 0; r < 16; r++)
			context[VECTORS + 2 * r] = STACK + (r + 33) * SPACING;
		void *handlerData;
		u64 frame;
		unwind(0, image, image + queries[q].pc, image + queries[q].entry, context, &handlerData, &frame, 0);
		answers[q][0] = context[PC];
		for (int r = 0; r < GENERALS; r++)
			answers[q][1 + r] = context[GENERAL + r];
		for (int r = 0; r < 16; r++)
			answers[q][33 + r] = context[VECTORS + 2 * r];
	}
	transfer(put, answers, count * sizeof *answers);
	exit(0);
}
