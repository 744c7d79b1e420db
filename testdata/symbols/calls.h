#define INLINE static inline __attribute__((always_inline))

extern volatile int sink;

INLINE void innermost(int n) {
	sink = n * 3;
}
