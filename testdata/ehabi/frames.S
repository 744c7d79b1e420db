// Functions with both kinds of directives: EHABI's, which hold at calls, and
// DWARF's, which hold everywhere and are what the tests expect. It is built as A32 and as Thumb.
	.syntax unified
	.arch armv7-a
	.fpu vfpv3
	.cfi_sections .debug_frame
#ifdef __thumb__
	.thumb
#define THUMB_BIT 1
#else
#define THUMB_BIT 0
#endif

#define BEGIN(name) .balign 4; .type name, %function; name: .fnstart; .cfi_startproc
#define END(name) .cfi_endproc; .fnend; .size name, . - name
#define SAVED(r) .cfi_def_cfa_offset 8; .cfi_offset r, -8; .cfi_offset lr, -4
#define PUSH(r) push {r, lr}; .save {r, lr}; SAVED(r)
#define POPPED(r) .cfi_def_cfa sp, 0; .cfi_restore r; .cfi_restore lr

	.global _start
BEGIN(_start)
	.cantunwind
	.cfi_undefined lr
	bl locals
	bl variable
	bl early_return
	bl variadic
	bl undescribed
	bl cases
	bl cases_by_lr
	bl conditional_exit
	bl last_call
END(_start)

BEGIN(leaf)
	adds r0, #1
	bx lr
END(leaf)

BEGIN(locals)
	PUSH(r4)
	vpush {d8}
	.vsave {d8}
	.cfi_def_cfa_offset 16
	.cfi_offset d8, -16
	sub sp, #24
	.pad #24
	.cfi_def_cfa_offset 40
	bl leaf
	add sp, #24
	.cfi_def_cfa_offset 16
	vpop {d8}
	.cfi_def_cfa_offset 8
	.cfi_restore d8
	pop {r4, lr}
	POPPED(r4)
	b leaf
END(locals)

BEGIN(variable)
	PUSH(r7)
	mov r7, sp
	.setfp r7, sp
	.cfi_def_cfa_register r7
	sub sp, sp, r0
	bl leaf
	mov sp, r7
	pop {r7, pc}
END(variable)

// The literal reads as a push in both instruction sets.
BEGIN(early_return)
	cmp r0, #0
	it eq
	bxeq lr
	PUSH(r5)
	ldr r5, 1f
	cmp r0, #1
	it eq
	popeq {r5, pc}
	bl leaf
	b 2f
	.balign 4
1:	.word 0xe92db510
2:	bl leaf
	pop {r5, pc}
END(early_return)

BEGIN(variadic)
	push {r2, r3}
	.pad #8
	.cfi_def_cfa_offset 8
	push {r4, lr}
	.save {r4, lr}
	.cfi_def_cfa_offset 16
	.cfi_offset r4, -16
	.cfi_offset lr, -12
	bl leaf
	pop {r4, lr}
	.cfi_def_cfa_offset 8
	.cfi_restore r4
	.cfi_restore lr
	add sp, #8
	.cfi_def_cfa_offset 0
	bx lr
END(variadic)

BEGIN(undescribed)
	.cantunwind
	PUSH(r6)
	blx r0
	pop {r6, pc}
END(undescribed)

BEGIN(cases)
	PUSH(r4)
	cmp r0, #1
#ifdef __thumb__
	bhi 3f
	tbb [pc, r0]
0:	.byte (1f - 0b) / 2, (2f - 0b) / 2
#else
	addls pc, pc, r0, lsl #2
	b 3f
	b 1f
	b 2f
#endif
1:	movs r0, #5
	pop {r4, pc}
2:	bl leaf
3:	pop {r4, pc}
END(cases)

// The bx is no return.
BEGIN(cases_by_lr)
	PUSH(r6)
	cmp r0, #1
	bhi 2f
	adr lr, 0f
	ldr r0, [lr, r0, lsl #2]
	add lr, r0
	bx lr
	.balign 4
0:	.word 1f - 0b + THUMB_BIT, 2f - 0b + THUMB_BIT
1:	bl leaf
2:	pop {r6, pc}
END(cases_by_lr)

// Only the flags tell where SP is at the popeq.
BEGIN(conditional_exit)
	PUSH(r4)
	sub sp, #8
	.pad #8
	.cfi_def_cfa_offset 16
	cmp r0, #0
	itt eq
	addeq sp, #8
undecided:
	popeq {r4, pc}
	bl leaf
	add sp, #8
	.cfi_def_cfa_offset 8
	pop {r4, pc}
END(conditional_exit)

// Nothing calls it, it never returns, and like GCC it does not save r5.
BEGIN(thread)
	.cantunwind
	mov r5, r0
	.cfi_undefined r5
	PUSH(r7)
1:	bl leaf
	b 1b
END(thread)

// Like clang's, it never returns and saves nothing. It must not pass for a landing pad of the one before.
	.balign 4
lost:	.fnstart
	.cantunwind
	sub sp, #16
1:	bl leaf
	b 1b
	.fnend

BEGIN(last_call)
	PUSH(r4)
	bl forever
END(last_call)

BEGIN(forever)
	b forever
END(forever)

	.global __aeabi_unwind_cpp_pr0, __aeabi_unwind_cpp_pr1
	.set __aeabi_unwind_cpp_pr0, 0
	.set __aeabi_unwind_cpp_pr1, 0
