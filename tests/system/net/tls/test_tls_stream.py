"""What a session promises once TLS is on one of its legs, or on both."""

import functools
import signal
import socket

import pytest

from harness.daemon import SANITIZER
from harness.network import SMALL_BUFFER, address_text
from harness.proxy import CLIENT, TRUSTED, header
from harness.reasons import assert_ended
from harness.streams import (KIB, MIB, background, exchange, expect, expect_end, fill, is_readable,
                             receive_all, receive_until_reset, reset, transfer, unacknowledged)
from harness.tls import (NAME, VERSIONS, TlsEcho, TlsRelay, TlsStream, as_server, client_context,
                         record_sealer, server_context, states)
from harness.waiting import ticks, wait_until

HANDSHAKE, APPLICATION_DATA = 22, 23

each_leg = pytest.mark.parametrize("legs", ["client", "upstream", "both"])
each_version = pytest.mark.parametrize("version", VERSIONS)


@pytest.fixture
def tls_relay(pool_arknetd, net):
    return functools.partial(TlsRelay, pool_arknetd, net)


@pytest.fixture(params=["client", "upstream"])
def mixed(request, tls_relay):
    """Call it for a new session with TLS on one leg: (daemon, TLS end, plain end)."""
    def start(version=None, **keys):
        relay = tls_relay(request.param, version, **keys)
        ends = relay.connect()
        exchange(*ends)
        return relay.daemon, *(ends if request.param == "client" else reversed(ends))

    return start


def shrink_buffers(daemon):
    """Give the daemon's connections the smallest send buffers, so that its writes fall short."""
    for descriptor in daemon.descriptors("socket"):
        with daemon.borrow_socket(descriptor) as sock:
            if sock.family == socket.AF_INET:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)


def send_and_finish(sender, data):
    sender.sendall(data)
    sender.shutdown(socket.SHUT_WR)


@each_leg
def test_large_transfers_cross_through_tiny_buffers(arknetd, net, rng, legs):
    relay = TlsRelay(arknetd, net, legs, receive_buffer=SMALL_BUFFER)
    client, server = relay.connect()
    up, down = rng.randbytes(2 * MIB + 1), rng.randbytes(2 * MIB - 1)
    other_way = background(transfer, server, client, down)
    transfer(client, server, up)
    other_way.result()
    for end in client, server:
        end.shutdown(socket.SHUT_WR)
    session, = relay.daemon.sessions(1)
    assert (session["bytes_in"], session["bytes_out"]) == (str(len(up)), str(len(down)))
    assert session["reason"] == "finished" and relay.daemon.count("splice") == 0


@each_version
def test_echo_returns_every_size_and_then_the_end(pool_arknetd, net, rng, version):
    client = TlsEcho(pool_arknetd, net).connect(client_context(version))
    for size in 1, 16 * KIB - 1, 16 * KIB, 16 * KIB + 1, 48 * KIB, 64 * KIB + 1, 3 * MIB:
        transfer(client, client, rng.randbytes(size))
    send_and_finish(client, b"last")
    expect(client, b"last")
    expect_end(client)


def test_records_may_be_tiny_or_arrive_in_pieces(mixed, rng):
    daemon, secure, plain = mixed()
    data = rng.randbytes(5000)
    with daemon.frozen():
        secure.socket.sendall(b"".join(secure.seal(bytes([byte])) for byte in data))
    expect(plain, data)
    for byte in secure.seal(b"piecemeal", end=True):
        secure.socket.sendall(bytes([byte]))
        daemon.control.settle()
    expect(plain, b"piecemeal")
    expect_end(plain)


@each_leg
def test_stalled_reader_holds_back_the_sender_at_no_cost(tls_relay, rng, legs):
    relay = tls_relay(legs, receive_buffer=SMALL_BUFFER)
    other, (client, server) = relay.connect(), relay.connect()
    transfer(*other, bytes(200 * KIB))
    before = relay.daemon.resident_bytes()
    filling = background(fill, server, rng)
    up, down = fill(client, rng), filling.result()
    exchange(*other)
    # A sanitizer keeps freed memory aside.
    assert SANITIZER or relay.daemon.resident_bytes() - before < 2 * MIB
    expect(server, up)
    expect(client, down)


@each_version
@pytest.mark.parametrize("first", ["tls", "plain"])
def test_close_notify_is_a_half_close(mixed, rng, version, first):
    daemon, *ends = mixed(version)
    closer, other = ends if first == "tls" else reversed(ends)
    send_and_finish(closer, b"request")
    expect(other, b"request")
    expect_end(other)
    assert states(daemon) == ["half_closed"]
    transfer(other, closer, rng.randbytes(MIB))
    other.shutdown(socket.SHUT_WR)
    expect_end(closer)
    assert_ended(daemon, "tls", finished=1)
    daemon.wait_until_holding(sockets=0)


