#!/bin/sh
# Rebuilds the ELF fixtures, with Debian 12's gcc 12, cross compilers, clang 19 and lld 19.
# `go test ./decoder -update` then rewrites the .rows files, which
# `make conformance` checks against readelf.
set -eu
cd "$(dirname "$0")"
tmp=$(mktemp -d)
trap 'rm -r "$tmp"' EXIT
small="-nostdlib -Wl,-z,max-page-size=4096 -Wl,-z,noseparate-code -Wl,-z,norelro -ffile-prefix-map=$PWD=."

push="gcc -shared -nostdlib -Wl,--section-start=.text=0x10000 push.S"
id=-Wl,--build-id=0x00112233445566778899aabbccddeeff00112233
$push $id -o push.so
$push $id -DLOCALS=32 -o push-other.so
$push -Wl,--build-id=none -o push-noid.so

gcc -O2 -g $small -c mixed-main.c -o "$tmp/main.o"
gcc -O2 -g $small -fno-asynchronous-unwind-tables -fno-unwind-tables -c mixed-debug.c -o "$tmp/debug.o"
gcc -static $small -Wl,--build-id -Wl,--eh-frame-hdr "$tmp/main.o" "$tmp/debug.o" -o mixed
strip mixed -o mixed.stripped
objcopy --only-keep-debug mixed mixed.debug
for kind in zlib zlib-gnu zstd; do
	x86_64-linux-gnu-objcopy --compress-debug-sections=$kind mixed mixed.$kind
done

shapes="-O2 -fPIC -shared -fno-stack-protector -Wl,--build-id $small shapes.c"
tables="-fasynchronous-unwind-tables $shapes"
gcc $tables -Wl,-z,lazy -o shapes-x86_64
gcc $tables -fcf-protection -Wl,-z,lazy,-z,ibtplt -o shapes-x86_64-ibt
clang-19 -fuse-ld=lld -fasynchronous-unwind-tables -O2 -fPIC -shared -nostdlib -Wl,--build-id=sha1 shapes.c -o shapes-x86_64-lld
clang-19 -g -gdwarf64 -fno-asynchronous-unwind-tables $shapes -o shapes-x86_64-dwarf64
i686-linux-gnu-gcc $tables -o shapes-x86
aarch64-linux-gnu-gcc $tables -mbranch-protection=pac-ret+b-key -o shapes-arm64
aarch64-linux-gnu-gcc $tables -mbig-endian -o shapes-arm64-be
arm-linux-gnueabihf-gcc -g $shapes -o shapes-arm
riscv64-linux-gnu-gcc $tables -o shapes-riscv64
powerpc64le-linux-gnu-gcc $tables -o shapes-ppc64le
s390x-linux-gnu-gcc $tables -o shapes-s390x
chmod -x push*.so mixed mixed.* shapes-*
