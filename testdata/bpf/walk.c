// Walks samples with nothing but bpf tables. "table.h" is the C of docs/bpf.md.
//
// Input, with numbers in hex:
//	M start end bias path-of-table
//	S pc sp fp link size      a newline, then that many bytes of stack from sp
// Output, a line for each sample: its callers' PCs, then why the walk stopped.
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "table.h"

enum { MAX_MAPPINGS = 64, MAX_FRAMES = 1024, ADDRESS_BITS = 48 };

struct mapping {
	uint64_t start, end, bias;
	struct unwindd_header header;
	struct unwindd_row *rows;
};

struct sample {
	uint64_t pc, sp, fp, link, size;
	unsigned char *stack;
};

static struct mapping mappings[MAX_MAPPINGS];
static int mapping_count;

static void require(bool ok, const char *what)
{
	if (!ok) {
		fprintf(stderr, "bad %s\n", what);
		exit(1);
	}
}

static void load_table(struct mapping *m, const char *path)
{
	struct unwindd_header *h = &m->header;
	FILE *f = fopen(path, "rb");
	require(f && fread(h, sizeof *h, 1, f) == 1, "file");
	require(!memcmp(h->magic, "UNWINDBP", 8) && h->version == 1 && h->row_size == sizeof *m->rows, "header");
	m->rows = calloc(h->row_count, h->row_size);
	require(fread(m->rows, h->row_size, h->row_count, f) == h->row_count && fgetc(f) == EOF, "row count");
	fclose(f);
}

static const struct unwindd_row *find_row(uint64_t address)
{
	static const struct unwindd_row gap = {.cfa = UNWINDD_CFA_GAP};
	for (const struct mapping *m = mappings; m < mappings + mapping_count; m++) {
		uint64_t pc = address - m->bias - m->header.base, low = 0, high = m->header.row_count;
		if (address < m->start || address >= m->end || pc > UINT32_MAX)
			continue;
		while (low < high) {
			uint64_t middle = (low + high) / 2;
			if (m->rows[middle].pc <= pc)
				low = middle + 1;
			else
				high = middle;
		}
		return low ? &m->rows[low - 1] : &gap;
	}
	return &gap;
}

static bool read_word(const struct sample *s, uint64_t address, uint64_t *word)
{
	if (s->size < 8 || address - s->sp > s->size - 8)
		return false;
	memcpy(word, s->stack + (address - s->sp), 8);
	return true;
}

static const char *walk(const struct sample *s)
{
	uint64_t pc = s->pc, sp = s->sp, fp = s->fp;
	bool has_fp = true;
	for (int depth = 0; depth < MAX_FRAMES; depth++) {
		const struct unwindd_row *row = find_row(pc - (depth > 0));
		switch (row->cfa) {
		case UNWINDD_CFA_GAP:
			return "gap";
		case UNWINDD_CFA_ROOT:
			return "root";
		case UNWINDD_CFA_SP:
			sp += row->cfa_offset;
			break;
		case UNWINDD_CFA_FP:
			if (!has_fp)
				return "register";
			sp = fp + row->cfa_offset;
			break;
		case UNWINDD_CFA_PLT:
			sp += (int32_t)(pc & 15) >= row->cfa_offset ? 16 : 8;
			break;
		default:
			return "inexpressible";
		}
		if (row->ra == UNWINDD_LIVE && depth > 0)
			return "register";
		if (row->ra == UNWINDD_LIVE)
			pc = s->link;
		else if (!read_word(s, sp + row->ra_offset, &pc))
			return "memory";
		pc &= (UINT64_C(1) << ADDRESS_BITS) - 1;
		if (pc == 0)
			return "root";
		if (row->fp != UNWINDD_LIVE)
			has_fp = row->fp == UNWINDD_SAVED && read_word(s, sp + row->fp_offset, &fp);
		printf("%" PRIx64 " ", pc);
	}
	return "depth";
}

int main(void)
{
	char line[4096], path[4096];
	while (fgets(line, sizeof line, stdin)) {
		struct mapping m;
		struct sample s;
		if (sscanf(line, "M %" SCNx64 " %" SCNx64 " %" SCNx64 " %4095[^\n]", &m.start, &m.end, &m.bias, path) == 4) {
			require(mapping_count < MAX_MAPPINGS, "number of mappings");
			load_table(&m, path);
			mappings[mapping_count++] = m;
			continue;
		}
		require(sscanf(line, "S %" SCNx64 " %" SCNx64 " %" SCNx64 " %" SCNx64 " %" SCNx64, &s.pc, &s.sp, &s.fp, &s.link, &s.size) == 5, "line");
		s.stack = malloc(s.size);
		require(fread(s.stack, 1, s.size, stdin) == s.size, "stack");
		puts(walk(&s));
		free(s.stack);
	}
	return 0;
}
