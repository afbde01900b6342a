"""The pause in which the daemon hands its sessions to a successor."""

import contextlib
import os
import re
import select
import signal
import socket
import statistics
import time

from load import beside
from page import table
from subjects import LOAD_CPUS, SERVER_HOST, UPSTREAM, Arknetd

TIMEOUT_S = 20
REPORT = re.compile(r"pid (\d+): moved (\d+) sessions in a pause of ([\d.]+) ms")


class Upgradable(Arknetd):
    """Its successors stay in its process group, and so are killed with it."""

    def __enter__(self):
        super().__enter__()
        self._pidfd = os.pidfd_open(self.process.pid)
        return self

    def __exit__(self, *_):
        super().__exit__()
        self.has_exited(TIMEOUT_S)
        os.close(self._pidfd)

    def has_exited(self, within_s=0):
        return bool(select.select([self._pidfd], [], [], within_s)[0])

    def upgrade(self):
        signal.pidfd_send_signal(self._pidfd, signal.SIGUSR2)

    def follow(self, sessions):
        """Turn to the successor, which must have all the sessions. Returns the reported pause."""
        said = self._log.read_text()
        reports = REPORT.findall(said)
        if not self.has_exited() or not reports or int(reports[-1][1]) != sessions:
            raise RuntimeError(f"the upgrade did not move {sessions} sessions:\n{said[-2000:]}")
        pid, _, pause_ms = reports[-1]
        replaced, self._pidfd = self._pidfd, os.pidfd_open(int(pid))
        os.close(replaced)
        return float(pause_ms)


@contextlib.contextmanager
def probe(subject):
    """Both ends of one forwarded session, for use on the load's core."""
    host, port = UPSTREAM.split(":")
    cpus = os.sched_getaffinity(0)
    with contextlib.ExitStack() as stack:
        os.sched_setaffinity(0, LOAD_CPUS)
        stack.callback(os.sched_setaffinity, 0, cpus)
        listener = stack.enter_context(socket.create_server((host, int(port))))
        listener.settimeout(TIMEOUT_S)
        client = stack.enter_context(
            socket.create_connection((SERVER_HOST, subject.port), TIMEOUT_S))
        upstream = stack.enter_context(listener.accept()[0])
        upstream.settimeout(TIMEOUT_S)
        yield client, upstream


def longest_gap_ms(ends, seconds, done=lambda: False):
    """Of back-to-back round trips, for this long or until done."""
    last = time.monotonic()
    deadline, longest = last + seconds, 0
    while True:
        for sender, receiver in ends, reversed(ends):
            byte = os.urandom(1)
            sender.sendall(byte)
            if receiver.recv(2) != byte:
                raise RuntimeError("the upgrade broke the session that measures it")
        now = time.monotonic()
        longest, last = max(longest, now - last), now
        if now > deadline or done():
            return longest * 1000


def upgrade_once(subject, ends, count, effort):
    """The pause as reported and as seen. The successor may be busy after the old one has gone."""
    subject.upgrade()
    seen = max(longest_gap_ms(ends, TIMEOUT_S, subject.has_exited),
               longest_gap_ms(ends, effort.seconds / 2))
    return subject.follow(count + 1), seen


def row(count, effort):
    with Upgradable() as subject, beside(f"idle -c {count}", subject) as held, \
            probe(subject) as ends:
        time.sleep(3 * effort.seconds)  # past the setting of keep-alive, at an age of one second
        pauses = [upgrade_once(subject, ends, count, effort) for _ in range(effort.rounds)]
    if held["completed"] != count:
        raise RuntimeError(f"only {held['completed']} of {count} sessions outlived the upgrades")
    cells = [f"{count:,}"]
    for values in zip(*pauses):
        middle = statistics.median(values)
        cells += [f"{middle:.1f} ({min(values):.1f} to {max(values):.1f})",
                  f"{middle * 1000 / count:.1f}"]
    return cells


def upgrade(effort):
    return table(["Idle forwarded sessions", "Reported pause, ms", "Pause per session, µs",
                  "Longest gap for a client, ms", "Gap per session, µs"],
                 [row(int(count * effort.scale), effort) for count in (1000, 3000, 9000)])
