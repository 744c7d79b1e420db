/* Has the sections that make a kernel module, with frames of several shapes. */
#define IN(name) __attribute__((section(name), used))

extern long elsewhere(void *);

IN(".modinfo") static const char info[] = "name=shapes\0vermagic=6.0.0 SMP mod_unload ";
IN(".gnu.linkonce.this_module") static long descriptor[8];

IN(".init.text") long start(long a) { return elsewhere(&a) + 1; }

long leaf(long a) { return a * 3; }

long saves(long a, long b, long c) { return elsewhere(0) * a + elsewhere(0) * b + c; }

long grows(long n) { return elsewhere(__builtin_alloca(n)) + 1; }

long realigns(long n)
{
	char aligned[64] __attribute__((aligned(64)));
	return elsewhere(aligned) + elsewhere(__builtin_alloca(n));
}

#ifdef __x86_64__
/* The compiler's CFI misses what these do to SP. */
long pushes(void)
{
	long flags;
	asm volatile("pushf; pop %0" : "=r"(flags));
	return flags;
}

void switches(long *top)
{
	asm volatile("mov %%rsp, (%0); mov %0, %%rsp; call elsewhere; pop %%rsp" : : "r"(top) : "memory");
}
#endif

IN(".text.unlikely") __attribute__((aligned(64))) long rarely(long a) { return elsewhere(&a) + 2; }

IN(".exit.text") long stop(long a) { return elsewhere(&a) + 3; }
