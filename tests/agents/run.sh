#!/bin/bash
# usage: tests/agents/run.sh [PYTEST ARGUMENT]...
# Tests the coding agents that .ci/run has no room for. It needs root or sudo.
set -euo pipefail
cd "$(dirname "$0")/../.."

tests/build.sh
tests/agents/install.sh more-agents
as_root=()
if ((EUID != 0)); then as_root=(sudo); fi
"${as_root[@]}" env -C tests/e2e CI=true "SPAWND_TEST_TIME_SCALE=${SPAWND_TEST_TIME_SCALE-1}" \
  /usr/bin/python3 -B -m pytest -q more_agents.py "$@"
