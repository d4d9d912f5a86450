#!/bin/bash
# usage: tests/fuzz/run.sh [--seconds N] [TARGET]...
# Builds the fuzzers and runs each briefly from its seeds, with a fixed random seed. With --seconds,
# each runs for that long and adds to a corpus in build-fuzz/corpus/. See docs/testing.md.
set -euo pipefail
cd "$(dirname "$0")/../.."

targets=(tests/fuzz/*_fuzzer.cc)
targets=("${targets[@]##*/}")
targets=("${targets[@]%_fuzzer.cc}")
# The inputs of a brief run: a few seconds' worth.
usual_runs=5000
declare -A runs=([audit]=3000 [channel]=10000 [dotenv]=10000 [helper_frames]=1500 [policy]=3000
  [ceiling]=2000 [tokens]=2000)
build="build-fuzz"

usage() {
  echo "usage: $0 [--seconds N] [TARGET]...   The targets are: ${targets[*]}" >&2
  exit 2
}

seconds=
if [[ ${1-} == --seconds ]]; then
  [[ ${2-} =~ ^[1-9][0-9]*$ ]] || usage
  seconds=$2
  shift 2
fi
(($# > 0)) || set -- "${targets[@]}"
for target in "$@"; do [[ -f tests/fuzz/${target}_fuzzer.cc ]] || usage; done

# A brief run would spend longer optimizing than it saved.
level=-O0
if [[ $seconds ]]; then level=-O1; fi
sanitizers="-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"

deploy/install-deps.sh --fuzz
cmake -B $build -G Ninja --log-level=WARNING -DSPAWND_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=Fuzz \
  -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS_FUZZ="$level $sanitizers"
cmake --build $build -j "$(nproc)" --target "${@/%/_fuzzer}"

# Fixed addresses make a run repeatable, and clang 14's sanitizers crash at start on kernels that
# randomize them widely. A container may forbid this.
wrapper=()
if setarch -R true 2>/dev/null; then wrapper=(setarch -R); fi

mkdir -p $build/{findings,logs}
status=0
for target in "$@"; do
  if [[ $seconds ]]; then
    corpus=$build/corpus/$target
    options=(-max_total_time="$seconds")
  else
    corpus=$build/brief/$target
    options=(-seed=1 -runs="${runs[$target]-$usual_runs}")
    rm -rf "$corpus"
  fi
  mkdir -p "$corpus"
  dictionary=tests/fuzz/dictionaries/$target
  if [[ -f $dictionary ]]; then options+=(-dict="$dictionary"); fi
  log=$build/logs/$target.log
  if "${wrapper[@]}" "$build/test-bin/${target}_fuzzer" "${options[@]}" -max_len=4096 -timeout=60 \
    -reload=0 -print_funcs=0 -artifact_prefix="$build/findings/$target-" \
    "$corpus" "tests/fuzz/seeds/$target" 2>"$log"; then
    echo "$target: $(grep -w DONE "$log")"
  else
    grep -v '^#[0-9]' "$log" >&2
    echo "FAILED: $target. To repeat it: $build/test-bin/${target}_fuzzer FILE" >&2
    status=1
  fi
done
exit "$status"
