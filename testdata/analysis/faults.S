/* x86-64 functions whose directives are wrong, one way each. */
#include "common.h"

	.text
function wrong_cfa
	sub $24, %rsp
	.cfi_def_cfa_offset 24 /* 32 */
	add $24, %rsp
	.cfi_def_cfa_offset 8
	ret
end wrong_cfa

function wrong_slot
	push %rbx
	.cfi_def_cfa_offset 16
	.cfi_offset %rbx, -8 /* -16 */
	pop %rbx
	.cfi_def_cfa_offset 8
	ret
end wrong_slot

function pop_not_stated
	push %rax
	.cfi_def_cfa_offset 16
	pop %rax
	ret
end pop_not_stated

function save_not_stated
	push %rbp
	.cfi_def_cfa_offset 16
	xor %ebp, %ebp
	pop %rbp
	.cfi_def_cfa_offset 8
	ret
end save_not_stated

	.p2align 4
NAME(no_directives)
	xor %eax, %eax
	ret
	.size no_directives, . - no_directives

/* This one is right, though no path reaches its second jump, which says nothing of the frame. */
	.p2align 4
function dead_jump
	push %rbp
	.cfi_def_cfa_offset 16
	.cfi_offset %rbp, -16
	jmp 1f
	jmp leaf
1:	pop %rbp
	.cfi_def_cfa_offset 8
	ret
end dead_jump

function leaf
	ret
end leaf

/* It is jumped to with two words pushed, as a lazy resolver is. */
function entered_deeper
	add $16, %rsp
	.cfi_adjust_cfa_offset -16
	jmp *%rax
end entered_deeper
