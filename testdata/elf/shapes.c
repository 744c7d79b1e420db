/* Frames of the shapes that compilers make. It links without a C library. */
#define KEEP __attribute__((noinline, used))

extern int outside(void *bytes, int n);
extern void give_up(void) __attribute__((noreturn));

KEEP int leaf(int n) { return n * 5 + 2; }

KEEP int large(int n) {
	char bytes[70000];
	return outside(bytes, n) + 1;
}

KEEP int growing(int n) { return outside(__builtin_alloca(n), n) + 1; }

/* GCC on x86 finds this frame's CFA through memory. */
KEEP int realigned(int n, int b, int c, int d, int e, int f, int g, int h) {
	_Alignas(64) char fixed[64];
	return outside(fixed, g) + outside(__builtin_alloca(n), b + c + d + e + f + h);
}

KEEP int saving(int n) {
	int a = outside(0, n), b = outside(0, a), c = outside(0, b), d = outside(0, c);
	return outside(0, d) + a * b + c * d + n;
}

/* An epilogue in the middle makes the compiler remember and restore its state. */
KEEP int early_return(int n) {
	int first = outside(0, n);
	if (__builtin_expect(first == 0, 1))
		return n;
	return outside(0, first) * first + n;
}

KEEP void ends_in_call(int n) {
	outside(0, n);
	give_up();
}
