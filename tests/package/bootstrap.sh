#!/bin/bash
# bootstrap.sh DIRECTORY [RELEASE ARCHITECTURE PACKAGE,...]: makes it a minimal Debian root, unless
# it is one already. A second caller waits for the first. The default is a bootable root of this
# machine's release. arknetd's dependencies are left out, so that installing it has to bring them.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

root=$(realpath -m "$1")
own_release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
release=${2:-$own_release}
architecture=${3:-$(dpkg --print-architecture)}
packages=${4:-systemd,systemd-sysv,dbus,autopkgtest}
recipe="$release $architecture $packages $(sha256sum <"$0")"

mkdir -p "$(dirname "$root")"
exec {lock}>"$root.lock"
flock "$lock"
if [[ -d $root && -e $root.recipe && $(<"$root.recipe") == "$recipe" ]]; then
    exit 0
fi

# shellcheck disable=SC2016 # apt expands this itself.
mirror=$(apt-get indextargets --format '$(REPO_URI)' \
    "Codename: $own_release" "Origin: Debian" "Component: main" | sed -n 1p)
if [[ -z $mirror ]]; then
    echo "apt knows no Debian mirror for '$own_release'; run apt-get update" >&2
    exit 1
fi

rm -rf --one-file-system "$root" "$root.recipe"

# The namespace takes debootstrap's mounts with it, however that ends.
if ! unshare --mount debootstrap --variant=minbase --arch="$architecture" --include="$packages" \
    "$release" "$root" "$mirror" &>"$root.log"; then
    tail "$root.log" >&2
    echo "debootstrap failed; its output is in $root.log" >&2
    exit 1
fi
rm -f "$root"/var/cache/apt/archives/*.deb
echo "$recipe" >"$root.recipe"
