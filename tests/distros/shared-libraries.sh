#!/bin/bash
# usage: tests/distros/shared-libraries.sh [PYTEST ARGUMENT]...
# Runs the quick start and some end-to-end tests on a build against current, shared libraries:
# conda-forge's gRPC, Protocol Buffers, Abseil, OpenSSL and Boost. See docs/testing.md.
set -euo pipefail
cd "$(dirname "$0")/../.."

fail() {
  echo "$0: $*" >&2
  exit 1
}

command -v micromamba >/dev/null || fail "it needs micromamba on PATH."
deploy/install-deps.sh --tests

# Not in the checkout, where the tests' users may be unable to read the libraries.
scratch=$(mktemp -d /var/tmp/spawnd-shared-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
umask 022
chmod 755 "$scratch"
libraries=$scratch/libraries
micromamba create -y -q -p "$libraries" -c conda-forge \
  libabseil libboost-headers libgrpc libprotobuf
micromamba list -p "$libraries" | grep -E ' (libabseil|libboost-headers|libgrpc|libprotobuf) '
mkdir "$scratch/checkout"
git ls-files -z | tar -c --null -T - | tar -x -C "$scratch/checkout"
cd "$scratch/checkout"

echo "== the quick start"
# The libraries need the C++ library that came with them. Unoptimized, the build takes half as long.
cmake -B build -G Ninja --log-level=NOTICE -DSPAWND_SHARED_LIBRARIES=ON \
  -DCMAKE_PREFIX_PATH="$libraries" -DCMAKE_EXE_LINKER_FLAGS="-L$libraries/lib" \
  -DCMAKE_BUILD_TYPE=Plain -DCMAKE_CXX_FLAGS_PLAIN="-O0 -DNDEBUG"
deploy/quickstart.sh
for library in absl_base grpc protobuf; do
  [[ $(ldd build/bin/spawnctl) == *"$libraries/lib/lib$library.so"* ]] ||
    fail "spawnctl does not load conda-forge's $library."
done
for program in spawnd-connect spawnd-probe; do
  [[ $(file "build/bin/$program") == *"static-pie linked"* ]] || fail "$program is not static."
done

echo "== a program of someone else's, with the installed client"
cmake --install build --prefix "$scratch/prefix" >/dev/null
cmake -S tests/e2e/subjects/consumer -B "$scratch/consumer" -G Ninja --log-level=WARNING \
  -DCMAKE_PREFIX_PATH="$scratch/prefix;$libraries" -DCMAKE_EXE_LINKER_FLAGS="-L$libraries/lib"
cmake --build "$scratch/consumer" --target consumer
"$scratch/prefix/bin/spawnctl" --version

echo "== end-to-end tests"
cmake -B build --log-level=WARNING -DSPAWND_BUILD_TESTS=ON
cmake --build build -j "$(nproc)" --target client_driver spawn_bench
# The distribution's Python cannot load the stubs that a newer protoc writes.
mkdir -p build/test-bin/python
/usr/bin/protoc -I proto --python_out=build/test-bin/python proto/spawnd/v1/*.proto
as_root=()
((EUID == 0)) || as_root=(sudo)
# Those that need the container backend, or spawnctl in a sandbox, which cannot see these libraries.
left_out="container or nested"
"${as_root[@]}" env -C tests/e2e CI=true SPAWND_TEST_TIME_SCALE="${SPAWND_TEST_TIME_SCALE-2}" \
  /usr/bin/python3 -B -m pytest -q -n "$(nproc)" -k "not ($left_out)" "$@" \
  test_{empty_start,own_secrets,fail_closed,nothing_left,proxy_http}.py
echo "== everything passed with shared libraries"
