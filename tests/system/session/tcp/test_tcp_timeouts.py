"""Time-outs end what is stuck, and nothing that still moves."""

import socket

from harness.daemon import echo, forward
from harness.network import SMALL_BUFFER
from harness.relay import TcpRelay, warm_up
from harness.streams import (KIB, exchange, expect_end, fill, is_readable, pending_error,
                             receive_until_reset, reset, transfer)
from harness.waiting import Stopwatch, ticks


def test_idle_session_is_closed_cleanly(tcp_relay):
    relay = tcp_relay(idle_timeout="700ms")
    client, server = relay.connect()
    since_traffic = Stopwatch()
    exchange(client, server)
    expect_end(client)
    assert since_traffic.reached(0.7)
    expect_end(server)
    assert relay.daemon.reasons() == ["idle_timeout"]
    relay.daemon.wait_until_holding(sockets=0)
    assert not pending_error(client) and not pending_error(server)


def test_echo_client_that_never_speaks_is_closed(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, idle_timeout="100ms"))
    expect_end(net.connect(address))
    assert daemon.reasons() == ["idle_timeout"]


def test_idle_session_with_undelivered_bytes_is_reset(tcp_relay, rng):
    relay = tcp_relay(idle_timeout="1s")
    client, server = relay.connect()
    sent = fill(server, rng)
    assert relay.daemon.reasons() == ["idle_timeout"]
    assert len(receive_until_reset(client)) < len(sent)


def test_idle_session_with_bytes_only_in_the_kernels_buffer_is_reset(arknetd, net):
    relay = TcpRelay(arknetd, net, idle_timeout="500ms", receive_buffer=SMALL_BUFFER)
    client, server = relay.connect(warm=False)
    server.sendall(bytes(20 * KIB))
    assert relay.daemon.reasons() == ["idle_timeout"]
    assert len(receive_until_reset(client)) < 20 * KIB


def test_reset_after_a_long_quiet_still_waits_for_a_slow_reader(arknetd, net, rng):
    relay = TcpRelay(arknetd, net, receive_buffer=SMALL_BUFFER)
    client, server = relay.connect(warm=False)
    data = rng.randbytes(20 * KIB)
    server.sendall(data)
    assert not is_readable(server, timeout_s=2.5)
    reset(server)
    for _ in ticks(0.2):
        assert relay.daemon.control.status()["sessions"] == 1
    assert receive_until_reset(client) == data


def test_traffic_in_one_direction_keeps_a_session_alive(tcp_relay):
    relay = tcp_relay(idle_timeout="600ms")
    both_roles = [relay.connect(), relay.connect()[::-1]]
    for _ in ticks(5 * 0.6):
        for sender, receiver in both_roles:
            transfer(sender, receiver, b"tick")
    for sender, receiver in both_roles:
        transfer(receiver, sender, b"still here")


def test_half_closed_sessions_return_their_descriptors(tcp_relay):
    relay = tcp_relay(half_close_timeout="300ms")
    whole = relay.connect()
    for _ in range(200):
        client, server = relay.connect(warm=False)
        since_close = Stopwatch()
        server.close()
        expect_end(client)
    relay.daemon.wait_until_holding(sockets=2)
    assert since_close.reached(0.3)
    assert relay.daemon.reasons(200) == ["half_close_timeout"] * 200
    exchange(*whole)


def test_half_closed_session_lives_while_it_moves_data(tcp_relay):
    relay = tcp_relay(half_close_timeout="600ms")
    client, server = relay.connect()
    server.shutdown(socket.SHUT_WR)
    expect_end(client)
    for _ in ticks(1.3):
        transfer(client, server, b"tick")
    expect_end(server)
    assert relay.daemon.reasons() == ["half_close_timeout"]


def test_half_close_timeout_applies_also_when_it_is_the_longer(tcp_relay):
    relay = tcp_relay(idle_timeout="400ms", half_close_timeout="1200ms")
    client, server = relay.connect()
    since_close = Stopwatch()
    client.shutdown(socket.SHUT_WR)
    assert relay.daemon.reasons() == ["half_close_timeout"] and since_close.reached(1.2)


def test_zero_turns_time_outs_off(tcp_relay):
    client, server = tcp_relay(idle_timeout=0, half_close_timeout=0, connect_timeout=0).connect()
    client.shutdown(socket.SHUT_WR)
    expect_end(server)
    assert not is_readable(client, timeout_s=0.3)
    warm_up(server, client)


def test_connect_that_hangs_resets_the_client(arknetd, net):
    address = net.address()
    daemon = arknetd(forward(address, net.black_hole(), connect_timeout="300ms"))
    since_connect = Stopwatch()
    assert net.is_refused(address)
    assert since_connect.reached(0.3)
    assert daemon.reasons() == ["connect_timeout"]
    daemon.wait_until_holding(sockets=0)


def test_connect_timeout_does_not_outlive_the_connect(tcp_relay):
    client, server = tcp_relay(connect_timeout="400ms").connect()
    assert not is_readable(client, timeout_s=0.6)
    exchange(client, server)