@each_leg
@pytest.mark.parametrize("size", [12 * KIB, 40 * KIB])
def test_end_waits_its_turn_at_a_full_socket(tls_relay, rng, legs, size):
    relay = tls_relay(legs, receive_buffer=SMALL_BUFFER)
    ends, data = relay.connect(), rng.randbytes(size)
    exchange(*ends)
    shrink_buffers(relay.daemon)
    for end in ends:
        send_and_finish(end, data)
    wait_until(lambda: not any(map(unacknowledged, ends)), "the daemon to have it all")
    relay.daemon.control.settle()
    for end in ends:
        expect(end, data)
        expect_end(end)
    assert_ended(relay.daemon, "tls", finished=1)


@each_version
@pytest.mark.parametrize("how", ["fin", "reset", "half_a_record", "forged_record"])
def test_truncation_delivers_the_bytes_so_far_and_then_a_reset(mixed, rng, version, how):
    daemon, secure, plain = mixed(version)
    data = rng.randbytes(20 * KIB)
    whole, last = secure.seal(data), secure.seal(b"never delivered")
    tail = {"half_a_record": last[:-1], "forged_record": last[:-1] + bytes([last[-1] ^ 1])}
    with daemon.frozen():
        secure.socket.sendall(whole + tail.get(how, b""))
        if how == "reset":
            reset(secure.socket)
        elif how != "forged_record":
            secure.socket.shutdown(socket.SHUT_WR)
    assert receive_until_reset(plain) == data
    assert daemon.reasons()[0].endswith("_reset")


@pytest.mark.parametrize("cut", [0, 1], ids=["by_client", "by_upstream"])
def test_truncation_crosses_two_tls_legs_to_a_slow_reader(tls_relay, rng, cut):
    ends = tls_relay("both", receive_buffer=SMALL_BUFFER).connect()
    exchange(*ends)
    sent = fill(ends[cut], rng)
    ends[cut].socket.shutdown(socket.SHUT_WR)
    assert receive_until_reset(ends[1 - cut]) == sent


def test_reset_from_the_plain_side_sends_no_close_notify(mixed):
    daemon, secure, plain = mixed()
    with daemon.frozen():
        plain.sendall(b"so far")
        reset(plain)
    assert receive_until_reset(secure) == b"so far"


def test_killed_session_gets_no_close_notify(mixed):
    daemon, *ends = mixed()
    daemon.control.ask("kill", id=daemon.control.sessions()[0]["id"])
    assert list(map(receive_until_reset, ends)) == [b"", b""]


def test_quiet_session_that_times_out_gets_close_notify(tls_relay):
    relay = tls_relay("both", idle_timeout="300ms")
    for end in relay.connect():
        expect_end(end)
    assert_ended(relay.daemon, "tls", idle_timeout=1)


def test_quiet_session_that_is_stopped_gets_close_notify(tls_relay):
    relay = tls_relay("both", settings={"drain_timeout": "600ms"})
    ends = relay.connect()
    exchange(*ends)
    relay.daemon.stop()
    for end in ends:
        expect_end(end)


def test_session_that_is_stopped_with_bytes_on_the_way_gets_no_clean_end(mixed, rng):
    daemon, secure, plain = mixed(receive_buffer=SMALL_BUFFER)
    sent = fill(plain, rng)
    daemon.stop()
    assert sent.startswith(receive_until_reset(secure))


@pytest.mark.parametrize("end", [False, True], ids=["data", "data_and_end"])
def test_data_in_the_packet_that_ends_the_clients_handshake(arknetd, net, end):
    relay = TlsRelay(arknetd, net, "client")
    client = TlsStream(net.connect(relay.address), client_context("TLSv1.3"), NAME)
    client.handshake(last_flight=False).socket.sendall(client.seal(b"early", end))
    server = net.accept(relay.upstream)
    expect(server, b"early")
    if end:
        expect_end(server)
    transfer(server, client, b"answer")


def test_data_that_ends_the_clients_handshake_stays_ahead_of_later_data(arknetd, net):
    relay = TlsRelay(arknetd, net, "both")
    client = TlsStream(net.connect(relay.address), client_context("TLSv1.3"), NAME)
    client.handshake(last_flight=False).sendall(b"early ")
    sock = net.accept(relay.upstream)
    client.sendall(b"late")
    expect(as_server(sock), b"early late")


