#!/bin/sh
# Rebuilds the stepper's fixtures, with Debian 12's clang 19, lld 19 and binutils.
set -eu
cd "$(dirname "$0")"
link="clang-19 -fuse-ld=lld -nostdlib -Wl,--build-id=sha1 -Wl,--eh-frame-hdr cases.S"
$link -static-pie -o cases-pie
$link -static -o cases-fixed
x86_64-linux-gnu-objcopy --only-keep-debug cases-pie cases.debug
chmod -x cases-pie cases-fixed cases.debug
