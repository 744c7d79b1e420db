// One function for each way in which a file can refer to code.
#define LOCAL __attribute__((noinline, used)) static

extern int imported(int), imported_by_address(int);
volatile int sink;

LOCAL void early(void) { sink = 1; }
__attribute__((constructor)) LOCAL void constructor(void) { sink = 2; }
__attribute__((destructor)) LOCAL void destructor(void) { sink = 3; }
LOCAL void pointed(void) { sink = 4; }
LOCAL void chosen(void) { sink = 5; }
LOCAL void (*resolver(void))(void) { return chosen; }
static void indirect(void) __attribute__((ifunc("resolver")));
void exported(void) { sink = 6; }
void (*pointers[])(void) = {pointed, exported};

#ifdef PROGRAM
__attribute__((section(".preinit_array"), used)) static void (*preinit)(void) = early;
#endif

void _start(void) {
	indirect();
	exported();
#ifndef STATIC
	sink = imported((long)imported_by_address);
#endif
}
