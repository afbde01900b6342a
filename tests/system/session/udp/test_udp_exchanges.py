"""With `replies`, each datagram is an exchange of its own."""

import collections

import pytest

from harness.balancer import Balancer
from harness.daemon import forward
from harness.network import IPV4, IPV6, address_text
from harness.proxy import CLIENT, DESTINATION, TRUSTED, udp_header
from harness.reasons import assert_dropped, assert_ended, assert_refused
from harness.relay import LARGEST_DATAGRAM, UdpRelay
from harness.streams import KIB, is_readable
from harness.traffic import send_run
from harness.upstreams import ask_name
from harness.waiting import Stopwatch

NAME = "relay"
PORT_UNREACHABLE = 1, 4


@pytest.mark.threads
@pytest.mark.parametrize("host", [IPV4, IPV6])
def test_many_queries_from_one_port_each_leave_from_their_own(udp_relay, host):
    relay = udp_relay(listen=host, upstream=host, replies=1, name=NAME)
    client, queries, ports = relay.client(), [b"%02d" % number for number in range(40)], set()
    for _ in range(5):
        send_run(client, queries)
        asked = [relay.upstream.recvfrom(KIB) for _ in queries]
        assert [query for query, _ in asked] == queries
        assert len({sender for _, sender in asked}) == len(queries)
        for query, sender in reversed(asked):
            relay.upstream.sendto(query + b"!", sender)
        assert sorted(client.recv(KIB) for _ in queries) == [query + b"!" for query in queries]
        ports.update(sender[1] for _, sender in asked)
    assert len(ports) == 200 and max(ports) - min(ports) > 10000
    assert_ended(relay.daemon, NAME, finished=200)
    logged = relay.daemon.sessions(200)[0]
    assert (logged["client"], logged["bytes_in"], logged["bytes_out"]) == (
        address_text(client.getsockname()), "2", "3")
    relay.daemon.wait_until_holding(sockets=0)


def test_exchange_ends_after_its_replies(udp_relay):
    relay = udp_relay(replies=3, name=NAME)
    client = relay.client()
    client.send(b"")
    first = relay.upstream.recvfrom(KIB)[1]
    relay.upstream.sendto(b"1", first)
    assert client.recv(KIB) == b"1"
    relay.upstream.connect(first)
    send_run(relay.upstream, [b"2", b"3", b"4"])
    assert [client.recv(KIB), client.recv(KIB)] == [b"2", b"3"]
    assert_dropped(relay.daemon, NAME, extra_reply=1)
    assert relay.daemon.reasons() == ["finished"] and not is_readable(client)


def test_unanswered_exchange_ends_after_five_seconds_by_default(udp_relay):
    relay, since = udp_relay(replies=1), Stopwatch()
    relay.client().send(b"anyone?")
    assert relay.daemon.reasons() == ["idle_timeout"] and since.reached(5)


def test_late_and_repeated_replies_reach_no_other_client(pool_arknetd, private_net):
    """With so few ports, the kernel alone would soon hand the same one out again."""
    relay = UdpRelay(pool_arknetd, private_net, replies=1, idle_timeout="300ms")
    given_up, other = relay.client(), relay.client()
    private_net.set_local_ports(1100, 1163)
    for _ in range(10):
        given_up.send(b"slow")
    late = [relay.upstream.recvfrom(KIB)[1] for _ in range(10)]
    relay.daemon.sessions(10)
    previous = late[0]
    for _ in range(100):
        other.send(b"query")
        asking = relay.upstream.recvfrom(KIB)[1]
        for stale in *late, previous:
            relay.upstream.sendto(b"stale", stale)
        relay.upstream.sendto(b"fresh", asking)
        relay.upstream.sendto(b"repeated", asking)
        assert other.recv(KIB) == b"fresh"
        previous = asking
    assert not is_readable(given_up) and not is_readable(other)


@pytest.mark.parametrize("size", [3, LARGEST_DATAGRAM])
def test_refused_exchange_is_tried_on_the_next_upstream(balancer, net, rng, size):
    closed, server = [net.address(), net.address()], net.udp()
    db = balancer([*closed, server.getsockname()], "udp", replies=1)
    client, query = db.client(), rng.randbytes(size)
    client.send(query)
    received, sender = server.recvfrom(LARGEST_DATAGRAM)
    server.sendto(b"answer", sender)
    assert (received, client.recv(KIB)) == (query, b"answer")
    assert [db.state(each) for each in closed] == ["down", "down"]

    server.close()
    client.send(query)
    assert_ended(db.daemon, "db", finished=1, connect_failed=1)


def test_refused_exchange_is_tried_on_the_next_address_of_a_name(balancer, upstream, net, dns):
    server = upstream(net.address("127.0.0.3"))
    dns.set("db.test", "127.0.0.2", "127.0.0.3")
    db = balancer([("db.test", server.address[1])], "udp", settings=dns.settings, replies=1)
    client = db.client()
    assert [ask_name(client) for _ in range(4)] == [server.name] * 4


