"""What the program in the kernel does to packets, and which it leaves to the sockets."""

import contextlib
import os
import signal
import socket
import struct

import pytest

from harness.network import UDP_SEGMENT
from harness.offload import CONFINED, PORT, Flow, host, offloading, reasons, status
from harness.waiting import wait_until

LOOPBACK = {4: "127.0.0.1", 6: "::1"}
IP_RECVTTL = 12
SO_NO_CHECK = 11

both_versions = pytest.mark.parametrize("version", [4, 6])


@contextlib.contextmanager
def stopped(daemon):
    """Whatever arrives meanwhile has not passed through user space."""
    daemon.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.pid, os.WSTOPPED)
    try:
        yield
    finally:
        daemon.send_signal(signal.SIGCONT)


@both_versions
@pytest.mark.parametrize("computing", ["nobody", "forwarder", "everybody"])
def test_datagrams_arrive_unaltered_wherever_the_peers_are(site, pool_arknetd, rng, version,
                                                           computing):
    far = site.add_machine()
    site.servers.join(far, 3)
    site.servers.run("sysctl", "-q", "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
    site.forwarder.route(3, 2, 2)
    far.route(2, 3, 1)
    for machine in {"nobody": [], "forwarder": [site.forwarder]}.get(computing, site.machines):
        machine.compute_checksums()
    servers = [machine.udp((address, PORT)) for machine, address in [
        (site.servers, host(version, 2, 2)), (far, host(version, 3, 2)),
        (site.forwarder, LOOPBACK[version]), (site.forwarder, host(version, 2, 1))]]

    for port, server in enumerate(servers, PORT + 1):
        daemon = pool_arknetd(
            offloading(("0.0.0.0" if version == 4 else "::", port), server.getsockname()[:2]),
            net=site.forwarder, prefix=CONFINED)
        local_client = site.forwarder.udp_client((LOOPBACK[version], port))
        for flow in (site.flow(daemon, (host(version, 1, 1), port), server),
                     Flow(daemon, local_client, server)):
            flow.offload()
            with stopped(daemon):
                for size in 0, 1, 2, 63, 1200, 1452:
                    flow.round_trip(rng.randbytes(size))
                flow.client.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 1200)
                flow.client.send(burst := rng.randbytes(5000))
                assert [server.recv(9000) for _ in range(5)] == [
                    burst[at:at + 1200] for at in range(0, 5000, 1200)]
        counted = status(daemon)
        assert (counted["offloaded"], reasons(daemon)) == (2, {})
        assert counted["datagrams_in"] == counted["datagrams_out"] + 10
        assert counted["bytes_in"] == counted["bytes_out"] + 10000


def test_a_datagram_without_a_checksum_passes_and_a_damaged_one_does_not(site, pool_arknetd):
    for machine in site.machines:
        machine.compute_checksums()
    daemon, flow = site.start(pool_arknetd)
    flow.offload()
    raw = site.clients.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)
    with stopped(daemon):
        raw.sendto(struct.pack("!4H", flow.client.getsockname()[1], PORT, 11, 1) + b"bad",
                   (host(4, 1, 1), 0))
        flow.client.setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, 1)
        flow.round_trip()
    assert site.servers.counter("Udp", "InCsumErrors") == 1


@both_versions
@pytest.mark.parametrize("keep_tos", [False, True])
def test_the_header_is_that_of_a_socket(site, pool_arknetd, version, keep_tos):
    daemon, flow = site.start(pool_arknetd, version, keys={"keep_tos": keep_tos})
    flow.offload()
    level, tos, hops, reports = {
        4: (socket.IPPROTO_IP, socket.IP_TOS, socket.IP_TTL, (socket.IP_RECVTOS, IP_RECVTTL)),
        6: (socket.IPPROTO_IPV6, socket.IPV6_TCLASS, socket.IPV6_UNICAST_HOPS,
            (socket.IPV6_RECVTCLASS, socket.IPV6_RECVHOPLIMIT))}[version]
    flow.client.setsockopt(level, tos, 0xb9)
    flow.client.setsockopt(level, hops, 1)
    for option in reports:
        flow.server.setsockopt(level, option, 1)
    with stopped(daemon):
        flow.client.send(b"x")
        reported = {data[0] for _, _, data in flow.server.recvmsg(16, 256)[1]}
    assert reported == {64, 0xb9 if keep_tos else 0}


