// Linked with captures/reported.c and --wrap=qsort, this makes its crash happen in a callback from libLLVM.
#include <stddef.h>

void *LLVMContextCreate(void);
void LLVMContextSetDiagnosticHandler(void *context, void (*handler)(void *, void *), void *argument);
void *LLVMCreateMemoryBufferWithMemoryRange(const char *data, size_t length, const char *name, int needsZero);
int LLVMParseBitcodeInContext2(void *context, void *buffer, void **module);

typedef int comparer(const void *, const void *);
void __real_qsort(void *base, size_t count, size_t size, comparer *compare);

struct sorting {
	void *base;
	size_t count, size;
	comparer *compare;
};

static void onDiagnostic(void *diagnostic, void *argument) {
	struct sorting *s = argument;
	__real_qsort(s->base, s->count, s->size, s->compare);
}

void __wrap_qsort(void *base, size_t count, size_t size, comparer *compare) {
	struct sorting s = {base, count, size, compare};
	void *context = LLVMContextCreate(), *module;
	LLVMContextSetDiagnosticHandler(context, onDiagnostic, &s);
	LLVMParseBitcodeInContext2(context, LLVMCreateMemoryBufferWithMemoryRange("not code", 8, "", 0), &module);
}
