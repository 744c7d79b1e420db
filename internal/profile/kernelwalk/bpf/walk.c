/* The stack walker that runs in the kernel, at each tick of a CPU clock. The Go package's comment has the design. */
#include "kernel.h"
#include "records.h"

/* The kernel lets only a program with such a licence read a process's memory. */
char licence[] SECTION("license") = "Dual MIT/GPL";

/* The loader sets these. */
volatile const u8 is_arm64;
volatile const u64 address_mask; /* clears the signature of a return address */
volatile const u32 pid_namespace;

u64 lost_samples;

/* Places in pt_regs. */
enum { X86_R14 = 1, X86_FP = 4, X86_PC = 16, X86_SP = 19, X86_WORDS = 21 };
enum { ARM32_SP = 13, ARM64_X28 = 28, ARM64_FP = 29, ARM64_LINK = 30, ARM64_SP = 31, ARM64_PC = 32, ARM64_STATE = 33, ARM64_WORDS = 34 };
enum { ARM64_IN_32_BIT_CODE = 0x10 };

/* The bytes from a ucontext_t's uc_stack to its saved SP. */
enum { X86_STACK_TO_SP = 144, ARM64_STACK_TO_SP = 416 };

enum {
	RING_BYTES = 32 << 20,
	WINDOW_BYTES = 2048,
	RECENT_ROWS = 128,
	CACHED_ROWS = 16384,
	RED_ZONE = 128,
	/* A walk that has come no further than this is handed over from its start. The copy
	 * is then little larger, and lets the engine recover every register that a row may need. */
	MAX_REDONE = 32 << 10,
	MAX_MAIN_STACK = 64 << 20,
	MAX_SIGNAL_FRAME = 16 << 10,
	MAX_NAMESPACE_LEVELS = 33,
};

/* All CPUs share these without a lock. The check tells one that two have written at once. */
struct cached_row {
	u64 key, check;
	union {
		struct rules rules;
		u64 words[2];
	};
};

static u64 check_of(const struct cached_row *c) { return (c->key ^ c->words[0]) * 0x9e3779b97f4a7c15ULL + c->words[1]; }

/* All that changes during a walk is in a map. The verifier does not follow values
 * there, and would otherwise explore each outcome of a binary search by itself. */
struct work {
	struct sample sample;
	u64 pcs[MAX_KERNEL_FRAMES + MAX_USER_FRAMES];
	struct frame first;
	struct mapping mapping; /* that of the last frame */
	struct cached_row recent[RECENT_ROWS];
	u64 window_start, window_size, window[WINDOW_BYTES / 8]; /* a part of the stack */
	u8 is_checked[MAX_MAPPINGS];
	u32 found, end, probe;
	u64 copy_sp, stack_end, signal_stack;
	u64 system_goroutine, go_thread, goroutine;
};

struct table {
	NUMBER(type, MAP_ARRAY);
	NUMBER(map_flags, MAP_OF_ANY_LENGTH | MAP_MMAPABLE);
	NUMBER(max_entries, 1);
	NUMBER(key_size, sizeof(u32));
	NUMBER(value_size, sizeof(struct rules));
};

/* Neither a table's number nor an edition's is ever used again. */
struct {
	NUMBER(type, MAP_HASH_OF_MAPS);
	NUMBER(max_entries, 16384);
	TYPE(key, u32);
	struct table *values[];
} tables SECTION(".maps");

struct {
	NUMBER(type, MAP_LRU_HASH);
	NUMBER(max_entries, 2048);
	TYPE(key, struct process_key);
	TYPE(value, struct process);
} processes SECTION(".maps");

struct {
	NUMBER(type, MAP_ARRAY);
	NUMBER(max_entries, CACHED_ROWS);
	TYPE(key, u32);
	NUMBER(value_size, sizeof(struct cached_row));
} cached_rows SECTION(".maps");

struct {
	NUMBER(type, MAP_PERCPU_ARRAY);
	NUMBER(max_entries, 1);
	TYPE(key, u32);
	NUMBER(value_size, sizeof(struct work));
} work_areas SECTION(".maps");

