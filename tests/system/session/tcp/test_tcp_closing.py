"""The way one side ends is the way the other sees it end."""

import signal
import socket

import pytest

from harness.daemon import forward
from harness.network import IPV4, SMALL_BUFFER, UNIX
from harness.streams import (KIB, MIB, background, expect, expect_end, fill, is_readable,
                             pending_error, receive_until_reset, reset, transfer, unacknowledged)
from harness.waiting import wait_until


def test_late_answer_follows_a_half_close(tcp_relay, rng):
    relay = tcp_relay()
    both_roles = [relay.connect(), relay.connect()[::-1]]
    for asker, answerer in both_roles:
        asker.sendall(b"request")
        asker.shutdown(socket.SHUT_WR)
        expect(answerer, b"request")
        expect_end(answerer)
    assert not is_readable(both_roles[0][0], timeout_s=2)
    for asker, answerer in both_roles:
        transfer(answerer, asker, rng.randbytes(MIB))
        answerer.close()
        expect_end(asker)
    assert relay.daemon.reasons(2) == ["finished"] * 2


def test_end_follows_the_last_byte_to_a_slow_reader(tcp_relay, rng):
    relay = tcp_relay(receive_buffer=SMALL_BUFFER)
    client, server = relay.connect(warm=False)
    client.shutdown(socket.SHUT_WR)
    data = rng.randbytes(8 * MIB)

    def send_and_close():
        with server:
            expect_end(server)
            server.sendall(data)

    sending = background(send_and_close)
    expect(client, data[:-32 * KIB])
    sending.result()
    relay.daemon.wait_until_holding(sockets=0)
    expect(client, data[-32 * KIB:])
    expect_end(client)


def test_end_waits_behind_bytes_that_the_daemon_holds(tcp_relay, rng):
    client, server = tcp_relay().connect()
    sent = fill(server, rng)
    server.close()
    expect(client, sent)
    expect_end(client)


def test_request_and_end_that_arrive_together_are_both_passed_on(tcp_relay, net, rng):
    relay = tcp_relay()
    with relay.daemon.frozen():
        client = net.connect(relay.address)
        client.sendall(b"request")
        client.shutdown(socket.SHUT_WR)
    server = net.accept(relay.upstream)
    expect(server, b"request")
    expect_end(server)
    transfer(server, client, rng.randbytes(MIB))


def test_clean_close_never_becomes_a_reset(tcp_relay, rng):
    relay = tcp_relay()
    survivors = []
    for _ in range(20):
        closer, survivor = rng.sample(relay.connect(), 2)
        data = rng.randbytes(rng.randrange(32 * KIB))
        closer.sendall(data)
        closer.close()
        expect(survivor, data)
        expect_end(survivor)
        survivor.shutdown(socket.SHUT_WR)
        survivors.append(survivor)
    assert relay.daemon.reasons(20) == ["finished"] * 20
    relay.daemon.wait_until_holding(sockets=0)
    assert not any(map(pending_error, survivors))


@pytest.mark.parametrize("side", ["client", "upstream"])
def test_reset_in_mid_stream_follows_the_bytes_before_it(tcp_relay, rng, side):
    relay = tcp_relay()
    client, server = relay.connect()
    sender, receiver = (client, server) if side == "client" else (server, client)
    sent = fill(sender, rng)
    taken = len(sent) - unacknowledged(sender)
    reset(sender)
    received = receive_until_reset(receiver)
    assert len(received) >= taken
    intact = sent.startswith(received)
    assert intact
    assert relay.daemon.reasons() == [f"{side}_reset"]


def test_last_words_that_arrive_with_a_reset_are_delivered(tcp_relay):
    relay = tcp_relay()
    client, server = relay.connect()
    with relay.daemon.frozen():
        server.sendall(b"go away")
        wait_until(lambda: unacknowledged(server) == 0, "the kernel to take the bytes")
        reset(server)
    assert receive_until_reset(client) == b"go away"


def test_reset_of_a_quiet_session_is_passed_on(tcp_relay):
    relay = tcp_relay()
    for resetter, other in relay.connect(), relay.connect()[::-1]:
        reset(resetter)
        assert receive_until_reset(other) == b""
    relay.daemon.wait_until_holding(sockets=0)


def test_reset_does_not_wait_for_ever_on_a_peer_that_does_not_read(tcp_relay, rng):
    relay = tcp_relay()
    client, server = relay.connect()
    sent = fill(server, rng)
    reset(server)
    assert relay.daemon.reasons() == ["upstream_reset"]
    relay.daemon.wait_until_holding(sockets=0)
    assert len(receive_until_reset(client)) < len(sent)


@pytest.mark.parametrize("side", ["client", "upstream"])
def test_last_bytes_of_one_side_do_not_wait_for_another_that_has_reset(tcp_relay, side):
    relay = tcp_relay(receive_buffer=SMALL_BUFFER, half_close_timeout="1h")
    client, server = relay.connect()
    sender, receiver = (client, server) if side == "client" else (server, client)

    def reaches(state):
        wait_until(lambda: relay.daemon.control.sessions()[0]["state"] == state, state)

    sender.sendall(bytes(8 * SMALL_BUFFER))
    sender.close()
    reaches("half_closed")
    receiver.sendall(b"to nobody")
    reaches("failing")
    reset(receiver)
    assert relay.daemon.reasons() == [f"{side}_reset"]


def test_sender_learns_that_the_receiver_has_gone(tcp_relay):
    relay = tcp_relay()
    client, server = relay.connect()
    client.close()
    with pytest.raises((BrokenPipeError, ConnectionResetError)):
        for _ in range(4096):
            server.sendall(bytes(64 * KIB))
    relay.daemon.wait_until_holding(sockets=0)


def test_reset_reaches_a_unix_socket_as_an_end(tcp_relay):
    relay = tcp_relay(upstream=UNIX)
    client, server = relay.connect()
    reset(client)
    expect_end(server)
    assert relay.daemon.reasons() == ["client_reset"]


@pytest.mark.parametrize("host", [IPV4, UNIX])
def test_failed_connect_resets_the_client(arknetd, net, host):
    address = net.address()
    daemon = arknetd(forward(address, net.address(host)))
    assert net.is_refused(address)
    assert daemon.reasons() == ["connect_failed"]
    daemon.wait_until_holding(sockets=0)


def test_reset_behind_both_ends_leaves_the_close_clean(tcp_relay):
    relay = tcp_relay()
    client, server = relay.connect()
    client.shutdown(socket.SHUT_WR)
    expect_end(server)
    with relay.daemon.frozen():
        server.sendall(b"answer")
        server.shutdown(socket.SHUT_WR)
        reset(server)
    expect(client, b"answer")
    expect_end(client)
    assert relay.daemon.reasons() == ["finished"]


def test_death_of_the_daemon_resets_both_sides(tcp_relay):
    relay = tcp_relay()
    client, server = relay.connect()
    relay.daemon.kill()
    relay.daemon.expect_exit(-signal.SIGKILL)
    assert receive_until_reset(client) == receive_until_reset(server) == b""
