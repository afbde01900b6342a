#!/bin/bash
# Prints the path of the last release's arknetd, after building it from git if that is still to do.
# The benchmarks race it, and a test upgrades from it. Exit status 2: this tree lacks the history.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

readonly COMMIT=d1517b4
readonly CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/arknetd
readonly PROGRAM=$CACHE/release-$COMMIT/arknetd

mkdir -p "$(dirname "$PROGRAM")"
exec {lock}<"$(dirname "$PROGRAM")"
flock "$lock"

if [[ ! -x $PROGRAM ]]; then
    if ! git cat-file -e "$COMMIT^{commit}" 2>/dev/null; then
        echo "the last release is the commit $COMMIT, which needs a git clone with its history" >&2
        exit 2
    fi
    tree=$(mktemp -d)
    trap 'rm -rf "$tree"' EXIT
    git archive "$COMMIT" | tar -C "$tree" -x
    # The flags of the plain build, so that only the code differs.
    (cd "$tree" && autoreconf --install && ./configure --quiet CFLAGS="-O2 -g" &&
        make -s -j "$(nproc)" arknetd) >&2
    cp "$tree/arknetd" "$PROGRAM.new"
    mv "$PROGRAM.new" "$PROGRAM"
fi
echo "$PROGRAM"
