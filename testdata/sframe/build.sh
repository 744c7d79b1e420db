#!/bin/sh
# Rebuilds the SFrame fixtures, with Debian 12's gcc 12, cross compilers, binutils 2.40 and lld 19.
# Each variable names a folder with the `as` and `ld` of a later binutils:
#
#   X86_64_244 X86_64_245 X86_64_246   conda-forge's binutils_impl_linux-64 2.44, 2.45.1 and 2.46.1,
#   ARM64_245                          and binutils_impl_linux-aarch64 2.45.1: PREFIX/TRIPLE/bin
#   ARM64_247 S390X_247                Debian's binutils-{aarch64,s390x}-linux-gnu 2.47.50
#
# `go test ./internal/format/sframe -update` then rewrites the .rows files, which
# `make conformance-full` checks against readelf.
set -eu
cd "$(dirname "$0")"
tmp=$(mktemp -d)
trap 'rm -r "$tmp"' EXIT

flags="-O2 -fPIC -shared -nostdlib -s -fno-stack-protector -fasynchronous-unwind-tables -fno-use-linker-plugin
	-Wa,--gsframe -Wl,--build-id=sha1,-z,max-page-size=4096,-z,noseparate-code,-z,norelro,-z,lazy
	../elf/shapes.c extra.c"
x86_64="x86_64-linux-gnu-gcc $flags"
arm64="aarch64-linux-gnu-gcc $flags -mbranch-protection=pac-ret+b-key"
arm64_be="aarch64-linux-gnu-gcc $flags -mbig-endian"
ibt="-fcf-protection -Wl,-z,ibtplt"
ln -s "$(command -v ld.lld-19)" "$tmp/ld.lld"
lld="-B$tmp/ -fuse-ld=lld"

$x86_64 -o v1-x86_64
$x86_64 $ibt -o v1-x86_64-ibt
$x86_64 $lld -o v1-x86_64-lld
$arm64 -o v1-arm64
$arm64_be -o v1-arm64-be

$x86_64 -B"$X86_64_244/" -o v2-x86_64-absolute
$x86_64 -B"$X86_64_244/" $lld -o v2-x86_64-lld
$x86_64 -B"$X86_64_245/" -o v2-x86_64
$arm64 -B"$ARM64_245/" -o v2-arm64
$arm64_be -B"$ARM64_245/" -o v2-arm64-be

$x86_64 special.S -B"$X86_64_246/" -o v3-x86_64
$x86_64 -B"$X86_64_246/" $ibt -o v3-x86_64-ibt
$x86_64 special.S -B"$X86_64_246/" $lld -o v3-x86_64-lld
$arm64 special.S -B"$ARM64_247/" -o v3-arm64
$arm64_be special.S -B"$ARM64_247/" -o v3-arm64-be
s390x-linux-gnu-gcc $flags special.S -B"$S390X_247/" -o v3-s390x

llvm-objcopy-19 --strip-sections v3-x86_64 v3-x86_64-no-sections
python3 gap.py v2-x86_64 v2-x86_64-gap
chmod -x v[123]-*
