"""Sockets that the service manager has bound and passes in."""

import os
import socket

import pytest

from harness.daemon import echo, forward
from harness.metrics import fetch
from harness.network import IPV4, IPV6, UNIX, address_text
from harness.streams import expect, is_readable
from harness.traffic import BOTH, assert_echoes, assert_forwards, ping
from harness.waiting import wait_until


def named(name, *sockets):
    """As from a socket unit, they block unless the daemon sees to it."""
    for sock in sockets:
        sock.setblocking(True)
    return [(name, sock) for sock in sockets]


def both(net, name, address):
    return named(name, net.listen(address), net.udp(address))


def test_name_takes_all_its_sockets_and_what_queued_before_the_start(arknetd, net):
    four, six, path = net.address(IPV4), net.address(IPV6), net.address(UNIX)
    sockets = both(net, "web", four) + both(net, "web", six) + named("web", net.listen(path))
    early = [*map(net.connect, [four, six, path]), *map(net.udp_client, [four, six])]
    for client in early:
        client.send(b"early")
    daemon = arknetd(echo("systemd:web", protocol=BOTH), sockets=sockets)
    for client in early:
        expect(client, b"early")
        ping(client)
    assert daemon.control.metrics().by("protocol", "sessions", endpoint="systemd:web") == {
        "tcp": 3, "udp": 2}
    assert "warning" not in daemon.log()
    daemon.stop()
    assert os.path.exists(path)


def test_names_and_protocols_go_to_their_own_endpoints(arknetd, net):
    first, second, upstream = net.address(), net.address(), net.address()
    daemon = arknetd(echo("systemd:a", name="stream"), echo("systemd:a", protocol="udp"),
                     forward("systemd:ab", upstream, protocol=BOTH),
                     sockets=both(net, "ab", second) + both(net, "a", first))
    assert_echoes(net, first)
    assert_forwards(net, second, net.listen(upstream), net.udp(upstream))
    assert daemon.control.metrics().by("endpoint", "sessions") == {
        "stream": 1, "systemd:a": 1, "systemd:ab": 2}


@pytest.mark.parametrize("listen", ["systemd:web", ("*", 7007)])
def test_dual_stack_sockets_serve_both_families(arknetd, private_net, listen):
    net = private_net
    stream, datagrams = (net.socket(socket.AF_INET6, kind)
                         for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM))
    for sock in stream, datagrams:
        sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        sock.bind(("::", 7007))
    stream.listen()
    daemon = arknetd(echo(listen, protocol=BOTH), net=net,
                     sockets=named("web", stream, datagrams))
    for host in IPV4, "127.0.0.2", IPV6:
        assert_echoes(net, (host, 7007))
    assert {each["client"].rpartition(":")[0] for each in daemon.control.sessions()} == {
        IPV4, "[::1]"}


def test_datagram_queued_on_a_wildcard_is_answered_from_the_address_asked(arknetd, private_net):
    sockets = named("dns", private_net.udp(("0.0.0.0", 7007)))
    client = private_net.udp_client(("127.0.0.2", 7007))
    client.send(b"early")
    daemon = arknetd(echo("systemd:dns", protocol="udp"), net=private_net, sockets=sockets)
    expect(client, b"early")
    ping(client)
    assert daemon.control.status()["sessions"] == 1


def test_plain_address_uses_the_socket_passed_for_it(arknetd, net):
    address = net.address()
    arknetd(echo(address, protocol=BOTH), sockets=both(net, "any", address))
    assert_echoes(net, address)


def test_plain_unix_path_uses_the_socket_passed_for_it(pool_arknetd, net):
    path = net.address(UNIX)
    daemon = pool_arknetd(echo(path), sockets=named("any", net.listen(path)))
    ping(net.connect(path))
    daemon.stop()
    assert os.path.exists(path)


def test_metrics_can_be_served_on_one(pool_arknetd, net):
    http = net.address()
    pool_arknetd(echo(net.address()), settings={"metrics": "systemd:stats"},
                 sockets=named("stats", net.listen(http)))
    assert fetch(net.connect(http), "/healthz").text == "ok\n"


@pytest.mark.parametrize("passed, missing", [(None, "tcp"), ("other", "tcp"), ("web", "udp")])
def test_missing_socket_is_named(pool_arknetd, net, passed, missing):
    daemon = pool_arknetd.spawn(echo("systemd:web", protocol=BOTH),
                                sockets=named(passed, net.listen()) if passed else ())
    daemon.expect_exit(1)
    assert "systemd:web" in daemon.log() and missing in daemon.log().lower()
    assert "READY=1" not in daemon.states()


def test_sockets_meant_for_another_process_are_not_taken(pool_arknetd, net):
    daemon = pool_arknetd.spawn(echo("systemd:web"), sockets=named("web", net.listen()),
                                environment={"LISTEN_PID": os.getpid()})
    daemon.expect_exit(1)
    assert "systemd:web" in daemon.log()


def test_socket_that_does_not_listen_is_no_listener(pool_arknetd, net):
    connection = net.connect(net.listen().getsockname())
    daemon = pool_arknetd.spawn(echo("systemd:web"), sockets=named("web", connection))
    daemon.expect_exit(1)
    assert "systemd:web" in daemon.log()


def test_reload_takes_up_drops_and_retakes_a_socket(arknetd, net):
    kept, address = echo(net.address()), net.address()
    endpoint = echo("systemd:spare", protocol=BOTH)
    daemon = arknetd(kept, sockets=both(net, "spare", address))
    daemon.wait_for_log("warning.*spare")
    for _ in range(2):
        waiting = net.connect(address)
        waiting.send(b"early")
        assert not is_readable(waiting, timeout_s=0.05)
        daemon.reload(kept, endpoint)
        expect(waiting, b"early")
        assert "systemd:absent" in daemon.refused_reload(endpoint, echo("systemd:absent"))
        assert_echoes(net, address)
        daemon.reload(kept)
        ping(waiting)


def test_reload_switches_between_the_name_and_the_address(arknetd, net):
    address = net.address()
    daemon = arknetd(echo("systemd:web", protocol=BOTH), sockets=both(net, "web", address))
    for listen in address, "systemd:web":
        daemon.reload(echo(listen, protocol=BOTH))
        assert_echoes(net, address)


def test_one_socket_cannot_serve_two_endpoints(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd.spawn(echo("systemd:web"), echo(address),
                                sockets=named("web", net.listen(address)))
    daemon.expect_exit(1)
    assert address_text(address) in daemon.log()


def test_clients_that_come_during_a_stop_wait_for_the_next_start(arknetd, net):
    address = net.address()
    endpoint, sockets = echo("systemd:web", protocol=BOTH), both(net, "web", address)
    daemon = arknetd(endpoint, sockets=sockets, settings={"drain_timeout": "5m"})
    with ping(net.connect(address)):
        daemon.begin_stop()
        wait_until(lambda: daemon.control.status()["state"] == "draining", "the drain")
        late = net.connect(address), net.udp_client(address)
        for client in late:
            client.send(b"late")
    daemon.expect_exit()
    arknetd(endpoint, sockets=sockets)
    for client in late:
        expect(client, b"late")


def test_keep_alive_from_the_socket_unit_is_left_alone(pool_arknetd, net):
    listener = net.listen()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 7)
    pool_arknetd(echo("systemd:web"), sockets=named("web", listener))
    assert listener.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 7
