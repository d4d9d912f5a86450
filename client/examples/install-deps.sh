#!/bin/bash
# Installs what the examples need and Debian lacks, into directories that git ignores.
set -euo pipefail
cd "$(dirname "$0")/../.."

node=client/examples/node
if ! cmp -s $node/package-lock.json $node/node_modules/.installed; then
  npm ci --prefix $node --ignore-scripts --no-audit --no-fund
  cp $node/package-lock.json $node/node_modules/.installed
fi

# A link, because the tests run under sudo, which has a PATH of its own.
grpcurl=.cache/grpcurl/bin/grpcurl
if [[ -x $grpcurl ]]; then
  exit 0
elif found=$(command -v grpcurl); then
  mkdir -p ${grpcurl%/*}
  ln -sf "$found" $grpcurl
elif command -v micromamba >/dev/null; then
  rm -rf .cache/grpcurl
  micromamba create -y -q -p "$PWD/.cache/grpcurl" -c conda-forge grpcurl
else
  echo "$0: the grpcurl example cannot be tested. Put grpcurl or micromamba on PATH." >&2
fi
