/* What ../elf/shapes.c lacks. It links without a C library. */
extern int outside(void *bytes, int n);
extern int taken(int n);

/* Calling a function whose address is taken gives x86-64 a .plt.got. */
void *address_and_call(int n) { return taken(n) ? (void *)taken : 0; }

/* A frame that needs 2-byte offsets, in a function that needs 2-byte starts. */
int medium(int n) {
	char bytes[3000];
	n = outside(bytes, n);
	__asm__ volatile(".rept 300; nop; .endr");
	return n + 1;
}
