#!/bin/bash
# run.sh DIRECTORY RELEASE ARCHITECTURE BUNDLE COMMAND...: makes DIRECTORY/root if need be, checks
# out the git bundle's HEAD in it, and runs the command there as an ordinary user who has sudo. The
# root keeps its packages and its builds for the next run. A second caller waits for the first.
set -euo pipefail
umask 022

here=$(dirname "$(readlink -f "$0")")
directory=$(realpath -m "$1")
root=$directory/root
release=$2 architecture=$3 bundle=$4
shift 4

readonly ACCOUNT=tester
readonly CLONE=/home/$ACCOUNT/arknetd

# as_user DIRECTORY COMMAND...
as_user() {
    "$here/enter.sh" "$root" setpriv --reuid=$ACCOUNT --regid=$ACCOUNT --init-groups --reset-env \
        env --chdir="$1" LANG=C.UTF-8 "${@:2}"
}

configure_root() {
    # The account has sudo, so it must not share the id of a user of this machine. Debian allocates
    # no id from 65000 to 65533.
    grep -q "^$ACCOUNT:" "$root/etc/passwd" ||
        "$here/enter.sh" "$root" useradd --create-home --key UID_MAX=65533 --uid 65432 $ACCOUNT
    echo "$ACCOUNT ALL=(ALL) NOPASSWD: ALL" >"$root/etc/sudoers.d/$ACCOUNT"

    # apt needs this machine's resolver, but no look-up of a local name may reach that resolver.
    cp --dereference --remove-destination /etc/resolv.conf "$root/etc/resolv.conf"
    printf '%s\n' "127.0.0.1 localhost" "127.0.1.1 $(uname -n)" >"$root/etc/hosts"

    # A server that started as it was installed would take a port of this machine.
    printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
    chmod +x "$root/usr/sbin/policy-rc.d"
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
}

# Files that have not changed keep their times, so make builds only what has.
check_out() {
    install -m 644 "$bundle" "$root/opt/arknetd.bundle"
    [[ -d $root$CLONE/.git ]] || as_user / git init --quiet --initial-branch=main "$CLONE"
    as_user "$CLONE" sh -ec 'git fetch --quiet /opt/arknetd.bundle HEAD
        git reset --quiet --hard FETCH_HEAD
        git clean --quiet --force -d'
}

# The root has setuid programs that get no updates, so other users are kept out.
[[ -d $directory ]] || mkdir -m 700 "$directory"
exec {lock}<"$directory"
flock "$lock"
[[ -d $root ]] || echo "making $root, which takes a few minutes" >&2
"$here/../package/bootstrap.sh" "$root" "$release" "$architecture" sudo,git,ca-certificates
configure_root
check_out
as_user "$CLONE" "$@"
