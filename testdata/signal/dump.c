// Takes a signal with known values in its registers, and writes out what an
// unwinder would see once the handler has returned to the trampoline.
//
// The test supplies interrupted, which moves to the end of stack, fills the
// registers and runs the illegal instruction at fault. With OWN it also supplies
// restorer; without, the C library or the system chooses the trampoline.
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SA_RESTORER 0x04000000

void interrupted(char *sp), restorer(void);
extern char fault[];
static _Alignas(16) char stack[65536];
static char *const top = stack + sizeof stack - 1024;

static void handler(int number, siginfo_t *info, void *context) {
	char *sp = __builtin_dwarf_cfa();
	uintptr_t pc = (uintptr_t)__builtin_return_address(0);
#ifdef __powerpc64__
	// qemu has a trampoline and a gap below the context that are not Linux's.
	sp = (char *)context - 128; // __SIGNAL_FRAMESIZE
	pc = (uintptr_t)restorer;
#elif defined __arm__
	pc &= ~1;
#endif
	uint64_t head[] = {pc, (uintptr_t)sp, (uintptr_t)fault, (uintptr_t)top};
	// Unlike write, syscall needs no thread pointer.
	syscall(SYS_write, 1, head, sizeof head);
	syscall(SYS_write, 1, pc, 16);
	syscall(SYS_write, 1, sp, top - sp);
	syscall(SYS_exit_group, 0);
}

int main(void) {
#ifdef OWN
	struct {
		void *handler;
		unsigned long flags;
		void (*restorer)(void);
		uint32_t mask[2];
	} action = {handler, FLAGS | SA_RESTORER, restorer};
	syscall(SYS_rt_sigaction, SIGILL, &action, 0, sizeof action.mask);
#else
	sigaction(SIGILL, &(struct sigaction){.sa_sigaction = handler, .sa_flags = FLAGS}, 0);
#endif
	interrupted(top);
	return 1;
}
