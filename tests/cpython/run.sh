#!/bin/bash
# usage: tests/cpython/run.sh [MODULE]...
# Runs CPython's tests of the operating system outside a sandbox and inside one, and fails if any
# passes only outside. It needs root, and an earlier tests/build.sh.
set -euo pipefail
cd "$(dirname "$0")/../.."

if ((EUID != 0)) || [[ ! -x build/bin/spawnd ]]; then
  echo "$0: run tests/build.sh first, and then this as root." >&2
  exit 2
fi
deploy/install-deps.sh --cpython
PYTHONPATH=tests/e2e exec /usr/bin/python3 -B tests/cpython/compare.py "$@"
