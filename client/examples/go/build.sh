#!/bin/bash
# usage: client/examples/go/build.sh [--vet]
# Builds build/go/run from Debian's Go packages, with no network. --vet also runs go vet.
set -euo pipefail
cd "$(dirname "$0")/../../.."

out=$PWD/build/go
export GOENV=off GOFLAGS='' GO111MODULE=off GOPATH=$out:/usr/share/gocode GOCACHE=$out/cache
export PATH=/usr/bin:$PATH
unset GOROOT

mkdir -p "$out/src"
# CI lints beside the tests, and each of them runs this.
exec 9>"$out/lock"
flock 9
protoc -I proto --go_out="$out/src" --go-grpc_out="$out/src" proto/spawnd/v1/*.proto

# The libraries take half the time without optimisation. vet shares the cache only with these flags.
flags=()
for library in golang.org google.golang.org github.com spawnd; do
  flags+=("-gcflags=$library/...=-N -l -dwarf=false")
done
go build "${flags[@]}" -ldflags='-s -w' -o "$out/run" client/examples/go/*.go
if [[ ${1-} == --vet ]]; then go vet "${flags[@]}" client/examples/go/*.go; fi
