"""The table of UDP sessions is capped, and empties itself."""

import socket
import struct

import pytest

from harness.control import request_line
from harness.daemon import SANITIZER, echo
from harness.streams import MIB
from harness.traffic import ping
from harness.waiting import Stopwatch, ticks

IP_PKTINFO = 8


@pytest.mark.threads
def test_quiet_session_expires_and_its_client_can_return(udp_relay):
    relay = udp_relay(idle_timeout="500ms")
    client = relay.client()
    since_traffic = Stopwatch()
    relay.round_trip(client)
    relay.daemon.wait_until_holding(sockets=0)
    assert since_traffic.reached(0.5)
    assert relay.daemon.reasons() == ["idle_timeout"]
    relay.round_trip(client)


def test_traffic_in_one_direction_keeps_a_session_alive(udp_relay):
    relay = udp_relay(idle_timeout="600ms")
    talker, hearer = relay.client(), relay.client()
    talker_session, hearer_session = relay.round_trip(talker), relay.round_trip(hearer)
    for _ in ticks(5 * 0.6):
        talker.send(b"up")
        assert relay.upstream.recvfrom(16) == (b"up", talker_session)
        relay.upstream.sendto(b"down", hearer_session)
        assert hearer.recv(16) == b"down"


@pytest.mark.threads
def test_full_table_drops_new_flows_and_keeps_known_ones(udp_relay):
    relay = udp_relay(max_sessions=3, idle_timeout="1s")
    known = {client: relay.round_trip(client) for client in [relay.client() for _ in range(3)]}
    newcomer = relay.client()
    for client, session in known.items():
        newcomer.send(b"excess")
        assert relay.round_trip(client) == session
    assert relay.daemon.held("socket") == 3
    relay.daemon.sessions(3)
    relay.round_trip(newcomer)


def test_waves_of_short_flows_leave_nothing_behind(udp_relay, net):
    relay = udp_relay(idle_timeout="150ms", settings={"log": {}})
    sender = net.udp()

    def wave(number):
        for batch in range(20):
            for flow in range(100):
                source = struct.pack("i4B4x", 0, 127, 1 + number, batch, 1 + flow)
                sender.sendmsg([b"once"], [(socket.IPPROTO_IP, IP_PKTINFO, source)], 0,
                               relay.address)
            for _ in range(100):
                assert relay.upstream.recv(16) == b"once"
        relay.daemon.wait_until_holding(sockets=0)
        return relay.daemon.resident_bytes()

    resident = [wave(number) for number in range(3 if SANITIZER else 20)]
    # A sanitizer holds on to freed memory, and looks for leaks itself.
    if not SANITIZER:
        assert resident[-1] - resident[4] < 2 * MIB


@pytest.mark.threads
def test_datagram_that_is_read_as_its_session_ends_is_delivered(udp_relay):
    relay = udp_relay()
    client = relay.client()
    relay.round_trip(client)
    session, = relay.daemon.control.sessions()
    control = relay.daemon.control.connect()
    relay.daemon.control.settle()
    with control, relay.daemon.frozen():
        client.send(b"last")
        control.sendall(request_line("kill", id=session["id"]))
    assert relay.upstream.recv(MIB) == b"last"
    assert relay.daemon.reasons() == ["killed"]


@pytest.mark.parametrize("prefix, host", [("10.9.0.0/24", "10.9.0.7"), ("fd09::/64", "fd09::7")])
def test_wildcard_answers_from_a_prefix_that_is_routed_to_it(pool_arknetd, private_net, prefix,
                                                             host):
    private_net.ip(f"route add local {prefix} dev lo")
    port = private_net.ports.take()
    pool_arknetd(echo(("*", port), protocol="udp"), net=private_net)
    ping(private_net.udp_client((host, port)))
