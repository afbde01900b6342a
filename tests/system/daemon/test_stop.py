"""A stop lets sessions finish, and never makes a cut stream look complete."""

import contextlib
import hashlib
import signal
import socket
import threading

import pytest

from harness.daemon import SANITIZER, echo, forward
from harness.streams import (KIB, MIB, background, exchange, expect, expect_end, fill, is_readable,
                             pending_error, receive, receive_until_reset, transfer)
from harness.waiting import Stopwatch, ticks, wait_until

pytestmark = pytest.mark.threads

LONG_DRAIN = {"drain_timeout": "5m"}


def wait_until_closed(daemon, address):
    wait_until(lambda: not daemon.listeners("tcp", address[1]), "the listener to close")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_signal_stops_an_idle_daemon_without_waiting(arknetd, net, number):
    daemon = arknetd(echo(net.address(), protocol=["tcp", "udp"]), settings=LONG_DRAIN)
    assert "STOPPING=1" not in daemon.states()
    daemon.begin_stop(number)
    daemon.expect_exit()
    assert daemon.states().count("READY=1") == daemon.states().count("STOPPING=1") == 1


@pytest.mark.parametrize("drain", ["5m", 0])
def test_drain_refuses_new_clients_and_waits_for_old_ones(tcp_relay, net, drain):
    relay = tcp_relay(settings={"drain_timeout": drain})
    client, server = relay.connect()
    relay.daemon.begin_stop()
    wait_until_closed(relay.daemon, relay.address)
    with pytest.raises(ConnectionRefusedError):
        net.connect(relay.address)
    assert not is_readable(client, timeout_s=0.2)
    exchange(client, server)
    client.close()
    server.close()
    relay.daemon.expect_exit()
    assert relay.daemon.reasons() == ["finished"]


def test_gigabyte_survives_a_stop_in_the_middle(tcp_relay, rng):
    blocks = 64 if SANITIZER else 1024
    relay = tcp_relay(settings=LONG_DRAIN)
    client, server = relay.connect()
    block = bytearray(rng.randbytes(MIB))

    def send():
        digest = hashlib.sha1()
        for number in range(blocks):
            if number == blocks // 2:
                relay.daemon.begin_stop()
            block[:4] = number.to_bytes(4, "big")
            digest.update(block)
            client.sendall(block)
        client.close()
        return digest.hexdigest()

    sending = background(send)
    digest, size, buffer = hashlib.sha1(), 0, memoryview(bytearray(MIB))
    while length := server.recv_into(buffer):
        digest.update(buffer[:length])
        size += length
    server.close()
    assert (size, digest.hexdigest()) == (blocks * MIB, sending.result())
    relay.daemon.expect_exit()
    assert relay.daemon.reasons() == ["finished"]


@pytest.mark.parametrize("reuseport", [False, True])
def test_connections_waiting_in_the_backlog_are_served(arknetd, net, reuseport):
    address = net.address()
    daemon = arknetd(echo(address, reuseport=reuseport), settings=LONG_DRAIN)
    with daemon.frozen():
        clients = [net.connect(address) for _ in range(120)]
        daemon.terminate()
    for client in clients:
        transfer(client, client, b"ping")
        client.close()
    daemon.expect_exit()


def test_end_of_the_drain_closes_quiet_sessions_and_resets_stalled_ones(tcp_relay, rng):
    relay = tcp_relay(settings={"drain_timeout": "600ms"})
    quiet = relay.connect()
    client, server = relay.connect()
    sent = fill(server, rng)
    since_signal = Stopwatch()
    relay.daemon.stop()
    assert since_signal.reached(0.6)
    for sock in quiet:
        expect_end(sock)
        assert not pending_error(sock)
    assert len(receive_until_reset(client)) < len(sent)
    assert receive_until_reset(server) == b""
    assert relay.daemon.reasons(2) == ["stopped"] * 2


def test_end_of_the_drain_resets_a_stream_that_still_flows(tcp_relay):
    relay = tcp_relay(settings={"drain_timeout": "300ms"})
    client, server = relay.connect()
    reading = background(receive_until_reset, client)
    relay.daemon.begin_stop()
    with pytest.raises((BrokenPipeError, ConnectionResetError)):
        for _ in ticks(20, interval_s=0.005):
            server.sendall(bytes(KIB))
    reading.result()
    relay.daemon.expect_exit()


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_second_signal_ends_the_drain(tcp_relay, rng, second):
    relay = tcp_relay(settings=LONG_DRAIN)
    client, server = relay.connect()
    fill(server, rng)
    relay.daemon.begin_stop()
    relay.daemon.send_signal(second)
    relay.daemon.expect_exit()
    receive_until_reset(client)
    assert relay.daemon.reasons() == ["stopped"]


