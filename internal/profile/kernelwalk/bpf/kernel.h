/* What the walker uses of the kernel, so that it compiles with Clang alone.
 * The numbers are those of the kernel's uapi/linux/bpf.h. */

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef short s16;
typedef int s32;

#define SECTION(name) __attribute__((section(name), used))

/* A map is described by the types of a struct's members. */
#define NUMBER(name, value) int(*name)[value]
#define TYPE(name, type) typeof(type) *name

enum {
	MAP_ARRAY = 2,
	MAP_PERCPU_ARRAY = 6,
	MAP_LRU_HASH = 9,
	MAP_HASH_OF_MAPS = 13,
	MAP_RINGBUF = 27,

	MAP_MMAPABLE = 1 << 10,
	MAP_OF_ANY_LENGTH = 1 << 12, /* BPF_F_INNER_MAP */

	RING_NO_WAKEUP = 1,
	RING_FORCE_WAKEUP = 2,
	RING_UNREAD_BYTES = 0,
};

/* The inode of the machine's own PID namespace, PROC_PID_INIT_INO. */
#define FIRST_PID_NAMESPACE 0xeffffffcU

/* The loader replaces the offsets of these members with the running kernel's. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct mm_struct {
	unsigned long exec_vm, start_code, start_stack;
};

struct vm_area_struct {
	unsigned long vm_end;
};

struct task_struct {
	struct mm_struct *mm;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	int pid, tgid;
	u64 start_time, self_exec_id;
	unsigned long sas_ss_sp, sas_ss_size;
};

#pragma clang attribute pop

static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static u64 (*const ktime_get_ns)(void) = (void *)5;
static u32 (*const get_smp_processor_id)(void) = (void *)8;
static long (*const get_stack)(void *context, void *into, u32 size, u64 flags) = (void *)67;
static long (*const probe_read_user)(void *into, u32 size, u64 address) = (void *)112;
static long (*const probe_read_kernel)(void *into, u32 size, const void *from) = (void *)113;
static long (*const ringbuf_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static void *(*const ringbuf_reserve)(void *ring, u64 size, u64 flags) = (void *)131;
static void (*const ringbuf_submit)(void *data, u64 flags) = (void *)132;
static void (*const ringbuf_discard)(void *data, u64 flags) = (void *)133;
static u64 (*const ringbuf_query)(void *ring, u64 what) = (void *)134;
static struct task_struct *(*const get_current_task_btf)(void) = (void *)158;
static long (*const format_text)(char *into, u32 size, const char *format, const u64 *values, u32 values_size) = (void *)165;
static void *(*const task_pt_regs)(struct task_struct *task) = (void *)175;
static long (*const find_vma)(struct task_struct *task, u64 address, void *callback, void *argument, u64 flags) = (void *)180;
static long (*const loop)(u32 count, void *callback, void *argument, u64 flags) = (void *)181;
