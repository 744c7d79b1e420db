/* Call chains that are known by construction, for a sampler. Each argument runs one kind.
 * Every function whose name starts with "f_" is a frame of its own, with no tail call. */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noclone, no_icf))
#define CALL(call) ((void)(call), (void)sink++)

static volatile unsigned long sink;
static long milliseconds = 300;

#ifdef PLUGIN

/* Two builds differ only in this name and in the frame's size, so one is loaded just where the other was. */
FRAME void PLUGIN(void (*callback)(long)) {
	volatile char room[ROOM];
	room[0] = 1;
	CALL(callback(milliseconds / 10));
}

#else

static inline __attribute__((always_inline)) long cpu_microseconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* By the thread's own clock, so that a slow or busy machine gets as many samples. */
FRAME void f_spin(long duration) {
	for (long end = cpu_microseconds() + 1000 * duration; cpu_microseconds() < end;)
		for (int i = 0; i < 20000; i++)
			sink = sink * 3 + 1;
}

FRAME void f_recurse(int depth) {
	if (depth > 1)
		CALL(f_recurse(depth - 1));
	else
		CALL(f_spin(milliseconds));
}

/* Most of these pages are never touched. */
FRAME void f_large(int depth) {
	volatile char room[20000];
	room[0] = 1;
	if (depth > 1)
		CALL(f_large(depth - 1));
	else
		CALL(f_spin(milliseconds));
}

FRAME void *f_thread(void *unused) {
	CALL(f_large(10));
	return unused;
}

/* On x86 its CFA is read from memory, which no row in the kernel can say. */
FRAME void f_realigned(int size, int depth, int c, int d, int e, int f, int on_stack) {
	_Alignas(64) volatile char aligned[64];
	volatile char *varying = alloca(size);
	aligned[0] = varying[0] = on_stack;
	CALL(f_recurse(depth));
}

/* Signals come with the kernel's ticks, and samples may keep step with those. So some calls outlast a sampling period. */
FRAME void f_in_handler(void) {
	static unsigned calls;
	for (long end = cpu_microseconds() + (calls++ % 8 == 0 ? 1500 : 500); cpu_microseconds() < end;)
		for (int i = 0; i < 20000; i++)
			sink = sink * 5 + 1;
}

FRAME void f_handler(int number) { CALL(f_in_handler()); }

FRAME void f_interrupted(int flags) {
	static char own_stack[1 << 16];
	sigaltstack(&(stack_t){own_stack, 0, sizeof own_stack}, 0);
	sigaction(SIGPROF, &(struct sigaction){.sa_handler = f_handler, .sa_flags = flags}, 0);
	setitimer(ITIMER_PROF, &(struct itimerval){{0, 4000}, {0, 4000}}, 0);
	CALL(f_recurse(3));
	setitimer(ITIMER_PROF, &(struct itimerval){0}, 0);
}

FRAME void f_after_a(long duration) { CALL(f_spin(duration)); }
FRAME void f_after_b(long duration) { CALL(f_spin(duration)); }

FRAME void f_plugins(void) {
	for (int i = 0; i < 12; i++) {
		void *plugin = dlopen(i % 2 ? "./b.so" : "./a.so", RTLD_NOW);
		void (*entry)(void (*)(long)) = dlsym(plugin, i % 2 ? "f_plugin_b" : "f_plugin_a");
		CALL(entry(i % 2 ? f_after_b : f_after_a));
		dlclose(plugin);
	}
}

/* An emulator needs more, or fork and exec would take nearly all of a child's time. */
static inline __attribute__((always_inline)) long brief_milliseconds(void) { return getenv("BRIEF_MS") ? atol(getenv("BRIEF_MS")) : 3; }

FRAME void f_forked(const char *program) {
	CALL(f_spin(brief_milliseconds()));
	execl(program, program, "brief", (char *)0);
	_exit(1);
}

FRAME void f_children(const char *program) {
	for (int i = 0; i < milliseconds / (2 * brief_milliseconds()); i++) {
		if (fork() == 0)
			CALL(f_forked(program));
		int status;
		if (wait(&status) < 0 || status != 0)
			exit(1);
	}
}

/* The code keeps a frame pointer, and calls its second argument with its first. */
FRAME void f_compile_and_run(void) {
#ifdef __aarch64__
	static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0020, 0xa8c17bfd, 0xd65f03c0};
#else
	static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
#endif
	char *memory = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(memory, code, sizeof code);
	__builtin___clear_cache(memory, memory + sizeof code);
	char path[64];
	snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");
	fprintf(map, "%lx %zx f_jitted\n", (unsigned long)memory, sizeof code);
	fclose(map);
	CALL(((void (*)(long, void (*)(long)))memory)(milliseconds, f_spin));
	unlink(path);
}

FRAME void f_nothing(int number) { sink++; }

FRAME void f_raise(void) {
	signal(SIGUSR1, f_nothing);
	for (long end = cpu_microseconds() + 1000 * milliseconds; cpu_microseconds() < end;)
		CALL(raise(SIGUSR1));
}

/* Each child ends at once. */
FRAME void f_parent(void) {
	for (int i = 0; i < milliseconds / 5; i++) {
		CALL(f_spin(5));
		if (fork() == 0)
			_exit(0);
		wait(0);
	}
}

int main(int argc, char **argv) {
	for (int i = 1; i < argc; i++) {
		const char *kind = argv[i];
		if (strncmp(kind, "ms=", 3) == 0) {
			milliseconds = atol(kind + 3);
		} else if (strncmp(kind, "depth=", 6) == 0) {
			f_recurse(atoi(kind + 6));
		} else if (strncmp(kind, "realigned=", 10) == 0) {
			f_realigned(argc, atoi(kind + 10), 0, 0, 0, 0, i);
		} else if (strcmp(kind, "brief") == 0) {
			f_spin(brief_milliseconds());
		} else if (strcmp(kind, "large") == 0) {
			f_large(40);
		} else if (strcmp(kind, "thread") == 0) {
			pthread_t thread;
			pthread_create(&thread, 0, f_thread, 0);
			pthread_join(thread, 0);
		} else if (strcmp(kind, "signals") == 0) {
			f_interrupted(0);
		} else if (strcmp(kind, "altstack") == 0) {
			f_interrupted(SA_ONSTACK);
		} else if (strcmp(kind, "plugins") == 0) {
			f_plugins();
		} else if (strcmp(kind, "children") == 0) {
			f_children(argv[0]);
		} else if (strcmp(kind, "raise") == 0) {
			f_raise();
		} else if (strcmp(kind, "parent") == 0) {
			f_parent();
		} else if (strcmp(kind, "jit") == 0) {
			f_compile_and_run();
		} else if (strcmp(kind, "unlink") == 0) {
			unlink(argv[0]);
		} else if (strcmp(kind, "read") == 0) {
			getchar();
		} else {
			return 2;
		}
	}
	return 0;
}

#endif
