/* One function with one saved register: the smallest binary worth unwinding. */
#ifndef LOCALS
#define LOCALS 16
#endif
	.text
	.globl f
	.type f, @function
f:	.cfi_startproc
	push %rbx
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset %rbx, 0
	sub $(LOCALS), %rsp
	.cfi_adjust_cfa_offset LOCALS
	call *%rdi
	add $(LOCALS), %rsp
	.cfi_adjust_cfa_offset -LOCALS
	pop %rbx
	.cfi_adjust_cfa_offset -8
	.cfi_restore %rbx
	ret
	.cfi_endproc
	.size f, .-f
	.section .note.GNU-stack, "", @progbits
