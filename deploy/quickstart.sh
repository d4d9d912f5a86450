#!/bin/bash
# usage: deploy/quickstart.sh [-- COMMAND [ARG]...]
# Installs what is missing and builds spawnd. Then it shows two profiles keeping their tokens apart,
# or runs COMMAND in the current directory under the built-in profile, which spawnctl offers only
# until there is a policy or a broker.
set -euo pipefail

if (($# > 0)) && [[ $1 != -- || $# == 1 ]]; then
  echo "usage: $0 [-- COMMAND [ARG]...]" >&2
  exit 2
fi

checkout=$(cd "$(dirname "$0")/.." && pwd)
spawnctl=$checkout/build/bin/spawnctl
{
  "$checkout/deploy/install-deps.sh"
  cmake -S "$checkout" -B "$checkout/build" -G Ninja
  cmake --build "$checkout/build" -j "$(nproc)"
} </dev/null >&2

if (($# > 0)); then
  exec "$spawnctl" run "$@"
fi

demo=$(mktemp -d)
trap 'rm -rf "$demo"' EXIT
umask 077

echo 'version = 1' >"$demo/policy.toml"
for profile in work personal; do
  echo "SERVICE_TOKEN=$profile-token" >"$demo/$profile.env"
  cat >>"$demo/policy.toml" <<EOF

[profiles.$profile.env]
files = ["$profile.env"]
allow = ["SERVICE_TOKEN"]
EOF
done
export SERVICE_TOKEN=shell-token

echo "This shell has SERVICE_TOKEN=$SERVICE_TOKEN, and the policy is:"
echo
sed 's/^./    &/' "$demo/policy.toml"
echo
echo "Each worker looks for tokens in every process it can see, and in both env files:"
echo

# shellcheck disable=SC2016 # The worker expands these.
search='cat /proc/[0-9]*/environ "$@" 2>/dev/null | tr "\0" "\n" | grep ^SERVICE_TOKEN= | sort -u'
for profile in work personal; do
  seen=$("$spawnctl" --policy "$demo/policy.toml" --state-dir "$demo/state" \
    run -n -p "$profile" -- sh -c "$search" - "$demo"/*.env)
  printf '    %-8s sees %s\n' "$profile" "$seen"
  if [[ $seen != "SERVICE_TOKEN=$profile-token" ]]; then
    echo "$0: profile $profile should have seen its own token and no other" >&2
    exit 1
  fi
done

echo
echo "Each saw only its own. To run a command of yours in a sandbox: $0 -- COMMAND"
