#!/bin/sh
# Rebuilds a program, its core file, and the frames that eu-stack finds in that,
# with Debian 12's gcc 12 and elfutils 0.188. kernel.core_pattern must be "core".
set -eu
cd "$(dirname "$0")"
here=$PWD
gcc -O1 -g -fdebug-prefix-map="$here"=/src -fno-stack-protector -nostdlib -static-pie -Wl,--build-id,-z,noseparate-code tiny.c -o tiny

mkdir /tmp/unwindd-tiny
trap 'rm -r /tmp/unwindd-tiny' EXIT
cp tiny /tmp/unwindd-tiny
cd /tmp/unwindd-tiny
(ulimit -c unlimited && exec env -i ./tiny) || true
DEBUGINFOD_URLS='' eu-stack --core core -e tiny >"$here/tiny.stack"
gzip -9n <core >"$here/tiny.core.gz"