struct {
	NUMBER(type, MAP_RINGBUF);
	NUMBER(max_entries, RING_BYTES);
} ring SECTION(".maps");

/* These keep the types in the object, for the generator. */
const struct sample *unused_sample __attribute__((unused));
const struct page *unused_page __attribute__((unused));
const enum kind *unused_kind __attribute__((unused));
const enum limit *unused_limit __attribute__((unused));

/* What the callbacks get. */
struct walk {
	struct work *work;
	struct process *process;
};

static int read_word(u64 *into, u64 address) { return probe_read_user(into, sizeof *into, address) == 0; }

/* read_stack reads ahead, since the call into the kernel costs far more than the bytes. */
static int read_stack(struct work *w, u64 *into, u64 address) {
	if (address % 8 != 0)
		return 0;
	if (address - w->window_start >= w->window_size) {
		u64 size = PAGE_BYTES - address % PAGE_BYTES;
		if (size > WINDOW_BYTES)
			size = WINDOW_BYTES;
		w->window_start = address;
		w->window_size = size;
		if (probe_read_user(w->window, size, address) != 0) {
			w->window_size = 0;
			return 0;
		}
	}
	*into = w->window[(address - w->window_start) % WINDOW_BYTES / 8];
	return 1;
}

/* A page that the process has not touched since its fork cannot be read. A library that was just loaded has none such. */
static int has_mark(const struct mapping *m) {
	u64 mark;
	return m->mark_address == 0 || !read_word(&mark, m->mark_address) || mark == m->mark;
}

/* find_mapping leaves the mapping of an address in the work area. */
static int find_mapping(struct work *w, const struct process *p, u64 address) {
	struct mapping *m = &w->mapping;
	if (m->start <= address && address < m->end)
		return 1;
	volatile u32 *found = &w->found;
	*found = 0;
	for (u32 bit = MAX_MAPPINGS / 2; bit > 0; bit /= 2) {
		u32 i = (*found | bit) % MAX_MAPPINGS;
		if (i < p->count && p->mappings[i].start <= address)
			*found = i;
	}
	u32 i = *found % MAX_MAPPINGS;
	*m = p->mappings[i];
	if (address < m->start || address >= m->end || (!w->is_checked[i] && !has_mark(m)))
		return 0;
	w->is_checked[i] = 1;
	return 1;
}

static u32 word_at(struct work *w, void *table, u32 place) {
	w->probe = place / 4;
	const u32 *entry = map_lookup_elem(table, &w->probe);
	return entry ? entry[place % 4] : 0;
}

/* search_rows returns the rules of the last row that starts no later than pc. */
static const struct rules *search_rows(struct work *w, u32 pc) {
	void *table = map_lookup_elem(&tables, &w->mapping.table);
	u32 bucket = pc >> w->mapping.log2_bucket_bytes;
	if (!table || bucket >= w->mapping.buckets)
		return 0;
	u32 offset = pc - (bucket << w->mapping.log2_bucket_bytes);
	volatile u32 *found = &w->found, *end = &w->end;
	*found = word_at(w, table, bucket) - 1;
	*end = word_at(w, table, bucket + 1);
	for (u32 step = 1 << OFFSET_BITS; step > 0; step /= 2) {
		if (*found + step < *end && word_at(w, table, *found + step) % (1 << OFFSET_BITS) <= offset)
			*found += step;
	}
	u32 number = word_at(w, table, *found) >> OFFSET_BITS;
	w->probe = w->mapping.buckets / 4 + 1 + number;
	return map_lookup_elem(table, &w->probe);
}

/* By the time of the next sample, each place that a lookup touches has left the processor's caches. Most
 * return addresses have been met before, and the outer ones are those of the last sample on this CPU. */
