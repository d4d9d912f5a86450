#!/bin/bash
# usage: tests/vm/run.sh [--full | PYTEST ARGUMENT...]
# Installs the package in an emulated Debian 12, and tests it there. --full runs all of the
# guarantees' tests, in place of one for each. See docs/testing.md.
set -euo pipefail
cd "$(dirname "$0")/../.."

minutes=${SPAWND_VM_MINUTES-40}

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

[[ $(uname -m) == x86_64 ]] || fail "the virtual machine is an x86-64 one, and so must this be"
deploy/install-deps.sh --vm --tests
cmake -B build -G Ninja -DSPAWND_BUILD_TESTS=ON
cmake --build build -j "$(nproc)" --target client_driver spawn_bench python_stubs
package=$(deploy/build-deb.sh)

image=$(tests/vm/image.sh) || fail "cannot make the image"
work=$(mktemp -d -p .cache/vm run-XXXXXX)
trap 'rm -rf "$work"' EXIT

tests/vm/runtimes.sh "$work/runtimes" || fail "cannot copy Java and Node. Run tests/build.sh first."
cp "$package" "$work/spawnd.deb"
for argument in "$@"; do printf '%s\0' "$argument"; done >"$work/arguments"
tar -cf "$work/files.tar" --owner=0 --group=0 --mode=a+rX,go-w tests/e2e tests/vm \
  build/test-bin/{client_driver,spawn_bench,python} -C "$work" spawnd.deb arguments runtimes

echo "== booting"
console=build/vm-console.log
# The first serial port is the console, and the second has the results. With -snapshot, what the
# machine writes goes to a temporary file.
TMPDIR=$work timeout --foreground --kill-after=10 "${minutes}m" qemu-system-x86_64 \
  -nodefaults -no-reboot -display none -nic none -accel tcg,thread=multi -smp 2 -m 2G \
  -kernel "$image/kernel" -append "root=/dev/nvme0n1 rw console=ttyS0 panic=-1 mitigations=off" \
  -snapshot -device nvme,serial=disks \
  -drive "if=none,id=root,format=raw,file=$image/disk" -device nvme-ns,drive=root \
  -drive "if=none,id=files,format=raw,file=$work/files.tar" -device nvme-ns,drive=files \
  -serial "file:$console" -serial stdio </dev/null | tee "$work/results" ||
  fail "qemu failed, or ran for over $minutes minutes. See $console."

grep -qx "== everything passed in the virtual machine" "$work/results" ||
  fail "the tests in the virtual machine. Its console is in $console."
