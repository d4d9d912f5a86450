#!/bin/bash
# What the virtual machine runs, as root, from /opt. It powers off when this ends.
set -euo pipefail
[[ $(uname -n) == spawnd-test ]] || {
  echo "$0 is only for the machine that tests/vm/run.sh boots" >&2
  exit 2
}
exec >/dev/ttyS1 2>&1
stty -F /dev/ttyS1 -opost
cd /opt

echo "== Linux $(uname -r), $(systemctl --version | sed -n 1p)"
dpkg --install spawnd.deb | cat
loginctl enable-linger ana ben

# CI=true makes a skip a failure.
export CI=true SPAWND_TEST_TIME_SCALE=4 HOME=/root LANG=C.UTF-8
pytest=(python3 -m pytest -v --no-header --tb=short --color=no --durations=5)
e2e=(--programs=/usr/bin -n 2)
guarantees=(e2e/test_{empty_start,own_secrets,known_caller,one_answer,no_stale_state}.py
  e2e/test_{agent_by_choice,fail_closed,quiet_secrets,nothing_left}.py)
mapfile -d '' arguments <arguments
cd tests

status=0
if ((${#arguments[@]} > 0)); then
  [[ ${arguments[0]} != e2e* ]] || pytest+=("${e2e[@]}")
  "${pytest[@]}" "${arguments[@]}" || status=1
else
  echo "== the guarantees"
  "${pytest[@]}" "${e2e[@]}" "${guarantees[@]}" || status=1
  echo "== under systemd"
  "${pytest[@]}" vm || status=1
fi
if ((status == 0)); then echo "== everything passed in the virtual machine"; fi
