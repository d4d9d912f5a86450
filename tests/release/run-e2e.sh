#!/bin/bash
# usage: tests/release/run-e2e.sh [PYTEST ARGUMENT]...
# Runs the end-to-end tests of the last release against this checkout's programs, but for those in
# left-out.txt. It needs root, git's history, and the build that tests/run.sh makes.
set -euo pipefail
cd "$(dirname "$0")/../.."

release=fa2cab1

if ((EUID != 0)) || [[ ! -x build/test-bin/client_driver ]]; then
  echo "$0: run tests/run.sh first, and then this as root." >&2
  exit 2
fi

old=$(mktemp -d /var/tmp/spawnd-release-XXXXXX)
trap 'rm -rf "$old"' EXIT
chmod 755 "$old"
git -c safe.directory="$PWD" -c tar.umask=022 archive "$release:tests/e2e" | tar -x -C "$old"

# That harness copies the programs by name, and there are more helpers now.
programs=$(find build/bin -type f -name 'spawn*' -printf '"%f", ')
echo "PROGRAMS = ($programs)" >>"$old/harness/host.py"
# Its tests count the broker's processes, which now include each caller's spawnd-rpc.
cp tests/e2e/harness/processes.py "$old/harness/"
# And they compare workers, whose pids now differ.
cp tests/e2e/harness/faults.py "$old/harness/"

# Most of its tests run several profiles in one project, so its "plain" takes the upgrade step.
sed -i '/^\[profiles.plain\]$/a workspace.shared_with = ["*"]' "$old/harness/broker.py"
sed -i "s/\[profiles.plain\]/&\\\\nworkspace.shared_with = ['*']/" "$old/harness/deployments.py"

mapfile -t left_out < <(sed -E '/^(#|$)/d; s/^/--deselect=/' tests/release/left-out.txt)

# The old tests take the place of today's in a private mount namespace, so they find today's
# programs, packaging, examples and docs.
# shellcheck disable=SC2016 # The inner shell expands these.
unshare --mount sh -ec 'mount --bind "$0" tests/e2e; cd tests/e2e; exec "$@"' "$old" \
  /usr/bin/python3 -B -m pytest -q -n "$(nproc)" "${left_out[@]}" "$@"
