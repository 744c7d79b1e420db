/* x86-64 code that lies next to another function's, as GCC and Clang place it. */
#include "common.h"

.macro grow bytes
	sub $\bytes, %rsp
	.cfi_adjust_cfa_offset \bytes
.endm

.macro shrink bytes
	add $\bytes, %rsp
	.cfi_adjust_cfa_offset -(\bytes)
.endm

	.text
/* It ends in a store that is known to fault, and the next cold part follows at once. */
function faulting.cold
	.cfi_def_cfa_offset 48
	xor %edx, %edx
	mov %rdx, 32(%rax)
end faulting.cold

function guest.cold
	.cfi_def_cfa_offset 96
	call leaf
	call _Unwind_Resume@PLT
end guest.cold

#ifdef EMPTY_COLD_PART
.Lempty:
function after_empty.cold
	.cfi_def_cfa_offset 64
	ud2
end after_empty.cold
#endif

/* A cold part that starts with a landing pad. Nothing tells its frame, so it must get no row. */
	nop
NAME(unknowable)
	mov %rax, %rdi
	call _Unwind_Resume@PLT
	.size unknowable, . - unknowable

	.p2align 4
function leaf
	ret
end leaf
	.p2align 8, 0xcc

function main
	grow 8
	call faulting
	call host
	call with_table
	call after_table
	shrink 8
	ret
end main

	.p2align 4
function faulting
	grow 40
	test %eax, %eax
	js faulting.cold
#ifdef EMPTY_COLD_PART
	cmp $1, %eax
	ja .Lempty
	lea 2f(%rip), %rdx
	movslq (%rdx,%rax,4), %rax
	add %rdx, %rax
	jmp *%rax
	.section .rodata
2:	.long 1f - 2b, .Lempty - 2b
	.text
1:
#endif
	shrink 40
	ret
end faulting

/* Only host's tail call leads here. The landing pad has this frame, not host's. */
	.p2align 4
function guest
	grow 88
	call leaf
	.cfi_remember_state
	shrink 88
	ret
	.cfi_restore_state
	mov %rax, %rdi
	jmp guest.cold
end guest

	.p2align 4
function host
	grow 8
	call leaf
	shrink 8
	jmp guest
end host

	.p2align 4
function with_table
	lea 2f(%rip), %rdx
	movslq (%rdx,%rdi,4), %rax
	add %rdx, %rax
	jmp *%rax
1:	ret
end with_table
	.p2align 2
/* Read as code, the last entry swallows what follows it. */
2:	.long 1b - 2b, 0xb8909090

function after_table
	grow 24
	call leaf
	call abort@PLT
end after_table

	.globl _start
function _start
	.cfi_undefined %rip
	call main
end _start