def test_greeting_in_the_packet_that_ends_the_upstreams_handshake(arknetd, net):
    relay = TlsRelay(arknetd, net, "upstream")
    client = net.connect(relay.address)
    server = TlsStream(net.accept(relay.upstream), server_context("TLSv1.2"))
    server.handshake(last_flight=False).sendall(b"greeting")
    expect(client, b"greeting")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_proxy_headers_go_before_tls_on_both_legs(tls_relay, net, version):
    relay = tls_relay("both", accept_proxy=TRUSTED, send_proxy=version)
    client = TlsStream(net.connect(relay.address), client_context(), NAME)
    client.step()
    client.socket.sendall(header(version) + client.seal())
    client.handshake()
    sock = net.accept(relay.upstream)
    expect(sock, header(version))
    exchange(client, as_server(sock))
    assert relay.daemon.control.sessions()[0]["client"] == address_text(CLIENT)


def test_hello_in_place_of_a_proxy_header_is_not_served(pool_arknetd, net):
    server = TlsEcho(pool_arknetd, net, accept_proxy=TRUSTED)
    with pytest.raises(ConnectionResetError):
        server.connect()
    assert_ended(server.daemon, "tls", bad_header=1)


def test_time_out_with_half_a_record_is_not_a_clean_end(tls_relay):
    secure, plain = tls_relay("client", idle_timeout="300ms").connect()
    secure.socket.sendall(secure.seal(b"whole") + secure.seal(b"never delivered")[:-1])
    assert receive_until_reset(plain) == b"whole"


def test_reset_behind_close_notify_waits_for_a_slow_reader(tls_relay, rng):
    relay = tls_relay("client", receive_buffer=SMALL_BUFFER)
    secure, plain = relay.connect()
    exchange(secure, plain)
    data = rng.randbytes(20 * KIB)
    with relay.daemon.frozen():
        secure.socket.sendall(secure.seal(data, end=True))
        reset(secure.socket)
    for _ in ticks(2.5):
        assert relay.daemon.control.status()["sessions"] == 1
    expect(plain, data)
    expect_end(plain)


def test_close_without_close_notify_waits_for_a_slow_reader(pool_arknetd, net, rng):
    relay = TlsRelay(pool_arknetd, net, "client", receive_buffer=SMALL_BUFFER)
    secure, plain = relay.connect()
    data = rng.randbytes(20 * KIB)
    secure.sendall(data)
    secure.socket.close()
    for _ in ticks(2.5):
        assert relay.daemon.control.status()["sessions"] == 1
    assert receive_until_reset(plain) == data


def test_death_of_the_daemon_resets_the_plain_side_of_an_upload(pool_arknetd, net):
    relay = TlsRelay(pool_arknetd, net, "client")
    client, server = relay.connect()
    transfer(client, server, b"the first part")
    relay.daemon.kill()
    relay.daemon.expect_exit(-signal.SIGKILL)
    assert receive_until_reset(server) == b""


def test_client_that_closes_without_ever_reading_loses_nothing(pool_arknetd, net, rng):
    """An unread ticket would turn its close into a reset."""
    relay, data = TlsRelay(pool_arknetd, net, "client", "TLSv1.3"), rng.randbytes(MIB)
    client, server = relay.connect()
    transfer(client, server, b"first")
    assert not is_readable(client.socket)
    received = background(receive_all, server)
    client.socket.sendall(client.seal(data, end=True))
    client.socket.close()
    assert received.result() == data


@pytest.mark.parametrize("sent", ["bytes", "end"])
def test_client_writes_between_the_records_of_a_ticket(pool_arknetd, net, directory, sent):
    relay, context = TlsRelay(pool_arknetd, net, "upstream"), server_context("TLSv1.3")
    context.num_tickets, context.keylog_filename = 0, directory / "secrets"
    client = net.connect(relay.address)
    server = as_server(net.accept(relay.upstream), context)
    seal = record_sealer(directory / "secrets")
    ticket = bytes.fromhex("04 000012 00000e10 00000000 0100 0004 01020304 0000")
    server.socket.sendall(seal(b"ready", APPLICATION_DATA) + seal(ticket[:10], HANDSHAKE))
    expect(client, b"ready")
    if sent == "bytes":
        client.sendall(b"between")
    client.shutdown(socket.SHUT_WR)
    relay.daemon.control.settle()
    server.socket.sendall(seal(ticket[10:], HANDSHAKE) + seal(b"answer", APPLICATION_DATA))
    assert receive_all(server) == (b"between" if sent == "bytes" else b"")
    expect(client, b"answer")
