#!/bin/bash
# usage: tests/sanitize.sh address|thread [PYTEST ARGUMENT]...
# Runs the tests on programs built with sanitizers; "address" includes undefined behaviour. It needs
# root, and the build that tests/run.sh makes. See docs/testing.md.
set -euo pipefail
cd "$(dirname "$0")/.."

# These run where there may be no C library, so they cannot have a sanitizer's.
plain=(build/bin/spawnd-{init,connect,probe})
# These install programs of their own, or count on their memory, descriptors or system calls.
left_out=(-m "not memory" --ignore=test_{bench,mutations,package,sidecar}.py
  --ignore=test_{exhaustion,setup_failures,stated_limits}.py)
case ${1-} in
  address)
    sanitizers=address,undefined
    units="*"
    # The C++ library comes before the sanitizer's, which needs those two symbols of it.
    linking=(-static-lib{a,ub}san "-Wl,--wrap=__ubsan_handle_dynamic_type_cache_miss_abort"
      "-Wl,-u,__dynamic_cast,-u,_ZTIN10__cxxabiv121__vmi_class_type_infoE")
    ;;
  thread)
    sanitizers=thread
    linking=("-Wl,--wrap=grpc_"{call_start_batch,completion_queue_next}
      "-Wl,--wrap=pthread_mutex_clocklock")
    # Each helper must have one thread to confine itself, and the sanitizer would add another.
    plain=(build/bin/spawnd-*)
    units="-UidZeroTest.*"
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
cc -c -fPIE -ffunction-sections -DREPORTS="\"$scratch/reports\"" \
  tests/sanitizer_options.c -o "$scratch/options.o"

cmake -B "$build" -G Ninja --log-level=WARNING -DSPAWND_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=Sanitize \
  -DCMAKE_CXX_FLAGS_SANITIZE="-O1 -g1 -DNDEBUG -fsanitize=$sanitizers -fno-sanitize-recover=all" \
  -DCMAKE_EXE_LINKER_FLAGS_SANITIZE="$scratch/options.o ${linking[*]}"
# With addresses as random as newer kernels make them, GCC 12's sanitizers crash at start.
setarch -R cmake --build "$build" -j "$(nproc)"
cp -r "$build"/{bin,test-bin} "$scratch"
cp "${plain[@]}" "$scratch/bin"
chmod -R a+rX "$scratch"/{bin,test-bin}

status=0
for program in "$scratch"/test-bin/*_test; do
  echo "== ${program##*/}"
  setarch -R setpriv --reuid 61001 --regid 61001 --clear-groups env -C "$scratch" "$program" \
    --gtest_brief=1 --gtest_filter="$units" || status=1
done
echo "== end-to-end tests"
setarch -R env -C tests/e2e SPAWND_TEST_TIME_SCALE="${SPAWND_TEST_TIME_SCALE-3}" \
  SPAWND_SOAK_SPARE_MIB=4096 \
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
