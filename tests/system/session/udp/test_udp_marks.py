"""keep_tos carries the DSCP and ECN bits of each datagram."""

import socket
import sys

import pytest

from harness.network import IPV4, IPV6
from harness.relay import UdpRelay

MARKS = [0xb8, 0xb8, 0x01, 0x00, 0x03, 0x2a]


def option(sock, v4, v6):
    return (socket.IPPROTO_IP, v4) if sock.family == socket.AF_INET else (socket.IPPROTO_IPV6, v6)


def send_marked(sock, mark, *address):
    sock.setsockopt(*option(sock, socket.IP_TOS, socket.IPV6_TCLASS), mark)
    sock.sendmsg([b"same size"], [], 0, *address)


def watch_marks(sock):
    sock.setsockopt(*option(sock, socket.IP_RECVTOS, socket.IPV6_RECVTCLASS), 1)
    return sock


def receive_marked(sock):
    _, [(_, _, mark)], _, sender = sock.recvmsg(64, 64)
    return int.from_bytes(mark, sys.byteorder), sender


@pytest.mark.parametrize("listen, upstream, keys", [
    (IPV4, IPV6, {}), (IPV6, IPV4, {}), (IPV4, IPV4, {"replies": 1}), (IPV6, IPV6, {"replies": 0}),
    (IPV4, IPV4, {"keep_tos": False})])
def test_marks_pass_both_ways_and_are_never_merged(udp_relay, listen, upstream, keys):
    relay = udp_relay(listen=listen, upstream=upstream, **{"keep_tos": True, **keys})
    client, server = watch_marks(relay.client()), watch_marks(relay.upstream)
    wanted = MARKS if keys.get("keep_tos", True) else [0] * len(MARKS)
    with relay.daemon.frozen():
        for mark in MARKS:
            send_marked(client, mark)
    marks, senders = zip(*(receive_marked(server) for _ in MARKS))
    assert list(marks) == wanted
    if keys.get("replies") != 0:
        with relay.daemon.frozen():
            for mark, sender in zip(MARKS, senders):
                send_marked(server, mark, sender)
        assert [receive_marked(client)[0] for _ in MARKS] == wanted


@pytest.mark.parametrize("before", [{"name": "relay"}, {"name": "renamed", "keep_tos": True}],
                         ids=["key turned on", "endpoint renamed"])
def test_marks_pass_after_an_upgrade(service, net, before):
    relay = UdpRelay(service, net, **before)
    client = watch_marks(relay.client())
    session = relay.round_trip(client)
    relay.daemon.upgrade({"name": "relay", "listen": relay.address, "protocol": "udp",
                          "forward": relay.upstream.getsockname(), "keep_tos": True})
    watch_marks(relay.upstream)
    send_marked(client, 0xb9)
    assert receive_marked(relay.upstream) == (0xb9, session)
    send_marked(relay.upstream, 0x2a, session)
    assert receive_marked(client)[0] == 0x2a
