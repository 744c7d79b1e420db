/* For both x86_64 and x86. */
#include "common.h"

#ifdef __x86_64__
#define W 8
#define R(name) %r##name
#define DWARF_BP 6
#define DWARF_SP 7
#define ADDRESS .quad
#else
#define W 4
#define R(name) %e##name
#define DWARF_BP 5
#define DWARF_SP 4
#define ADDRESS .long
#endif
#define SP R(sp)
#define BP R(bp)
#define BX R(bx)
/* What aligns the stack for a call, after one push. */
#define REST (16 - 2 * W)

.macro save reg
	push \reg
	.cfi_adjust_cfa_offset W
	.cfi_rel_offset \reg, 0
.endm

.macro restore reg
	pop \reg
	.cfi_adjust_cfa_offset -W
	.cfi_restore \reg
.endm

.macro grow bytes
	sub $\bytes, SP
	.cfi_adjust_cfa_offset \bytes
.endm

.macro shrink bytes
	add $\bytes, SP
	.cfi_adjust_cfa_offset -(\bytes)
.endm

.macro open_frame
	save BX
	grow (REST+16)
.endm

.macro close_frame
	shrink (REST+16)
	restore BX
.endm

	.text
	.globl _start
function _start
	.cfi_undefined R(ip)
	xor %ebp, %ebp
	and $-16, SP
	call main
	call abort@PLT
end _start

function main
	open_frame
	call stores
	call shrink_wrapped
	call with_alloca
	call realigned
	call probed
	call switched
	call tail_calls
	call with_cold_part
	call calls_fatal
	call with_landing_pad
#ifndef __x86_64__
	call calls_popper
#endif
	test %eax, %eax
	jz 1f
	call disagreeing
1:	call invalid
	call external@PLT
	close_frame
	ret
end main

function leaf
	xor %eax, %eax
	ret
end leaf

function stores
	grow (32-W)
	mov BX, W(SP)
	.cfi_rel_offset BX, W
	xor %ebx, %ebx
	call leaf
	mov W(SP), BX
	shrink (32-W)
	.cfi_restore BX
	ret
end stores

function shrink_wrapped
	test %eax, %eax
	jz 1f
	open_frame
	call leaf
	close_frame
1:	ret
end shrink_wrapped

function with_alloca
	save BP
	mov SP, BP
	.cfi_def_cfa_register BP
	sub R(ax), SP
	call leaf
	leave
	.cfi_def_cfa SP, W
	.cfi_restore BP
	ret
end with_alloca

/* GCC's DRAP form: the CFA is kept in a register, and then in the realigned frame. */
function realigned
	lea W(SP), R(cx)
	and $-64, SP
	.cfi_def_cfa R(cx), 0
	push -W(R(cx))
	push BP
	.cfi_escape 0x10, DWARF_BP, 2, 0x70 + DWARF_SP, 0 /* bp=[sp] */
	mov SP, BP
	.cfi_escape 0x10, DWARF_BP, 2, 0x70 + DWARF_BP, 0 /* bp=[bp] */
	push R(cx)
	.cfi_escape 0x0f, 3, 0x70 + DWARF_BP, 0x80 - W, 0x06 /* cfa=[bp-W] */
	sub $(64 - 3 * W), SP
	call leaf
	mov -W(BP), R(cx)
	leave
	.cfi_def_cfa R(cx), 0
	.cfi_restore BP
	lea -W(R(cx)), SP
	.cfi_def_cfa SP, W
	ret
end realigned

function probed
	lea -0x8000(SP), R(ax)
1:	.cfi_def_cfa R(ax), 0x8000 + W
	sub $0x1000, SP
	orl $0, (SP)
	cmp R(ax), SP
	jne 1b
	.cfi_def_cfa_register SP
	shrink 0x8000
	ret
end probed

function switched
	open_frame
	cmp $2, %eax
	ja 3f
#ifdef __x86_64__
	lea cases(%rip), %rdx
	movslq (%rdx,%rax,4), %rax
	add %rdx, %rax
#define CASE(label) .long label - cases
#else
	call pc_thunk
	add $_GLOBAL_OFFSET_TABLE_, %ebx
	mov cases@GOTOFF(%ebx,%eax,4), %eax
	add %ebx, %eax
#define CASE(label) .long label@GOTOFF
#endif
	jmp *R(ax)
1:	call leaf
	jmp 3f
2:	grow 16
	call leaf
	shrink 16
3:	close_frame
	ret
end switched
	.section .rodata
cases:	CASE(1b); CASE(2b); CASE(3b)
	.text

function tail_calls
	open_frame
	call leaf
	close_frame
	jmp only_jumped_to
end tail_calls

function with_cold_part
	open_frame
	test %eax, %eax
	js with_cold_part.cold
.Lwarm:	close_frame
	ret
end with_cold_part

function only_jumped_to
	save BP
	restore BP
	ret
end only_jumped_to

function fatal
	open_frame
	call abort@PLT
end fatal

/* What follows the call has another frame. */
function calls_fatal
	test %eax, %eax
	jz 1f
	.cfi_remember_state
	open_frame
	call fatal
	.cfi_restore_state
1:	ret
end calls_fatal

function with_landing_pad
	open_frame
	call external@PLT
	.cfi_remember_state
	close_frame
	ret
	.cfi_restore_state
	mov R(ax), BX
	call leaf
	call _Unwind_Resume@PLT
end with_landing_pad

#ifndef __x86_64__
function pc_thunk
	mov (%esp), %ebx
	.cfi_undefined %ebx
	ret
end pc_thunk

function popper
	mov 4(%esp), %eax
	ret $4
end popper

function calls_popper
	grow 8
	push %eax
	.cfi_adjust_cfa_offset 4
	call popper
	.cfi_adjust_cfa_offset -4
	shrink 8
	ret
end calls_popper
#endif

function with_cold_part.cold
	.cfi_def_cfa_offset 32
	.cfi_offset BX, -2 * W
	call leaf
	jmp .Lwarm
end with_cold_part.cold

function only_pointed_at
	open_frame
	call leaf
	close_frame
	ret
end only_pointed_at

function constructor
	save BX
	restore BX
	ret
end constructor

function disagreeing
	test %eax, %eax
	jz 1f
	push R(ax)
end disagreeing
1:	inc %eax
	ud2

function invalid
	inc %eax
end invalid
	.byte 0xff, 0xff

NAME(sigreturn)
#ifdef __x86_64__
	mov $15, %eax
	syscall
#else
	mov $173, %eax
	int $0x80
#endif
	.size sigreturn, . - sigreturn

	.data
	ADDRESS only_pointed_at, sigreturn
	.section .init_array, "aw"
	ADDRESS constructor
