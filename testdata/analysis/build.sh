#!/bin/sh
# Rebuilds the fixtures of instruction analysis, with Debian 12's gcc 12 and binutils 2.40.
# NAME has symbols and .eh_frame, and NAME.bare has neither.
set -eu
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
small="-nostdlib -Wl,-z,max-page-size=16,-z,common-page-size=16,-z,noseparate-code,-z,norelro,-z,noexecstack,-z,lazy"
echo 'void external(void) {} void abort(void) { for (;;); } void _Unwind_Resume(void) {}' >"$work/imports.c"

build() { # NAME TARGET SOURCE
	"$2-gcc" -nostdlib -shared -Wl,-soname,imports.so "$work/imports.c" -o "$work/imports.so"
	"$2-gcc" $small -pie "$3" "$work/imports.so" -o "$1"
	"$2-strip" -R .eh_frame -R .eh_frame_hdr "$1" -o "$1.bare"
}
build x86_64 x86_64-linux-gnu x86.S
build x86 i686-linux-gnu x86.S
build arm64 aarch64-linux-gnu risc.S
build riscv64 riscv64-linux-gnu risc.S
build habits-x86_64 x86_64-linux-gnu habits.S
build habits-arm64 aarch64-linux-gnu habits.S
build neighbours x86_64-linux-gnu neighbours.S
build cold x86_64-linux-gnu cold.S
gcc $small -shared -s -DEMPTY_COLD_PART neighbours.S -o empty-cold.so
gcc $small -shared bridges.S -o bridges.so
aarch64-linux-gnu-gcc $small -shared resolver.S -o resolver-arm64.so
riscv64-linux-gnu-gcc $small -shared resolver.S -o resolver-riscv64.so
riscv64-linux-gnu-gcc $small -shared epilogue.S -o epilogue.so
for target in x86_64-linux-gnu i686-linux-gnu aarch64-linux-gnu arm-linux-gnueabihf; do
	$target-gcc $small -shared repairs.S -o "repairs-${target%%-*}.so"
	$target-gcc $small -shared -DRIGHT repairs.S -o "repairs-${target%%-*}.right.so"
done
for target in powerpc64le s390x; do
	$target-linux-gnu-gcc $small -shared -Wl,-Ttext=0x400 mistimed.S -o "mistimed-$target.so"
done
gcc $small -shared -Wl,-Ttext=0x400 restorer.S -o restorer.so
gcc $small -shared buffer.S -o buffer.so
aarch64-linux-gnu-gcc $small -static root.S -o root

gcc $small -shared -Wl,--build-id=0xfa017500fa017500,-Ttext=0x400 faults.S -o faults.so
strip faults.so -o faults.stripped.so
objcopy --only-keep-debug faults.so faults.debug
