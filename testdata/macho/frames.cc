// Frames and control flow of many shapes, with no need of headers. Each of the
// COUNT variants keeps another number of values alive, in a frame of another size.
#define KEEP __attribute__((noinline, used, visibility("hidden")))

extern "C" {
long outside(const void *bytes, long n);
double scale(double x);
long many_arguments(long, long, long, long, long, long, long, long, long, long);
[[noreturn]] void give_up(long why);
__attribute__((cold)) void complain(long n);
}

struct Guard {
	long held;
	~Guard() { outside(nullptr, held); }
};

#define INLINE __attribute__((always_inline)) inline

template <int Live> INLINE long integers(long n) {
	long kept = outside(nullptr, n);
	if constexpr (Live > 0)
		return integers<Live - 1>(kept) * kept + Live;
	return kept;
}

template <int Live> INLINE double floats(double x) {
	double kept = scale(x);
	if constexpr (Live > 0)
		return floats<Live - 1>(kept) * kept;
	return kept;
}

template <int N> struct Variant {
	static constexpr int live = N % 12, size = 8 + 24 * N * N * N;

	KEEP static long leaf(long n) { return n * (N + 5) + 2; }

	KEEP static long spilling_leaf(long n) {
		volatile long slots[4 + 20 * N];
		slots[n] = n;
		if constexpr (N % 2)
#ifdef __x86_64__
			asm volatile("" ::: "rbx", "r14");
#else
			asm volatile("" ::: "x19", "x20", "d8", "d9");
#endif
		return slots[n & 3];
	}

	KEEP static long saving(long n) { return integers<live>(n) + n; }

	KEEP static double saving_floats(double x, long n) { return floats<N % 9>(x) + x + integers<N % 4>(n); }

	KEEP static long large(long n) {
		char bytes[size + 3000];
		return outside(bytes, integers<N % 5>(n)) + n;
	}

	KEEP static long growing(long n) { return outside(__builtin_alloca(n), integers<N % 3>(n)) + 1; }

	KEEP static long realigned(long n) {
		alignas(64) char line[size];
		return outside(line, n) + outside(N % 2 ? __builtin_alloca(n) : nullptr, n);
	}

	KEEP static long shrink_wrapped(long n) {
		if (__builtin_expect(n < N, 1))
			return n;
		return integers<live>(n) + 1;
	}

	KEEP static long tail_calls(long n, long (*next)(long)) {
		long got = integers<N % 6>(n);
		if (got == 7)
			return next(got + n);
		if (got < 0)
			return outside(nullptr, n);
		return saving(got);
	}

	KEEP static long pushes_arguments(long n) { return many_arguments(n, 1, 2, 3, 4, 5, n, 7, N, outside(nullptr, n)) + n; }

	KEEP static long jump_table(long n) {
		long first = N % 2 ? outside(nullptr, n) : n;
		switch (first) {
		case 0: return leaf(n) * 7;
		case 1: return large(n);
		case 2: return realigned(n) - n;
		case 3: give_up(n);
		case 4: return integers<N % 3>(n) ^ n;
		case 5: complain(n); return n;
		default: return -1;
		}
	}

	KEEP static long catching(long n) {
		Guard outer{n};
		try {
			Guard inner{integers<N % 4>(n)};
			if (inner.held == 3)
				throw n;
			return outside(&inner, n);
		} catch (long thrown) {
			return thrown + outside(nullptr, thrown);
		}
	}

	KEEP static void ends_in_call(long n) { give_up(integers<N % 3>(n) + n); }
};

template <int N> constexpr int instantiate = sizeof(Variant<N>) + instantiate<N - 1>;
template <> constexpr int instantiate<-1> = 0;
static_assert(instantiate<COUNT - 1> == COUNT);

__attribute__((constructor)) static void before_main() { outside(nullptr, 0); }
