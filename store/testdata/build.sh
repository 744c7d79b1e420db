#!/bin/sh
# Writes a data folder with the unwindd on PATH, as FILE.tar.gz. Add one for each
# release that changes what is stored, and never rebuild an old one.
set -eu
out=$(realpath "${1:?usage: build.sh FILE}.tar.gz")
elf=$(realpath "$(dirname "$0")/../../testdata/elf")
cd "$(mktemp -d)"
unwindd serve --listen 127.0.0.1:0 --data data 2>log &
server=$!
until address=$(grep -o '127\.0\.0\.1:[0-9]*' log); do sleep 0.1; done
put() { curl -fsS -o /dev/null -T "$elf/$1" "http://$address/v1/binaries$2"; }
put mixed.stripped '?name=mixed'
put mixed.debug ''
put push.so '?name=push.so'
put push-noid.so /feedface
kill "$server"
wait "$server"
tar -C data --owner=0 --group=0 --numeric-owner --sort=name -czf "$out" .
rm -r "$PWD"