def test_signals_that_keep_coming_do_not_spoil_the_exit(arknetd, net):
    daemon = arknetd(echo(net.address()))
    for _ in ticks(20, interval_s=0):
        if daemon.poll() is not None:
            break
        daemon.terminate()
    daemon.expect_exit()


def test_stop_abandons_a_connect_that_hangs(arknetd, net):
    address = net.address()
    daemon = arknetd(forward(address, net.black_hole(), connect_timeout="5m"))
    client = net.connect(address)
    client.sendall(b"request")
    daemon.wait_until_holding(sockets=2)
    daemon.stop()
    assert receive_until_reset(client) == b""
    assert daemon.reasons() == ["stopped"]


def test_drain_serves_known_udp_flows_until_they_are_quiet(udp_relay):
    relay = udp_relay(settings=LONG_DRAIN)
    known, newcomer = relay.client(), relay.client()
    session = relay.round_trip(known)
    relay.daemon.begin_stop()
    for _ in ticks(1.2):
        assert relay.round_trip(known) == session
    newcomer.send(b"too late")
    since_traffic = Stopwatch()
    relay.round_trip(known)
    relay.daemon.expect_exit()
    assert since_traffic.reached(1)
    assert not is_readable(relay.upstream)


def test_udp_flow_that_never_rests_ends_with_the_drain(udp_relay):
    relay = udp_relay(settings={"drain_timeout": "300ms"})
    session = relay.round_trip(relay.client())
    relay.daemon.begin_stop()

    def exited_despite_traffic():
        relay.upstream.sendto(b"more", session)
        return relay.daemon.poll() is not None

    wait_until(exited_despite_traffic, "the exit")
    assert relay.daemon.reasons() == ["stopped"]


@pytest.mark.parametrize("drain", ["1ms", "5m"])
def test_stop_under_load_corrupts_nothing(arknetd, data_path, net, rng, drain):
    front, back = net.address(), net.address()
    both = ["tcp", "udp"]
    upstream = arknetd(echo(back, protocol=both), settings={"log": {}})
    daemon = arknetd(forward(front, back, protocol=both, idle_timeout="10s"),
                     settings={"drain_timeout": drain})
    data = rng.randbytes(32 * KIB)
    completed = []
    stopped = threading.Event()

    def request_until_refused():
        with contextlib.suppress(ConnectionError):
            for _ in ticks(30, interval_s=0):
                with net.connect(front) as client:
                    for _ in range(3):
                        client.sendall(data)
                        if not client.recv(1, socket.MSG_PEEK):
                            assert drain == "1ms"
                            return
                        expect(client, data)
                completed.append(client)

    def send_datagrams():
        sender = net.udp()
        for _ in ticks(30, interval_s=0.001):
            if stopped.is_set():
                break
            sender.sendto(data[:KIB], front)
        return receive(sender, KIB)

    streams = [background(request_until_refused) for _ in range(6)]
    datagrams = background(send_datagrams)
    try:
        target = rng.randint(30, 100)
        wait_until(lambda: len(completed) >= target, "the load to build")
        daemon.begin_stop()
        for stream in streams:
            stream.result()
    finally:
        stopped.set()
    assert datagrams.result() == data[:KIB]
    daemon.expect_exit()
    upstream.stop()
    if drain == "5m":
        assert {session["reason"] for session in daemon.sessions(target)
                if session["protocol"] == "tcp"} == {"finished"}


def test_reuseport_flows_keep_their_sockets_during_a_drain(udp_relay):
    relay = udp_relay(reuseport=True, settings=LONG_DRAIN)
    clients = [relay.client() for _ in range(20)]
    sessions = [relay.round_trip(client) for client in clients]
    sockets = relay.daemon.listeners("udp", relay.address[1])
    relay.daemon.begin_stop()
    while relay.daemon.held("socket") > 1:
        assert relay.round_trip(clients[0]) == sessions[0]
    for _ in ticks(0.2):
        assert relay.round_trip(clients[0]) == sessions[0]
    assert relay.daemon.listeners("udp", relay.address[1]) == sockets
