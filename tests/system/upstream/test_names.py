"""Upstreams that are host names. Every query goes to the test's own DNS server."""

import contextlib
import functools

import pytest

from harness.balancer import RETRY_S, Balancer, entry, name_of
from harness.daemon import echo, forward
from harness.dns import A, AAAA, NXDOMAIN, SERVFAIL, NameServer
from harness.network import IPV4, IPV6
from harness.reasons import assert_ended, assert_refused
from harness.traffic import BOTH, assert_echoes, ping
from harness.upstreams import NAME_QUERY, ask_name
from harness.waiting import TIMEOUT_S, Stopwatch, ticks, wait_until

NAME = "db.test"
HOSTS = "127.0.0.2", "127.0.0.3", "127.0.0.4"
HOUR_S = 3600
CHECK = {"interval": "20ms", "timeout": "500ms", "rise": 1, "fall": 1}


@pytest.fixture
def target(net):
    return NAME, net.ports.take()


@pytest.fixture
def servers(upstream, target):
    return [upstream((host, target[1])) for host in HOSTS]


@pytest.fixture
def named(balancer, dns, target):
    return functools.partial(balancer, [target], settings=dns.settings)


def wait_for_addresses(db, target, *servers):
    wait_until(lambda: set(db.addresses(target)) == {server.name for server in servers},
               "the new answer")


def wait_for_change(db, target, start, count=1):
    wait_until(lambda: sum(each.startswith(start) for each in db.changes(target)) >= count,
               f'"{start}" in the log')


def test_name_is_followed_and_its_last_good_answer_kept(named, dns, net, target, servers):
    other = net.address()
    db = named(others=[echo(other, protocol=BOTH)])
    assert_echoes(net, other)
    assert (db.state(target), db.addresses(target)) == ("unresolved", {})
    assert db.metric("up", target) == 0
    assert net.is_refused(db.address)
    assert_ended(db.daemon, "db", no_upstream=1)
    wait_for_change(db, target, "does not resolve: ")

    clients = []
    for host, server in zip(HOSTS[:2], servers):
        dns.set(NAME, host)
        wait_for_addresses(db, target, server)
        clients.append(db.client())
        assert ask_name(clients[-1]) == server.name
        wait_for_change(db, target, f"resolves to {host}")

    dns.fail(NAME, SERVFAIL)
    wait_for_change(db, target, "does not resolve: ", count=2)
    assert (db.state(target), db.reach()) == ("up", servers[1].name)
    assert [ask_name(client) for client in clients] == [server.name for server in servers[:2]]
    assert len(db.changes(target)) == 4


def test_name_that_vanishes_keeps_its_addresses_through_a_reload(named, dns, target, servers):
    dns.set(NAME, HOSTS[0], ttl=HOUR_S)
    db = named()
    dns.fail(NAME, NXDOMAIN)
    db.reload([target], idle_timeout="5m")
    wait_for_change(db, target, "does not resolve: ")
    assert db.reach() == servers[0].name


def test_family_keeps_its_addresses_until_the_server_says_it_has_none(pool_arknetd, net, dns,
                                                                      target):
    dns.set(NAME, IPV4, IPV6)
    db = Balancer(pool_arknetd, net, [target], settings=dns.settings)
    ipv4, ipv6 = (name_of((host, target[1])) for host in (IPV4, IPV6))
    db.wait_for(target, state="up")

    dns.failing.add(A)
    asked = dns.asked(NAME, AAAA)
    wait_until(lambda: dns.asked(NAME, AAAA) >= asked + 2, "a whole look-up, and the next to start")
    assert set(db.addresses(target)) == {ipv4, ipv6}

    dns.set(NAME, IPV6)
    dns.failing.clear()
    wait_until(lambda: set(db.addresses(target)) == {ipv6}, "the IPv4 address to go")
    assert db.changes(target, 2)[1:] == [f"resolves to [{IPV6}]"]


def test_unresolved_upstream_is_passed_over(balancer, dns, target, upstream, protocol):
    server = upstream()
    db = balancer([target, server], protocol, settings=dns.settings)
    assert db.distribution(4) == {server.name: 4}


def test_flow_is_refused_while_nothing_resolves(named):
    db = named("udp")
    db.client().send(NAME_QUERY)
    assert_refused(db.daemon, "db", no_upstream=1)


def test_each_name_is_asked_again_after_its_shortest_ttl(pool_arknetd, net, dns, target, servers):
    names = {"alias.test": (1, HOUR_S), "brief.test": (HOUR_S, 1), "lasting.test": (HOUR_S, HOUR_S)}
    for name, (alias_ttl, address_ttl) in names.items():
        dns.alias(name, f"real.{name}", alias_ttl)
        dns.set(f"real.{name}", HOSTS[0], ttl=address_ttl)
    dns.set("zero.test", HOSTS[0], ttl=0)
    alias, brief, lasting, zero = ((name, target[1]) for name in [*names, "zero.test"])
    since_start = Stopwatch()
    db = Balancer(pool_arknetd, net, [alias, brief, lasting, zero], settings=dns.settings)

    for name, (_, address_ttl) in names.items():
        dns.set(f"real.{name}", HOSTS[1], ttl=address_ttl)
    for each in alias, brief:
        wait_for_addresses(db, each, servers[1])
        assert since_start.reached(1)
    assert dns.asked("lasting.test") == 1
    assert dns.asked("zero.test") <= 1 + since_start.elapsed() // 5


