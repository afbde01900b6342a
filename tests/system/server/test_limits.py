"""Caps on sessions and descriptors refuse the excess and harm nothing else."""

import contextlib
import re

import pytest

from harness.daemon import echo, forward
from harness.relay import warm_up
from harness.streams import exchange, is_readable, transfer
from harness.waiting import ticks, wait_until

pytestmark = pytest.mark.threads


def admitted_by_echo(net, address):
    """A client that has been served, or None if it was reset."""
    with contextlib.suppress(ConnectionResetError, BrokenPipeError):
        client = net.connect(address)
        transfer(client, client, b"ping")
        return client
    return None


@pytest.mark.parametrize("reuseport", [False, True])
def test_max_sessions_refuses_the_excess_until_one_ends(arknetd, data_path, net, reuseport):
    address, other = net.address(), net.address()
    arknetd(echo(address, max_sessions=3, reuseport=reuseport), echo(other))
    clients = [admitted_by_echo(net, address) for _ in range(3)]
    for _ in range(10):
        assert net.is_refused(address)
    assert admitted_by_echo(net, other)
    for client in clients:
        warm_up(client, client)

    clients[0].close()
    wait_until(lambda: admitted_by_echo(net, address), "the place to be free")
    assert net.is_refused(address)


def test_failed_connects_give_their_places_back(arknetd, net):
    address, upstream = net.address(), net.address()
    daemon = arknetd(forward(address, upstream, max_sessions=2))
    for count in range(1, 6):
        assert net.is_refused(address)
        assert daemon.reasons(count) == ["connect_failed"] * count
    listener = net.listen(upstream)
    exchange(net.connect(address), net.accept(listener))


def test_soft_descriptor_limit_is_raised_and_used(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address), descriptor_limit=(64, 1024))
    assert re.search(r"Max open files +1024 +1024 ", daemon.proc("limits").read_text())
    assert all(admitted_by_echo(net, address) for _ in range(200))


def test_descriptor_limit_too_low_for_a_session_is_explained(arknetd, net):
    daemon = arknetd.spawn(echo(net.address()), descriptor_limit=(16, 16))
    daemon.expect_exit(1)
    assert "descriptor" in daemon.log()
    assert "READY=1" not in daemon.states()


@pytest.mark.parametrize("faults", [["pipe_size"], []], ids=["copy", "splice"])
def test_running_out_of_descriptors_is_calm_and_passes(arknetd, net, rng, faults):
    address, upstream = net.address(), net.udp(net.address())
    daemon = arknetd(echo(address, name="stream"),
                     forward(address, upstream.getsockname(), protocol="udp", idle_timeout="300ms"),
                     settings={"log": {}}, descriptor_limit=(64, 64), faults=faults)
    admitted = list(filter(None, (admitted_by_echo(net, address) for _ in range(200))))
    assert 0 < len(admitted) < 64
    flows = [net.udp_client(address) for _ in range(200)]
    for flow in flows:
        flow.send(b"flood")

    cpu_before = daemon.cpu_seconds()
    for _ in ticks(0.6, interval_s=0.2):
        assert net.is_refused(address)
    assert daemon.cpu_seconds() - cpu_before < 0.2
    for client in admitted:
        transfer(client, client, rng.randbytes(100_000))
        client.close()

    def datagram_gets_through():
        flows[-1].send(b"recovered")
        return is_readable(upstream, 0.01) and upstream.recv(16) == b"recovered"

    wait_until(datagram_gets_through, "UDP to recover")
    wait_until(lambda: admitted_by_echo(net, address), "TCP to recover")
    assert len(daemon.log().splitlines()) < 30


def test_forwarding_never_admits_a_client_that_it_cannot_connect(arknetd, net):
    address, upstream = net.address(), net.listen()
    daemon = arknetd(forward(address, upstream.getsockname()), descriptor_limit=(64, 64))
    sessions = []
    for _ in range(200):
        with contextlib.suppress(ConnectionResetError):
            client = net.connect(address)
            wait_until(lambda: is_readable(upstream) or is_readable(client), "a decision")
            if is_readable(upstream):
                sessions.append((client, net.accept(upstream)))
    assert 0 < len(sessions) < 32
    for client, server in sessions:
        warm_up(client, server)
    assert "Too many open files" not in daemon.log()


def test_udp_echo_flows_cannot_lock_tcp_out(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, protocol=["tcp", "udp"]), descriptor_limit=(64, 64))
    for _ in range(100):
        net.udp_client(address).send(b"ping")
    daemon.wait_for_log("old UDP sessions give way")
    client = net.connect(address)
    transfer(client, client, b"ping")
