"""The HTTP server on the `metrics` address."""

import contextlib
import os

import pytest

from harness.daemon import echo
from harness.metrics import Metrics, fetch
from harness.network import IPV4, IPV6, SMALL_BUFFER, UNIX, address_text
from harness.streams import MIB, is_readable, receive_all, reset
from harness.traffic import BOTH, assert_closed, assert_echoes, ping
from harness.waiting import TIMEOUT_S, Stopwatch, wait_until

pytestmark = pytest.mark.threads

MOST_CONNECTIONS = 32
SCRAPE = b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n"


def health(net, address):
    response = fetch(net.connect(address), "/healthz")
    return response.status, response.text


def assert_healthy(net, address):
    assert health(net, address) == (200, "ok\n")


@pytest.mark.parametrize("host", [IPV4, IPV6, UNIX])
def test_scrape_shows_the_counters(arknetd, net, host):
    address, http = net.address(), net.address(host)
    daemon = arknetd(echo(address, name="a"), settings={"metrics": address_text(http)})
    for count in 1, 2:
        ping(net.connect(address))
        response = fetch(net.connect(http), "/metrics")
        assert response.status == 200
        assert response.getheader("Content-Type").startswith("text/plain; version=0.0.4")
        assert Metrics(response.text).by("endpoint", "sessions") == {"a": count}
    daemon.stop()
    assert host != UNIX or not os.path.exists(http)


def test_paths_and_methods(pool_arknetd, net):
    http = net.address()
    pool_arknetd(echo(net.address()), settings={"metrics": http})
    for method, path, status in [
        ("GET", "/metrics?name=x", 200), ("HEAD", "/metrics", 200), ("HEAD", "/healthz", 200),
        ("GET", "/", 200), ("GET", "/metrics/more", 404), ("GET", "/<script>", 404),
        ("HEAD", "/status.json", 200), ("POST", "/", 405), ("GET", "/page/../page.c", 404),
        ("POST", "/metrics", 405), ("DELETE", "/healthz", 405),
    ]:
        response = fetch(net.connect(http), path, method)
        assert response.status == status, (method, path)
        assert "<script>" not in response.text
        assert status != 405 or "GET" in response.getheader("Allow")


def test_head_has_no_body(pool_arknetd, net):
    http = net.address()
    pool_arknetd(echo(net.address()), settings={"metrics": http})
    sock = net.connect(http)
    sock.sendall(b"HEAD /metrics HTTP/1.0\r\n\r\n")
    head, _, body = receive_all(sock).partition(b"\r\n\r\n")
    assert b" 200 " in head and body == b""


def test_health_fails_during_a_drain(arknetd, net):
    address, http = net.address(), net.address()
    daemon = arknetd(echo(address), settings={"metrics": http, "drain_timeout": "5m"})
    assert_healthy(net, http)
    with ping(net.connect(address)):
        daemon.begin_stop()
        assert health(net, http) == (503, "draining\n")
        assert Metrics(fetch(net.connect(http), "/metrics").text)("draining") == 1
    daemon.expect_exit()


def test_slow_and_silly_clients_hold_nothing_up(arknetd, net):
    address, http = net.address(), net.address()
    daemon = arknetd(echo(address, protocol=BOTH), settings={"metrics": http})
    slow = [net.connect(http, receive_buffer=SMALL_BUFFER) for _ in range(3)]
    for sock, request in zip(slow, [b"", SCRAPE[:20], SCRAPE]):
        sock.sendall(request)
    for request in b"\x16\x03\x01\xff\0\r\n\r\n", b"GET /" + b"a" * MIB:
        with net.connect(http) as sock, contextlib.suppress(ConnectionError):
            sock.sendall(request)
            assert b" 200 " not in receive_all(sock)
    for _ in range(20):
        leaver = net.connect(http)
        leaver.sendall(SCRAPE)
        reset(leaver)
    assert_healthy(net, http)
    slow[1].sendall(SCRAPE[20:])
    for sock in slow[1:]:
        assert b"arknetd_build_info" in receive_all(sock)
    daemon.wait_until_holding(sockets=1)  # the silent one
    assert_echoes(net, address)
    daemon.stop()


def test_connections_are_capped_and_silent_ones_closed(pool_arknetd, net):
    address, http = net.address(), net.address()
    daemon = pool_arknetd(echo(address), settings={"metrics": http})
    since_connect = Stopwatch()
    with daemon.frozen():
        silent = [net.connect(http) for _ in range(MOST_CONNECTIONS + 8)]
    wait_until(lambda: sum(map(is_readable, silent)) == 8, "the excess to be closed")
    assert all(map(is_readable, silent[:8]))
    ping(net.connect(address))
    assert_healthy(net, http)
    held = silent[-1]
    cpu_before = daemon.cpu_seconds()
    assert is_readable(held, TIMEOUT_S) and since_connect.reached(9)
    assert daemon.cpu_seconds() - cpu_before < 2
    daemon.wait_until_holding(sockets=1)
    daemon.wait_for_log("metrics: closed a connection that had stalled for 10 s")


def test_taken_address_fails_the_start(pool_arknetd, net):
    taken = net.listen().getsockname()
    daemon = pool_arknetd.spawn(echo(net.address()), settings={"metrics": taken})
    daemon.expect_exit(1)
    for part in "metrics", address_text(taken), "in use":
        assert part in daemon.log()
    assert "READY=1" not in daemon.states()
    assert not os.path.exists(daemon.control.path)


def test_reload_adds_moves_and_removes_the_address(arknetd, net):
    endpoint, first, second = echo(net.address()), net.address(), net.address(UNIX)
    daemon = arknetd(endpoint)
    daemon.reload(endpoint, settings={"metrics": first})
    assert_healthy(net, first)
    net.connect(first).sendall(SCRAPE[:20])
    daemon.reload(endpoint, settings={"metrics": address_text(second)})
    assert_healthy(net, second)
    assert_closed(daemon, net, first)
    daemon.reload(endpoint)
    assert not os.path.exists(second)


def test_reload_moves_the_address_between_loopback_and_wildcard(arknetd, private_net):
    endpoint = echo((IPV4, 7007))
    daemon = arknetd(endpoint, settings={"metrics": "127.0.0.1:9100"}, net=private_net)
    daemon.reload(endpoint, settings={"metrics": "*:9100"})
    for host in IPV4, "127.0.0.2", IPV6:
        assert_healthy(private_net, (host, 9100))
    daemon.reload(endpoint)
    assert_healthy(private_net, (IPV4, 9100))
    with pytest.raises(ConnectionRefusedError):
        private_net.connect(("127.0.0.2", 9100))
