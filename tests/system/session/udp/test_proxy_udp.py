"""The PROXY protocol on datagrams, in and out."""

import pytest

from harness.daemon import echo
from harness.network import IPV4, IPV6, address_text
from harness.proxy import CLIENT, LONGEST_HEADER, NAMELESS, TRUSTED, header, udp_header
from harness.reasons import assert_dropped, assert_refused
from harness.relay import LARGEST_DATAGRAM
from harness.traffic import send_run

CLIENTS = [CLIENT, (CLIENT[0], CLIENT[1] + 1), ("127.9.9.10", CLIENT[1])]


@pytest.fixture(params=["offload", "bare"])
def offload(request, arknetd):
    if request.param == "bare":
        arknetd.faults += ["mmsg", "gro_option", "gso_option"]


@pytest.mark.parametrize("host", [IPV4, IPV6])
def test_every_datagram_to_the_upstream_has_a_header(udp_relay, rng, host):
    relay = udp_relay(listen=host, send_proxy="v2")
    client = relay.client()
    prefix = udp_header(client.getsockname(), relay.address)
    for size in 5, 0, 1, 1472, 9000, LARGEST_DATAGRAM - len(prefix):
        data = rng.randbytes(size)
        client.send(data)
        received, session = relay.upstream.recvfrom(LARGEST_DATAGRAM)
        assert received == prefix + data
        relay.upstream.sendto(data, session)
        assert client.recv(LARGEST_DATAGRAM) == data


def test_datagram_with_no_room_for_the_header_is_dropped_alone(udp_relay):
    relay = udp_relay(name="db", send_proxy="v2")
    client = relay.client()
    with relay.daemon.frozen():
        client.send(bytes(LARGEST_DATAGRAM))
        client.send(b"small")
    assert relay.upstream.recv(100) == udp_header(client.getsockname(), relay.address) + b"small"
    assert_dropped(relay.daemon, "db", send_failed=1)


def test_each_datagram_of_a_run_gets_its_own_header(udp_relay, offload, rng):
    relay = udp_relay(send_proxy="v2")
    client = relay.client()
    prefix = udp_header(client.getsockname(), relay.address)
    # The first run fills a message, so that with the headers it no longer fits into one.
    runs = [[rng.randbytes(size) for size in sizes]
            for sizes in ([1023] * 64, [1200] * 5 + [700], [100] * 64)]
    with relay.daemon.frozen():
        for run in runs:
            send_run(client, run)
    for datagram in sum(runs, []):
        assert relay.upstream.recv(LARGEST_DATAGRAM) == prefix + datagram


def test_header_is_taken_off_and_replies_have_none(udp_relay, rng):
    relay = udp_relay(accept_proxy=TRUSTED)
    peer, sessions = relay.client(), set()
    for size, padded in (5, None), (0, None), (1472, 200), (9000, LONGEST_HEADER):
        data = rng.randbytes(size)
        peer.send(udp_header(size=padded) + data)
        received, session = relay.upstream.recvfrom(LARGEST_DATAGRAM)
        assert received == data
        relay.upstream.sendto(data, session)
        assert peer.recv(LARGEST_DATAGRAM) == data
        sessions.add(session)
    assert len(sessions) == 1
    relay.daemon.stop()
    assert [each["client"] for each in relay.daemon.sessions(1)] == [address_text(CLIENT)]


def test_there_is_a_session_for_each_peer_and_named_client(udp_relay):
    relay = udp_relay(accept_proxy=TRUSTED)
    pairs = [(peer, client) for peer in (relay.client(), relay.client()) for client in CLIENTS]

    def session_of(peer, client):
        peer.send(udp_header(client) + b"ping")
        session = relay.upstream.recvfrom(16)[1]
        relay.upstream.sendto(b"pong", session)
        assert peer.recv(16) == b"pong"
        return session

    sessions = [session_of(*pair) for pair in pairs]
    assert len(set(sessions)) == len(pairs)
    assert [session_of(*pair) for pair in pairs] == sessions
    assert sorted(each["client"] for each in relay.daemon.control.sessions()) == sorted(
        address_text(client) for _, client in pairs)


@pytest.mark.parametrize("keys", [{}, {"send_proxy": "v2"}], ids=["stripped", "passed-on"])
def test_one_run_may_carry_several_clients(udp_relay, offload, rng, keys):
    relay = udp_relay(name="db", accept_proxy=TRUSTED, **keys)
    sent = [(rng.choice(CLIENTS), rng.randbytes(size)) for size in [500] * 40 + [123]]
    run = [udp_header(client) + data for client, data in sent]
    run.insert(20, bytes(len(run[0])))
    send_run(relay.client(), run)

    received, wanted = {}, {}
    for client, data in sent:
        wanted.setdefault(client, []).append(udp_header(client) + data if keys else data)
        datagram, session = relay.upstream.recvfrom(LARGEST_DATAGRAM)
        received.setdefault(session, []).append(datagram)
    assert sorted(received.values()) == sorted(wanted.values())
    assert_dropped(relay.daemon, "db", bad_header=1)


def test_echo_returns_a_run_without_its_headers(arknetd, offload, net, rng):
    address = net.address()
    arknetd(echo(address, protocol="udp", accept_proxy=TRUSTED))
    peer, run = net.udp_client(address), [rng.randbytes(size) for size in [300] * 20 + [0]]
    send_run(peer, [udp_header() + data for data in run])
    assert [peer.recv(LARGEST_DATAGRAM) for _ in run] == run


def test_header_that_names_nobody_leaves_the_peer_as_the_client(udp_relay):
    relay = udp_relay(accept_proxy=TRUSTED, send_proxy="v2")
    peer = relay.client()
    peer.send(NAMELESS["v2"] + b"ping")
    assert relay.upstream.recv(100) == udp_header(peer.getsockname(), relay.address) + b"ping"


def test_datagram_without_a_good_header_is_dropped_even_in_a_session(udp_relay):
    relay = udp_relay(name="db", accept_proxy=TRUSTED)
    peer = relay.client()
    bad = [b"", b"bare", header("v1") + b"text", udp_header(size=LONGEST_HEADER + 1),
           *(udp_header()[:size] for size in range(1, len(udp_header())))]
    for _ in range(2):
        for datagram in *bad, udp_header() + b"good":
            peer.send(datagram)
        assert relay.upstream.recv(100) == b"good"
    assert_dropped(relay.daemon, "db", bad_header=2 * len(bad))
    assert len(relay.daemon.control.sessions()) == 1


def test_untrusted_peer_cannot_join_the_session_of_a_named_client(udp_relay, net):
    relay = udp_relay(name="db", accept_proxy=TRUSTED)
    peer = relay.client()
    peer.send(udp_header() + b"first")
    net.udp_client(relay.address, "127.0.0.2").send(udp_header() + b"untrusted")
    peer.send(udp_header() + b"second")
    assert [relay.upstream.recv(16) for _ in range(2)] == [b"first", b"second"]
    assert_refused(relay.daemon, "db", untrusted=1)
