# Every x64 unwind code and form of epilog.
	.intel_syntax noprefix
	.text

	.macro function name
	.p2align 4, 0xcc
	.globl \name
	.seh_proc \name
\name:
	.endm
	.macro pushes reg
	push \reg
	.seh_pushreg \reg
	.endm
	.macro allocates size
	sub rsp, \size
	.seh_stackalloc \size
	.endm

	.globl leaf
leaf:
	lea eax, [rcx + 1]
	ret

function small
	mov [rsp + 8], rbx		# in the caller's home area
	pushes rdi
	pushes r12
	allocates 40
	.seh_savereg rbx, 64
	.seh_endprologue
1:	call [rax + 0x5f]		# its last byte is a pop's
	call [rax - 0x3d]		# and this one's a return's
	test eax, eax
	jz 2f
	jmp 1b
2:	js 3f
	jmp rax				# a switch
3:	mov rbx, [rsp + 64]
	add rsp, 40
	pop r12
	pop rdi
	ret
	.seh_endproc

function large
	allocates 0x1018
	movaps [rsp + 0x20], xmm6
	.seh_savexmm xmm6, 0x20
	.seh_endprologue
	call small
	movaps xmm6, [rsp + 0x20]
	add rsp, 0x1018
	rep ret
	.seh_endproc

function huge
	allocates 0x100028
	mov [rsp + 0x80000], rsi
	.seh_savereg rsi, 0x80000
	movaps [rsp + 0x100000], xmm15
	.seh_savexmm xmm15, 0x100000
	.seh_endprologue
	call small
	mov rsi, [rsp + 0x80000]
	movaps xmm15, [rsp + 0x100000]
	add rsp, 0x100028
	ret
	.seh_endproc

function framed
	pushes rbp
	allocates 64
	lea rbp, [rsp + 32]
	.seh_setframe rbp, 32
	mov [rbp + 16], r15
	.seh_savereg r15, 48
	.seh_endprologue
	sub rsp, rcx
	call small
	mov r15, [rbp + 16]
	lea rsp, [rbp + 32]
	pop rbp
	ret
	.seh_endproc

function framed_by_r12
	pushes r12
	allocates 0x200
	lea r12, [rsp + 0x80]
	.seh_setframe r12, 0x80
	.seh_endprologue
	call small
	lea rsp, [r12 + 0x180]
	pop r12
	ret
	.seh_endproc

function tail_calls
	pushes rsi
	push rax
	.seh_stackalloc 8
	.seh_endprologue
	jz 1f
	js 2f
	jp 3f
	jo 4f
	pop rcx
	pop rsi
	jmp small
1:	add rsp, 8
	pop rsi
	rex64 jmp rax
2:	add rsp, 8
	pop rsi
	jmp [rip + slot]
3:	add rsp, 8
	pop rsi
	jmp tail_calls
4:	add rsp, 8
	pop rsi
	vzeroupper
	ret
	.seh_endproc

function hot
	pushes rbx
	.seh_endprologue
	jmp cold			# as GCC splits a function: not a tail call
back:	pop rbx
	ret
	.seh_endproc

function cold
	.seh_pushreg rbx
	.seh_endprologue
	inc ebx
	jmp back
	.seh_endproc

function nested
	pushes rbx
	allocates 48
	.seh_endprologue
	call small
	.seh_startchained
	mov [rsp + 32], rsi
	.seh_savereg rsi, 32
	.seh_endprologue
	call small
	mov rsi, [rsp + 32]
	.seh_endchained
	call small
	add rsp, 48
	pop rbx
	ret
	.seh_endproc

function interrupt
	.seh_pushframe
	pushes rbp
	.seh_endprologue
	call small
	pop rbp
	iretq
	.seh_endproc

function fault
	.seh_pushframe @code
	pushes rax
	.seh_endprologue
	call small
	pop rax
	add rsp, 8
	iretq
	.seh_endproc

# It has no entry, and yet is no leaf.
	.p2align 4, 0xcc
	.globl undeclared
undeclared:
	push rbx
	call small
	pop rbx
	ret

# The assembler has no directives for the rest, which Visual C++ makes.
	.p2align 4, 0xcc
	.globl split
split:
	push rdi
	sub rsp, 32
	jmp second
second:	mov [rsp + 48], rbx
third:	mov [rsp + 56], rsi
	call small
	mov rbx, [rsp + 48]
	mov rsi, [rsp + 56]
fourth:	call small
	add rsp, 32
	pop rdi
fifth:	ret

	.globl version2
version2:
	push rdi
	push rsi
	jz 1f
early:	pop rsi
	pop rdi
	ret
1:	rep movsb
	pop rsi
	pop rdi
	ret
end:

	.section .xdata, "dr"
	.p2align 2
split_info:
	.byte 1, 5, 2, 0,  5, 0x32,  1, 0x70
second_info:
	.byte 0x21, 5, 2, 0,  5, 0x34, 6, 0
	.rva split, second, split_info
third_info:
	.byte 0x21, 5, 2, 0,  5, 0x64, 7, 0
	.rva second, third, second_info
fifth_info:
	.byte 0x21, 0, 0, 0
	.rva split, second, split_info
version2_info:
	.byte 2, 2, 4, 0,  3, 0x16,  end - early, 0x06,  2, 0x60,  1, 0x70
split_entry:
	.rva split, second, split_info

	.section .pdata, "dr"
	.rva split, second, split_info
	.rva second, third, second_info
	.rva third, fourth, third_info
	.rva fourth, fifth, split_entry + 1
	.rva fifth, version2, fifth_info
	.rva version2, end, version2_info

	.data
slot:	.quad leaf
