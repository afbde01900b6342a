#!/bin/bash
# build-release.sh [arknetd|arknetd.deb]: prints the path of the last release's program or package,
# after building it from git if that is still to do. The benchmarks race the program, and tests
# upgrade from both. Exit status 2: this tree lacks the history.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

readonly COMMIT=d1517b4
readonly CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/arknetd
readonly NAME=${1:-arknetd}
readonly RESULT=$CACHE/release-$COMMIT/$NAME

# The flags of the plain build, so that only the code differs. The package has Debian's flags.
build_program() {
    autoreconf --install
    ./configure --quiet CFLAGS="-O2 -g"
    make -s -j "$(nproc)" arknetd
}

build_package() {
    if ! DEB_BUILD_OPTIONS=nocheck dpkg-buildpackage --no-sign --build=binary &>../log; then
        tail -n 40 ../log
        return 1
    fi
    mv ../arknetd_*.deb arknetd.deb
}

case $NAME in
arknetd) build=build_program ;;
arknetd.deb) build=build_package ;;
*)
    echo "there is no '$NAME' to build; choose arknetd or arknetd.deb" >&2
    exit 64
    ;;
esac

mkdir -p "$(dirname "$RESULT")"
exec {lock}>"$RESULT.lock"
flock "$lock"

if [[ ! -e $RESULT ]]; then
    if ! git cat-file -e "$COMMIT^{commit}" 2>/dev/null; then
        echo "the last release is the commit $COMMIT, which needs a git clone with its history" >&2
        exit 2
    fi
    tree=$(mktemp -d)
    trap 'rm -rf "$tree"' EXIT
    git archive --prefix=source/ "$COMMIT" | tar -C "$tree" -x
    (cd "$tree/source" && "$build") >&2
    cp "$tree/source/$NAME" "$RESULT.new"
    mv "$RESULT.new" "$RESULT"
fi
echo "$RESULT"
