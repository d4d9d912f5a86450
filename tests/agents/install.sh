#!/bin/bash
# usage: tests/agents/install.sh agents|more-agents
# Installs those coding agents, at their pinned versions, in that folder of .cache/.
set -euo pipefail
cd "$(dirname "$0")/../.."

case ${1-} in
  agents) pins=tests/agents ;;
  more-agents) pins=tests/agents/more ;;
  *) echo "usage: $0 agents|more-agents" >&2 && exit 2 ;;
esac
if ! cmp -s "$pins/package-lock.json" ".cache/$1/installed"; then
  install -D -m 644 -t ".cache/$1" tests/agents/.npmrc "$pins"/package*.json
  env -C ".cache/$1" npm ci --ignore-scripts --no-audit --no-fund
  chmod -R a+rX ".cache/$1"
  cp "$pins/package-lock.json" ".cache/$1/installed"
fi
