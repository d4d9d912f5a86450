#!/bin/bash
# usage: tests/vm/make-image.sh DIRECTORY
# As root, writes Debian 12's stock kernel and a root disk there. The disk holds nothing of spawnd's:
# at boot it unpacks the second disk, a tar archive, and runs tests/vm/inside.sh from it.
set -euo pipefail

# In namespaces of its own, no mount, file or process can stay behind.
(($$ == 1)) || exec unshare --mount-proc --pid --fork --kill-child "$0" "$@"
out=$1

packages=(
  dbus dbus-user-session libpam-systemd systemd systemd-sysv udev
  bubblewrap git iproute2 man-db openssh-client openssh-server procps strace
  python3 python3-grpcio python3-protobuf
  python3-pytest python3-pytest-timeout python3-pytest-xdist
  # What the package depends on, because the machine has no network.
  libssl3 libsystemd0
)

umask 022
work=$out/work
tree=$work/tree
mkdir "$work"
mount -t tmpfs -o mode=700 work "$work"

debootstrap --variant=minbase --include="$(IFS=, && echo "${packages[*]}")" \
  bookworm "$tree" >"$work/log" 2>&1 || {
  tail -n 20 "$work/log" "$tree/debootstrap/debootstrap.log" >&2
  exit 1
}

cat >"$tree/etc/systemd/system/tests.service" <<'END'
[Unit]
After=systemd-logind.service systemd-user-sessions.service
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
ExecStart=sh -ec 'tar -xf /dev/nvme0n2 -C /opt; exec /opt/tests/vm/inside.sh'
StandardOutput=journal+console

[Install]
WantedBy=multi-user.target
END

chroot "$tree" bash -euo pipefail -c "$(
  cat <<'END'
cd /tmp
apt-get update -qq
# Only the kernel's own file: it boots with no initrd and no modules.
kernel=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: //p')
apt-get download -qq -o APT::Sandbox::User=root "$kernel"
dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >/vmlinuz
rm -rf linux-image-*.deb /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

echo spawnd-test >/etc/hostname
for user in ana ben; do useradd --create-home --shell /bin/bash "$user"; done
systemctl --quiet enable tests.service
# None of these is needed, and each is slow under emulation.
systemctl --quiet mask ssh.service getty.target timers.target e2scrub_reap.service
rm -f /var/lib/man-db/auto-update
END
)"

install -m 644 "$tree/vmlinuz" "$out/kernel"
mke2fs -q -F -t ext4 -d "$tree" "$out/disk" 4G
umount --lazy "$work"
rmdir "$work"
