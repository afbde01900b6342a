"""The last release, built from git, hands its open sessions to this build."""

import functools
import signal

import pytest

from harness.balancer import Balancer, name_of
from harness.daemon import MODELS, SANITIZER
from harness.relay import TcpRelay
from harness.release import last_release
from harness.session_mix import SessionMix
from harness.streams import receive_until_reset
from harness.upgrade import stable_fields


@pytest.fixture(scope="module")
def release():
    return last_release("arknetd")


@pytest.mark.parametrize("model", ["pool"] if SANITIZER else MODELS)
def test_sessions_and_counters_of_the_release_carry_on(service, net, rng, release, model):
    mix = SessionMix(service, net, rng, program=release, settings={"io": MODELS[model]})
    daemon = mix.daemon
    assert daemon.proc("exe").samefile(release)
    daemon.reload(*mix.endpoints)
    opened = {name: endpoint["sessions_total"]
              for name, endpoint in daemon.control.endpoints().items()}
    before = daemon.control.sessions()

    daemon.install()
    old = daemon.upgrade()
    assert (old.moved, old.kept) == (mix.count, 0)
    assert not daemon.proc("exe").samefile(release)
    for was, now in zip(before, daemon.control.sessions(), strict=True):
        assert stable_fields(was, "bytes_in", "bytes_out").items() <= now.items()
    assert opened == {name: endpoint["sessions_total"]
                      for name, endpoint in daemon.control.endpoints().items()}
    assert daemon.control.status()["reloads"]["succeeded"] == 1
    mix.finish_all()


def test_traffic_flows_throughout(service, net, rng, release):
    mix = SessionMix(service, net, rng, program=release)
    with mix.under_load() as advance:
        advance()
        mix.daemon.install()
        assert mix.daemon.upgrade().kept == 0
        advance()
    mix.finish_all()


def test_sessions_of_the_release_are_reset_when_its_successor_is_killed(service, net, release):
    relay = TcpRelay(functools.partial(service, program=release), net)
    moved = relay.connect()
    relay.daemon.install()
    relay.daemon.upgrade()
    later = relay.connect()
    relay.daemon.kill()
    relay.daemon.expect_exit(-signal.SIGKILL)
    for end in *moved, *later:
        assert receive_until_reset(end) == b""


def test_upstream_that_the_release_never_checked_waits_for_its_verdict(service, net, release):
    replica = net.listen().getsockname()
    db = Balancer(functools.partial(service, program=release), net, [replica])
    db.daemon.install()
    db.daemon.upgrade({"name": "db", "listen": db.address, "forward": name_of(replica),
                       "check": {"timeout": "5m", "expect": "primary"}})
    assert db.state(replica) == "checking"
