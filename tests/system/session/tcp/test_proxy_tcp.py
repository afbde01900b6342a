"""The PROXY protocol on connections, in and out."""

import socket

import pytest

from harness.daemon import echo, forward
from harness.network import IPV4, IPV6, UNIX, address_text
from harness.proxy import CLIENT, LONGEST_HEADER, NAMELESS, SIGNATURE, TRUSTED, header
from harness.reasons import assert_ended, assert_refused
from harness.relay import TcpRelay
from harness.streams import (KIB, MIB, background, exchange, expect, expect_end, is_readable,
                             receive_all, receive_until_reset, reset, transfer)
from harness.traffic import ping
from harness.waiting import Stopwatch, ticks, wait_until

VERSIONS = list(NAMELESS)
MALFORMED = [
    b"GET / HTTP/1.1\r\n",
    b"proxy TCP4 127.0.0.1 127.0.0.1 1 2\r\n",
    b"PROXY TCP4 127.0.0.1 127.0.0.1 1\r\n",
    b"PROXY TCP4 127.0.0.1 127.0.0.1 1 2 3\r\n",
    b"PROXY TCP4 127.0.0.1 127.0.0.1 1 65536\r\n",
    b"PROXY TCP4 127.0.0.1  127.0.0.1 1 2\r\n",
    b"PROXY TCP4 127.0.0.256 127.0.0.1 1 2\r\n",
    b"PROXY TCP4 127.0.0.1\0 127.0.0.1 1 2\r\n",
    b"PROXY TCP4 ::1 ::1 1 2\r\n",
    b"PROXY TCP6 127.0.0.1 127.0.0.1 1 2\r\n",
    b"PROXY UNKNOWN " + b"x" * 100,
    SIGNATURE + b"\x31\x11\0\x0c" + bytes(12),
    SIGNATURE + b"\x22\x11\0\x0c" + bytes(12),
    SIGNATURE + b"\x21\x41\0\x0c" + bytes(12),
    SIGNATURE + b"\x21\x11\0\x0b" + bytes(11),
    SIGNATURE + b"\x21\x21\0\x0c" + bytes(12),
]


@pytest.fixture
def relay(arknetd, net):
    return lambda **keys: TcpRelay(arknetd, net, name="db", **keys)


def open_session(net, relay, first_bytes):
    """Open a session that starts with these bytes, and return (client, server)."""
    client = net.connect(relay.address)
    client.sendall(first_bytes)
    return client, net.accept(relay.upstream)


def wait_for_handshake(daemon):
    wait_until(lambda: [each["state"] for each in daemon.control.sessions()] == ["handshaking"],
               "a session that waits for its header")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("host", [IPV4, IPV6])
def test_header_goes_at_once_to_an_upstream_that_speaks_first(relay, host, version):
    db = relay(listen=host, send_proxy=version)
    client, server = db.connect(warm=False)
    expect(server, header(version, client.getsockname(), db.address))
    transfer(server, client, b"220 ready\r\n")
    exchange(client, server)


@pytest.mark.parametrize("version", VERSIONS)
def test_header_for_a_unix_client_names_nobody(relay, version):
    client, server = relay(listen=UNIX, send_proxy=version).connect(warm=False)
    expect(server, NAMELESS[version])
    exchange(client, server)


def test_header_from_a_wildcard_has_the_address_that_the_client_used(arknetd, private_net):
    listener = private_net.listen()
    arknetd(forward(("*", 7007), listener.getsockname(), send_proxy="v1"), net=private_net)
    client = private_net.connect(("127.0.0.2", 7007))
    expect(private_net.accept(listener), header("v1", client.getsockname(), ("127.0.0.2", 7007)))


def test_header_goes_to_the_upstream_of_the_retry(balancer, net):
    listener = net.listen()
    db = balancer([net.address(), listener.getsockname()], send_proxy="v2")
    client = db.client()
    client.sendall(b"early")
    client.shutdown(socket.SHUT_WR)
    assert receive_all(net.accept(listener)) == (header("v2", client.getsockname(), db.address)
                                                 + b"early")


@pytest.mark.parametrize("whole", [header("v1"), header("v2"), header("v2", size=KIB + 31)],
                         ids=["v1", "v2", "tlv"])
def test_header_may_be_split_anywhere(relay, net, whole):
    db = relay(accept_proxy=TRUSTED, send_proxy="v1", settings={"log": {}})
    offsets = range(1, len(whole))
    for first in range(0, len(offsets), 100):
        clients = {offset: net.connect(db.address) for offset in offsets[first:first + 100]}
        for offset, client in clients.items():
            client.sendall(whole[:offset])
        db.daemon.control.wait_for_sessions(len(clients))
        db.daemon.control.settle()
        assert not is_readable(db.upstream)
        for offset, client in clients.items():
            client.sendall(whole[offset:] + b"data")
            server = net.accept(db.upstream)
            expect(server, header("v1") + b"data")
            reset(client)
            server.close()
        db.daemon.control.wait_for_sessions(0)


@pytest.mark.parametrize("version", VERSIONS)
def test_header_may_come_a_byte_at_a_time(arknetd, net, version):
    address = net.address()
    daemon = arknetd(echo(address, accept_proxy=TRUSTED))
    client = net.connect(address)
    for byte in header(version):
        wait_for_handshake(daemon)
        client.sendall(bytes([byte]))
    ping(client)


