// Tests know the lines of this file and of calls.h.
#include "calls.h"

volatile int sink;

INLINE void middle(int n) {
	sink = n;
	innermost(n + 1);
}

namespace shop {
struct Till {
	void ring(int n);
};

__attribute__((noinline)) void Till::ring(int n) {
	middle(n);
	sink = 0;
}
} // namespace shop

extern "C" {
static __attribute__((noinline)) void hidden(int n) {
	innermost(n);
}

#ifdef _WIN32
__declspec(dllexport)
#endif
__attribute__((visibility("default"))) void exported(int n) {
	shop::Till().ring(n);
	hidden(sink);
	sink = n;
}
}
