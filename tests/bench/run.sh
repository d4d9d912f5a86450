#!/bin/bash
# usage: tests/bench/run.sh [--as-root] [--rounds N] [--only TABLE]... [--chart FILE] [--against DIR]
# Installs what is missing, builds, and prints the tables of docs/performance.md.
set -euo pipefail
cd "$(dirname "$0")/../.."

{
  deploy/install-deps.sh --tests
  client/typescript/pack.sh
  cmake -B build -G Ninja -DSPAWND_BUILD_TESTS=ON
  cmake --build build -j "$(nproc)"
} >&2

as_root=()
if [[ $EUID != 0 && " $* " == *" --as-root "* ]]; then as_root=(sudo); fi
exec "${as_root[@]}" /usr/bin/python3 -B tests/bench/main.py "$@"
