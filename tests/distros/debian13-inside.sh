#!/bin/bash
# What an ordinary user with sudo runs in the root that tests/distros/debian13.sh makes.
set -euo pipefail
cd "$(dirname "$0")/../.."
export LANG=C.UTF-8

echo "== the quick start, on Debian $(</etc/debian_version)"
deploy/quickstart.sh

echo "== what the tests need"
sudo DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-remove \
  bubblewrap iproute2 libgmock-dev libgtest-dev openssh-client openssh-server procps strace \
  python3-grpcio python3-protobuf python3-pytest python3-pytest-timeout python3-pytest-xdist \
  >/dev/null
cmake -B build -DSPAWND_BUILD_TESTS=ON
cmake --build build -j "$(nproc)" --target client_driver python_stubs spawn_bench

# CI=true makes a skip a failure.
pytest=(env -C tests/e2e CI=true SPAWND_TEST_TIME_SCALE="$SPAWND_TEST_TIME_SCALE"
  python3 -B -m pytest -q -n "$(nproc)" "$@"
  test_{empty_start,own_secrets,known_caller,one_answer,no_stale_state}.py
  test_{agent_by_choice,fail_closed,quiet_secrets,nothing_left}.py)
status=0
echo "== the guarantees, as $(id -un)"
"${pytest[@]}" -m "not isolated" || status=1
echo "== the guarantees' tests that need root or several users"
sudo "${pytest[@]}" -m isolated || status=1
if ((status == 0)); then echo "== everything passed on Debian 13"; fi
exit "$status"
