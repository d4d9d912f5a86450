#!/bin/bash
# Installs the development packages and runs `npm pack`, each only if its inputs have changed.
set -euo pipefail
cd "$(dirname "$0")"

if ! cmp -s package-lock.json node_modules/.installed; then
  npm ci --ignore-scripts --no-audit --no-fund
  cp package-lock.json node_modules/.installed
fi

inputs=$(sha256sum ./*.json README.md generate.mjs src/*.ts ../../proto/spawnd/v1/broker.proto)
tarballs=(spawnd-*.tgz)
if [[ ! -f ${tarballs[0]} || $inputs != "$(cat dist/.packed 2>/dev/null)" ]]; then
  rm -f "${tarballs[@]}"
  npm pack --loglevel=warn
  echo "$inputs" >dist/.packed
fi
