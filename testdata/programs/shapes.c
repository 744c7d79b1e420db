// Frames and control flow of every shape that compilers give to C.
#include <alloca.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"

NOINLINE static long leaf(long n) {
	OPAQUE(n);
	return n + 1;
}

NOINLINE static long spills_in_leaf(long n) {
	volatile long slots[6];
	for (int i = 0; i < 6; i++)
		slots[i] = n + i;
	return slots[n & 3];
}

NOINLINE static long many_live_values(long n) {
	long a = leaf(n), b = leaf(a), c = leaf(b), d = leaf(c), e = leaf(d), f = leaf(e), g = leaf(f);
	double scale = (double)n / 3;
	OPAQUE(g);
	return leaf(g) + a * b + c * d + e * f + (long)(scale * (double)leaf(a));
}

NOINLINE static long shrink_wrapped(long n) {
	if (n < 2)
		return n;
	return shrink_wrapped(n - 1) * 3 + shrink_wrapped(n - 2);
}

NOINLINE static long allocates_in_loop(long n) {
	long sum = 0;
	for (long i = 1; i <= n; i++) {
		char *bytes = alloca(24 * i);
		ESCAPE(bytes);
		sum += leaf(i);
	}
	return sum;
}

NOINLINE static long realigned(long n) {
	_Alignas(128) char line[128];
	ESCAPE(line);
	return leaf(n) + 2;
}

// Realignment, a variable size and arguments on the stack: GCC's x86 DRAP.
NOINLINE long realigned_and_variable(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {
	_Alignas(64) char line[64];
	char variable[a + 1];
	ESCAPE(line);
	ESCAPE(variable);
	return leaf(b + c + d + e) + f + g + h + i + j;
}

// Under -fstack-clash-protection the first has unrolled probes, the second a loop.
NOINLINE static long two_pages(long n) {
	char pages[9000];
	ESCAPE(pages);
	return leaf(n) + 3;
}

NOINLINE static long twelve_pages(long n) {
	char pages[50000];
	ESCAPE(pages);
	return leaf(n) + 4;
}

NOINLINE static long variadic(int count, ...) {
	va_list list;
	long sum = 0;
	va_start(list, count);
	while (count--)
		sum += leaf(va_arg(list, int));
	va_end(list);
	return sum;
}

// On i386 the callee pops the pointer to the result.
struct wide {
	long parts[6];
};

NOINLINE struct wide returns_struct(struct wide w) {
	w.parts[2] = leaf(w.parts[1]);
	return w;
}

NOINLINE static long jump_table(long n) {
	switch (n) {
	case 0: return leaf(n) * 7;
	case 1: return spills_in_leaf(n);
	case 2: return realigned(n) - n;
	case 3: return two_pages(n) ^ n;
	case 4: return twelve_pages(n);
	case 5: return variadic(9, 1, 2, 3, 4, 5, 6, 7, 8, 9) + n;
	case 6: return allocates_in_loop(n / 2);
	case 7: return many_live_values(n) + shrink_wrapped(n / 2);
	default: return -1;
	}
}

NOINLINE static long threaded(const unsigned char *code) {
	static void *const operations[] = {&&stop, &&increment, &&twice};
	long value = 0;
	goto *operations[*code++];
increment:
	value = leaf(value);
	goto *operations[*code++];
twice:
	value += leaf(value) - 1;
	goto *operations[*code++];
stop:
	return value;
}

static long is_odd(long n);
NOINLINE static long is_even(long n) { return n == 0 ? 1 : is_odd(n - 1); }
NOINLINE static long is_odd(long n) { return n == 0 ? 0 : is_even(n - 1); }

static long (*volatile chosen)(long) = is_even;
NOINLINE static long indirect_tail_call(long n) { return chosen(leaf(n)); }

__attribute__((cold)) NOINLINE static void complain(long n) { fprintf(stderr, "%ld is rare\n", n); }

NOINLINE static long has_cold_part(long n) {
	long kept = leaf(n);
	if (n == 5) {
		complain(kept);
		kept += leaf(kept);
	}
	return leaf(kept) + kept;
}

static int by_value(const void *a, const void *b) { return (int)(leaf(*(const long *)a) - leaf(*(const long *)b)); }

__attribute__((constructor)) static void before_main(void) { ESCAPE(leaf(0)); }
static void after_main(void) { ESCAPE(leaf(1)); }

__attribute__((noreturn)) NOINLINE static void finish(int good) { exit(!good); }

int main(int argc, char **argv) {
	long one = argc, results[12];
	unsigned char code[] = {1, 2, 1, 2, 0};
	char text[64];
	ESCAPE(argv);
	ESCAPE(code);
	atexit(after_main);
	for (long i = 0; i < 9 * one; i++)
		results[i] = jump_table(i);
	results[9] = realigned_and_variable(one, 2, 3, 4, 5, 6, 7, 8, 9, 10);
	results[10] = has_cold_part(one) + has_cold_part(5 * one);
	results[11] = returns_struct((struct wide){{one, 2}}).parts[2];
	qsort(results, 12, sizeof *results, by_value);
	snprintf(text, sizeof text, "%ld %.2f", results[0], strtod("2.5", NULL) * (double)threaded(code));
	finish(strcmp(text, "-1 15.00") == 0 && indirect_tail_call(3 * one));
}
