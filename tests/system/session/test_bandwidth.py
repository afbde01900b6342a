"""Bandwidth caps. That a cap is reached is checked loosely; `./dev bench` has the figure."""

import contextlib
import socket
import time

import pytest

from harness.config_check import FORWARD, assert_accepted, assert_refused, endpoints, run_check
from harness.daemon import echo, forward
from harness.recipes import claim_addresses, listen_address, recipe, serve
from harness.relay import TcpRelay, UdpRelay
from harness.streams import (KIB, MIB, background, exchange, expect, expect_end, is_readable,
                             receive_all, receive_until_reset, reset, transfer, unacknowledged)
from harness.tls import TlsRelay
from harness.traffic import BOTH, ping, send_run
from harness.waiting import Stopwatch, ticks, wait_until

KEYS = ["bandwidth", "bandwidth_per_source", "bandwidth_per_session"]
# The burst, what may overtake, and the turns that are under way.
AHEAD_S = 0.25


class Flood:
    """Keeps streams, each a (sender, receiver), full, and counts what arrives on each."""

    def __init__(self, streams):
        self._streams = streams
        self._clock = Stopwatch()
        self.total = 0
        for sock in {sock for stream in streams for sock in stream}:
            sock.setblocking(False)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 256 * KIB)

    def run(self, seconds, each_tick=lambda: None):
        counts = [0] * len(self._streams)
        for _ in ticks(seconds, 0.005):
            each_tick()
            for number, (sender, receiver) in enumerate(self._streams):
                with contextlib.suppress(BlockingIOError):
                    sender.send(bytes(256 * KIB))
                with contextlib.suppress(BlockingIOError):
                    counts[number] += len(receiver.recv(MIB))
        self.total += sum(counts)
        return counts

    def assert_held_to(self, rate):
        elapsed = self._clock.elapsed()
        assert rate * elapsed / 2 < self.total <= rate * (elapsed + AHEAD_S)


def drain(sock):
    datagrams = []
    while is_readable(sock):
        datagrams.append(sock.recv(64 * KIB))
    return datagrams


def dropped(daemon):
    [only] = daemon.control.endpoints().values()
    return only["dropped"]["bandwidth"]


@pytest.mark.parametrize("key", KEYS)
def test_each_cap_holds_in_each_direction_across_lanes(pool_arknetd, net, key):
    relay = TcpRelay(pool_arknetd, net, **{key: "500 kB/s"})
    pairs = [relay.connect(warm=False) for _ in range(4)]
    flood = Flood(pairs + [pair[::-1] for pair in pairs])
    flood.run(0.4)
    counts = flood.run(0.8)
    flood.assert_held_to(2 * 500_000 * (4 if key == "bandwidth_per_session" else 1))
    assert min(counts) > max(counts) / 2


@pytest.mark.threads
def test_slowed_stream_arrives_whole(tcp_relay, rng):
    relay = tcp_relay(bandwidth="32Mbit/s", bandwidth_per_source="40Mbps")
    client, server = relay.connect(warm=False)
    clock = Stopwatch()
    transfer(client, server, rng.randbytes(3_000_000))
    assert clock.elapsed() > 0.75 - AHEAD_S


def test_sources_have_caps_of_their_own_under_the_endpoints(pool_arknetd, net):
    address = net.address()
    pool_arknetd(echo(address, bandwidth_per_source="400kB/s", bandwidth="10MB/s"))
    clients = [net.connect(address, source=host) for host in ["127.0.0.5"] * 3 + ["127.0.0.6"]]
    flood = Flood([(client, client) for client in clients])
    *crowd, alone = flood.run(1)
    flood.assert_held_to(800_000)
    assert alone > 0.7 * sum(crowd)


@pytest.mark.parametrize("legs", ["client", "upstream"])
def test_tls_is_slowed_with_turns_smaller_than_a_record(pool_arknetd, net, rng, legs):
    client, server = TlsRelay(pool_arknetd, net, legs, bandwidth="100kB/s").connect()
    sender, receiver = (client, server) if legs == "client" else (server, client)
    data, clock = rng.randbytes(80_000), Stopwatch()
    sending = background(lambda: (sender.sendall(data), sender.shutdown(socket.SHUT_WR)))
    expect(receiver, data)
    expect_end(receiver)
    sending.result()
    assert clock.elapsed() > 0.8 - AHEAD_S


