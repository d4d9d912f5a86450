#!/bin/sh
# usage: review-policy.sh POLICY BASE [FLAG...]
# Run it at the top of a git checkout. It checks POLICY, writes policy.sarif, and shows how access
# differs from that at the commit BASE. FLAGs say whose policy it is: --system, --as, --groups, --home.
# It exits with 1 for a finding or for wider access, and with 2 if it could not tell.
set -eu
policy=${1:?name the policy, from the top of the checkout}
base=${2:?name the commit to compare with}
shift 2

worst=0
step() { "$@" || worst=$(($? > worst ? $? : worst)); }

step spawnctl policy check --offline "$@" "$policy"
step spawnctl policy check --offline --sarif "$@" "$policy" >policy.sarif

# The whole tree, because the policy may include other files.
old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT
git archive --output "$old/tree.tar" "$base" || exit 2
mkdir -p "$old/tree/$(dirname "$policy")"
tar -xf "$old/tree.tar" -C "$old/tree" || exit 2
# In a checkout, a file that is missing counts as one that the change adds.
git init -q "$old/tree" || exit 2
[ -e "$old/tree/$policy" ] || echo 'version = 1' >"$old/tree/$policy"
step spawnctl policy diff --offline "$@" "$old/tree/$policy" "$policy"
exit "$worst"
