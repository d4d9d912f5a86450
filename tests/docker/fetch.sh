#!/bin/bash
# Unpacks Debian's Docker in .cache/docker. Installing it would start a daemon on the machine.
set -euo pipefail
cd "$(dirname "$0")/../.."
[[ ! -d .cache/docker ]] || exit 0

packages=(docker.io containerd runc tini)
# Debian 13 has the client in a package of its own.
if [[ $(apt-cache depends docker.io) == *": docker-cli"* ]]; then packages+=(docker-cli); fi

umask 022
mkdir -p .cache
scratch=$(mktemp -d "$PWD/.cache/docker-XXXXXX")
trap 'rm -rf "$scratch"' EXIT
env -C "$scratch" apt-get download -qq "${packages[@]}"
for package in "$scratch"/*.deb; do dpkg -x "$package" "$scratch/root"; done
mv -T "$scratch/root" .cache/docker
