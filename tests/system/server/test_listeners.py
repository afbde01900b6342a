"""Where an endpoint listens, and where it connects from."""

import collections
import os
import socket

import pytest

from harness.daemon import echo, forward
from harness.network import IPV4, IPV6, UNIX, address_text
from harness.relay import warm_up
from harness.streams import transfer
from harness.traffic import BOTH, assert_echoes, assert_forwards, ping, port_range


def test_endpoint_serves_every_address_in_its_list(arknetd, net):
    addresses = [net.address(IPV4), net.address(IPV6)]
    arknetd({"listen": addresses, "protocol": BOTH, "echo": True})
    for address in addresses:
        assert_echoes(net, address)


def test_star_is_both_families(arknetd, private_net):
    arknetd(echo(("*", 7007), protocol=BOTH), net=private_net)
    for host in IPV4, "127.0.0.2", IPV6:
        assert_echoes(private_net, (host, 7007))


def test_ipv6_wildcard_stands_beside_the_ipv4_one(arknetd, private_net):
    daemon = arknetd(echo(("::", 7007), name="six"), echo(("0.0.0.0", 7007), name="four"),
                     net=private_net)
    for count, (host, name) in enumerate([(IPV4, "four"), (IPV6, "six")], 1):
        private_net.connect((host, 7007)).close()
        assert daemon.sessions(count)[-1]["endpoint"] == name


def test_range_forwards_to_one_port(arknetd, net):
    first, upstream = net.ports.take(4), net.address()
    servers = net.listen(upstream), net.udp(upstream)
    arknetd(forward(port_range(first, 4), upstream, protocol=BOTH))
    for port in range(first, first + 4):
        assert_forwards(net, (IPV4, port), *servers)


def test_range_forwards_port_for_port(arknetd, net):
    first, target = net.ports.take(4), net.ports.take(4)
    arknetd(forward(port_range(first, 4), port_range(target, 4), protocol=BOTH))
    for offset in range(4):
        upstream = IPV4, target + offset
        assert_forwards(net, (IPV4, first + offset), net.listen(upstream), net.udp(upstream))


@pytest.mark.threads
def test_reuseport_listens_on_each_session_lane(arknetd, data_path, net):
    address = net.address()
    daemon = arknetd(echo(address, protocol=BOTH, reuseport=True))
    session_lanes = arknetd.io.get("lanes", 2) - 1
    for protocol in BOTH:
        assert daemon.listeners(protocol, address[1]) == session_lanes
    for _ in range(30):
        assert_echoes(net, address)
    client = net.connect(address)
    warm_up(client, client)


def test_source_is_the_address_that_the_upstream_sees(tcp_relay):
    _, server = tcp_relay(source="127.0.0.9").connect()
    assert server.getpeername()[0] == "127.0.0.9"


def test_source_applies_to_udp(udp_relay):
    relay = udp_relay(source="127.0.0.9")
    assert relay.round_trip(relay.client())[0] == "127.0.0.9"


def test_port_can_be_bound_again_right_after_a_stop(arknetd, net):
    address = net.address()
    for _ in range(2):
        daemon = arknetd(echo(address, protocol=BOTH))
        assert_echoes(net, address)
        daemon.stop()


@pytest.mark.parametrize("protocol", BOTH)
def test_taken_port_names_the_endpoint_and_is_never_ready(arknetd, net, protocol):
    taken = net.address()
    (net.listen if protocol == "tcp" else net.udp)(taken)
    daemon = arknetd.spawn(echo(net.address()), echo(taken, name="latecomer", protocol=BOTH))
    daemon.expect_exit(1)
    for part in "latecomer", address_text(taken), "in use":
        assert part in daemon.log()
    assert "READY=1" not in daemon.states()


def test_second_daemon_cannot_share_a_udp_port(arknetd, net):
    endpoint = echo(net.address(), protocol="udp")
    arknetd(endpoint)
    arknetd.spawn(endpoint).expect_exit(1)


def test_stale_unix_socket_is_replaced_and_removed_at_exit(arknetd, net):
    path = net.address(UNIX)
    net.listen(path).close()
    daemon = arknetd(echo(path))
    client = net.connect(path)
    transfer(client, client, b"ping")
    daemon.stop()
    assert not os.path.exists(path)


def test_live_unix_socket_is_left_alone(arknetd, net):
    path = net.address(UNIX)
    net.listen(path)
    inode = os.stat(path).st_ino
    arknetd.spawn(echo(path)).expect_exit(1)
    assert os.stat(path).st_ino == inode
    assert net.socket(socket.AF_UNIX).connect_ex(path) == 0


def test_file_that_is_no_socket_is_left_alone(arknetd, directory):
    path = directory / "precious"
    path.write_text("contents")
    arknetd.spawn(echo(str(path))).expect_exit(1)
    assert path.read_text() == "contents"


def test_new_sessions_go_to_the_lane_that_has_the_fewest(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd(echo(address), settings={"io": {"model": "pool", "lanes": 4}})

    def connect(count):
        for _ in range(count):
            ping(net.connect(address))
        return collections.Counter(each["lane"] for each in daemon.control.sessions())

    even = connect(12)
    assert len(even) > 1 and len(set(even.values())) == 1
    emptied = max(even)
    for session in daemon.control.sessions():
        if session["lane"] == emptied:
            daemon.control.ask("kill", id=session["id"])
    assert connect(even[emptied]) == even
