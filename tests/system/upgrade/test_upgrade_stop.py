"""A stop signal at each moment of an upgrade drains every process of the service."""

import os
import signal

import pytest

from harness.daemon import echo
from harness.tls import as_client, identity
from harness.traffic import ping
from harness.upgrade import STEPS, failure
from harness.waiting import wait_until

pytestmark = pytest.mark.threads


class Busy:
    """A daemon with a session that can move, one that cannot, and one in a predecessor."""

    def __init__(self, service, net):
        self.plain, secure = net.address(), net.address()
        self.daemon = service(echo(self.plain), echo(secure, tls=identity().files),
                              settings={"drain_timeout": "5m"})
        self.oldest = ping(as_client(net.connect(secure)))
        self.predecessor = self.daemon.upgrade()
        self.staying = ping(as_client(net.connect(secure)))
        self.moving = ping(net.connect(self.plain))

    def signal_all(self):
        """As systemd does."""
        os.killpg(os.getpgid(self.daemon.pid), signal.SIGTERM)

    def commit_unseen(self, send_signal):
        """The old process finds the commit and the signal at once. Returns that process."""
        request, pid = self.daemon.upgrade_until("commit")
        with request, self.daemon.frozen():
            os.kill(pid, signal.SIGCONT)
            ping(self.moving)
            send_signal(pid)
        old = self.daemon.pass_to(pid)
        self.daemon.wait_for_state("STOPPING=1")
        wait_until(lambda: old.log().count("upgraded to") == 2, "the old process's report")
        return old

    def finish(self):
        for client in self.oldest, self.staying:
            ping(client).socket.close()
        self.predecessor.expect_exit()
        ping(self.moving).close()
        self.daemon.expect_exit()
        assert "told again" not in self.daemon.log()


@pytest.fixture
def busy(service, net):
    return Busy(service, net)


@pytest.mark.parametrize("step", STEPS)
def test_stop_before_the_commit_abandons_the_upgrade_and_drains(busy, step):
    request, _ = busy.daemon.upgrade_until(step)
    busy.daemon.begin_stop()
    assert "the daemon is stopping" in failure(request)
    assert "the daemon is stopping" in busy.daemon.failed_upgrade()
    busy.finish()


@pytest.mark.parametrize("target", ["old", "new", "all"])
def test_stop_just_after_the_commit_drains_every_process(busy, target):
    def send_signal(successor):
        if target == "all":
            busy.signal_all()
        else:
            os.kill(successor if target == "new" else busy.daemon.pid, signal.SIGTERM)
        if target != "old":
            busy.daemon.wait_for_log("stopping on SIGTERM")

    old = busy.commit_unseen(send_signal)
    busy.finish()
    old.expect_exit()


def test_old_process_waits_for_the_successor_and_passes_on_a_second_signal(busy):
    old = busy.commit_unseen(lambda _: busy.daemon.terminate())
    for client in busy.oldest, busy.staying:
        client.socket.close()
    busy.daemon.sessions(2)
    assert ping(busy.moving) and old.poll() is None
    old.stop()
    busy.daemon.expect_exit()
    assert busy.daemon.reasons(3)[-1] == "stopped"


def test_stopping_only_the_successor_before_the_commit_fails_the_upgrade(service, net):
    address = net.address()
    daemon = service(echo(address))
    client = ping(net.connect(address))
    for step in "hello", "listeners", "prepared", "state":
        request, pid = daemon.upgrade_until(step)
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)
        assert "the new process was told to stop" in failure(request), step
        ping(client)
