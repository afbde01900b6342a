"""What an endpoint or a client can take of the kernel's UDP resources, and what it leaves."""

import pytest

from harness.daemon import echo, forward
from harness.network import IPV4
from harness.reasons import nonzero
from harness.streams import KIB
from harness.traffic import ping
from harness.waiting import wait_until

PORTS = 64


@pytest.mark.parametrize("keys", [{}, {"source": IPV4}])
def test_flood_of_flows_leaves_local_ports_to_others(pool_arknetd, private_net, keys):
    net = private_net
    flooded, quiet, sink, server = net.address(), net.address(), net.udp(), net.udp()
    clients = [net.udp_client(flooded) for _ in range(PORTS + 1)]
    net.set_local_ports(1100, 1100 + PORTS - 1)
    daemon = pool_arknetd(forward(flooded, sink.getsockname(), protocol="udp", name="flooded",
                                  **keys),
                          forward(quiet, server.getsockname(), protocol="udp"), net=net)
    for client in clients[1:]:
        client.send(b"flood")
    wait_until(lambda: daemon.control.endpoints()["flooded"]["sessions_total"] == PORTS, "all")
    assert PORTS * 3 // 4 < daemon.control.status()["sessions"] < PORTS

    clients[0].connect(quiet)
    clients[0].send(b"served")
    assert server.recv(16) == b"served"
    assert net.udp().getsockname()[1], "other programs get a port too"


@pytest.mark.parametrize("wildcard, reuseport", [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("prefix, length", [("10.9.0.", 24), ("fd09::", 64)])
def test_clients_that_have_vanished_cost_the_others_nothing(pool_arknetd, private_net, prefix,
                                                            length, wildcard, reuseport):
    """What is sent to them waits for their link-layer addresses, in the listener's buffer."""
    net, hosts = private_net, [f"{prefix}{number}" for number in range(10, 18)]
    net.ip("link add near type veth peer name far", "link set near up", "link set far up",
           f"address add {prefix}1/{length} dev near nodad",
           *(f"address add {host} dev lo nodad" for host in hosts))
    address, upstream = net.address(f"{prefix}1"), net.udp()
    daemon = pool_arknetd(forward(("*", address[1]) if wildcard else address,
                                  upstream.getsockname(), protocol="udp", name="stream",
                                  reuseport=reuseport),
                          net=net, faults=["small_buffers"])
    healthy, *vanishing = (net.udp_client(address, source) for source in [address[0], *hosts])
    sessions = []
    for client in healthy, *vanishing:
        client.send(b"subscribe")
        sessions.append(upstream.recvfrom(16)[1])
    net.ip(*(f"address del {host} dev lo" for host in hosts))

    for _ in range(100):
        for session in reversed(sessions):
            upstream.sendto(bytes(KIB), session)
        assert healthy.recv(2 * KIB) == bytes(KIB)
    healthy.send(b"still heard")
    assert upstream.recvfrom(16) == (b"still heard", sessions[0])
    assert not nonzero(daemon.control.endpoints()["stream"]["dropped"])


def test_small_receive_buffer_is_named_at_the_start_and_when_it_overflows(pool_arknetd, net):
    address = net.address(IPV4)
    daemon = pool_arknetd(echo(address, protocol="udp"), faults=["small_buffers"])
    daemon.wait_for_log("UDP sockets get small buffers.*net.core.rmem_max")
    burst, later = net.udp_client(address), net.udp_client(address)
    with daemon.frozen():
        for _ in range(256):
            burst.send(bytes(1400))
    wait_until(lambda: not daemon.queued_udp_bytes(address[1]), "the burst to be read")
    ping(later)
    daemon.wait_for_log("receive buffer was full; raise net.core.rmem_max")
