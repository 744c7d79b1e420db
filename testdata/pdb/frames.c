// Functions for which clang writes each kind of frame program.
#define KEPT __declspec(dllexport) __declspec(noinline)

void (*volatile sink)(void *);

KEPT int __stdcall leaf(int a, int b) { return a - b; }

KEPT int pushes(int a, int b) {
	int local[3] = {a, b};
	sink(local);
	return leaf(a, b) + a + b;
}

KEPT void aligned(void) {
	_Alignas(64) char local[64];
	sink(local);
}
