#!/bin/bash
# Prints the directory of the virtual machine's image, which it makes if there is none yet.
set -euo pipefail
cd "$(dirname "$0")/../.."

mkdir -p .cache/vm
exec 9<.cache/vm
flock 9

# The list of packages is in that script.
image=.cache/vm/image-$(sha256sum <tests/vm/make-image.sh | cut -c-12)
if [[ ! -d $image ]]; then
  echo "== making the virtual machine's image" >&2
  work=$(mktemp -d -p "$PWD/.cache/vm" making-XXXXXX)
  trap 'rm -rf "$work"' EXIT
  as_root=()
  if ((EUID != 0)); then as_root=(sudo); fi
  mkdir "$work/image"
  "${as_root[@]}" timeout --foreground --signal=KILL "${SPAWND_VM_MINUTES-40}m" \
    tests/vm/make-image.sh "$work/image" >&2
  rm -rf .cache/vm/image-*
  mv "$work/image" "$image"
fi
echo "$image"
