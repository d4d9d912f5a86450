#!/bin/bash
# usage: tests/sanitize.sh address|thread [PYTEST ARGUMENT]...
# Runs the tests on programs built with sanitizers; "address" includes undefined behaviour. It needs
# root, and the build that tests/run.sh makes. See docs/testing.md.
set -euo pipefail
cd "$(dirname "$0")/.."

# These run where there may be no C library, so they cannot have a sanitizer's.
plain=(spawnd-init spawnd-connect spawnd-probe)
# These build or install programs of their own, or measure memory.
left_out=(--ignore={test_bench,test_mutations,test_package,test_sidecar,test_stated_limits}.py)
case ${1-} in
  address) sanitizers=address,undefined ;;
  thread)
    sanitizers=thread
    # Each must have one thread to confine itself, and the sanitizer would add another.
    plain+=(spawnd-launcher spawnd-gate spawnd-proxy)
    ;;
  *)
    echo "usage: $0 address|thread [PYTEST ARGUMENT]..." >&2
    exit 2
    ;;
esac
build=build-$1
shift
if ((EUID != 0)) || [[ ! -x build/bin/spawnd-init ]]; then
  echo "$0: run tests/run.sh first, and then this as root." >&2
  exit 2
fi

scratch=$(mktemp -d /var/tmp/spawnd-sanitize-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
mkdir -m 1777 "$scratch/reports"
cc -c -fPIE -DREPORTS="\"$scratch/reports\"" tests/sanitizer_options.c -o "$scratch/options.o"

cmake -B "$build" -G Ninja --log-level=WARNING -DSPAWND_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=Sanitize \
  -DCMAKE_CXX_FLAGS_SANITIZE="-O1 -g1 -DNDEBUG -fsanitize=$sanitizers -fno-sanitize-recover=all" \
  -DCMAKE_EXE_LINKER_FLAGS_SANITIZE="$scratch/options.o -static-libasan -static-libubsan -static-libtsan"
cmake --build "$build" -j "$(nproc)"
cp -r "$build"/{bin,test-bin} "$scratch"
cp "${plain[@]/#/build/bin/}" "$scratch/bin"
chmod -R a+rX "$scratch"/{bin,test-bin}

status=0
# With addresses as random as newer kernels make them, GCC 12's sanitizers crash at start.
for program in "$scratch"/test-bin/*_test; do
  echo "== ${program##*/}"
  setarch -R setpriv --reuid 61001 --regid 61001 --clear-groups env -C "$scratch" "$program" \
    --gtest_brief=1 || status=1
done
echo "== end-to-end tests"
setarch -R env -C tests/e2e SPAWND_TEST_TIME_SCALE="${SPAWND_TEST_TIME_SCALE-3}" \
  /usr/bin/python3 -B -m pytest -q -n "$(nproc)" --programs="$scratch/bin" \
  --test-programs="$scratch/test-bin" "${left_out[@]}" "$@" || status=1

shopt -s nullglob
reports=("$scratch"/reports/*)
if ((${#reports[@]} > 0)); then
  cat "${reports[@]}" >&2
  status=1
fi
echo "Processes with a sanitizer's report: ${#reports[@]}"
exit "$status"
