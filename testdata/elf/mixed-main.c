/* Built with unwind tables, so it is described in .eh_frame. */
int in_debug_frame(int (*back)(int), int n);

__attribute__((noinline)) int in_eh_frame(int n) { return n * 7; }

void _start(void) {
	for (;;)
		in_debug_frame(in_eh_frame, 3);
}
