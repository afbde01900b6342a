#!/bin/sh
# Requests arknetd's /healthz once a second. Both arguments are shell commands.
# COMMAND_IF_HEALTHY runs after each successful request.
# COMMAND_IF_NOT runs after two failed requests in a row, and also when this script is stopped.
set -eu

usage="usage: watch-healthz.sh COMMAND_IF_HEALTHY COMMAND_IF_NOT"
if_healthy=${1:?$usage}
if_not=${2:?$usage}

is_healthy() {
    curl -q -fs -o /dev/null -m 1 --noproxy 127.0.0.1 http://127.0.0.1:9707/healthz
}

trap 'sh -c "$if_not"' EXIT
trap 'exit 0' INT TERM

while :; do
    if is_healthy || { sleep 1 && is_healthy; }; then
        sh -c "$if_healthy"
    else
        sh -c "$if_not"
    fi
    sleep 1
done
