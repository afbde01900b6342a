"""Datagrams arrive whole, apart, in order and from the right address."""

import pytest

from harness.daemon import echo, forward
from harness.network import IPV4, IPV6
from harness.relay import LARGEST_DATAGRAM, UdpRelay
from harness.streams import transfer
from harness.waiting import wait_until

SIZES = [0, 0, 1, 1472, 1472, 1501, 9000, LARGEST_DATAGRAM]
LARGEST_IPV6_DATAGRAM = 65527


def mixed_datagrams(rng):
    """One burst, small enough for a socket buffer of the default size."""
    return [rng.randbytes(size) for size in rng.sample(SIZES, len(SIZES))]


@pytest.mark.parametrize("host", [IPV4, IPV6])
def test_echo_returns_every_size(arknetd, net, rng, host):
    address = net.address(host)
    arknetd(echo(address, protocol="udp"))
    clients = [net.udp_client(address) for _ in range(4)]
    for _ in range(20):
        sent = [(rng.choice(clients), datagram) for datagram in mixed_datagrams(rng)]
        for client, datagram in sent:
            client.send(datagram)
        for client, datagram in sent:
            assert client.recv(65536) == datagram


@pytest.mark.parametrize("listen, upstream", [(IPV4, IPV4), (IPV4, IPV6), (IPV6, IPV4)])
def test_forwarding_carries_every_size_for_each_client(udp_relay, rng, listen, upstream):
    relay = udp_relay(listen, upstream)
    clients = {relay.round_trip(client): client for client in [relay.client() for _ in range(4)]}
    assert len(clients) == 4
    for _ in range(20):
        sent = [(rng.choice(list(clients)), datagram) for datagram in mixed_datagrams(rng)]
        for session, datagram in sent:
            clients[session].send(datagram)
        arrived = [relay.upstream.recvfrom(65536)[::-1] for _ in sent]
        assert sorted(arrived, key=lambda pair: pair[0]) == sorted(sent, key=lambda pair: pair[0])

        for session, datagram in sent:
            relay.upstream.sendto(datagram, session)
        for session, datagram in sent:
            assert clients[session].recv(65536) == datagram


def test_empty_datagram_opens_a_session(udp_relay):
    relay = udp_relay()
    relay.round_trip(relay.client(), b"")
    assert relay.daemon.held("socket") == 1


def test_largest_ipv6_datagram_is_whole(arknetd, net, rng):
    address = net.address(IPV6)
    arknetd(echo(address, protocol="udp"))
    client, datagram = net.udp_client(address), rng.randbytes(LARGEST_IPV6_DATAGRAM)
    client.send(datagram)
    assert client.recv(65536) == datagram


def test_datagram_too_large_for_the_upstream_is_dropped_alone(udp_relay):
    relay = udp_relay(listen=IPV6, upstream=IPV4)
    client = relay.client()
    with relay.daemon.frozen():
        for datagram in b"before", bytes(LARGEST_IPV6_DATAGRAM), b"after":
            client.send(datagram)
    assert [relay.upstream.recv(65536) for _ in range(2)] == [b"before", b"after"]


@pytest.mark.parametrize("wildcard, own, asked", [
    ("0.0.0.0", IPV4, ["127.0.0.2", "127.0.0.3"]),
    ("*", IPV4, ["127.0.0.2", "127.0.0.3"]),
    ("*", IPV6, ["fd09::2", "fd09::3"]),
], ids=["ipv4", "star-ipv4", "star-ipv6"])
def test_reply_comes_from_the_address_that_was_asked(arknetd, private_net, wildcard, own, asked):
    private_net.ip("address add fd09::2/128 dev lo nodad", "address add fd09::3/128 dev lo nodad")
    upstream, client = private_net.udp((IPV4, 9000)), private_net.udp((own, 0))
    daemon = arknetd(echo((wildcard, 7007), protocol="udp"),
                     forward((wildcard, 7008), upstream.getsockname(), protocol="udp"),
                     net=private_net)

    def ask_each(port):
        with daemon.frozen():
            for host in asked:
                client.sendto(host.encode(), (host, port))

    def assert_each_answers(port):
        answers = [client.recvfrom(64) for _ in asked]
        assert sorted((data.decode(), *sender[:2]) for data, sender in answers) == [
            (host, host, port) for host in asked]

    ask_each(7007)
    assert_each_answers(7007)
    ask_each(7008)
    requests = [upstream.recvfrom(64) for _ in asked]
    assert len({session for _, session in requests}) == len(asked)
    for request in requests:
        upstream.sendto(*request)
    assert_each_answers(7008)


def test_only_the_upstream_can_answer(udp_relay, net):
    relay = udp_relay()
    client = relay.client()
    session = relay.round_trip(client)
    net.udp().sendto(b"stranger", session)
    relay.upstream.sendto(b"upstream", session)
    assert client.recv(16) == b"upstream"


def wait_for_unreachable_port(net):
    wait_until(lambda: net.counter("Icmp", "InDestUnreachs"), "an ICMP error")


def test_upstream_that_was_unreachable_is_reached_once_it_is_back(arknetd, private_net):
    relay = UdpRelay(arknetd, private_net)
    client, upstream_address = relay.client(), relay.upstream.getsockname()
    session = relay.round_trip(client)
    relay.upstream.close()
    client.send(b"lost")
    wait_for_unreachable_port(private_net)
    relay.upstream = private_net.udp(upstream_address)
    assert relay.round_trip(client) == session


def test_client_that_has_gone_harms_no_other(arknetd, private_net):
    relay = UdpRelay(arknetd, private_net)
    gone, staying = relay.client(), relay.client()
    session = relay.round_trip(gone)
    kept = relay.round_trip(staying)
    gone.close()
    relay.upstream.sendto(b"too late", session)
    wait_for_unreachable_port(private_net)
    assert relay.round_trip(staying) == kept


def test_echo_outlives_a_client_that_has_gone(arknetd, private_net):
    address = private_net.address()
    daemon = arknetd(echo(address, protocol="udp"), net=private_net)
    staying = private_net.udp_client(address)
    with daemon.frozen(), private_net.udp_client(address) as gone:
        gone.send(b"ping")
    wait_for_unreachable_port(private_net)
    transfer(staying, staying, b"ping")
