// Frames that only version 3 can describe. The code is never run.
#define BEGIN(name) .globl name; .type name, @function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
#if defined __x86_64__
#define RA rip
#define SP rsp
#define SCRATCH rdi
#elif defined __aarch64__
#define RA x30
#define SP sp
#define SCRATCH x9
#else
#define RA 14
#define SP 15
#define SCRATCH 1
#endif

	.text
BEGIN(outermost)
	nop
	.cfi_undefined RA
	nop
END(outermost)

BEGIN(signal_frame)
	.cfi_signal_frame
	nop
	.cfi_def_cfa SP, 320
	nop
END(signal_frame)

#ifndef __aarch64__
BEGIN(in_registers)
	nop
	.cfi_register RA, SCRATCH
	nop
#ifdef __s390x__
	.cfi_register 11, 16
	nop
	.cfi_restore RA
	nop
#endif
END(in_registers)
#endif

	.section .note.GNU-stack, "", @progbits
