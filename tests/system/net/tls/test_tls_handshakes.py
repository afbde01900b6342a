"""Handshakes on the executor: their deadline, their cap, and ending them half-way."""

import contextlib
import resource

import pytest

from harness.daemon import echo, forward
from harness.proxy import TRUSTED, header
from harness.reasons import assert_ended, assert_refused
from harness.streams import exchange, is_readable, receive_until_reset, reset
from harness.tls import (NAME, TlsEcho, TlsRelay, TlsStream, as_client, as_server, client_context,
                         identity, real_hello, states, trusting)
from harness.traffic import Churn, ping
from harness.waiting import TIMEOUT_S, Stopwatch, ticks, wait_until

pytestmark = pytest.mark.threads

CAP = 2048
SHARE = CAP * 15 // 16
FLOOD = 300


@pytest.fixture
def many_descriptors():
    """For the test, and for the daemons that it starts."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def in_progress(daemon):
    return daemon.control.metrics()("tls_handshakes_in_progress")


def wait_for_handshakes(daemon, count):
    wait_until(lambda: in_progress(daemon) == count, f"{count} handshakes in progress")


def costly_echo(arknetd, net):
    """With one worker, and a curve on which each handshake takes it milliseconds."""
    return TlsEcho(arknetd, net, identity(kind="p384").files, handshake_timeout="5m",
                   settings={"io": {**arknetd.io, "workers": 1}})


def flood(server, net, count=FLOOD):
    """Returns clients that have all sent a costly hello at once, and will send no more."""
    context = client_context()
    context.set_ecdh_curve("secp384r1")
    hello, clients = real_hello(context), [net.connect(server.address) for _ in range(count)]
    wait_until(lambda: server.daemon.held("socket") >= count, "the clients to be accepted")
    with server.daemon.frozen():
        for client in clients:
            client.sendall(hello)
    return clients


def test_workers_start_on_first_use_and_keep_to_their_number(arknetd, net):
    server = TlsEcho(arknetd, net, settings={"io": {**arknetd.io, "workers": 2}})
    assert "arknetd-cpu" not in server.daemon.thread_names()
    with Churn(net, server.address, 4, lambda sock: ping(as_client(sock))) as churn:
        churn.advance(20)
    assert 1 <= server.daemon.thread_names().count("arknetd-cpu") <= 2
    assert in_progress(server.daemon) == 0


def test_handshake_counts_from_a_complete_hello_and_outlives_a_reload(arknetd, net):
    server = TlsEcho(arknetd, net)
    client = TlsStream(net.connect(server.address), client_context(), NAME)
    client.step()
    hello = client.seal()
    client.socket.sendall(hello[:-1])
    server.daemon.control.wait_for_sessions(1)
    assert (states(server.daemon), in_progress(server.daemon)) == (["handshaking"], 0)
    client.socket.sendall(hello[-1:])
    client.handshake(last_flight=False)
    assert (states(server.daemon), in_progress(server.daemon)) == (["handshaking"], 1)
    server.daemon.reload(echo(server.address, name="tls"))
    ping(client)
    assert (states(server.daemon), in_progress(server.daemon)) == (["open"], 0)


def test_upstream_hears_nothing_of_a_handshake_that_times_out(arknetd, net):
    relay = TlsRelay(arknetd, net, "client", handshake_timeout="200ms")
    watch, client = Stopwatch(), net.connect(relay.address)
    client.sendall(real_hello())
    receive_until_reset(client)
    assert watch.reached(0.2) and not is_readable(relay.upstream)
    assert_ended(relay.daemon, "tls", handshake_timeout=1)
    wait_for_handshakes(relay.daemon, 0)


def test_header_hello_and_handshake_share_one_deadline(pool_arknetd, net):
    """Each comes well within the time-out of the one before, but together they take too long."""
    server = TlsEcho(pool_arknetd, net, accept_proxy=TRUSTED, handshake_timeout="500ms")
    client = TlsStream(net.connect(server.address), client_context(), NAME)
    server.daemon.control.wait_for_sessions(1)
    steps = [lambda: None, lambda: client.socket.sendall(header("v2")),
             lambda: client.handshake(last_flight=False), lambda: ping(client)]
    with pytest.raises(ConnectionError):
        for step, _ in zip(steps, ticks(TIMEOUT_S, 0.22)):
            step()
    assert_ended(server.daemon, "tls", handshake_timeout=1)


@pytest.mark.parametrize("stalling", ["clients", "upstream"])
def test_stalled_handshakes_leave_other_endpoints_their_share(many_descriptors, pool_arknetd, net,
                                                              stalling):
    stuck, hung = net.address(), net.listen(backlog=CAP)
    quiet, server = net.address(), net.listen()
    keys = ({"tls": identity().files} if stalling == "clients" else {"upstream_tls": trusting()})
    daemon = pool_arknetd(
        forward(stuck, hung.getsockname(), name="stuck", handshake_timeout="5m", **keys),
        forward(quiet, server.getsockname(), tls=identity().files, upstream_tls=trusting()))
    hello, stalled = real_hello(), []
    for _ in range(CAP):
        with contextlib.suppress(ConnectionError):
            stalled.append(net.connect(stuck))
            stalled[-1].sendall(hello)
    assert_ended(daemon, "stuck", refused=CAP - SHARE)
    assert_refused(daemon, "stuck", handshakes=CAP - SHARE)
    for _ in range(20):
        exchange(as_client(net.connect(quiet)), as_server(net.accept(server)))
    assert daemon.control.endpoints()["stuck"]["upstreams"][0]["state"] == "up"

    for client in stalled:
        reset(client)
    wait_for_handshakes(daemon, 0)


def test_sessions_and_commands_go_ahead_of_waiting_handshakes(arknetd, net):
    server = costly_echo(arknetd, net)
    established = ping(server.connect())
    clients = flood(server, net, 600)
    wait_for_handshakes(server.daemon, len(clients))
    ping(established)
    server.daemon.control.ask("reload")
    assert not all(map(is_readable, clients))


def test_killing_and_leaving_in_a_flood(arknetd, net):
    server = costly_echo(arknetd, net)
    clients = flood(server, net, 60)
    server.daemon.control.wait_for_sessions(60)
    for session in server.daemon.control.sessions()[::2]:
        server.daemon.control.ask("kill", id=session["id"])
    for client in clients:
        reset(client)
    assert_ended(server.daemon, "tls", killed=30, tls_failed=30)
    wait_for_handshakes(server.daemon, 0)
    server.daemon.wait_until_holding(sockets=0)
    ping(server.connect())


def test_deadline_passes_in_a_flood(arknetd, net):
    server = costly_echo(arknetd, net)
    server.daemon.reload({**server.endpoint, "handshake_timeout": "10ms"})
    hello = real_hello()
    for _ in range(100):
        with contextlib.suppress(ConnectionError):
            net.connect(server.address).sendall(hello)
    assert_ended(server.daemon, "tls", handshake_timeout=100)
    wait_for_handshakes(server.daemon, 0)


def test_stopping_in_a_flood(arknetd, net):
    server = costly_echo(arknetd, net)
    clients = flood(server, net)
    server.daemon.reload(echo(net.address()))
    server.daemon.stop()
    for client in clients:
        receive_until_reset(client)


def test_ending_handshakes_with_upstreams_and_of_checks(arknetd, net):
    """The upstream is another endpoint, so that both ends of each handshake are cut short."""
    front, back = net.address(), net.address()
    endpoints = [echo(back, tls=identity(kind="p384").files),
                 forward(front, back, name="out", upstream_tls=trusting(),
                         check={"interval": "10ms", "timeout": "5m"})]
    daemon = arknetd(*endpoints, settings={"io": {**arknetd.io, "workers": 2}})
    for _ in range(3):
        for _ in range(20):
            net.connect(front)
        for session in daemon.control.sessions(endpoint="out")[::2]:
            daemon.control.ask("kill", id=session["id"])
        daemon.reload(*endpoints)
    ping(net.connect(front))
    for _ in range(40):
        net.connect(front)
    daemon.stop()
