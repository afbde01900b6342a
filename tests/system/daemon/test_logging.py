"""What reaches stderr, and what happens when nothing can."""

import fcntl
import os
import re

import pytest

from harness.daemon import echo, forward
from harness.network import IPV6, UNIX, address_text
from harness.streams import MIB, expect, expect_end, transfer
from harness.tls import made_up_hello
from harness.traffic import ping
from harness.waiting import Stopwatch


def test_session_line_describes_a_tcp_session(tcp_relay):
    relay = tcp_relay(listen=IPV6, name="my db")
    lifetime = Stopwatch()
    client, server = relay.connect(warm=False)
    transfer(client, server, bytes(MIB))
    transfer(server, client, bytes(MIB + 7))
    peers = map(re.escape, map(address_text, [client.getsockname(), server.getsockname()]))
    client.close()
    server.close()
    line = relay.daemon.wait_for_log(
        r'^arknetd: session id=1 endpoint="my db" protocol=tcp client={} upstream={} '
        r"duration_ms=(\d+) bytes_in={} bytes_out={} reason=finished$".format(*peers, MIB, MIB + 7))
    assert lifetime.reached(int(line[1]) / 1000)


def test_session_line_describes_a_udp_session(udp_relay):
    relay = udp_relay(name="dns")
    client = relay.client()
    session = relay.round_trip(client, bytes(10))
    relay.upstream.sendto(bytes(5), session)
    assert client.recv(16) == bytes(5)
    relay.daemon.stop()
    logged, = relay.daemon.sessions(1)
    assert logged.items() >= {
        "endpoint": "dns", "protocol": "udp", "client": address_text(client.getsockname()),
        "upstream": address_text(relay.upstream.getsockname()), "bytes_in": "10", "bytes_out": "15",
    }.items()


def test_each_session_has_one_line_and_its_own_id(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address), settings={"log": {"sessions": True, "level": "error"}})
    for _ in range(50):
        with net.connect(address) as client:
            transfer(client, client, b"ping")
    daemon.stop()
    assert len({session["id"] for session in daemon.sessions(50)}) == 50
    assert len(daemon.log().splitlines()) == 50


def test_sessions_are_not_logged_unless_asked(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, idle_timeout="10ms"), settings={"log": {}})
    expect_end(net.connect(address))
    daemon.stop()
    assert "session id=" not in daemon.log()


def log_at_each_level(arknetd, net, **options):
    """The lines of a run with a warning, and of one that fails."""
    address = net.address()
    endpoint = forward(address, net.address())
    daemon = arknetd(endpoint, **options)
    assert net.is_refused(address)
    failing = arknetd.spawn(endpoint, **options)
    failing.expect_exit(1)
    daemon.stop()
    return (daemon.log() + failing.log()).splitlines()


def test_journald_gets_priorities(arknetd, net):
    lines = log_at_each_level(arknetd, net, journal=True)
    assert {line[:3] for line in lines} == {"<3>", "<4>", "<6>"}
    assert not any(line[3:].startswith("arknetd:") for line in lines)


def test_stderr_that_is_not_the_journal_gets_words(arknetd, net):
    lines = log_at_each_level(arknetd, net, environment={"JOURNAL_STREAM": "1:1"})
    prefixes = {re.match(r"(arknetd: )?(error: |warning: )?", line)[0] for line in lines}
    assert prefixes == {"arknetd: ", "arknetd: warning: ", "arknetd: error: "}


def test_lines_that_a_peer_causes_are_rate_limited(arknetd, net):
    address = net.address()
    daemon = arknetd(forward(address, net.address()), settings={"log": {"level": "warning"}})
    flood = Stopwatch()
    for _ in range(100):
        assert net.is_refused(address)
    windows = 1 + (flood.elapsed() + 1) // 10
    daemon.stop()
    assert 1 <= daemon.log().count("cannot reach upstream") <= 5 * windows
    assert daemon.log().count("is down: Connection refused") == 1
    assert len(daemon.log().splitlines()) <= 6 * windows


@pytest.mark.parametrize("reader", ["stalled", "gone"])
def test_stderr_that_takes_nothing_holds_up_neither_traffic_nor_the_stop(arknetd, net, reader):
    address = net.address()
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as unread, open(write_end, "wb", buffering=0) as stderr:
        stderr.write(bytes(fcntl.fcntl(stderr, fcntl.F_SETPIPE_SZ, 4096)))
        if reader == "gone":
            unread.close()
        daemon = arknetd(echo(address, name="x" * 60), stderr=write_end)
        for _ in range(1500):
            with net.connect(address) as client:
                transfer(client, client, b"ping")
        daemon.stop()


def test_reload_turns_the_session_log_off_and_on(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address))
    for logged, size in (False, 1), (True, 2):
        daemon.reload(echo(address), settings={"log": {"sessions": logged}})
        with net.connect(address) as client:
            transfer(client, client, bytes(size))
        daemon.control.wait_for_sessions(0)
    session, = daemon.sessions(1)
    assert int(session["bytes_in"]) == 2


@pytest.mark.parametrize("change", ["none", "removed", "removed earlier", "made to forward"])
def test_log_sessions_holds_for_its_endpoint_through_upgrades(service, net, change):
    keys = {net.address(): {"name": "quiet", "log_sessions": False},
            net.address(): {"name": "logged"}}
    before = [echo(address, **keys[address]) for address in keys]
    forwarding = [forward(address, net.address(), **keys[address]) for address in keys]
    after = {"none": before, "made to forward": forwarding}.get(change, [echo(net.address())])
    daemon = service(*before)
    clients = [ping(net.connect(address)) for address in keys]
    if change == "removed earlier":
        daemon.reload(*after)
    for _ in range(2):
        assert daemon.upgrade(*after).moved == 2
    for left, client in zip((1, 0), clients):
        client.close()
        daemon.control.wait_for_sessions(left)
    assert [session["endpoint"] for session in daemon.sessions(1)] == ["logged"]


def test_session_line_has_the_unix_path_and_the_server_name(service, net):
    address, path, name = net.address(), net.address(UNIX) + ' "x', 'a "b".test'
    upstream, hello = net.listen(path), made_up_hello(name.encode())
    daemon = service({"listen": address,
                      "routes": [{"server_name": "*.test", "forward": f"unix:{path}"}]})
    with net.connect(address) as client:
        client.sendall(hello)
        with net.accept(upstream) as server:
            expect(server, hello)
            daemon.upgrade()
            listed, = daemon.control.sessions()
    logged, = daemon.sessions(1)
    assert (logged["upstream"], logged["server_name"]) == (f"unix:{path}", name)
    assert (listed["upstream_path"], listed["server_name"]) == (path, name)
