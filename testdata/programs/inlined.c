// Spends its time in inlined calls, and allocates, for the tests that name other tools' profiles.
#include <stdlib.h>
#include <time.h>

static volatile unsigned sink;
void *volatile kept;

static inline __attribute__((always_inline)) void mix(unsigned i) {
	sink += i * i;
	sink ^= i >> 3;
}

__attribute__((noinline)) static void spin(unsigned rounds) {
	for (unsigned i = 0; i < rounds; i++)
		mix(i);
}

static inline __attribute__((always_inline)) void twice(unsigned rounds) {
	spin(rounds);
	spin(rounds + 1);
	kept = malloc(1 << 16);
}

void *work(void *unused) {
	while (clock() < CLOCKS_PER_SEC / 2) {
		twice(100000);
		spin(200000);
	}
	return unused;
}

#ifndef NO_MAIN
int main(void) { return work(NULL) != NULL; }
#endif
