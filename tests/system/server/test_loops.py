"""Traffic that would circle for ever is refused."""

import socket

import pytest

from harness.daemon import echo, forward
from harness.network import IPV4, IPV6, UNIX
from harness.streams import is_readable, transfer

LOCAL = "10.9.0.1"


@pytest.mark.parametrize("host", [IPV4, IPV6, UNIX])
def test_forwarding_to_the_listening_address_is_a_bad_configuration(arknetd, net, host):
    address = net.address(host)
    daemon = arknetd.spawn(forward(address, address))
    daemon.expect_exit(78)
    assert "own address" in daemon.log()


def test_forwarding_from_a_wildcard_to_loopback_is_a_bad_configuration(arknetd, private_net):
    daemon = arknetd.spawn(forward(("*", 7007), (IPV4, 7007)), net=private_net)
    daemon.expect_exit(78)
    assert "own address" in daemon.log()


@pytest.mark.parametrize("protocol", ["tcp", "udp"])
def test_loop_that_the_file_does_not_show_is_refused_when_met(arknetd, private_net, protocol):
    private_net.ip(f"address add {LOCAL}/32 dev lo")
    daemon = arknetd(forward(("0.0.0.0", 7007), (LOCAL, 7007), protocol=protocol), net=private_net)
    if protocol == "tcp":
        assert private_net.is_refused((IPV4, 7007))
    else:
        private_net.udp_client((IPV4, 7007)).send(b"ping")
    daemon.wait_for_log("own address")
    daemon.stop()
    assert daemon.log().count("session id=") <= 2


@pytest.mark.parametrize("port, answered", [(7, False), (1023, False), (1024, True),
                                            (7007, False), (7008, False)])
def test_udp_echo_ignores_low_ports_and_its_own(arknetd, private_net, port, answered):
    address = IPV4, 7007
    arknetd(echo((IPV4, "7007-7008"), protocol="udp"), net=private_net)
    reflector = private_net.udp(("127.0.0.2", port))
    reflector.sendto(b"again", address)
    follower = private_net.udp_client(address)
    transfer(follower, follower, b"ping")
    assert is_readable(reflector, timeout_s=10 if answered else 0.05) == answered


@pytest.mark.parametrize("group", ["10.9.0.255", "255.255.255.255", "224.0.0.1", "ff02::1"])
def test_udp_echo_ignores_broadcast_and_multicast(arknetd, private_net, group):
    private_net.ip("link add near index 9 type veth peer name far",
                   f"address add {LOCAL}/24 broadcast + dev near",
                   "address add fd09::1/64 dev near nodad",
                   "link set near up", "link set far up",
                   "route add default dev near",
                   "route add multicast ff02::1/128 dev near table local")
    local, wildcard, scope = ("fd09::1", "::", (0, 9)) if ":" in group else (LOCAL, "0.0.0.0", ())
    arknetd(echo(("*", 7007), protocol="udp"), net=private_net)
    client, witness = private_net.udp((local, 0)), private_net.udp((wildcard, 7008))
    client.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)

    for port in 7007, 7008:
        client.sendto(b"to all", (group, port, *scope))
    assert witness.recv(16) == b"to all"
    client.sendto(b"to one", (local, 7007))
    assert client.recv(16) == b"to one"


def test_udp_echo_answers_a_port_that_a_reload_gave_up(arknetd, private_net):
    kept = echo((IPV4, 7007), protocol="udp")
    daemon = arknetd(kept, echo((IPV4, 7008), protocol="udp"), net=private_net)
    daemon.reload(kept)
    daemon.wait_until_holding(sockets=-1)
    client = private_net.udp(("127.0.0.2", 7008))
    client.connect((IPV4, 7007))
    transfer(client, client, b"ping")
