#!/bin/bash
# bootstrap.sh DIRECTORY: makes it a bootable root of this machine's Debian release, unless it is
# one already. A second caller waits for the first. arknetd's dependencies are left out, so that
# installing the package has to bring them.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

root=$(realpath -m "$1")
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
recipe="$release $(sha256sum <"$0")"

mkdir -p "$(dirname "$root")"
exec {lock}>"$root.lock"
flock "$lock"
if [[ -d $root && -e $root.recipe && $(<"$root.recipe") == "$recipe" ]]; then
    exit 0
fi

# shellcheck disable=SC2016 # apt expands this itself.
mirror=$(apt-get indextargets --format '$(REPO_URI)' \
    "Codename: $release" "Origin: Debian" "Component: main" | sed -n 1p)
if [[ -z $mirror ]]; then
    echo "apt knows no Debian mirror for '$release'; run apt-get update" >&2
    exit 1
fi

rm -rf --one-file-system "$root" "$root.recipe"

# The namespace takes debootstrap's mounts with it, however that ends.
if ! unshare --mount debootstrap --variant=minbase \
    --include=systemd,systemd-sysv,dbus,autopkgtest \
    "$release" "$root" "$mirror" &>"$root.log"; then
    tail "$root.log" >&2
    echo "debootstrap failed; its output is in $root.log" >&2
    exit 1
fi
rm -f "$root"/var/cache/apt/archives/*.deb
echo "$recipe" >"$root.recipe"
