#!/bin/sh
# Rebuilds the symbol files from the binaries in ../elf. Needs dump_syms, which
# the npm package minidump 0.26.0 has in bin/linux-x64.
set -eu
cd "$(dirname "$0")"
for name in push.so mixed shapes-x86 shapes-x86_64 shapes-arm shapes-arm64 shapes-riscv64; do
	dump_syms "../elf/$name" | grep -E '^(MODULE|INFO|FUNC|PUBLIC|STACK) ' >"$name.sym"
done