def test_failed_look_ups_are_repeated_ever_more_slowly(pool_arknetd, net, dns, target):
    since_start = Stopwatch()
    db = Balancer(pool_arknetd, net, [target], settings=dns.settings)
    wait_until(lambda: dns.asked(NAME) >= 3, "two more queries")
    assert since_start.reached(1 + 2)
    assert len(db.changes(target, 1)) == 1


def test_addresses_take_turns(named, dns, target, servers, protocol):
    dns.set(NAME, *HOSTS, ttl=HOUR_S)
    db = named(protocol)
    assert db.distribution(9) == {server.name: 3 for server in servers}
    db.assert_changes(target, f"resolves to {', '.join(HOSTS)}")
    assert dns.asked(NAME) == 1


@pytest.mark.parametrize("ipv6_count, ipv6_kept", [(0, 0), (3, 3), (80, 32)])
def test_long_answer_comes_over_tcp_and_its_lowest_64_addresses_are_kept(
        pool_arknetd, private_net, rng, ipv6_count, ipv6_kept):
    ipv4 = [f"127.3.0.{number}" for number in range(1, 81)]
    ipv6 = [f"fd00::{number:x}" for number in range(1, ipv6_count + 1)]
    hosts, target = 2 * ipv4 + ipv6, (NAME, 7007)
    wanted = {name_of((host, 7007)) for host in ipv4[:64 - ipv6_kept] + ipv6[:ipv6_kept]}
    with contextlib.closing(NameServer(private_net)) as dns:
        dns.set(NAME, *rng.sample(hosts, len(hosts)))
        db = Balancer(pool_arknetd, private_net, [target], settings=dns.settings)
        wait_until(lambda: set(db.addresses(target)) == wanted, "the lowest addresses")


def test_address_that_refuses_is_down_alone(named, dns, target, servers):
    dns.set(NAME, *HOSTS, ttl=HOUR_S)
    db = named()
    servers[0].stop()
    assert set(db.distribution(6)) == {server.name for server in servers[1:]}
    assert db.addresses(target) == {server.name: server is not servers[0] for server in servers}
    assert db.state(target) == "up"
    assert db.changes(target, 2)[1:] == [f"at {servers[0].name} is down: Connection refused"]


def test_addresses_that_fell_together_are_all_back_after_one_rest(pool_arknetd, net, dns, target,
                                                                  servers, upstream):
    dns.set(NAME, *HOSTS, ttl=HOUR_S)
    spare = upstream()
    db = Balancer(pool_arknetd, net, [target, entry(spare, backup=True)], settings=dns.settings)
    for server in servers:
        server.stop()
    since_failure = Stopwatch()
    assert db.reach() == spare.name
    assert db.addresses(target) == {server.name: False for server in servers}
    for server in servers:
        server.start()

    reached = set()
    for _ in ticks(TIMEOUT_S, interval_s=0.25):
        reached.add(db.reach())
        if reached >= {server.name for server in servers}:
            break
    assert since_failure.reached(RETRY_S) and not since_failure.reached(2 * RETRY_S)
    assert db.addresses(target) == {server.name: True for server in servers}


def test_every_address_is_checked(named, dns, target, servers):
    dns.set(NAME, *HOSTS, ttl=HOUR_S)
    db = named(check=CHECK)
    wait_until(lambda: all(db.addresses(target).values()), "the first verdicts")
    for server in servers:
        assert db.state(target) == "up"
        server.stop()
        wait_until(lambda: not db.addresses(target)[server.name], f"{server.name} to be down")
    assert db.state(target) == "down"
    servers[1].start()
    db.wait_for(target, state="up")
    assert db.distribution(3) == {servers[1].name: 3}


def test_flow_leaves_an_address_that_left_the_answer(named, dns, target, servers):
    dns.set(NAME, HOSTS[0], ttl=HOUR_S)
    db = named("udp")
    client = db.client()
    assert ask_name(client) == servers[0].name
    for answer, reached in (servers[:2], servers[0]), (servers[1:2], servers[1]):
        dns.set(NAME, *(server.address[0] for server in answer), ttl=HOUR_S)
        db.reload([target])
        wait_for_addresses(db, target, *answer)
        assert ask_name(client) == reached.name
    assert_ended(db.daemon, "db", upstream_down=1)


def test_ipv6_comes_first(named, dns, target, upstream, protocol):
    dns.set(NAME, IPV4, IPV6)
    upstream((IPV4, target[1]))
    server = upstream((IPV6, target[1]))
    assert named(protocol).reach() == server.name


