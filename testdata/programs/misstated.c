/* A very large x86_64 program, one of whose functions has CFI that seems to end the stack. */
#include <time.h>

__asm__(".text\n"
	".globl f_misstated\n"
	".type f_misstated, @function\n"
	"f_misstated:\n"
	".cfi_startproc\n"
	"push $0\n" /* No directive tells of this. */
	"1: dec %rdi\n"
	"jnz 1b\n"
	"pop %rax\n"
	"ret\n"
	".cfi_endproc\n"
	".size f_misstated, . - f_misstated\n"
	".cfi_startproc\n"
	".fill 17 << 20, 1, 0xcc\n"
	".cfi_endproc\n");

void f_misstated(long turns);

__attribute__((noinline)) void f_spin(long turns) {
	for (volatile long i = 0; i < turns; i++)
		;
}

int main(void) {
	while (clock() < CLOCKS_PER_SEC / 2)
		f_spin(1000000);
	while (clock() < 4 * CLOCKS_PER_SEC)
		f_misstated(1000000);
}
