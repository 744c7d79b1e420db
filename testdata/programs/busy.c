/* Work for a profiler: threads, a fork, an exec, the vDSO and system calls. */
#include <pthread.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone, no_icf))

static volatile unsigned long sink;

APART void spin(void) {
	for (int i = 0; i < 200000; i++)
		sink = sink * 3 + 1;
}

APART void inner(void) {
	volatile char room[200];
	room[0] = 1;
	spin();
}

/* By the thread's own clock, so that a slow or busy machine gets as many samples. */
static long milliseconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

APART void outer(void) {
	for (long end = milliseconds() + 40; milliseconds() < end;)
		inner();
}

APART void *in_thread(void *unused) {
	outer();
	return unused;
}

APART void in_child(void) { outer(); }

APART void after_exec(void) { outer(); }

APART void read_clock(void) {
	struct timespec now;
	for (long end = milliseconds() + 40; milliseconds() < end;)
		for (int i = 0; i < 200; i++)
			clock_gettime(CLOCK_MONOTONIC, &now);
}

int main(int argc, char **argv) {
	if (argc > 1) {
		after_exec();
		return 0;
	}
	if (fork() == 0) {
		in_child();
		/* Under another name, which tells the two programs' samples apart. */
		execl("/proc/self/exe", argv[0], "again", (char *)0);
		return 1;
	}
	pthread_t thread;
	pthread_create(&thread, 0, in_thread, 0);
	outer();
	read_clock();
	pthread_join(thread, 0);
	int status;
	wait(&status);
	return status != 0;
}