static const struct rules *find_rules(struct work *w, u64 address) {
	u64 pc = address - w->mapping.origin;
	u64 key = (u64)w->mapping.edition << 32 | pc;
	u32 slot = (key * 0x9e3779b97f4a7c15ULL >> 40) % CACHED_ROWS;
	struct cached_row *own = &w->recent[slot % RECENT_ROWS];
	if (pc >> 32 != 0)
		return 0;
	if (own->key == key)
		return &own->rules;
	struct cached_row *shared = map_lookup_elem(&cached_rows, &slot);
	if (!shared)
		return 0;
	*own = *shared;
	asm volatile("" ::: "memory"); /* What is checked must be the copy. */
	if (own->key == key && own->check == check_of(own))
		return &own->rules;
	own->key = 0;
	const struct rules *rules = search_rows(w, pc);
	if (!rules)
		return 0;
	own->key = key;
	own->rules = *rules;
	own->check = check_of(own);
	*shared = *own;
	return &own->rules;
}

static int step_over_signal(const struct frame *f, const struct rules *rules, struct frame *caller) {
	caller->has_fp = 1;
	caller->has_link = is_arm64;
	/* A thread that is itself at this address may be at the end of the function before the trampoline. */
	return f->is_return_address && read_word(&caller->sp, f->sp + rules->cfa_offset) && read_word(&caller->pc, f->sp + rules->ra_offset) &&
	       read_word(&caller->fp, f->sp + rules->fp_offset) && read_word(&caller->link, f->sp + rules->fp_offset + 8);
}

static int step_over_call(struct work *w, const struct frame *f, const struct rules *rules, struct frame *caller) {
	if (rules->cfa == CFA_SP)
		caller->sp = f->sp + rules->cfa_offset;
	else if ((rules->cfa == CFA_FP || rules->cfa == CFA_FP_IN_OTHER_STACK) && f->has_fp)
		caller->sp = f->fp + rules->cfa_offset;
	else if (rules->cfa == CFA_PLT)
		caller->sp = f->sp + ((f->pc & 15) >= rules->cfa_offset ? 16 : 8);
	else
		return 0;

	/* FP is read first because its slot is the lower one. */
	if (rules->fp == VALUE_SAVED) {
		caller->has_fp = read_stack(w, &caller->fp, caller->sp + rules->fp_offset);
	} else if (rules->fp == VALUE_LIVE) {
		caller->fp = f->fp;
		caller->has_fp = f->has_fp;
	}
	if (rules->ra == VALUE_LIVE && f->has_link)
		caller->pc = f->link;
	else if (rules->ra != VALUE_SAVED || !read_stack(w, &caller->pc, caller->sp + rules->ra_offset))
		return 0;
	caller->pc &= address_mask;
	caller->is_return_address = 1;

	if (rules->cfa == CFA_FP_IN_OTHER_STACK)
		return caller->sp != f->sp;
	/* Only a leaf may leave SP where it was. */
	return caller->sp > f->sp || (caller->sp == f->sp && !f->is_return_address && caller->pc != f->pc);
}

enum { GO_ON, STOP };

/* walk_one adds the next frame, unless it cannot find that frame's caller. */
static long walk_one(u32 index, struct walk *walk) {
	struct work *w = walk->work;
	struct sample *s = &w->sample;
	struct frame *f = &s->next;
	u64 address = f->pc - f->is_return_address;
	const struct rules *rules = find_mapping(w, walk->process, address) ? find_rules(w, address) : 0;
	if (!rules)
		return STOP;

	struct frame caller = {};
	if (rules->cfa == CFA_SIGNAL) {
		if (!step_over_signal(f, rules, &caller))
			return STOP;
	} else if (rules->cfa != CFA_ROOT && !step_over_call(w, f, rules, &caller)) {
		return STOP;
	}
	u64 place = s->kernel_frames + s->user_frames;
	if (place >= MAX_KERNEL_FRAMES + MAX_USER_FRAMES)
		return STOP;
	w->pcs[place] = f->pc | (f->is_return_address ? 0 : INTERRUPTED);
	s->user_frames++;
	s->checksum += w->mapping.table + (w->mapping.origin << 16);

	/* Start-up code that has no row of its own ends the stack with a return address of 0. */
	if (rules->cfa == CFA_ROOT || (caller.is_return_address && caller.pc == 0)) {
		s->header.kind = KIND_WHOLE;
		return STOP;
	}
	*f = caller;
	return GO_ON;
}

