"""A child process, seen through /proc."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from .waiting import TIMEOUT_S, wait_until

SYS_PIDFD_GETFD = 438
BOUND_STATES = {"tcp": "0A", "udp": "07"}


class Process(subprocess.Popen):
    def proc(self, name):
        return Path(f"/proc/{self.pid}/{name}")

    def descriptors(self, kind=""):
        """The open descriptors, or those of one kind: "socket" or "pipe"."""
        found = []
        for entry in os.scandir(self.proc("fd")):
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(entry).startswith(kind):
                    found.append(int(entry.name))
        return found

    def borrow_socket(self, descriptor):
        """A duplicate of one of the process's sockets, for reading its options."""
        handle = os.pidfd_open(self.pid)
        copy = ctypes.CDLL(None, use_errno=True).syscall(SYS_PIDFD_GETFD, handle, descriptor, 0)
        os.close(handle)
        if copy < 0:
            pytest.skip(f"pidfd_getfd: {os.strerror(ctypes.get_errno())}")
        return socket.socket(fileno=copy)

    def listeners(self, protocol, port):
        """How many IPv4 sockets listen on the port, in the process's network namespace."""
        return len(self._listener_rows(protocol, port))

    def queued_udp_bytes(self, port):
        return sum(int(row[4].split(":")[1], 16) for row in self._listener_rows("udp", port))

    def wait_for_listener(self, protocol, address):
        wait_until(lambda: self.listeners(protocol, address[1]), f"a listener at {address}")

    def resident_bytes(self):
        return int(self.proc("statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def cpu_seconds(self):
        user, system = self._stat(self.proc("stat"))[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def thread_names(self):
        return [path.read_text().strip() for path in self.proc("task").glob("*/comm")]

    @contextlib.contextmanager
    def frozen(self):
        """Hold the process still, so that it finds all that happened meanwhile at once."""
        self.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: all(self._stat(path)[0] == "T"
                                   for path in self.proc("task").glob("*/stat")),
                       "every thread to stop")
            yield
        finally:
            self.send_signal(signal.SIGCONT)

    def exit_status(self):
        """Wait for the end. A process that does not come to it is killed."""
        try:
            return self.wait(TIMEOUT_S)
        finally:
            self.kill()
            self.wait()

    def _listener_rows(self, protocol, port):
        """The kernel repeats or skips a row if other sockets come and go during the reading, so
        this merges two readings by inode."""
        table = self.proc(f"net/{protocol}")
        rows = map(str.split, (table.read_text() + table.read_text()).splitlines())
        return {row[9]: row for row in rows
                if row[1].endswith(f":{port:04X}") and row[3] == BOUND_STATES[protocol]}.values()

    @staticmethod
    def _stat(path):
        return path.read_text().rpartition(")")[2].split()
