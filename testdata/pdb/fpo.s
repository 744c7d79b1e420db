# The old FPO records, which only assemblers still write. The linker copies .debug$F.
	.macro fpo name, locals, params, prologue, saved, uses_bp, kind
	.section .debug$F,"dr"
	.rva \name
	.long \name\()_end - \name, \locals
	.short \params
	.byte \prologue, \saved | \uses_bp << 4 | \kind << 6
	.text
	.endm

	.text
bare:	ret $4
bare_end:
	fpo bare, 0, 1, 0, 0, 0, 0

all_saved:
	sub $8, %esp
	push %ebx
	push %ebp
	push %esi
	push %edi
	push %eax
	call bare
	int3
all_saved_end:
	fpo all_saved, 2, 3, 7, 4, 1, 0

standard:
	push %ebp
	mov %esp, %ebp
	call all_saved
standard_end:
	fpo standard, 0, 0, 3, 0, 1, 3

trap:	iret
trap_end:
	fpo trap, 0, 0, 0, 0, 0, 1

# The record tells of the finished frame only.
switch:
	push %ebp
	mov %esp, %ebp
	push %esi
	call bare
	jmp *3f(,%eax,4)
1:	pop %esi
	pop %ebp
	ret
2:	mov -4(%ebp), %esi
	leave
	jmp bare
3:	.long 1b, 2b
switch_end:
	fpo switch, 0, 0, 4, 1, 1, 3
