// Calls of each convention, through imports and pointers, for all three architectures.
#define IMPORT __declspec(dllimport)
#define EXPORT __declspec(dllexport) __attribute__((noinline))

IMPORT void __stdcall Sleep(unsigned);
IMPORT int __stdcall MulDiv(int, int, int);
IMPORT __attribute__((noreturn)) void __stdcall ExitProcess(unsigned);

volatile int sink;

EXPORT int leaf(int x) { return x * sink; }

EXPORT int __stdcall pops(int x, int y) { return leaf(x) + leaf(y); }

EXPORT int through_imports(int x) {
	Sleep(x);
	x += MulDiv(x, sink, 3);
	return pops(x, 2) + leaf(x);
}

EXPORT int through_pointer(int(__stdcall *callback)(int, int), int x) {
	x += callback(x, 1);
	return leaf(x) + x;
}

EXPORT void never_returns(int x) {
	Sleep(x);
	ExitProcess(leaf(x));
}

EXPORT int dynamic(int n) {
	volatile char *bytes = __builtin_alloca(n);
	Sleep(bytes[0]);
	return through_imports(n) + bytes[1];
}

static int hidden(int x) { return leaf(x) + 7; }
int (*volatile pointer)(int) = hidden;

static void __stdcall on_thread(void *module, unsigned reason, void *reserved) { sink = reason; }
static void *const callbacks[] = {on_thread, 0};
const void *const _tls_used[6] = {0, 0, (void *)&sink, callbacks};

int start(void) { return dynamic(sink) + 1; }
