#!/bin/bash
# usage: tests/docker/run.sh [PYTEST ARGUMENT]...
# Tests the container backend with Debian's Docker. It needs root or sudo. See docs/testing.md.
set -euo pipefail
cd "$(dirname "$0")/../.."

tests/build.sh
tests/docker/fetch.sh
as_root=()
if ((EUID != 0)); then as_root=(sudo); fi
"${as_root[@]}" env -C tests/e2e CI=true "SPAWND_TEST_TIME_SCALE=${SPAWND_TEST_TIME_SCALE-1}" \
  /usr/bin/python3 -B -m pytest -q real_docker.py "$@"