def test_bytes_and_an_end_right_behind_the_header_arrive(tcp_relay, net, rng):
    db, data = tcp_relay(accept_proxy=TRUSTED), rng.randbytes(2 * MIB)
    with db.daemon.frozen():
        brief = net.connect(db.address)
        brief.sendall(header("v1") + header("v2"))
        brief.shutdown(socket.SHUT_WR)
    assert receive_all(net.accept(db.upstream)) == header("v2")

    sending = background(net.connect(db.address).sendall, header("v2") + data)
    expect(net.accept(db.upstream), data)
    sending.result()


@pytest.mark.parametrize("sent", VERSIONS)
def test_named_addresses_are_passed_on_listed_and_logged(arknetd, private_net, sent):
    db = TcpRelay(arknetd, private_net, accept_proxy=TRUSTED, send_proxy=sent)
    longest = [("fd09" + ":abcd" * 6 + f":{end}", 65535) for end in ("1111", "2222")]
    cases = [(version, *ends) for version in VERSIONS for ends in ((CLIENT, (IPV4, 1)), longest)]
    for version, *ends in cases:
        client, server = open_session(private_net, db, header(version, *ends))
        expect(server, header(sent, *ends))
        exchange(client, server)

    clients = [address_text(client) for _, client, _ in cases]
    assert sorted(each["client"] for each in db.daemon.control.sessions()) == sorted(clients)
    db.daemon.stop()
    assert sorted(each["client"] for each in db.daemon.sessions(4)) == sorted(clients)


def test_header_that_names_nobody_leaves_the_peer_as_the_client(relay, net):
    db = relay(accept_proxy=TRUSTED, send_proxy="v1")
    local_with_addresses = SIGNATURE + b"\x20" + header("v2")[len(SIGNATURE) + 1:]
    for nameless in *NAMELESS.values(), local_with_addresses, b"PROXY UNKNOWN ::1 ::1 1 2\r\n":
        client, server = open_session(net, db, nameless + b"data")
        expect(server, header("v1", client.getsockname(), db.address) + b"data")


def test_header_has_a_size_cap(relay, net):
    db = relay(accept_proxy=TRUSTED, handshake_timeout="5m")
    exchange(*open_session(net, db, header("v2", size=LONGEST_HEADER)))
    client = net.connect(db.address)
    client.sendall(header("v2", size=LONGEST_HEADER + 1)[:16])
    assert receive_until_reset(client) == b""
    assert_ended(db.daemon, "db", bad_header=1)


def test_malformed_header_ends_the_session_before_any_connect(relay, net):
    db = relay(accept_proxy=TRUSTED, handshake_timeout="5m")
    for malformed in MALFORMED:
        client = net.connect(db.address)
        client.sendall(malformed)
        assert receive_until_reset(client) == b"", malformed
    assert_ended(db.daemon, "db", bad_header=len(MALFORMED))
    assert not is_readable(db.upstream)


def test_client_that_leaves_in_mid_header_leaves_nothing(relay, net):
    db = relay(accept_proxy=TRUSTED, handshake_timeout="5m")
    for leave in socket.socket.close, reset:
        for sent in b"", header("v2")[:20]:
            client = net.connect(db.address)
            client.sendall(sent)
            wait_for_handshake(db.daemon)
            leave(client)
            db.daemon.control.wait_for_sessions(0)
    db.daemon.wait_until_holding(sockets=0)
    assert not is_readable(db.upstream)


def test_deadline_is_for_the_whole_header_and_nothing_after(relay, net):
    db = relay(accept_proxy=TRUSTED, handshake_timeout="400ms")
    punctual = open_session(net, db, header("v1"))
    since_connect = Stopwatch()
    silent, dripping = net.connect(db.address), net.connect(db.address)
    with pytest.raises(ConnectionError):
        for byte, _ in zip(header("v2", size=KIB), ticks(20)):
            dripping.sendall(bytes([byte]))
    assert since_connect.reached(0.4)
    receive_until_reset(silent)
    assert_ended(db.daemon, "db", handshake_timeout=2)
    exchange(*punctual)


def test_handshake_can_be_killed_reloaded_under_and_stopped(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, accept_proxy=TRUSTED, handshake_timeout="5m"))
    killed = net.connect(address)
    wait_for_handshake(daemon)
    daemon.control.ask("kill", id=daemon.control.sessions()[0]["id"])
    receive_until_reset(killed)

    late, stopped = net.connect(address), net.connect(address)
    daemon.control.wait_for_sessions(2)
    daemon.reload(echo(address))
    late.sendall(header("v2"))
    ping(late).shutdown(socket.SHUT_WR)
    expect_end(late)
    daemon.sessions(2)
    daemon.stop()
    receive_until_reset(stopped)
    assert daemon.reasons(3) == ["killed", "finished", "stopped"]


def test_only_trusted_peers_may_connect(arknetd, net):
    address, path, closed_path = net.address(), net.address(UNIX), net.address(UNIX)
    daemon = arknetd(echo(path, accept_proxy=["unix"]),
                     {"name": "db", "listen": [address, address_text(closed_path)], "echo": True,
                      "accept_proxy": ["127.0.1.0/24"]})
    for client in net.connect(address, source="127.0.1.7"), net.connect(path):
        client.sendall(header("v2"))
        ping(client)
    assert net.is_refused(address)
    expect_end(net.connect(closed_path))
    assert_refused(daemon, "db", untrusted=2)


def test_header_is_only_data_without_accept_proxy(relay):
    db = relay()
    client, server = db.connect(warm=False)
    transfer(client, server, header("v1"))
    assert db.daemon.control.sessions()[0]["client"] == address_text(client.getsockname())
