"""A shortage in the kernel, at one chosen kind of call."""

import os
import signal

import pytest

from harness.daemon import echo, forward
from harness.proxy import header
from harness.streams import MIB, expect, receive_until_reset, transfer
from harness.tls import as_client, identity
from harness.traffic import ping
from harness.waiting import wait_until
from soak.chaos import Chaos


@pytest.fixture
def chaos(directory):
    return Chaos(directory, seed=0)


def test_an_upstream_that_cannot_be_watched_is_reset(pool_arknetd, net, chaos):
    """A clean end would pass for a client that had nothing to say."""
    address, upstream = net.address(), net.listen()
    daemon = pool_arknetd(forward(address, upstream.getsockname()), environment=chaos.environment)
    daemon.control.settle()
    chaos.set_odds(harsh=1, faults=["watch"])
    assert net.is_refused(address)
    assert receive_until_reset(net.accept(upstream)) == b""


@pytest.mark.parametrize("fault", ["interrupt", "again", "short"])
def test_a_proxy_header_that_the_kernel_does_not_take_at_once_arrives(pool_arknetd, net, chaos,
                                                                      fault):
    address, upstream = net.address(), net.listen()
    pool_arknetd(forward(address, upstream.getsockname(), send_proxy="v2"),
                 environment=chaos.environment)
    chaos.set_odds(mild=2, faults=[fault])
    for _ in range(20):
        client = net.connect(address)
        client.sendall(b"data")
        expect(net.accept(upstream), header("v2", client.getsockname(), address) + b"data")
    assert chaos.injected()[fault]


def test_a_client_that_cannot_be_watched_is_reset_and_others_carry_on(pool_arknetd, net, chaos):
    address = net.address()
    daemon = pool_arknetd(echo(address), environment=chaos.environment)
    earlier = net.connect(address)
    transfer(earlier, earlier, b"before")
    chaos.set_odds(harsh=1, faults=["watch"])
    assert net.is_refused(address)
    assert daemon.reasons() == ["no_resources"]
    transfer(earlier, earlier, b"after")


def test_a_stream_is_copied_whole_when_no_pipe_can_be_opened(pool_arknetd, net, rng, chaos):
    address = net.address()
    daemon = pool_arknetd(echo(address), environment=chaos.environment)
    chaos.set_odds(mild=1, faults=["pipe"])
    client = net.connect(address)

    def wanted_a_pipe():
        transfer(client, client, rng.randbytes(4 * MIB))
        return chaos.injected()["pipe"]

    wait_until(wanted_a_pipe, "the flow to ask for a pipe")
    assert daemon.count("splice") == 0


def test_a_handshake_that_cannot_be_sent_fails_at_once(pool_arknetd, net, chaos):
    address = net.address()
    daemon = pool_arknetd(echo(address, tls=identity().files, handshake_timeout="1h"),
                          environment=chaos.environment)
    chaos.set_odds(harsh=1, faults=["send"])
    with pytest.raises(ConnectionResetError):
        as_client(net.connect(address))
    daemon.wait_for_log("failed: the connection broke$")


def test_a_commit_is_heard_without_memory(service, net, chaos):
    """The successor serves once it has sent one, so the old process must not carry on too."""
    address = net.address()
    daemon = service(echo(address), environment=chaos.environment)
    client = ping(net.connect(address))
    request, pid = daemon.upgrade_until("commit")
    with request:
        client.sendall(b"waiting")
        chaos.set_odds(harsh=1, faults=["memory"])
        os.kill(pid, signal.SIGCONT)
        outcome = daemon.wait_for_log("upgrade failed|upgraded to .*")[0]
        chaos.set_odds()
    assert daemon.follow(outcome).moved == 1
    expect(client, b"waiting")
