#!/bin/bash
# usage: tests/distros/debian13.sh [PYTEST ARGUMENT]...
# Makes a fresh Debian 13 root in memory, from the mirror that this machine's apt uses. There it runs
# the quick start on the files that git tracks, and then the guarantees' tests. See docs/testing.md.
set -euo pipefail
cd "$(dirname "$0")/../.."
cache=$PWD/.cache/debian13
root=$cache/root

# In namespaces of its own, no mount, file or process can stay behind.
if (($$ != 1)); then
  deploy/install-deps.sh --distros
  mkdir -p "$root" "$cache/packages"
  git ls-files -z | tar -cf "$cache/checkout.tar" --null -T -
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  exec "${as_root[@]}" unshare --mount-proc --pid --fork --kill-child tests/distros/debian13.sh "$@"
fi

# shellcheck disable=SC2016 # apt-get expands this.
mirrors() { apt-get indextargets --format '$(REPO_URI)' 'Label: Debian'; }
[[ $(mirrors) ]] || apt-get update -qq
mirror=$(mirrors | sed -n 1p)
if [[ -z $mirror ]]; then
  echo "$0: apt has no mirror of Debian among its sources." >&2
  exit 2
fi

echo "== making the root"
umask 022
mount -t tmpfs -o mode=755 root "$root"
debootstrap --variant=minbase --include=sudo --cache-dir="$cache/packages" \
  trixie "$root" "$mirror" >"$root/debootstrap.log" 2>&1 || {
  tail -n 20 "$root/debootstrap.log" "$root/debootstrap/debootstrap.log" >&2
  exit 1
}
cp /etc/hosts "$root/etc"
mkdir "$root/opt/spawnd"
tar -xf "$cache/checkout.tar" -C "$root/opt/spawnd"

mount --bind "$cache/packages" "$root/var/cache/apt/archives"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
# The kernel gives no user namespace to a process in a chroot.
cd "$root"
pivot_root . mnt
hash -r
umount --lazy /mnt

printf '#!/bin/sh\nexit 101\n' | install /dev/stdin /usr/sbin/policy-rc.d  # Starts no service.
useradd --create-home tester
echo 'tester ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/tester
chown -R tester: /opt/spawnd
setpriv --reuid tester --regid tester --init-groups --reset-env \
  env SPAWND_TEST_TIME_SCALE="${SPAWND_TEST_TIME_SCALE-1}" \
  /opt/spawnd/tests/distros/debian13-inside.sh "$@" </dev/null