def test_one_sender_is_spread_over_all_collectors_in_segments(pool_arknetd, net):
    collectors = [net.udp() for _ in range(3)]
    db = Balancer(pool_arknetd, net, [each.getsockname() for each in collectors], "udp", replies=0)
    client, lines = db.client(), [b"line %03d" % number for number in range(900)]
    received = collections.defaultdict(list)
    for first in range(0, len(lines), 30):
        send_run(client, lines[first:first + 30])
        for collector in collectors:
            received[collector] += [collector.recvfrom(KIB) for _ in range(10)]
    assert sorted([line for line, _ in each] for each in received.values()) == [
        lines[start::3] for start in range(3)]
    assert db.daemon.count("gso") and db.daemon.control.sessions() == []
    assert [db.status(each.getsockname())["sessions_total"] for each in collectors] == [300] * 3
    assert db.daemon.sessions(900)[0]["bytes_in"] == "8"

    client.send(b"last")
    sender = collectors[0].recvfrom(KIB)[1]
    collectors[0].sendto(b"unwanted", sender)
    assert_dropped(db.daemon, "db", extra_reply=1)
    assert not is_readable(client)
    db.daemon.wait_until_holding(sockets=0)


def test_one_way_datagrams_leave_a_collector_that_refuses(balancer, net):
    closed, collector = net.address(), net.udp()
    db = balancer([closed, collector.getsockname()], "udp", replies=0)
    client = db.client()
    client.send(b"lost")
    db.wait_for(closed, state="down")
    for _ in range(4):
        client.send(b"kept")
        assert collector.recv(KIB) == b"kept"


@pytest.mark.parametrize("replies", [0, 1])
def test_rules_rates_and_headers_apply_to_each_datagram(udp_relay, replies):
    denied, v6 = ("127.7.7.7", 1234), ("2001:db8::1", 1234)
    relay = udp_relay(replies=replies, name=NAME, accept_proxy=TRUSTED, send_proxy="v2",
                      deny=[denied[0]], datagram_rate_per_source=1)
    client = relay.client()
    passing = [udp_header(CLIENT, DESTINATION) + b"a", udp_header(v6, (IPV6, 53)) + b"b"]
    with relay.daemon.frozen():
        for datagram in udp_header(denied) + b"x", *passing, passing[0], b"bare":
            client.send(datagram)
    assert [relay.upstream.recv(KIB), relay.upstream.recv(KIB)] == passing
    assert_dropped(relay.daemon, NAME, refused=1, rate=1, bad_header=1)
    assert_refused(relay.daemon, NAME, denied=1)


def test_wildcard_answers_from_the_address_that_was_asked(pool_arknetd, private_net):
    net, port, server = private_net, private_net.ports.take(), private_net.udp()
    pool_arknetd(forward(("*", port), server.getsockname(), protocol="udp", replies=1), net=net)
    for host in "127.0.0.5", IPV6:
        client = net.udp_client((host, port))
        client.send(b"query")
        server.sendto(b"answer", server.recvfrom(KIB)[1])
        assert client.recv(KIB) == b"answer"


def test_max_sessions_counts_the_exchanges_in_flight(udp_relay):
    relay = udp_relay(replies=1, max_sessions=2, name=NAME)
    send_run(relay.client(), [b"1", b"2", b"3"])
    assert_refused(relay.daemon, NAME, max_sessions=1)
    relay.daemon.control.wait_for_sessions(2)


def test_exchanges_in_flight_outlive_a_reload_and_an_upgrade(service, net):
    first, second = net.udp(), net.udp()
    db = Balancer(service, net, [first.getsockname()], "udp", replies=2, idle_timeout="1m")
    client = db.client()
    client.send(b"query")
    sender = first.recvfrom(KIB)[1]
    db.reload([second.getsockname()], replies=1, idle_timeout="1m")
    first.sendto(b"one", sender)
    assert client.recv(KIB) == b"one"
    assert db.daemon.upgrade().moved == 1
    for reply in b"two", b"three":
        first.sendto(reply, sender)
    assert client.recv(KIB) == b"two"
    assert_ended(db.daemon, "db", finished=1)
    assert not is_readable(client)


def test_exchange_that_is_refused_after_an_upgrade_is_tried_again(service, private_net):
    first, second = private_net.udp(private_net.address(IPV6)), private_net.udp()
    db = Balancer(service, private_net, [first.getsockname(), second.getsockname()], "udp",
                  replies=1, idle_timeout="1m")
    db.client().send(b"query")
    sender = first.recvfrom(KIB)[1]
    db.daemon.upgrade()
    private_net.send_icmp6(PORT_UNREACHABLE, sender, first.getsockname())
    assert second.recv(KIB) == b"query"
