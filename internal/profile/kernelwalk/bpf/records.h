/* What the walker shares with Go, whose types are generated from these. */

enum limit {
	MAX_KERNEL_FRAMES = 127,
	/* A deeper stack is handed over. The work area must fit in 32 KiB. */
	MAX_USER_FRAMES = 3072,
	MAX_MAPPINGS = 128,
	PAGE_BYTES = 4096,
	MIN_COPY = 64 << 10,
	MAX_COPY = 1 << 20,
	OFFSET_BITS = 16,
	MAX_NAME = 512, /* KSYM_NAME_LEN */
};

/* A table is an array of entries of four words. It is small, since the kernel must clear it and each walk finds it cold.
 *
 *	| a word for each bucket, and one more | an entry for each set of rules | a word for each row |
 *
 * A bucket is an equal part of the code. Its word has the place of the first row that starts in it or after it.
 * A row's word has the number of its rules, and in its low OFFSET_BITS where in its bucket it starts. */

/* As in docs/bpf.md. */
struct rules {
	s32 cfa_offset;
	s16 ra_offset, fp_offset;
	u8 cfa, ra, fp, padding[5];
};

/* The last two are ours alone. The three offsets of CFA_SIGNAL count from SP, and lead to the interrupted SP, PC and FP. */
enum { CFA_GAP, CFA_ROOT, CFA_INEXPRESSIBLE, CFA_SP, CFA_FP, CFA_PLT, CFA_SIGNAL, CFA_FP_IN_OTHER_STACK };
enum { VALUE_UNKNOWN, VALUE_LIVE, VALUE_SAVED };

/* A process gets a new key when it calls exec, and when the amount of its code changes. */
struct process_key {
	u64 pid, started, execs, code_pages;
};

struct mapping {
	u64 start, end;
	u64 origin; /* the address in the process that the table's rows count from */
	/* The word at mark_address tells this file from another that may have taken its place. */
	u64 mark_address, mark;
	u32 table, buckets, log2_bucket_bytes;
	u32 edition; /* of the table, for the caches of rows */
};

struct process {
	u32 count;
	u32 copy_limit; /* 0 until a copy has proved to have no end */
	struct mapping mappings[MAX_MAPPINGS]; /* in address order */
};

struct frame {
	u64 pc, sp, fp, link;
	u8 is_return_address, has_fp, has_link, padding[5];
};

enum kind {
	KIND_PAGE,
	KIND_NO_USER_STACK,
	KIND_WHOLE,
	KIND_HANDED_OVER,
};

/* The pages of a stack come before their sample, and have its CPU and time. */
struct header {
	u32 kind, cpu;
	u64 time;
};

struct page {
	struct header header;
	u64 address;
	u8 bytes[PAGE_BYTES];
};

/* In the ring, a sample is followed by the PCs of its kernel frames, and then by those of its user frames. */
struct sample {
	struct header header;
	struct process_key process;
	u32 pid, tid; /* in the recorder's namespace, or 0 */
	u32 kernel_frames, user_frames;
	/* This adds up the table and the origin that each user frame was stepped by. */
	u64 checksum;
	u8 is_at_copy_limit, is_ring_full, padding[6];
	struct frame next; /* the first that was not walked */
	u64 registers[34]; /* as in the kernel's pt_regs */
};

/* This bit of a user frame's PC says that it is no return address. */
#define INTERRUPTED (1ULL << 63)
