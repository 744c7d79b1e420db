// Two threads with no C library, so that a core file holds nothing but this.
// The first sleeps, and the second stores to address 0x45.
#include <elf.h>
#include <linux/sched.h>
#include <sys/syscall.h>

#define KEEP __attribute__((noipa, used))

static inline __attribute__((always_inline)) void call(long number, long first, long second) {
	__asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second) : "rcx", "r11", "memory");
}

static char stack[4096] __attribute__((aligned(16), used));
static volatile int after;

KEEP void store(int *p) { *p = 1; }

KEEP void work(void) {
	long tenth[2] = {0, 100000000};
	call(SYS_nanosleep, (long)tenth, 0);
	store((int *)0x45);
	after++;
}

KEEP void idle(void) {
	call(SYS_pause, 0, 0);
	after++;
}

// The vDSO is the kernel's code, not ours.
KEEP void drop_vdso(long *p) {
	for (p += p[0] + 2; *p++;) {}
	for (; *p; p += 2)
		if (*p == AT_SYSINFO_EHDR) call(SYS_munmap, p[1], 8192);
}

#define TEXT(x) #x
#define NUMBER(x) TEXT(x)

__asm__(".globl _start; .type _start, @function; _start: .cfi_startproc; .cfi_undefined rip\n"
	"mov %rsp, %rdi; call drop_vdso\n"
	"mov $" NUMBER(SYS_clone) ", %eax; mov $" NUMBER(CLONE_VM | CLONE_SIGHAND | CLONE_THREAD) ", %edi\n"
	"lea stack+4096(%rip), %rsi; syscall\n"
	"test %eax, %eax; jz 1f; call idle; 1: call work; hlt\n"
	".cfi_endproc; .size _start, . - _start");
