#!/bin/bash
# usage: deploy/install-deps.sh [--package] [--tests] [--vm] [--distros] [--cpython] [--fuzz] [--lint]
# Installs the Debian packages that are missing: those to build spawnd, and on request those to
# package it, test it, test it in a virtual machine or another distribution's root, fuzz it or lint
# it. It never removes a package.
set -euo pipefail

packages=(
  ccache cmake g++ git ninja-build pkg-config
  libabsl-dev libc-ares-dev libgrpc++-dev libgrpc-dev libprotobuf-dev libre2-dev zlib1g-dev
  protobuf-compiler protobuf-compiler-grpc
  libcli11-dev libseccomp-dev libssl-dev libsystemd-dev libtomlplusplus-dev
  libbrotli-dev libnghttp2-dev libyaml-cpp-dev libzstd-dev nettle-dev nlohmann-json3-dev
  libidn2-dev libpsl-dev libunistring-dev p11-kit-modules
)
# For the Go example. gRPC would take version 1.3 of the third, which protoc-gen-go is too new for.
go_packages=(
  golang-go golang-google-grpc-dev golang-github-golang-protobuf-1-5-dev
  protoc-gen-go protoc-gen-go-grpc
)
for option in "$@"; do
  case $option in
    --tests)
      packages+=(
        libgmock-dev libgtest-dev
        apparmor catatonit crun debootstrap dpkg-dev file man-db podman runc systemd uidmap
        python3 python3-grpcio python3-protobuf python3-pip python3-setuptools python3-wheel
        python3-pytest python3-pytest-timeout python3-pytest-xdist python3-yaml
        bubblewrap gcc iproute2 make mount nodejs openssh-client openssh-server strace time util-linux
        bsdutils cargo default-jdk-headless gdb hostname less netbase procps python3-venv ripgrep
        maven rsync rustc tmux tzdata valgrind vim
        ca-certificates chromium curl openssl postgresql-client python3-h2 python3-websockets wget
        awscli gh git-lfs python3-botocore python3-brotli python3-zstandard
        "${go_packages[@]}"
      )
      ;;
    --package) packages+=(dpkg-dev file) ;;
    --vm) packages+=(debootstrap e2fsprogs qemu-system-x86) ;;
    --distros) packages+=(debootstrap) ;;
    --cpython) packages+=(libpython3.11-testsuite) ;;
    --fuzz) packages+=(clang libclang-rt-dev libgmock-dev libgtest-dev llvm) ;;
    --lint)
      packages+=(clang-format clang-tidy-22 flake8 libgmock-dev libgtest-dev shellcheck)
      packages+=("${go_packages[@]}" mypy nodejs python3-typeshed)
      ;;
    *)
      echo "usage: $0 [--package] [--tests] [--vm] [--distros] [--cpython] [--fuzz] [--lint]" >&2
      exit 2
      ;;
  esac
done

# Other builds of nodejs bring their own npm, and conflict with Debian's.
if [[ " ${packages[*]} " == *" nodejs "* && ! -x /usr/bin/npm ]]; then packages+=(npm); fi

fail() {
  echo "$0: $*" >&2
  exit 1
}

command -v dpkg-query >/dev/null ||
  fail "this is not Debian. Install the equivalents of these, then run cmake:" \
    "${packages[*]} libboost-dev"

is_installed() {
  [[ " $(dpkg-query -W -f '${db:Status-Status} ' "$1" 2>/dev/null)" == *" installed "* ]]
}

missing=()
for package in "${packages[@]}"; do is_installed "$package" || missing+=("$package"); done
# Boost's versions conflict with each other, and any of them will do.
is_installed 'libboost[0-9]*[0-9]-dev' || missing+=(libboost-dev)
((${#missing[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then
  command -v sudo >/dev/null ||
    fail "there is no sudo. As root, run: apt-get install --no-install-recommends ${missing[*]}"
  as_root=(sudo)
fi

# The tests start sshds of their own, but the package would start one for the whole machine. This
# file stops that, and stays if anything below fails.
sshd_blocker=/etc/ssh/sshd_not_to_be_run
new_sshd=false
if [[ " ${missing[*]} " == *" openssh-server "* && ! -e $sshd_blocker ]]; then
  new_sshd=true
  "${as_root[@]}" install -D -m 644 /dev/null "$sshd_blocker"
fi

echo "Installing ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends --no-remove "${missing[@]}" ||
  fail "apt-get failed, and removed nothing. To see what it would take, run:" \
    "apt-get install --simulate --no-install-recommends ${missing[*]}"

if $new_sshd; then
  # For SysV init and for systemd, whichever this machine boots with.
  "${as_root[@]}" update-rc.d ssh disable
  "${as_root[@]}" rm -f /etc/systemd/system/{multi-user.target.wants/ssh,sshd}.service
  "${as_root[@]}" rm "$sshd_blocker"
  echo "The system's sshd is installed, but neither running nor enabled." >&2
fi
