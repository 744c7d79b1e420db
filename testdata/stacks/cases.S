/* x86-64 frames that are hard to step through. Tests find places by their labels. */
	.text
	.globl _start
_start:	.cfi_startproc
	.cfi_undefined %rip
	call ends_in_call
in_start:
	hlt
	.cfi_endproc

/* Its return address is the first byte of a function with another frame. */
ends_in_call:
	.cfi_startproc
	sub $24, %rsp
	.cfi_adjust_cfa_offset 24
	call leaf
	.cfi_endproc
leaf:	.cfi_startproc
	ret
	.cfi_endproc

no_fde:	push %rbp
	mov %rsp, %rbp
	call leaf
in_no_fde:
	pop %rbp
	ret

/* As in OpenSSL's Montgomery multiplication: the CFA is [rsp + 8 + r9*8] + 8. */
indexed:
	.cfi_startproc
	.cfi_escape 0x0f, 10, 0x77, 8, 0x79, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 8
	nop
	.cfi_endproc

/* As in vfork, which keeps its return address off the stack. */
popped:	.cfi_startproc
	pop %rdi
	.cfi_adjust_cfa_offset -8
	.cfi_register %rip, %rdi
in_popped:
	jmp *%rdi
	.cfi_endproc

clobbers:
	.cfi_startproc
	.cfi_undefined %rbx
	.cfi_escape 0x14, 12, 4 /* DW_CFA_val_offset: r12 is cfa-32 */
	.cfi_escape 0x2e, 16 /* DW_CFA_GNU_args_size, which moves nothing */
	.cfi_remember_state
	push %rbp
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset %rbp, 0
	.skip 300, 0x90
	pop %rbp
	.cfi_restore_state
in_clobbers:
	ret
	.cfi_endproc

/* The kernel's ucontext has rbp at 120, rsp at 160 and rip at 168. */
	.cfi_startproc simple
	.cfi_signal_frame
	.cfi_escape 0x0f, 4, 0x77, 0xa0, 0x01, 0x06
	.cfi_escape 0x10, 6, 3, 0x77, 0xf8, 0x00
	.cfi_escape 0x10, 7, 3, 0x77, 0xa0, 0x01
	.cfi_escape 0x10, 16, 3, 0x77, 0xa8, 0x01
	nop
trampoline:
	mov $15, %eax
	syscall
	.cfi_endproc
	.section .note.GNU-stack, "", @progbits
