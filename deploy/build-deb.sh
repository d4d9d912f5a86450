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
# Tests run this side by side.
mkdir -p "$build"
exec 9<"$build"
flock 9
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
{
  "$checkout/deploy/install-deps.sh" --package
  [[ -f $build/CPackConfig.cmake ]] || cmake -S "$checkout" -B "$build" -G Ninja
  cmake --build "$build" -j "$(nproc)" --target installable
  cpack --config "$build/CPackConfig.cmake" -B "$staging"
} </dev/null >&2

package=$(basename "$staging"/spawnd_*.deb)
find "$build" -maxdepth 1 -name 'spawnd_*.deb' ! -name "$package" -delete
# By a rename, so that whoever is reading the last one gets a whole file.
mv "$staging/$package" "$build/.$package"
mv "$build/.$package" "$build/$package"
echo "$build/$package"
