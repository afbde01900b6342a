"""Following the daemon from one process to the next."""

import contextlib
import copy
import ctypes
import os
import re
import signal
from pathlib import Path

from .control import read_reply
from .daemon import SANITIZER_REPORT, Daemon
from .waiting import wait_until

PR_SET_CHILD_SUBREAPER = 36
UPGRADED = re.compile(r"upgraded to version (?P<version>\S+), pid (?P<pid>\d+): moved "
                      r"(?P<moved>\d+) sessions? in a pause of [\d.]+ ms; (?P<kept>\d+) stay.*")
FAILED = "upgrade failed, nothing changed:\n"

# Where tests/faults can stop a successor. Traffic is paused at the last two.
STEPS = {"hello": "send-1", "listeners": "receive-2", "prepared": "send-3", "state": "receive-4",
         "commit": "send-5"}


@contextlib.contextmanager
def adopting_orphans():
    """Makes every successor a child of the test."""
    libc = ctypes.CDLL(None)
    assert libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield
    finally:
        libc.prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def failure(request):
    """The reasons in the reply to an upgrade that must fail."""
    with request:
        verdict, body = read_reply(request)
    assert verdict == "error" and body.startswith(FAILED), body
    return body.removeprefix(FAILED)


def stable_fields(session, *also_changing):
    """What an upgrade must leave as it is in a listed session."""
    return {key: value for key, value in session.items()
            if key not in ("lane", "age_ms", "idle_ms", *also_changing)}


class Service(Daemon):
    """Always stands for the newest process. It is started through the symlink `installed`.

    All its processes are in one group, which must be empty once the newest has stopped.
    """

    def __init__(self, arguments, directory, program=None, **options):
        self.installed = directory / "arknetd"
        self.install(program)
        self._predecessors = []
        super().__init__(arguments, directory, program=self.installed, start_new_session=True,
                         **options)
        self._group = self.pid

    def install(self, program=None):
        self.installed.unlink(missing_ok=True)
        self.installed.symlink_to(Path(program or os.environ["ARKNETD"]).absolute())

    def install_script(self, text):
        script = self.installed.with_name("script")
        script.write_text(f"#!/bin/sh\n{text}\n")
        script.chmod(0o755)
        self.install(script)

    def states(self):
        """What this process alone has sent."""
        return [line for pid, line in self._notify.lines() if pid == self.pid]

    def all_states(self):
        return self._notify.lines()

    def upgrade(self, *endpoints, settings=None):
        """Rewrite the file if there are endpoints, upgrade, and go on as `follow` does."""
        if endpoints:
            self.configure(*endpoints, settings=settings)
        return self.follow(self.control.ask("upgrade"))

    def follow(self, result):
        """Wait for the successor that `result` names, and for a predecessor that keeps nothing.

        Returns the predecessor, with the numbers of sessions in `moved` and `kept`.
        """
        said = UPGRADED.search(result)
        assert said, result
        old = self.pass_to(int(said["pid"]))
        old.moved, old.kept = int(said["moved"]), int(said["kept"])
        self.wait_for_state("READY=1")
        if not old.kept:
            old.expect_exit()
        return old

    def pass_to(self, pid):
        """Stand for another process from now on, and return an object for the present one."""
        old = copy.copy(self)
        self._predecessors.append(old)
        self.pid, self.returncode = pid, None
        return old

    def failed_upgrade(self):
        return failure(self.control.send("upgrade"))

    def upgrade_until(self, step):
        """Returns the request, and the id of a successor that SIGCONT will take on from there."""
        Path(f"{self._counts}.{STEPS[step]}").touch()
        request = self.control.send("upgrade")
        halted = wait_until(lambda: os.waitid(os.P_PGID, self._group, os.WSTOPPED | os.WNOHANG),
                            f"the successor to reach {step}")
        return request, halted.si_pid

    def resume(self, request, pid):
        """Let such an upgrade succeed, and go on as `follow` does."""
        os.kill(pid, signal.SIGCONT)
        with request:
            return self.follow(read_reply(request)[1])

    def close(self):
        try:
            super().close()
            for old in self._predecessors:
                old.expect_exit()
            wait_until(self._reap, "every successor to end")
            assert not SANITIZER_REPORT.search(self.log()), self.log()
        finally:
            if not self._reap():
                os.killpg(self._group, signal.SIGKILL)
                wait_until(self._reap, "the killed processes to end")

    def _reap(self):
        """Collects successors that failed, and returns whether the group is empty."""
        try:
            while ended := os.waitid(os.P_PGID, self._group, os.WEXITED | os.WNOHANG):
                assert ended.si_code == os.CLD_EXITED or ended.si_status == signal.SIGKILL, ended
        except ChildProcessError:
            return True
        return False