@pytest.mark.parametrize("finder", ["session", "check"])
@pytest.mark.parametrize("fault", ["refuses", "hangs"])
def test_ipv4_takes_over_from_broken_ipv6(named, dns, net, target, upstream, fault, finder):
    dns.set(NAME, IPV4, IPV6, ttl=HOUR_S)
    server, broken = upstream((IPV4, target[1])), (IPV6, target[1])
    if fault == "hangs":
        net.black_hole(broken)
    if finder == "check":
        db = named(connect_timeout="5m", check=CHECK)
    else:
        db, since_connect = named(connect_timeout="5m"), Stopwatch()
        assert ask_name(db.client()) == server.name
        assert fault == "refuses" or since_connect.reached(0.25)
        db.daemon.wait_until_holding(sockets=2)
    wait_for_change(db, target, f"at {name_of(broken)} is down: ")
    assert db.addresses(target) == {name_of(broken): False, server.name: True}
    assert (db.state(target), db.reach()) == ("up", server.name)


def test_stop_in_mid_race_closes_every_attempt(named, dns, net, target):
    dns.set(NAME, IPV4, IPV6, ttl=HOUR_S)
    for host in IPV4, IPV6:
        net.black_hole((host, target[1]))
    db = named(connect_timeout="5m")
    db.client()
    db.daemon.wait_until_holding(sockets=3)
    db.daemon.stop()
    assert db.daemon.reasons() == ["stopped"]


def test_addresses_that_cannot_serve_are_left_out(arknetd, private_net):
    with contextlib.closing(NameServer(private_net)) as dns:
        dns.set(NAME, "0.0.0.0", "224.0.0.1", "::", "ff02::1", IPV6, HOSTS[0])
        target = NAME, 7007
        for keys, wanted in ({}, [IPV6, HOSTS[0]]), ({"source": IPV4}, [HOSTS[0]]):
            db = Balancer(arknetd, private_net, [target], settings=dns.settings, **keys)
            assert set(db.addresses(target)) == {name_of((host, 7007)) for host in wanted}


def test_hosts_file_comes_first(balancer, dns, upstream):
    server = upstream()
    dns.set("localhost", HOSTS[0])
    db = balancer([("localhost", server.address[1])], settings=dns.settings)
    assert db.reach() == server.name
    assert dns.asked("localhost") == 0


def test_reload_changes_the_name_servers(named, net, dns, target, servers):
    dns.set(NAME, HOSTS[0], ttl=HOUR_S)
    db = named()
    with contextlib.closing(NameServer(net)) as other:
        other.set(NAME, HOSTS[1], ttl=HOUR_S)
        db.reload([target], settings=other.settings)
        wait_for_addresses(db, target, servers[1])
    assert dns.asked(NAME) == 1


def test_name_added_by_a_reload_serves_at_once(balancer, dns, target, servers):
    dns.set(NAME, HOSTS[1])
    db = balancer([servers[0]], settings=dns.settings)
    db.reload([target])
    assert db.reach() == servers[1].name


def test_silent_server_holds_up_neither_traffic_nor_a_stop(named, dns, target, servers, protocol):
    dns.set(NAME, HOSTS[0], ttl=HOUR_S)
    db = named(protocol)
    dns.silent = True
    db.reload([target])
    wait_until(lambda: dns.asked(NAME) >= 2, "a query that goes unanswered")
    assert db.distribution(12) == {servers[0].name: 12}
    db.daemon.stop()
    assert db.changes(target) == [f"resolves to {HOSTS[0]}"], "the look-up was waited for"


def test_start_gives_up_waiting_for_a_silent_server(arknetd, net, dns, target):
    dns.silent = True
    other = net.address()
    daemon = arknetd.spawn(forward(net.address(), target, name="db"), echo(other),
                           settings=dns.settings)
    wait_until(lambda: dns.asked(NAME), "a query")
    daemon.wait_for_listener("tcp", other)
    early = net.connect(other)
    daemon.wait_until_ready()
    ping(early)
    assert daemon.control.endpoints()["db"]["upstreams"][0]["state"] == "unresolved"


def test_stop_while_the_start_waits_for_a_name(arknetd, net, dns, target):
    dns.silent = True
    daemon = arknetd.spawn(forward(net.address(), target), settings=dns.settings)
    wait_until(lambda: dns.asked(NAME), "a query")
    daemon.stop()
    assert "STOPPING=1" in daemon.states()


def test_reload_removes_a_name_in_mid_look_up(named, dns, target, servers):
    dns.set(NAME, HOSTS[0], ttl=HOUR_S)
    db = named()
    dns.silent = True
    db.reload([target])
    wait_until(lambda: dns.asked(NAME) >= 2, "a query that goes unanswered")
    db.reload([servers[1]])
    assert db.reach() == servers[1].name


def test_connects_that_overlap_return_their_descriptors(named, dns, net, target, upstream):
    net.black_hole((HOSTS[0], target[1]))
    good = upstream((HOSTS[1], target[1]))
    dns.set(NAME, *HOSTS[:2], ttl=HOUR_S)
    db = named()

    def left():
        return db.daemon.control.metrics()("descriptors_left")

    before = left()
    assert db.distribution(2) == {good.name: 2}
    wait_until(lambda: left() == before, "the descriptors to return")
