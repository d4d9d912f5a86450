#!/bin/bash
# Installs what the tests need, and builds the programs and the tests with warnings as errors.
set -euo pipefail
cd "$(dirname "$0")/.."

download() {
  client/examples/install-deps.sh
  client/typescript/pack.sh
  tests/agents/install.sh agents
  if [[ ! -x .cache/toolchains/bin/mise ]] && command -v micromamba >/dev/null; then
    rm -rf .cache/toolchains
    micromamba create -y -q -p "$PWD/.cache/toolchains" -c conda-forge go-nocgo mise pnpm uv
  fi
  # Debian's Node is too old to use a proxy by itself.
  if [[ ! -x .cache/node/bin/node ]] && command -v micromamba >/dev/null; then
    rm -rf .cache/node
    micromamba create -y -q -p "$PWD/.cache/node" -c conda-forge 'nodejs>=24'
  fi
}

deploy/install-deps.sh --tests
download &
downloads=$!
status=0
client/examples/go/build.sh || status=1
cmake -B build -G Ninja -DSPAWND_BUILD_TESTS=ON -DSPAWND_WERROR=ON &&
  cmake --build build -j "$(nproc)" || status=1
wait "$downloads" || status=1
exit "$status"
