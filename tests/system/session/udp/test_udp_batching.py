"""Batching and segmentation are used where they exist, and never change what arrives."""

import socket
import struct

import pytest

from harness.daemon import echo
from harness.network import IPV4, IPV6, UDP_SEGMENT
from harness.relay import UdpRelay

FEATURES = {"recvmmsg", "sendmmsg", "gro", "gso"}

# The faults of each kind of kernel, and what they take away.
KERNELS = {
    "complete": ([], set()),
    "no-mmsg": (["mmsg"], {"recvmmsg", "sendmmsg"}),
    "no-gro": (["gro_option"], {"gro"}),
    "no-gso": (["gso_option"], {"gso"}),
    "route-refuses-gso": (["gso_message"], {"gso"}),
    "bare": (["mmsg", "gro_option", "gso_option"], FEATURES),
}


@pytest.fixture(params=KERNELS)
def kernel(request, arknetd):
    """Afterwards, a fault must have occurred, and all that remained must have been used."""
    faults, missing = KERNELS[request.param]
    arknetd.faults += faults
    yield
    daemon, = arknetd.daemons
    daemon.stop()
    assert any(map(daemon.count, faults)) == bool(faults)
    assert set(filter(daemon.count, FEATURES)) == FEATURES - missing


def send_burst(sock, address, rng):
    """Send segmented runs among plain datagrams, and return what the far end should see."""
    expected = []
    for size, count, tail in (1200, 16, 0), (1200, 5, 700), (100, 64, 0):
        run = [rng.randbytes(size) for _ in range(count)] + [rng.randbytes(tail)] * bool(tail)
        sock.sendmsg(run, [(socket.IPPROTO_UDP, UDP_SEGMENT, struct.pack("H", size))], 0, address)
        expected += run
        for _ in range(5):
            expected.append(rng.randbytes(rng.choice([0, size - 1, size, size, size + 1])))
            sock.sendto(expected[-1], address)
    return expected


def assert_arrives(sock, datagrams):
    for datagram in datagrams:
        assert sock.recv(65536) == datagram


def test_echo_keeps_boundaries_and_order(arknetd, kernel, net, rng):
    address = net.address()
    daemon = arknetd(echo(address, protocol="udp"))
    clients = [net.udp(), net.udp()]
    for _ in range(3):
        with daemon.frozen():
            bursts = [send_burst(client, address, rng) for client in clients]
        for client, burst in zip(clients, bursts):
            assert_arrives(client, burst)


@pytest.mark.parametrize("host", [IPV4, IPV6])
def test_forwarding_keeps_boundaries_and_order(udp_relay, kernel, rng, host):
    relay = udp_relay(host, host)
    client = relay.client()
    session = relay.round_trip(client)
    for _ in range(3):
        with relay.daemon.frozen():
            requests = send_burst(client, relay.address, rng)
            replies = send_burst(relay.upstream, session, rng)
        assert_arrives(relay.upstream, requests)
        assert_arrives(client, replies)


def test_equal_datagrams_larger_than_the_mtu_still_arrive(arknetd, private_net, rng):
    private_net.ip("link set lo mtu 1280")
    relay = UdpRelay(arknetd, private_net)
    client = relay.client()
    session = relay.round_trip(client)
    datagrams = [rng.randbytes(2000) for _ in range(10)]
    with relay.daemon.frozen():
        for datagram in datagrams:
            client.send(datagram)
            relay.upstream.sendto(datagram, session)
    assert_arrives(relay.upstream, datagrams)
    assert_arrives(client, datagrams)
