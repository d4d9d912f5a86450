#!/bin/bash
# Installs what the tests need, and builds the programs and the tests with warnings as errors.
set -euo pipefail
cd "$(dirname "$0")/.."

download() {
  client/examples/install-deps.sh
  if ! cmp -s tests/agents/package-lock.json .cache/agents/installed; then
    install -D -m 644 -t .cache/agents tests/agents/{.npmrc,package*.json}
    env -C .cache/agents npm ci --ignore-scripts --no-audit --no-fund
    chmod -R a+rX .cache/agents
    cp tests/agents/package-lock.json .cache/agents/installed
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
cmake -B build -G Ninja -DSPAWND_BUILD_TESTS=ON -DSPAWND_WERROR=ON &&
  cmake --build build -j "$(nproc)" || status=1
wait "$downloads" || status=1
exit "$status"