@pytest.mark.parametrize("end", ["open", "half_close", "reset"])
def test_wait_longer_than_every_time_out_loses_nothing(pool_arknetd, net, rng, end):
    """Eight sessions at this cap wait 0.4 s for each turn."""
    relay = TcpRelay(pool_arknetd, net, bandwidth="1kB/s", idle_timeout="300ms",
                     half_close_timeout="300ms")
    data, servers, clock = rng.randbytes(350 if end == "reset" else 200), [], Stopwatch()
    for _ in range(8):
        client, server = relay.connect(warm=False)
        client.sendall(data)
        if end == "half_close":
            server.shutdown(socket.SHUT_WR)
        elif end == "reset":
            wait_until(lambda: not unacknowledged(client), "the bytes to reach the daemon")
            reset(client)
        servers.append(server)
    before = relay.daemon.cpu_seconds()
    for server in servers:
        assert (receive_until_reset if end == "reset" else receive_all)(server) == data
    assert clock.elapsed() > 8 * len(data) / 1000 - AHEAD_S
    assert relay.daemon.cpu_seconds() - before < 0.2


def test_slowed_session_holds_no_pipe_and_a_stop_resets_it(pool_arknetd, net):
    relay = TcpRelay(pool_arknetd, net, bandwidth="1kB/s")
    client, server = relay.connect(warm=False)
    client.sendall(bytes(32 * KIB))
    assert server.recv(KIB)
    assert relay.daemon.held("pipe") == 0
    relay.daemon.stop()
    assert len(receive_until_reset(server)) < 32 * KIB


def test_small_messages_overtake_bulk_streams(pool_arknetd, net):
    """A round of these streams takes two seconds, and every message would wait for one."""
    relay = TcpRelay(pool_arknetd, net, bandwidth="20kB/s")
    for _ in range(40):
        for sock in relay.connect(warm=False):
            sock.sendall(bytes(16 * KIB))
    client, server = relay.connect(warm=False)
    exchange(client, server)
    clock = Stopwatch()
    for _ in range(10):
        exchange(client, server)
    assert clock.elapsed() < 8


@pytest.mark.parametrize("key", KEYS)
def test_reload_adds_changes_and_removes_the_cap_of_an_open_session(pool_arknetd, net, key):
    address = net.address()
    daemon = pool_arknetd(echo(address))
    client = ping(net.connect(address))
    daemon.reload(echo(address, **{key: "1kbit/s"}))
    client.sendall(bytes(30 * KIB))
    assert is_readable(client, 10)
    left, clock = 30 * KIB - len(client.recv(MIB)), Stopwatch()
    assert left > 25 * KIB
    daemon.reload(echo(address, **{key: "60kB/s"}))
    expect(client, bytes(left))
    assert clock.elapsed() > left / 60_000 - AHEAD_S
    daemon.reload(echo(address, **{key: "1kbit/s"}))
    client.sendall(bytes(30 * KIB))
    daemon.reload(echo(address, **{key: False}))
    expect(client, bytes(30 * KIB))


@pytest.mark.parametrize("is_removed", [False, True])
def test_caps_hold_for_sessions_that_came_through_an_upgrade(service, net, rng, is_removed):
    address = net.address()
    daemon = service(echo(address, bandwidth_per_source="20kB/s"))
    client, data, clock = ping(net.connect(address)), rng.randbytes(30_000), Stopwatch()
    client.sendall(data)
    assert daemon.upgrade(*[echo(net.address())] * is_removed).moved == 1
    expect(client, data)
    assert clock.elapsed() > 1.5 - 2 * AHEAD_S


@pytest.mark.parametrize("key, keys", [*((key, {}) for key in KEYS),
                                       ("bandwidth", {"replies": 1}),
                                       ("bandwidth_per_source", {"replies": 0})])
def test_datagrams_over_a_cap_are_dropped_and_counted(pool_arknetd, net, key, keys):
    relay = UdpRelay(pool_arknetd, net, **{key: "50kB/s"}, **keys)
    client, passed, sent, clock = relay.client(), [], 0, Stopwatch()
    for _ in ticks(0.7, 0.02):
        send_run(client, [bytes(500)] * 8)
        sent += 8
        passed += drain(relay.upstream)
    wait_until(lambda: passed.extend(drain(relay.upstream))
               or len(passed) + dropped(relay.daemon) == sent, "every datagram to be counted")
    assert set(passed) == {bytes(500)}
    assert 10_000 < 500 * len(passed) <= 50_000 * (clock.elapsed() + AHEAD_S)


