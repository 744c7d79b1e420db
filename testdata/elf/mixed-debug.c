/* Built without unwind tables, so only .debug_frame describes it. */
int in_debug_frame(int (*back)(int), int n) { return back(n) + back(n + 1) * n; }
