#!/bin/bash
# run.sh BUILD_DIRECTORY SECONDS [TARGET...] runs the fuzz targets that are built there, one by one.
# With "short" for SECONDS, each makes a fixed number of runs from a fixed seed and a new corpus.
# Otherwise the corpus is kept and grows. To replay a failure, give the target the file it saved.
set -euo pipefail

source=$(realpath "$(dirname "$0")/../..")
directory=$(realpath "$1")/tests/fuzz
seconds=$2
shift 2

declare -rA SHORT_RUNS=([address]=50000 [cidr]=10000 [config]=10000 [control]=1000 [hello]=20000
    [dns_reply]=20000 [proxy]=20000 [quic]=20000 [route]=10000 [state]=1500)

# Past the limit of each parser that has a small one.
declare -rA LONGEST=([address]=512 [cidr]=2048 [config]=8192 [control]=5000 [hello]=24000
    [dns_reply]=4096 [proxy]=5000 [quic]=2048 [route]=9000 [state]=2048)

# The other targets write their own seeds.
seed_config() {
    sed -E '/^#[# ] ?[A-Z]|^##|^# ark/d; s/^( *)#/\1/' "$source/conf/arknetd.conf" >"$1/seed-shipped"
    awk -v corpus="$1" '/^```/ { file = /libconfig/ ? corpus "/seed-" ++count : ""; next }
        file { print >file }' "$source"/docs/*.md
    # The variables and the list file are those of config.c.
    # shellcheck disable=SC2016
    printf '%s\f%b' 'environment = true; defaults = { deny = { file = "${D}"; }; replies = "${B}"; };
        endpoints = { name = "${A:-a}$${"; listen = "${C}:7"; echo = true; allow = { file = "list"; }; };' \
        '\xef\xbb\xbf10.0.0.0/8\r\n\n ::1 # a\nunix' >"$1/seed-sources"
    printf '%s\f%b' 'defaults = { forward = { file = "list"; weight = 2; }; protocol = "both"; check = {}; };
        endpoints = ({ listen = "*:7"; }, { listen = "unix:a"; check = false; });' \
        '127.0.0.1:8 # a\r\ndb:9\n' >"$1/seed-upstreams"
}

fuzz() {
    local target=$1 corpus=$directory/$1.corpus log=$directory/$1.log launch=()
    local options=(-max_len="${LONGEST[$target]}" -timeout=60 -artifact_prefix="$directory/$target.")

    if [[ $seconds == short ]]; then
        corpus=$directory/$target.short
        rm -rf "$corpus"
        options+=(-seed=1 -runs="${SHORT_RUNS[$target]}" -reload=0)
    else
        options+=(-max_total_time="$seconds")
    fi
    mkdir -p "$corpus"
    [[ $target != config ]] || seed_config "$corpus"

    # The sanitizers of clang 14 crash at start on kernels that randomise addresses widely.
    if setarch -R true 2>/dev/null; then
        launch=(setarch -R)
    fi
    if ! ARKNET_CORPUS=$corpus "${launch[@]}" "$directory/$target" "${options[@]}" "$corpus" &>"$log"; then
        grep -av '^#[0-9]' "$log" | tail -n 60 >&2
        echo "$target: failed; the whole output is in $log" >&2
        return 1
    fi
    sed -nE "s/^#([0-9]+)\sDONE +cov: ([0-9]+).*/$target: \1 runs, \2 edges/p" "$log"
}

(($# > 0)) || mapfile -t all < <(printf '%s\n' "${!SHORT_RUNS[@]}" | sort)
status=0
for target in "$@" "${all[@]}"; do
    fuzz "$target" || status=1
done
exit "$status"
