#!/bin/bash
# usage: deploy/build-deb.sh
# Installs what is missing, builds spawnd, and makes build/spawnd_VERSION_ARCH.deb. That file's path
# is all that goes to standard output.
set -euo pipefail

if (($# > 0)); then
  echo "usage: $0" >&2
  exit 2
fi

checkout=$(cd "$(dirname "$0")/.." && pwd)
build=$checkout/build
umask 022
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
{
  "$checkout/deploy/install-deps.sh" --package
  [[ -f $build/CPackConfig.cmake ]] || cmake -S "$checkout" -B "$build" -G Ninja
  cmake --build "$build" -j "$(nproc)" --target installable
  cpack --config "$build/CPackConfig.cmake" -B "$staging"
} </dev/null >&2

package=$(basename "$staging"/spawnd_*.deb)
rm -f "$build"/spawnd_*.deb
mv "$staging/$package" "$build/"
echo "$build/$package"