@both_versions
def test_what_the_program_cannot_take_goes_through_the_socket_in_order(site, pool_arknetd, rng,
                                                                       version):
    for machine in site.forwarder, site.servers:
        machine.ip("link set net2 mtu 1300")
    daemon, flow = site.start(pool_arknetd, version)
    options = ((socket.IPPROTO_IP, socket.IP_OPTIONS, b"\1\1\1\0") if version == 4 else
               (socket.IPPROTO_IPV6, socket.IPV6_DSTOPTS, b"\0\0\1\4\0\0\0\0"))

    for size in 1400, 5000:  # too large for the way out, and in fragments
        flow.offload()
        sent = [rng.randbytes(size), b"second", b"third"]
        with stopped(daemon):
            for payload in sent:
                flow.client.send(payload)
        assert [flow.server.recv(9000) for _ in sent] == sent
    flow.offload()
    flow.client.setsockopt(*options)
    assert flow.carried() == 1


def test_nothing_overtakes_while_the_kernel_takes_over(site, pool_arknetd):
    daemon, flow = site.start(pool_arknetd)
    # On one CPU, the veth pairs themselves keep the order.
    cpus = os.sched_getaffinity(0)
    for thread in [0, *map(int, os.listdir(f"/proc/{daemon.pid}/task"))]:
        os.sched_setaffinity(thread, {min(cpus)})
    flow.round_trip()

    def burst_is_offloaded():
        flow.server.sendto(b"reply", flow.sender)
        sent = [b"%d" % number for number in range(150)]
        for payload in sent:
            flow.client.send(payload)
        assert [flow.server.recv(16) for _ in sent] == sent
        return status(daemon)["offloaded_datagrams"] > len(sent)

    try:
        wait_until(burst_is_offloaded, "the kernel to carry the flow")
    finally:
        os.sched_setaffinity(0, cpus)


def test_a_session_follows_its_route(site, pool_arknetd):
    daemon, flow = site.start(pool_arknetd)
    flow.offload()
    site.forwarder.ip("route add unreachable 10.9.2.2")
    wait_until(lambda: reasons(daemon) == {"no_route": 1}, "the route to be missed")

    site.forwarder.join(site.servers, 3)
    site.forwarder.ip("route replace 10.9.2.2 via 10.9.3.2", "link set net2 down")
    site.servers.ip("route add 10.9.2.1 via 10.9.3.1")
    flow.offload()

    site.forwarder.ip("neighbour flush dev net3")
    wait_until(lambda: reasons(daemon) == {"no_neighbour": 1}, "the neighbour to be missed")
    flow.offload()


def test_a_session_stays_in_user_space_between_two_families(site, pool_arknetd):
    server, address = site.servers.udp((host(6, 2, 2), PORT)), (host(4, 1, 1), PORT)
    daemon = pool_arknetd(offloading(address, server.getsockname()[:2]), net=site.forwarder)
    site.flow(daemon, address, server).expect_in_user_space("family")


def test_a_session_stays_in_user_space_behind_nat(site, pool_arknetd):
    site.forwarder.run("nft", "table ip t { chain c { type nat hook prerouting priority dstnat; "
                              f"udp dport 53 redirect to {PORT}; }}; }}")
    daemon, direct = site.start(pool_arknetd)
    flow = site.flow(daemon, (host(4, 1, 1), 53), direct.server)
    for _ in range(5):
        flow.expect_in_user_space("unconfirmed")


def test_a_session_stays_in_user_space_when_the_map_is_full(site, pool_arknetd):
    daemon, flow = site.start(pool_arknetd, faults=["full_map"])
    flow.expect_in_user_space("full")


def test_a_session_stays_in_user_space_where_the_filter_has_no_place(site, pool_arknetd):
    site.forwarder.run("tc", "qdisc", "add", "dev", "net2", "ingress")
    site.forwarder.run(*"tc filter add dev net2 ingress pref 65520 protocol arp".split(),
                       "bpf", "bytecode", "1,6 0 0 0")
    daemon, flow = site.start(pool_arknetd)
    flow.expect_in_user_space("interface")
    daemon.wait_for_log("cannot offload on net2")
    site.forwarder.run(*"tc filter del dev net2 ingress pref 65520".split())
    flow.offload()


def test_offloaded_datagrams_pass_by_the_input_chain_but_not_by_tc(site, pool_arknetd):
    daemon, flow = site.start(pool_arknetd)
    flow.offload()
    site.forwarder.run("nft", "table ip t { chain c { type filter hook input priority 0; "
                              "policy drop; }; }")
    flow.round_trip()
    site.forwarder.run(*"tc filter add dev net1 ingress bpf bytecode".split(), "1,6 0 0 1")
    flow.client.send(b"taken by the other filter, and dropped by the chain")
    site.forwarder.run("nft", "flush ruleset")
    flow.round_trip()
