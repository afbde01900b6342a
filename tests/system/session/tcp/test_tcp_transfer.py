"""Bytes arrive whole and in order, however the peers pace them."""

import socket
import struct

import pytest

from harness.daemon import echo, forward
from harness.network import IPV4, IPV6, SMALL_BUFFER, UNIX, address_text
from harness.relay import warm_up
from harness.streams import (KIB, MIB, background, exchange, expect, expect_end, fill, is_readable,
                             transfer, unacknowledged)
from harness.waiting import wait_until

TCPI_SEGS_IN = 140  # the offset in struct tcp_info


@pytest.mark.parametrize("host", [IPV4, IPV6, UNIX])
def test_echo_returns_everything_and_then_ends(arknetd, data_path, net, rng, host):
    address = net.address(host)
    arknetd(echo(address))
    client = net.connect(address)
    for size in 1, 100, 16 * KIB - 1, 16 * KIB, 2 * MIB + 1, 1:
        transfer(client, client, rng.randbytes(size))
    client.sendall(b"last")
    client.shutdown(socket.SHUT_WR)
    expect(client, b"last")
    expect_end(client)


@pytest.mark.parametrize("listen, upstream",
                         [(IPV4, IPV4), (IPV6, IPV4), (IPV4, UNIX), (UNIX, IPV6), (UNIX, UNIX)])
def test_forwarding_carries_both_directions_at_once(tcp_relay, rng, listen, upstream):
    client, server = tcp_relay(listen, upstream).connect()
    upload = background(transfer, client, server, rng.randbytes(2 * MIB))
    transfer(server, client, rng.randbytes(2 * MIB))
    upload.result()
    client.close()
    expect_end(server)


def test_upstream_may_speak_first(tcp_relay):
    client, server = tcp_relay().connect(warm=False)
    transfer(server, client, b"220 hello\r\n")
    warm_up(server, client)


def test_mixed_sizes_keep_their_order(tcp_relay, rng):
    client, server = tcp_relay().connect()
    for _ in range(60):
        transfer(client, server, rng.randbytes(rng.randint(1, rng.choice([10, KIB, 200 * KIB]))))


def test_concurrent_sessions_do_not_mix(tcp_relay, rng):
    relay = tcp_relay()
    sessions = [(*relay.connect(), rng.randbytes(512 * KIB)) for _ in range(12)]
    sending = [background(client.sendall, data) for client, _, data in sessions]
    for offset in range(0, 512 * KIB, 64 * KIB):
        for _, server, data in sessions:
            expect(server, data[offset:offset + 64 * KIB])
    for future in sending:
        future.result()


def test_stalled_flow_resumes_and_leaves_the_other_direction_free(tcp_relay, rng):
    client, server = tcp_relay().connect()
    sent = fill(client, rng)
    transfer(server, client, rng.randbytes(100 * KIB))
    expect(server, sent)
    exchange(client, server)


def test_client_that_never_reads_costs_no_memory_and_holds_up_nobody(arknetd, data_path, net, rng):
    address = net.address()
    daemon = arknetd(echo(address))
    others = [net.connect(address) for _ in range(4)]
    for other in others:
        warm_up(other, other)
    before = daemon.resident_bytes()

    greedy = net.connect(address, SMALL_BUFFER)
    fill(greedy, rng)
    for other in others:
        transfer(other, other, rng.randbytes(20 * KIB))
    fill(greedy, rng)
    assert daemon.resident_bytes() - before < 8 * MIB


@pytest.mark.parametrize("size", [10, 100 * KIB])
def test_urgent_byte_is_passed_inline(tcp_relay, rng, size):
    relay = tcp_relay()
    client, server = relay.connect()
    for sender, receiver in (client, server), (server, client):
        before, after = rng.randbytes(size), rng.randbytes(size)
        arriving = background(expect, receiver, before + b"!" + after)
        sender.sendall(before)
        sender.send(b"!", socket.MSG_OOB)
        sender.sendall(after)
        arriving.result()


def test_bytes_queued_behind_an_urgent_byte_need_no_further_wake_up(tcp_relay):
    relay = tcp_relay()
    client, server = relay.connect()
    with relay.daemon.frozen():
        client.sendall(b"before")
        client.send(b"!", socket.MSG_OOB)
        client.sendall(b"after")
        wait_until(lambda: unacknowledged(client) == 0, "the kernel to take the bytes")
    expect(server, b"before!after")


def test_urgent_byte_stays_in_a_unix_stream(arknetd, net):
    address, upstream = net.address(UNIX), net.listen(net.address(UNIX))
    arknetd(forward(address, upstream.getsockname()))
    client, server = net.connect(address), net.accept(upstream)
    for sender, receiver in (client, server), (server, client):
        try:
            sender.send(b"!", socket.MSG_OOB)
        except OSError as error:
            pytest.skip(f"this kernel has no urgent data on unix sockets: {error}")
        sender.sendall(b"after")
        expect(receiver, b"!after")


@pytest.mark.parametrize("upstreams, segments", [(1, 2), (2, 3)])
def test_first_bytes_end_the_handshake_only_if_no_other_upstream_could_be_tried(
        arknetd, net, upstreams, segments):
    address, listeners = net.address(), [net.listen() for _ in range(upstreams)]
    daemon = arknetd({"listen": address,
                      "forward": [address_text(each.getsockname()) for each in listeners]})
    with daemon.frozen():
        client = net.connect(address)
        client.sendall(b"first")
    server = net.accept(*wait_until(lambda: list(filter(is_readable, listeners)), "a connection"))
    expect(server, b"first")
    info = server.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCPI_SEGS_IN + 4)
    assert struct.unpack_from("I", info, TCPI_SEGS_IN) == (segments,)
