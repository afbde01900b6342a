"""Only evidence about an upstream counts against it."""

import contextlib
import socket

import pytest

from harness.balancer import Balancer, entry
from harness.daemon import forward
from harness.network import IPV4, IPV6
from harness.reasons import assert_ended
from harness.streams import expect, is_readable, receive_until_reset
from harness.upstreams import Upstream
from harness.waiting import TIMEOUT_S, ticks, wait_until

CHECK = {"interval": "100ms", "fall": 1}
PATIENT = {**CHECK, "timeout": "30s"}
ICMP6_UNREACHABLE, ICMP6_TOO_BIG, ICMP6_TIME_EXCEEDED, ICMP6_BAD_PARAMETER = 1, 2, 3, 4


def assert_unblamed(db, upstream):
    assert db.state(upstream) == "up" and db.metric("failures_total", upstream) == 0


def test_lack_of_local_ports_is_named_and_blames_nobody(pool_arknetd, private_net, protocol):
    net, server = private_net, private_net.address()
    probe = {"send": "?", "expect": IPV4} if protocol == "udp" else {}
    with contextlib.closing(Upstream(net, server)):
        db = Balancer(pool_arknetd, net, [server], protocol, check={**PATIENT, **probe})
        db.wait_for(server, state="up")
        for port in range(1100, 1104):
            net.listen((IPV4, port)), net.udp((IPV4, port))
        net.set_local_ports(1100, 1103)
        db.daemon.wait_for_log("skipped a check")
    db.daemon.wait_for_log("skipped a check of .*: out of local ports; .*ip_local_port_range")

    client = net.socket(socket.AF_INET, socket.SOCK_DGRAM if probe else socket.SOCK_STREAM)
    client.bind(net.address())
    if client.connect_ex(db.address) == 0 and probe:
        client.send(b"?")
    db.daemon.wait_for_log("cannot send to upstream .*: out of local ports")
    assert_unblamed(db, server)


@pytest.mark.parametrize("route, keys, cause", [
    ("unreachable", {}, "no route"), ("prohibit", {}, "permission denied"),
    ("blackhole", {}, "no route"), ("local", {"source": "10.7.0.1"}, "lacks the address")])
def test_refusal_by_this_machine_is_named_and_blames_nobody(pool_arknetd, private_net, route, keys,
                                                            cause):
    net, server = private_net, ("10.8.0.1", 80)
    net.ip(f"route add {route} 10.8.0.0/24" + " dev lo" * (route == "local"))
    db = Balancer(pool_arknetd, net, [server], check=CHECK, **keys)
    assert net.is_refused(db.address)
    db.daemon.wait_for_log(f"skipped a check of .*: .*{cause}")
    db.daemon.wait_for_log(f"cannot reach upstream .*: .*{cause}")
    assert_unblamed(db, server)


def test_icmp_about_one_packet_moves_no_flow(pool_arknetd, private_net):
    net = private_net
    first, backup = net.udp(net.address(IPV6)), net.udp(net.address(IPV6))
    server = first.getsockname()
    db = Balancer(pool_arknetd, net, [server, entry(backup.getsockname(), backup=True)], "udp")
    client = db.client()
    client.send(b"first")
    session = first.recvfrom(16)[1]
    for lines, message in enumerate(
            [(ICMP6_TIME_EXCEEDED, 1), (ICMP6_TOO_BIG, 0), (ICMP6_BAD_PARAMETER, 0)], 1):
        net.send_icmp6(message, session, server)
        wait_until(lambda: db.daemon.log().count("lost a packet") == lines, "the ICMP message")
        client.send(b"next")
        assert first.recvfrom(16) == (b"next", session)
    assert "a fragment was lost" in db.daemon.log()
    assert_unblamed(db, server)

    net.send_icmp6((ICMP6_UNREACHABLE, 3), session, server)
    db.wait_for(server, state="down")
    client.send(b"moved")
    assert backup.recv(16) == b"moved"


@pytest.mark.parametrize("server, old, new, length", [("10.8.0.1", "10.8.0.2", "10.8.0.3", 32),
                                                      ("fd08::1", "fd08::2", "fd08::3", 128)])
def test_flow_follows_a_change_of_our_own_address(pool_arknetd, private_net, server, old, new,
                                                  length):
    def send_from(source):
        net.ip(f"address add {source}/{length} dev lo nodad",
               f"route replace table local local {server} dev lo src {source} metric 0")

    net = private_net
    net.ip(f"address add {server}/{length} dev lo nodad")
    upstream = net.udp((server, net.ports.take()))
    net.ip(f"route del table local local {server} dev lo")
    send_from(old)
    db = Balancer(pool_arknetd, net, [upstream.getsockname()], "udp")
    client = db.client()
    client.send(b"before")
    assert upstream.recvfrom(16)[1][0] == old

    send_from(new)
    net.ip(f"address del {old}/{length} dev lo")
    for _ in ticks(TIMEOUT_S):
        client.send(b"after")
        if is_readable(upstream, 0.05) and upstream.recvfrom(16)[1][0] == new:
            break
    assert_ended(db.daemon, "db", route_changed=1)
    assert_unblamed(db, upstream.getsockname())


def test_time_for_which_the_daemon_was_stopped_fails_no_check(pool_arknetd, net):
    server = net.listen()
    db = Balancer(pool_arknetd, net, [server.getsockname()],
                  check={"interval": "1h", "timeout": "500ms", "fall": 1, "expect": "ok"})
    probe = net.accept(server)
    with db.daemon.frozen():
        for _ in ticks(0.8):
            pass
        probe.send(b"o")
    db.daemon.wait_for_log("skipped a check of .*: arknetd itself was held up")
    net.accept(server).send(b"ok")
    db.wait_for(server.getsockname(), state="up", failures=0)


def test_time_for_which_the_daemon_was_stopped_fails_no_connect(pool_arknetd, net):
    """The server accepts while the daemon is stopped, and more than one turn of a lane takes in."""
    server = net.listen(backlog=0)
    net.connect(server.getsockname())
    db = Balancer(pool_arknetd, net, [server.getsockname()], connect_timeout="2s")
    with db.daemon.frozen():
        clients = [db.client() for _ in range(300)]
    db.daemon.control.wait_for_sessions(len(clients))
    with db.daemon.frozen():
        server.listen(1024)
        for _ in ticks(2):
            pass
        accepted = [net.accept(server) for _ in range(1 + len(clients))]
    for each in accepted[1:]:
        each.send(b"served")
    for client in clients:
        expect(client, b"served")
    assert_unblamed(db, server.getsockname())


def test_stopped_upstream_in_the_local_range_is_not_impersonated(pool_arknetd, private_net,
                                                                 protocol):
    """With one local port, the kernel can only connect the socket to itself."""
    net, address, server = private_net, private_net.address(), (IPV4, 40000)
    net.set_local_ports(40000, 40001)
    net.listen((IPV4, 40001)), net.udp((IPV4, 40001))
    daemon = pool_arknetd(forward(address, server, protocol=protocol, source=IPV4), net=net)
    kind = socket.SOCK_DGRAM if protocol == "udp" else socket.SOCK_STREAM
    client = net.socket(socket.AF_INET, kind)
    client.bind(net.address())
    if client.connect_ex(address) == 0:
        if protocol == "udp":
            client.send(b"request")
        else:
            assert receive_until_reset(client) == b""
    assert daemon.reasons() == ["connect_failed"]
    assert "Connection refused" in daemon.log()
    net.listen(server), net.udp(server)
