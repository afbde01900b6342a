"""Sessions that cannot move, and the old processes that stay for them."""

import contextlib
import os
import signal

import pytest

from harness.daemon import echo, forward
from harness.streams import exchange, receive_until_reset
from harness.tls import TlsEcho, TlsRelay, as_client, identity
from harness.traffic import ping
from harness.upgrade import failure
from harness.waiting import Stopwatch, wait_until

pytestmark = pytest.mark.threads


def wait_for_predecessors(daemon, wanted):
    """`wanted` has each process's number of sessions."""
    def listed():
        return {each["pid"]: each["sessions"] for each in daemon.control.status()["predecessors"]}

    wait_until(lambda: listed() == {old.pid: count for old, count in wanted.items()},
               "the predecessors in the status")
    assert daemon.control.metrics()("predecessor_sessions") == sum(wanted.values())


@pytest.mark.parametrize("legs", ["client", "upstream"])
def test_tls_session_stays_until_it_ends(service, net, legs):
    relay = TlsRelay(service, net, legs)
    daemon, pair = relay.daemon, relay.connect()
    exchange(*pair)
    old = daemon.upgrade()
    assert (old.moved, old.kept) == (0, 1)
    status = daemon.control.status()
    assert status["predecessors"] == [{"pid": old.pid, "version": status["version"], "sessions": 1}]
    exchange(*pair)
    exchange(*relay.connect())
    assert daemon.control.status()["sessions"] == 1
    for end in pair:
        getattr(end, "socket", end).close()
    old.expect_exit()
    wait_for_predecessors(daemon, {})
    assert daemon.sessions(1)[0]["id"] == "1"


def test_predecessor_keeps_no_socket_but_those_of_its_sessions(service, net):
    server, plain = TlsEcho(service, net), net.address()
    daemon = server.daemon
    daemon.reload(server.endpoint, echo(plain))
    moved, kept = ping(net.connect(plain)), ping(server.connect())
    old = daemon.upgrade()
    assert (old.moved, old.kept) == (1, 1)
    wait_until(lambda: len(old.descriptors("socket")) == 2, "only a session and the channel")
    with old.frozen():
        ping(moved)
        ping(server.connect())
    ping(kept)


def test_session_in_set_up_stays_if_the_successor_lacks_its_endpoint(service, net):
    address, upstream = net.address(), net.listen(backlog=0)
    net.connect(upstream.getsockname())
    daemon = service(forward(address, upstream.getsockname(), connect_timeout="1m"))
    with net.connect(address) as client:
        daemon.control.wait_for_sessions(1)
        old = daemon.upgrade(echo(net.address()))
        assert (old.moved, old.kept) == (0, 1)
        net.accept(upstream)
        with net.accept(upstream) as server:
            exchange(client, server)
    old.expect_exit()


def test_chain_of_predecessors_is_listed_and_kept_up_to_date(service, net):
    server = TlsEcho(service, net, settings={"linger_timeout": 0})
    daemon, clients = server.daemon, {}
    for count in 2, 1, 0, 1:
        opened = [ping(server.connect()) for _ in range(count)]
        clients[daemon.upgrade()] = opened
    first, second, _, last = clients
    wait_for_predecessors(daemon, {first: 2, second: 1, last: 1})
    for old in first, second:
        ping(clients[old].pop()).socket.close()
    second.expect_exit()
    wait_for_predecessors(daemon, {first: 1, last: 1})
    ping(clients[first][0])


def test_predecessors_count_against_the_descriptor_limit(service, net):
    """There are more of them than the daemon has descriptors in reserve."""
    def left():
        return daemon.control.status()["descriptors"]["left"]

    secure, plain = net.address(), net.address()
    daemon = service(echo(secure, tls=identity().files), echo(plain), descriptor_limit=(96, 96))
    kept = [(ping(as_client(net.connect(secure))), daemon.upgrade()) for _ in range(10)]
    daemon.reload(echo(plain))
    for _ in range(left()):
        ping(net.connect(plain))
    with contextlib.suppress(ConnectionResetError):
        assert receive_until_reset(net.connect(plain)) == b""
    assert left() == 0
    for client, _ in kept:
        client.socket.close()
    wait_until(lambda: left() == len(kept), "the descriptors to be given back")
    ping(net.connect(plain))


def test_failed_upgrade_keeps_the_predecessors(service, net):
    server = TlsEcho(service, net)
    daemon, client = server.daemon, ping(server.connect())
    old = daemon.upgrade()
    request, pid = daemon.upgrade_until("commit")
    os.kill(pid, signal.SIGKILL)
    failure(request)
    wait_for_predecessors(daemon, {old: 1})
    ping(client).socket.close()
    old.expect_exit()
    wait_for_predecessors(daemon, {})


def test_predecessor_may_exit_during_the_pause(service, net):
    server = TlsEcho(service, net)
    daemon, client = server.daemon, ping(server.connect())
    old = daemon.upgrade()
    halted = daemon.upgrade_until("state")
    client.socket.close()
    old.expect_exit()
    daemon.resume(*halted)
    wait_for_predecessors(daemon, {})
    ping(server.connect())


def test_linger_timeout_of_the_old_process_ends_its_sessions(service, net):
    server = TlsEcho(service, net, settings={"linger_timeout": "400ms"})
    ping(server.connect())
    daemon, watch = server.daemon, Stopwatch()
    old = daemon.upgrade(server.endpoint, settings={"linger_timeout": "1h"})
    old.expect_exit()
    assert watch.reached(0.4)
    assert "linger_timeout has passed: ending 1 session" in daemon.log()
    assert daemon.reasons() == ["stopped"]
    ping(server.connect())


@pytest.mark.parametrize("drain_timeout", ["20ms", "5m"])
def test_stop_drains_every_predecessor(service, net, drain_timeout):
    server = TlsEcho(service, net, settings={"drain_timeout": drain_timeout})
    kept = [(ping(server.connect()), server.daemon.upgrade()) for _ in range(2)]
    server.daemon.begin_stop()
    for client, old in kept:
        if drain_timeout == "5m":
            assert ping(client) and server.daemon.poll() is None
            client.socket.close()
        old.expect_exit()
        assert old.states()[-1].startswith("MAINPID=")
    server.daemon.expect_exit()


def test_stopping_a_predecessor_leaves_the_service_alone(service, net):
    server = TlsEcho(service, net)
    ping(server.connect())
    old = server.daemon.upgrade()
    old.stop()
    assert "STOPPING=1" not in dict(map(reversed, server.daemon.all_states()))
    wait_for_predecessors(server.daemon, {})
    ping(server.connect())