static u64 ring_eighths_used(void) { return 8 * ringbuf_query(&ring, RING_UNREAD_BYTES) / RING_BYTES; }

static long copy_page(u32 index, struct walk *walk) {
	struct work *w = walk->work;
	u64 address = ((w->copy_sp - RED_ZONE) & ~(PAGE_BYTES - 1ULL)) + (u64)index * PAGE_BYTES;
	if (w->stack_end != 0 && address >= w->stack_end)
		return STOP;
	/* Within a stack, a page that cannot be read is a part of a large buffer that was never touched. The lowest
	 * page may be one too. It is tried first, since a discarded record takes as much of the ring as any other. */
	u64 word;
	if (!read_word(&word, address))
		return w->stack_end != 0 || address <= w->copy_sp ? GO_ON : STOP;
	/* The last eighth is kept for the samples themselves. */
	struct page *page = ring_eighths_used() < 7 ? ringbuf_reserve(&ring, sizeof *page, 0) : 0;
	if (!page) {
		w->sample.is_ring_full = 1;
		return STOP;
	}
	page->header = w->sample.header;
	page->header.kind = KIND_PAGE;
	page->address = address;
	if (probe_read_user(page->bytes, PAGE_BYTES, address) == 0)
		ringbuf_submit(page, RING_NO_WAKEUP);
	else
		ringbuf_discard(page, RING_NO_WAKEUP);
	return GO_ON;
}

/* copy_stack sends the pages from sp to the work area's stack_end or, if that is 0, to the first that cannot be read. */
static __attribute__((noinline)) void copy_stack(struct walk *walk, u64 sp) {
	struct work *w = walk->work;
	w->copy_sp = sp;
	u32 limit = walk->process ? walk->process->copy_limit : 0;
	/* A stack that is so far from the end of its mapping is most likely a small one in the heap. */
	if (limit == 0)
		limit = w->stack_end != 0 && w->stack_end - sp > MAX_COPY ? MIN_COPY : MAX_COPY;
	u32 pages = limit / PAGE_BYTES + 1;
	if (loop(pages, copy_page, walk, 0) == pages)
		w->sample.is_at_copy_limit = 1;
}

static long note_stack_end(struct task_struct *task, struct vm_area_struct *area, struct walk *walk) {
	walk->work->stack_end = area->vm_end;
	return 0;
}

/* The kernel has saved the interrupted registers near the top of a signal's own stack, in a ucontext_t
 * that also says where that stack starts. A mistake here costs only a copy of the wrong memory. */
static long find_interrupted_sp(u32 index, struct walk *walk) {
	struct work *w = walk->work;
	u64 word, address = (w->stack_end & ~7ULL) - 8 * (index + 1);
	if (!read_word(&word, address) || word != w->signal_stack)
		return GO_ON;
	read_word(&w->copy_sp, address + (is_arm64 ? ARM64_STACK_TO_SP : X86_STACK_TO_SP));
	return STOP;
}

/* Go's runtime does some of a goroutine's work on the thread's own stack. These are the places, in
 * words, of the fields of runtime.g that lead back. internal/unwind/goroutine.go has the same. */
enum { G_STACK_LOW, G_STACK_HIGH, G_THREAD = 6, G_SAVED_SP, G_SAVED_SELF = 9, G_WORDS = 13, THREAD_WORDS = 48 };

static u64 field(u64 structure, u32 index) {
	u64 word = 0;
	read_word(&word, structure + 8 * index);
	return word;
}

/* The place of the running goroutine in runtime.m differs between releases. */
static long find_goroutine(u32 index, struct walk *walk) {
	struct work *w = walk->work;
	u64 g = field(w->go_thread, index);
	if (g == w->system_goroutine || field(g, G_THREAD) != w->go_thread || field(g, G_SAVED_SELF) != g)
		return GO_ON;
	w->goroutine = g;
	return STOP;
}

