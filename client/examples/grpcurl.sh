#!/bin/sh
# usage: grpcurl.sh PROFILE
# Checks the broker's health, then pipes "hello" through `tr` under the profile. grpcurl learns the
# messages by reflection, so it needs no .proto file. In its JSON, bytes are base64.
set -eu
profile=${1:?usage: grpcurl.sh PROFILE}
broker=unix://${SPAWND_SOCKET:-$XDG_RUNTIME_DIR/spawnd/broker.sock}

grpcurl -plaintext "$broker" grpc.health.v1.Health/Check
grpcurl -plaintext -d @ "$broker" spawnd.v1.Broker/Exec <<EOF
{"start": {"profile": "$profile", "argv": ["tr", "a-z", "A-Z"]}}
{"stdin": "$(echo hello | base64)"}
EOF
