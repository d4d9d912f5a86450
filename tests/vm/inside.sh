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
mapfile -d '' arguments <arguments
# For each guarantee, a test that depends on the kernel or the installed files.
guarantees=(
  e2e/test_empty_start.py::test_the_callers_descriptors_and_signal_settings_stay_outside
  e2e/test_own_secrets.py::test_a_probe_in_b_finds_its_own_canary_and_never_that_of_a
  e2e/test_known_caller.py::test_a_caller_in_namespaces_like_a_workers_is_not_taken_for_the_owner
  e2e/test_one_answer.py::test_describe_list_the_audit_log_and_the_worker_agree
  e2e/test_no_stale_state.py::test_a_changed_env_file_takes_effect_with_no_reload
  e2e/test_agent_by_choice.py::test_a_forwarded_agent_cannot_be_changed
  e2e/test_fail_closed.py::test_nothing_runs_where_user_namespaces_are_off
  e2e/test_quiet_secrets.py::test_the_broker_is_not_dumpable
  e2e/test_nothing_left.py::test_killing_the_broker_leaves_no_process
  e2e/test_safe_workspace.py::test_the_cover_comes_back_when_the_host_replaces_the_file
  'e2e/test_hidden_files.py::test_the_cover_comes_back_when_the_host_saves_the_file[user-.env-]'
  e2e/test_hidden_files.py::test_the_caller_is_told_if_it_was_opened_in_between
)
if [[ ${arguments[*]} == --full ]]; then
  guarantees=("${guarantees[@]%::*}")
  arguments=()
fi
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