static __attribute__((noinline)) void copy_range(struct walk *walk, u64 start, u64 end) {
	walk->work->stack_end = end;
	copy_stack(walk, start);
}

/* copy_goroutine returns 0 unless g is a goroutine of this thread, which is on its own stack. */
static __attribute__((noinline)) int copy_goroutine(struct walk *walk, u64 g) {
	struct work *w = walk->work;
	w->go_thread = field(g, G_THREAD);
	u64 system = w->system_goroutine = w->go_thread ? field(w->go_thread, 0) : 0;
	if (system == 0 || field(system, G_THREAD) != w->go_thread)
		return 0;
	if (w->first.sp <= field(system, G_STACK_LOW) || w->first.sp >= field(system, G_STACK_HIGH))
		return 0;
	w->goroutine = 0;
	loop(THREAD_WORDS, find_goroutine, walk, 0);
	g = w->goroutine;
	u64 sp = field(g, G_SAVED_SP), high = field(g, G_STACK_HIGH);
	if (g == 0 || sp <= field(g, G_STACK_LOW) || sp >= high)
		return 1;
	copy_range(walk, sp, high);
	copy_range(walk, g, g + 8 * G_WORDS);
	copy_range(walk, w->go_thread, w->go_thread + 8);
	copy_range(walk, system, system + 8 * G_WORDS);
	return 1;
}

/* hand_over sends the stack from the next frame upward. */
static void hand_over(struct walk *walk, struct task_struct *task) {
	struct work *w = walk->work;
	struct sample *s = &w->sample;
	if (s->next.sp - w->first.sp <= MAX_REDONE) {
		s->next = w->first;
		s->user_frames = 0;
		s->checksum = 0;
	}
	u64 sp = s->next.sp;
	w->signal_stack = task->sas_ss_sp;
	if (sp - w->signal_stack < task->sas_ss_size) {
		w->stack_end = w->signal_stack + task->sas_ss_size;
		copy_stack(walk, sp);
		if (loop(MAX_SIGNAL_FRAME / 8, find_interrupted_sp, walk, 0) == MAX_SIGNAL_FRAME / 8)
			return;
		sp = w->copy_sp;
	}
	w->stack_end = task->mm->start_stack + 8;
	if (w->stack_end - sp > MAX_MAIN_STACK) {
		w->stack_end = 0;
		find_vma(task, sp, note_stack_end, walk, 0); /* It fails while the process changes its mappings. */
	}
	copy_stack(walk, sp);
}

/* read_registers returns 0 for a kernel thread, and for a process that has given up its memory in exec or exit. */
static int read_registers(struct work *w, struct task_struct *task) {
	u64 *registers = w->sample.registers;
	if (!task->mm || task->mm->start_code == 0)
		return 0;
	if (is_arm64) {
		probe_read_kernel(registers, 8 * ARM64_WORDS, task_pt_regs(task));
		w->first = (struct frame){registers[ARM64_PC], registers[ARM64_SP], registers[ARM64_FP], registers[ARM64_LINK], .has_fp = 1, .has_link = 1};
		if (registers[ARM64_STATE] & ARM64_IN_32_BIT_CODE)
			w->first.sp = (u32)registers[ARM32_SP];
	} else {
		probe_read_kernel(registers, 8 * X86_WORDS, task_pt_regs(task));
		w->first = (struct frame){registers[X86_PC], registers[X86_SP], registers[X86_FP], .has_fp = 1};
	}
	return w->first.pc != 0; /* The kernel's workers within a process have none. */
}

