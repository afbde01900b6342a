"""A Debian system booted under systemd-nspawn. It has loopback only, and forgets every change."""

import ctypes
import fcntl
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from harness.streams import background
from harness.waiting import TIMEOUT_S, wait_until

COMMAND_TIMEOUT_S = 300
CLONE_NEWNET = 0x40000000
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C.UTF-8", "HOME": "/root",
               "DEBIAN_FRONTEND": "noninteractive"}


def run(*command, status=0, **options):
    """Return what the command printed on both streams. A status of None accepts any."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                            timeout=COMMAND_TIMEOUT_S, **{"input": "", **options})
    assert status in (None, result.returncode), \
        f"{' '.join(map(str, command))} exited with {result.returncode}:\n{result.stdout}"
    return result.stdout


def why_unavailable():
    """Why this machine cannot boot a container, or None if it can."""
    if os.geteuid() != 0:
        return "a container needs root"
    for program in ("debootstrap", "systemd-nspawn"):
        if not shutil.which(program, path=ENVIRONMENT["PATH"]):
            return f"{program} is not installed"
    if refusal := run("unshare", "--mount", "--net", "--pid", "--fork", "true", status=None):
        return f"a container needs namespaces: {refusal.strip()}"
    return None


def download_dependencies(root, packages):
    """Fill the root's apt cache, so that these .deb files can be installed with no network."""
    wanted = "".join(run("dpkg-deb", "--field", package, "Pre-Depends", "Depends")
                     for package in packages)
    stamp = root / "var/cache/apt/downloaded-for"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    apt = ("apt-get", "-qq", "-o", f"Dir={root}",
           "-o", f"Dir::State::status={root}/var/lib/dpkg/status")
    run(*apt, "update")
    run(*apt, "install", "--download-only", "--no-install-recommends", *packages)
    stamp.write_text(wanted)


class Container:
    def __init__(self, root, packages):
        """Boot `root`, making it if need be. The directories of the .deb files in `packages` show
        inside at the same paths under /mnt, and their dependencies are ready for install()."""
        subprocess.run([Path(__file__).with_name("bootstrap.sh"), root], check=True)

        # Containers that keep their caller's control group cannot run side by side.
        self._lock = open(f"{root}.lock", "w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        download_dependencies(root, packages)

        self._console = tempfile.TemporaryFile("w+", errors="replace")
        self._nspawn = subprocess.Popen(
            ["systemd-nspawn", "--boot", f"--directory={root}", "--volatile=overlay",
             "--register=no", "--keep-unit", "--private-network", "--link-journal=no",
             "--resolv-conf=off", "--timezone=off", "--console=read-only",
             "--capability=CAP_BPF", "--system-call-filter=bpf",
             *{f"--bind-ro={package.parent}:{self.inside(package.parent)}"
               for package in packages}],
            stdin=subprocess.DEVNULL, stdout=self._console, stderr=subprocess.STDOUT)
        try:
            self._pid = wait_until(self._find_systemd, "the container's systemd")
            # For this machine's programs, in the container's network.
            self.command_prefix = ("nsenter", "--net", f"--target={self._pid}")
            wait_until(self._has_booted, "the container to boot")
        except BaseException:
            self.close()
            raise

    def close(self):
        with self._lock, self._console:
            self._nspawn.terminate()
            self._nspawn.wait(COMMAND_TIMEOUT_S)

    @staticmethod
    def inside(path):
        return f"/mnt{path}"

    def run(self, *command, **options):
        return run("nsenter", "--all", f"--target={self._pid}", *command, env=ENVIRONMENT,
                   **options)

    def path(self, path):
        """A file of the container, as seen from outside."""
        return Path(f"/proc/{self._pid}/root{path}")

    def install(self, package, *options):
        return self.run("apt-get", "install", "--yes", "--no-install-recommends", *options,
                        self.inside(package))

    def socket(self, kind):
        """An IPv4 socket in the container's network."""
        def create():
            with open(f"/proc/{self._pid}/ns/net") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), "setns")
            return socket.socket(socket.AF_INET, kind)

        # Only that one thread changes its namespace.
        sock = background(create).result()
        sock.settimeout(TIMEOUT_S)
        return sock

    def _find_systemd(self):
        if self._nspawn.poll() is not None:
            self._console.seek(0)
            raise AssertionError(f"systemd-nspawn ended:\n{self._console.read()}")
        return run("pgrep", "--parent", str(self._nspawn.pid), "--exact", "systemd",
                   status=None).strip()

    def _has_booted(self):
        state = self.run("systemctl", "is-system-running", "--wait", status=None)
        return state.strip() in ("running", "degraded")
