// Crashes in the way that its argument names, once three other threads wait at
// known depths. With "wait" it prints a line instead, and waits too.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static volatile int after; // keeps a call from being a jump
static int *volatile wild = (int *)0x40;
static void (*volatile nowhere)(void);
static sem_t arrived;
static const char *way;

static int is(const char *name) { return strcmp(way, name) == 0; }

KEEP void store(void) { *wild = 1; }

KEEP void rest(void) {
	sem_post(&arrived);
	for (;;) pause();
}

KEEP void descend(long depth) {
	if (depth > 0) descend(depth - 1); else rest();
	after++;
}

KEEP void *sleeper(void *depth) {
	descend((long)depth);
	return NULL;
}

KEEP void handler(int signal) {
	if (signal == SIGUSR1) store(); else abort();
	after++;
}

KEEP void overflow(void) {
	volatile char room[256];
	room[0] = after;
	if (after >= 0) overflow();
	after += room[0];
}

// As a program that prints its own backtraces does.
KEEP void map_own_file(void) {
	struct stat status;
	int file = open("/proc/self/exe", O_RDONLY);
	if (fstat(file, &status) == 0) after += *(char *)mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
}

KEEP void crash(void) {
	static char other_stack[1 << 16];
	sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
	struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK | SA_SIGINFO};
	if (is("handler")) {
		sigaction(SIGUSR1, &action, NULL);
		raise(SIGUSR1);
	}
	if (is("abort-in-handler")) sigaction(SIGSEGV, &action, NULL);
	if (is("abort")) abort();
	if (is("null")) nowhere();
	if (is("overflow")) overflow();
	if (is("vdso")) clock_gettime(CLOCK_MONOTONIC_COARSE, (struct timespec *)wild);
	if (is("mapped")) map_own_file();
	if (is("huge")) after += (long)memset(malloc(3L << 29), 1, 1 << 20) + (long)memset(malloc(3L << 29), 1, 1 << 20);
#ifdef __x86_64__
	if (is("jit")) { // two pushes and a call of the argument, with no frame pointer
		char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		memcpy(code, "\x31\xed\x57\x57\xff\xd7", 6);
		((void (*)(void (*)(void)))code)(store);
	}
#endif
	store();
	after++;
}

KEEP void *crasher(void *unused) {
	sem_wait(&arrived);
	usleep(100000); // for the other threads to come to rest
	crash();
	return unused;
}

int main(int argc, char **argv) {
	way = argv[argc - 1];
	sem_init(&arrived, 0, 0);
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 512 << 10);
	pthread_t thread;
	for (long depth = 0; depth < 3; depth++) {
		pthread_create(&thread, &small, sleeper, (void *)depth);
		sem_wait(&arrived);
	}
	if (is("wait") || is("orphans")) {
		puts("waiting");
		fflush(stdout);
		if (is("orphans")) pthread_exit(NULL);
		char reply;
		return read(0, &reply, 1) != 1;
	}
	pthread_create(&thread, &small, crasher, NULL);
	sem_post(&arrived);
	pthread_join(thread, NULL);
}