static void walk_user_stack(struct walk *walk, struct task_struct *task) {
	struct work *w = walk->work;
	struct sample *s = &w->sample;
	s->header.kind = KIND_HANDED_OVER;
	s->next = w->first;
	s->process = (struct process_key){task->tgid, task->group_leader->start_time, task->self_exec_id, task->mm->exec_vm};
	walk->process = map_lookup_elem(&processes, &s->process);
	if (walk->process) {
		w->mapping.end = 0;
		w->window_size = 0;
		__builtin_memset(w->is_checked, 0, sizeof w->is_checked);
		loop(MAX_USER_FRAMES, walk_one, walk, 0);
	}
	if (s->header.kind != KIND_HANDED_OVER)
		return;
	/* Go keeps its goroutine in a register. C code does not, but the walk has then stopped in asmcgocall, which has saved it. */
	u64 saved = field(s->next.sp, is_arm64 ? 0 : 1);
	hand_over(walk, task);
	if (!copy_goroutine(walk, s->registers[is_arm64 ? ARM64_X28 : X86_R14]))
		copy_goroutine(walk, saved);
}

/* id_in_namespace returns a task's ID as the recorder sees it, which may itself be in a container. */
static __attribute__((noinline)) u32 id_in_namespace(struct pid *pid) {
	for (u32 level = 0; level < MAX_NAMESPACE_LEVELS && level <= pid->level; level++) {
		struct {
			u32 id;
			struct pid_namespace *namespace;
		} upid;
		u32 inode;
		probe_read_kernel(&upid, sizeof upid, (char *)&pid->numbers + level * sizeof upid);
		probe_read_kernel(&inode, sizeof inode, &upid.namespace->ns.inum);
		if (inode == pid_namespace)
			return upid.id;
	}
	return 0;
}

/* The verifier takes only a constant place in the context, so the compiler must not join the two reads. */
static int is_in_kernel(void *registers) {
	u64 pc;
	if (is_arm64)
		asm volatile("%0 = *(u64 *)(%1 + %2)" : "=r"(pc) : "r"(registers), "i"(8 * ARM64_PC));
	else
		asm volatile("%0 = *(u64 *)(%1 + %2)" : "=r"(pc) : "r"(registers), "i"(8 * X86_PC));
	return pc >> 63;
}

/* Its result of 0 tells the kernel to write no sample of its own. */
SECTION("perf_event") int sample_stack(void *interrupted) {
	u32 only = 0;
	struct walk walk = {map_lookup_elem(&work_areas, &only)};
	struct work *w = walk.work;
	if (!w)
		return 0;
	struct task_struct *task = get_current_task_btf();
	struct sample *s = &w->sample;
	__builtin_memset(s, 0, __builtin_offsetof(struct sample, registers));
	s->header = (struct header){KIND_NO_USER_STACK, get_smp_processor_id(), ktime_get_ns()};
	s->pid = pid_namespace == FIRST_PID_NAMESPACE ? task->tgid : id_in_namespace(task->group_leader->thread_pid);
	s->tid = pid_namespace == FIRST_PID_NAMESPACE ? task->pid : id_in_namespace(task->thread_pid);
	if (is_in_kernel(interrupted)) {
		long bytes = get_stack(interrupted, w->pcs, 8 * MAX_KERNEL_FRAMES, 0);
		s->kernel_frames = bytes > 0 ? (u64)bytes / 8 : 0;
	}
	if (s->pid != 0 && read_registers(w, task))
		walk_user_stack(&walk, task);

	u64 frames = s->kernel_frames + s->user_frames;
	/* The recorder sleeps between its rounds, unless it should hurry to tell of a new process or to make room. */
	int is_urgent = (s->header.kind == KIND_HANDED_OVER && !walk.process) || ring_eighths_used() > 0;
	if (frames > MAX_KERNEL_FRAMES + MAX_USER_FRAMES ||
	    ringbuf_output(&ring, s, sizeof *s + 8 * frames, is_urgent ? RING_FORCE_WAKEUP : RING_NO_WAKEUP) != 0)
		__sync_fetch_and_add(&lost_samples, 1);
	return 0;
}

u64 asked_address;
char found_name[MAX_NAME];

/* The recorder runs this by itself, for each of the kernel's addresses in a profile. */
SECTION("syscall") int name_address(void *unused) {
	static const char format[] = "%ps";
	format_text(found_name, sizeof found_name, format, &asked_address, sizeof asked_address);
	return 0;
}
