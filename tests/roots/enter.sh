#!/bin/bash
# enter.sh DIRECTORY COMMAND...: runs the command as root in that Debian root, which shares this
# machine's network. Every mount and process ends with the command. The kernel refuses user
# namespaces after a chroot, and many tests need them, so this uses pivot_root.
set -euo pipefail
PATH=/usr/sbin:/usr/bin:/sbin:/bin

if (($$ != 1)); then
    exec unshare --mount --ipc --pid --kill-child "$0" "$@"
fi

root=$(realpath "$1")
shift
mount --bind "$root" "$root"
cd "$root"
mount -t proc proc proc
mount --rbind /sys sys
mount -t devpts -o ptmxmode=666 devpts dev/pts
mount -t tmpfs tmpfs dev/shm
mount -t tmpfs -o mode=755 tmpfs run
mkdir -m 1777 run/lock
mkdir run/systemd # systemd-analyze needs it, and an ordinary user cannot make it
pivot_root . mnt
hash -r
umount --lazy /mnt

# configure asks uname for the machine.
[[ $(dpkg --print-architecture) != i386 ]] || set -- setarch i386 "$@"

# This shell stays as process 1, to reap the daemons that an upgrade leaves without a parent.
env -i "PATH=$PATH" "TERM=${TERM:-dumb}" LANG=C.UTF-8 HOME=/root "$@" || exit
