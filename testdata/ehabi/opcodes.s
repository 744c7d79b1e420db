@ One entry for each opcode and each kind of description. The code is never run.
@ The text after "want" is worked out from EHABI32, and is what the test expects.
	.syntax unified
	.arch armv7-a
	.fpu neon

	.macro begin name
	.type \name, %function
\name:	.fnstart
	.endm

	.macro want rules
	nop
	.fnend
	.endm

	.macro raw name, rules, opcodes:vararg
	begin \name
	.unwind_raw 0, \opcodes
	want "\rules"
	.endm

	.arm
	raw finish,        "cfa=sp ra=lr", 0xb0, 0x01
	raw add_least,     "cfa=sp+4 ra=lr", 0x00
	raw add_most,      "cfa=sp+256 ra=lr", 0x3f
	raw subtract,      "cfa=r7-260 ra=lr", 0x97, 0x40, 0x7f
	raw refuse,        "no row", 0x80, 0x00
	raw pop_mask,      "cfa=sp+16 ra=[cfa-4] r4=[cfa-16] r11=[cfa-12] r12=[cfa-8]", 0x85, 0x81
	raw pop_pc,        "cfa=sp+8 ra=[cfa-4] lr=[cfa-8]", 0x8c, 0x00
	raw pop_sp,        "cfa=[sp+4] ra=[sp+8] r4=[sp]", 0x86, 0x01
	raw popped_base,   "cfa=[r11+4] ra=[r11+8] r12=[r11+4]", 0x9b, 0x00, 0x85, 0x00, 0x9c
	raw pop_run,       "cfa=sp+12 ra=lr r4=[cfa-12] r5=[cfa-8] r6=[cfa-4]", 0xa2
	raw pop_run_lr,    "cfa=sp+8 ra=[cfa-4] r4=[cfa-8]", 0xa8
	raw pop_arguments, "cfa=sp+8 ra=lr r0=[cfa-8] r3=[cfa-4]", 0xb1, 0x09
	raw add_long,      "cfa=sp+1032 ra=lr", 0xb2, 0x81, 0x01

	.thumb
	raw fstmx_range,   "cfa=sp+20 ra=lr d1=[cfa-20] d2=[cfa-12]", 0xb3, 0x11
	raw pac,           "cfa=sp+8 ra=[cfa-4] ra_auth_code=[cfa-8]", 0xb4, 0xb5, 0x84, 0x00
	raw fstmx_run,     "cfa=sp+20 ra=lr d8=[cfa-20] d9=[cfa-12]", 0xb9
	raw wmmx_run,      "cfa=sp+16 ra=lr wr10=[cfa-16] wr11=[cfa-8]", 0xc1
	raw wmmx_range,    "cfa=sp+16 ra=lr wr2=[cfa-16] wr3=[cfa-8]", 0xc6, 0x21
	raw wmmx_control,  "cfa=sp+8 ra=lr wcgr0=[cfa-8] wcgr2=[cfa-4]", 0xc7, 0x05
	raw vpush_high,    "cfa=sp+16 ra=lr d30=[cfa-16] d31=[cfa-8]", 0xc8, 0xe1
	raw vpush_range,   "cfa=sp+8 ra=lr d15=[cfa-8]", 0xc9, 0xf0
	raw vpush_run,     "cfa=sp+16 ra=lr d8=[cfa-16] d9=[cfa-8]", 0xd1
	raw signal,        "cfa=[sp+84] ra=[sp+92] r0=[sp+32] r1=[sp+36] r2=[sp+40] r3=[sp+44] r4=[sp+48] r5=[sp+52] r6=[sp+56] r7=[sp+60] r8=[sp+64] r9=[sp+68] r10=[sp+72] r11=[sp+76] r12=[sp+80] lr=[sp+88] signal", 0x07, 0xb1, 0x0f, 0x8f, 0xff

	begin cannot
	.cantunwind
	want "no row"

	begin model0_in_table
	.personalityindex 0
	.save {r5, lr}
	.handlerdata
	.word 0
	.text
	want "cfa=sp+8 ra=[cfa-4] r5=[cfa-8]"

	begin model2
	.personalityindex 2
	.save {r7, lr}
	.vsave {d8}
	.pad #24
	.setfp r7, sp, #8
	want "cfa=r7+32 ra=[cfa-4] r7=[cfa-8] d8=[cfa-16]"

	begin generic_short
	.personality personality
	.save {r4, lr}
	want "cfa=sp+8 ra=[cfa-4] r4=[cfa-8]"

	begin generic_long
	.personality personality
	.save {r2, r3}
	.save {r6, lr}
	.vsave {d9}
	.pad #4096
	.handlerdata
	.word 0xa8a8a8a8
	.text
	want "cfa=sp+4120 ra=[cfa-12] r2=[cfa-8] r3=[cfa-4] r6=[cfa-16] d9=[cfa-24]"

	.global __aeabi_unwind_cpp_pr0, __aeabi_unwind_cpp_pr1, __aeabi_unwind_cpp_pr2
__aeabi_unwind_cpp_pr0:
__aeabi_unwind_cpp_pr1:
__aeabi_unwind_cpp_pr2:
personality:
	bx lr