@pytest.mark.parametrize("keys", [{}, {"replies": 100}])
def test_replies_are_capped_and_one_larger_than_the_burst_passes(pool_arknetd, net, keys):
    relay = UdpRelay(pool_arknetd, net, bandwidth="100kB/s", **keys)
    client, clock = relay.client(), Stopwatch()
    client.send(b"ask")
    session = relay.upstream.recvfrom(KIB)[1]
    passed = []
    while len(passed) < 4:
        relay.upstream.sendto(bytes(30_000), session)
        time.sleep(0.05)
        passed += drain(client)
        assert clock.elapsed() < 10
    assert clock.elapsed() > 0.6 - AHEAD_S and dropped(relay.daemon) > 0


@pytest.mark.parametrize("keys", [{}, {"replies": 0}])
def test_tcp_and_udp_under_one_cap_do_not_starve_each_other(pool_arknetd, net, keys):
    address, upstream = net.address(), net.address()
    listener, collector = net.listen(upstream), net.udp(upstream)
    pool_arknetd(forward(address, upstream, protocol=BOTH, bandwidth="200kB/s", **keys))
    flood = Flood([(net.connect(address), net.accept(listener))])
    sender, passed = net.udp_client(address), []

    def send_and_receive():
        send_run(sender, [bytes(1000)] * 10)
        passed.extend(drain(collector))

    [streamed] = flood.run(1.2, send_and_receive)
    flood.total += 1000 * len(passed)
    flood.assert_held_to(200_000)
    assert 0.15 < streamed / flood.total < 0.85


def test_light_udp_flow_keeps_its_datagrams_beside_a_flood(pool_arknetd, net):
    relay = UdpRelay(pool_arknetd, net, bandwidth="200kB/s")
    heavy, light, passed, sent = relay.client(), relay.client(), [], 0
    for _ in ticks(0.8, 0.01):
        send_run(heavy, [bytes(1000)] * 20)
        light.send(b"voice")
        sent += 1
        passed += drain(relay.upstream)
    assert passed.count(b"voice") > 0.8 * sent and dropped(relay.daemon) > 10 * sent


def test_recipe(pool_arknetd, private_net, directory):
    text = recipe("recipes.md", "Share out the bandwidth")
    [upstream] = claim_addresses(private_net, text)
    listener = private_net.listen(upstream)
    serve(pool_arknetd, private_net, directory, text)
    client = private_net.connect(listen_address(text))
    flood = Flood([(private_net.accept(listener), client)])
    flood.run(0.6)
    flood.assert_held_to(2_000_000)


def check(directory, keys):
    path = directory / "caps.conf"
    path.write_text(endpoints(*keys))
    return run_check(path), f"{path}:2"


def test_rates_as_people_write_them_and_their_values(directory):
    """The least and the most that are allowed show that each unit has its value."""
    inside = ["10 MB/s", "100Mbps", "1.5MB/s", " 10 mbit / s ", "1Gb/s", "2 MBps", "64kbps",
              "1KB/sec", "125 bytes/second", "125B/s", "1000bit/s", "1000 bps", "0.123KiB/s",
              ".125kB/s", "125000MB/s", "119209MiB/s", "116GiB/s", "1000Gbit/s", "1000000Mbps"]
    result, _ = check(directory, [f'listen = "127.0.0.1:{port}"; echo = true; bandwidth = "{text}";'
                                  for port, text in enumerate(inside, 1)])
    assert_accepted(result, len(inside))


@pytest.mark.parametrize("values, words", [
    (['"10M"', '"10mb/s"', '"10mbps"', '"10MBPS"', '"10"', '"10k/s"', "1000", "1.5"],
     "could be bytes or bits"),
    (['"10MB"', '"100mbit"'], "add /s"),
    (['"1,5MB/s"'], "a comma"),
    (['"10MB/min"', '"10 XB/s"', '"1e6B/s"', '"1MB/s 2"'], "unknown unit"),
    (['"-1MB/s"', '""', '"fast"'], "not a positive number"),
    (['"0B/s"', '"124B/s"', '"990bit/s"', '"119210MiB/s"', '"117GiB/s"', '"1001Gbit/s"',
      f'"{"9" * 400}B/s"'], "out of range"),
    (["true", '["1MB/s"]'], "or false for no cap"),
])
def test_unclear_rate_is_refused_with_the_reason(directory, values, words):
    for value in values:
        result, place = check(directory, [f"{FORWARD}bandwidth = {value};"])
        assert result.returncode == 78 and result.stderr.startswith(place), value
        assert words in result.stderr, value


def test_cap_by_session_is_refused_where_no_session_lasts(directory):
    keys = f'{FORWARD}protocol = "udp"; replies = 1; bandwidth_per_session = "1MB/s";'
    assert_refused(*check(directory, [keys]), "use bandwidth_per_source")
