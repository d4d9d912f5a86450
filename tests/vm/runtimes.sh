#!/bin/bash
# usage: tests/vm/runtimes.sh DIRECTORY
# Puts a small Java and a current Node there, for the tests in the virtual machine. Debian's Node is
# too old to know cgroup v2.
set -euo pipefail
cd "$(dirname "$0")/../.."
out=$1

jlink --add-modules java.base --no-header-files --no-man-pages --output "$out/java"
prefix=$(realpath .cache/node)
install -D -t "$out/node/bin" "$prefix/bin/node"
ldd "$prefix/bin/node" | awk -v prefix="$prefix/" 'index($3, prefix) == 1 { print $3 }' |
  xargs install -D -t "$out/node/lib"
