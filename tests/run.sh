#!/bin/bash
# usage: tests/run.sh [PYTEST ARGUMENT]...
# Installs what is missing, builds, and runs every test. See docs/testing.md.
set -euo pipefail
cd "$(dirname "$0")/.."

tests/build.sh

failed=()
skipped=()

as_root=()
have_root=true
if ((EUID != 0)); then
  # sudo may ask for a password only if someone is there to type it.
  if sudo -n true 2>/dev/null || { [[ -t 0 ]] && command -v sudo >/dev/null && sudo -v; }; then
    as_root=(sudo env "CI=${CI-}" "SPAWND_TEST_TIME_SCALE=${SPAWND_TEST_TIME_SCALE-1}"
      "SPAWND_SOAK_SPAWNS=${SPAWND_SOAK_SPAWNS-}" "SPAWND_TEST_THOROUGH=${SPAWND_TEST_THOROUGH-0}"
      ${SPAWND_TEST_SEED:+"SPAWND_TEST_SEED=$SPAWND_TEST_SEED"})
  else
    have_root=false
    skipped+=("every test that needs root, because sudo is not available")
  fi
fi

as_user=()
if ((EUID == 0)); then as_user=(setpriv --reuid 61001 --regid 61001 --clear-groups); fi

# Copies, because that user may be unable to read the checkout.
copies=$(mktemp -d)
trap 'rm -rf "$copies"' EXIT
cp -r build/bin build/test-bin "$copies"
chmod -R a+rX "$copies"

# usage: run_unit_tests WHO [WRAPPER]...
run_unit_tests() {
  local who=$1 program name
  shift
  for program in "$copies"/test-bin/*_test; do
    name="${program##*/} as $who"
    echo "== $name"
    "$@" env -C "$copies" "$program" | tee -a "$copies/log" |
      sed -E '/^(\[( RUN| +OK|-+) *\]|$)/d' || failed+=("$name")
  done
}

unit_tests_marked() { sed -nE "s/^\[ +$1 \] ([^ ]+) \(.*/\1/p" "$copies/log" | sort -u; }

run_unit_tests "a non-root user" "${as_user[@]}"
if $have_root; then run_unit_tests root "${as_root[@]}"; fi
# Some unit tests apply to only one of the two users.
while read -r name; do
  skipped+=("$name")
done < <(comm -23 <(unit_tests_marked SKIPPED) <(unit_tests_marked OK))

echo "== end-to-end tests"
# More processes than processors, because many tests wait.
"${as_root[@]}" env -C tests/e2e /usr/bin/python3 -B -m pytest -q -n "$(($(nproc) + 1))" \
  --dist=loadgroup --durations=10 "$@" || failed+=("end-to-end tests")

for name in "${skipped[@]}"; do
  echo "SKIPPED: $name" >&2
  if [[ ${CI-} == true ]]; then failed+=("a skip, with CI=true"); fi
done
for name in "${failed[@]}"; do echo "FAILED: $name" >&2; done
((${#failed[@]} == 0))
