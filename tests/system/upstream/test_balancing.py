"""Which upstream a new session goes to."""

import collections
import time

import pytest

from harness.balancer import Balancer, entry
from harness.network import IPV6, UNIX
from harness.upstreams import ask_name
from harness.waiting import wait_until

SOURCES = [f"127.1.{number % 7}.{1 + number}" for number in range(160)]


def placement(db, sources=SOURCES):
    return {source: db.reach(source) for source in sources}


def assert_only_its_quarter_moved(lost, before, after):
    distribution = collections.Counter(before.values())
    assert len(distribution) == 4 and all(12 <= share <= 72 for share in distribution.values())
    moved = [source for source in SOURCES if after[source] != before[source]]
    assert moved == [source for source in SOURCES if before[source] == lost.name]
    assert len({after[source] for source in moved}) > 1


def test_round_robin_is_the_default_and_starts_with_the_first(balancer, upstream, protocol):
    servers = [upstream() for _ in range(3)]
    db = balancer(servers, protocol)
    assert [db.reach() for _ in range(9)] == [server.name for server in servers] * 3
    assert db.daemon.control.endpoints()["db"]["balance"] == "round-robin"


@pytest.mark.threads
def test_round_robin_spreads_a_weight_over_the_round(balancer, upstream, protocol):
    weights = {upstream(): weight for weight in (4, 3, 1)}
    db = balancer([entry(server, weight=weight) for server, weight in weights.items()], protocol)
    for _ in range(3):
        turns = [db.reach() for _ in range(8)]
        assert collections.Counter(turns) == {each.name: weight for each, weight in weights.items()}
        assert all(len(set(turns[at:at + 3])) > 1 for at in range(6))


def test_session_stays_with_its_upstream(balancer, upstream, protocol):
    servers = [upstream() for _ in range(3)]
    db = balancer(servers, protocol)
    clients = [db.client() for _ in servers]
    reached = [ask_name(client) for client in clients]
    assert set(reached) == {server.name for server in servers}
    for client, name in zip(clients, reached):
        assert [ask_name(client) for _ in range(3)] == [name] * 3


def test_upstreams_may_be_of_different_families(balancer, upstream, net):
    servers = [upstream(), upstream(net.address(IPV6)), upstream(net.address(UNIX))]
    assert balancer(servers).distribution(6) == {server.name: 2 for server in servers}


def test_last_of_256_upstreams_is_reached(balancer, upstream, net):
    server, port = upstream(), net.ports.take()
    db = balancer([*((f"127.2.0.{number}", port) for number in range(1, 256)), server])
    assert db.reach() == server.name


def test_least_sessions_follows_the_weights(balancer, upstream, protocol):
    heavy, light = upstream(), upstream()
    db = balancer([entry(heavy, weight=3), light], protocol, balance="least-sessions")
    reached = collections.Counter(ask_name(db.client()) for _ in range(16))
    assert reached == {heavy.name: 12, light.name: 4}


def test_least_sessions_refills_the_upstream_that_lost_its_sessions(balancer, upstream, protocol):
    servers = [upstream() for _ in range(3)]
    db = balancer(servers, protocol, balance="least-sessions")
    for _ in range(12):
        ask_name(db.client())
    for session in db.daemon.control.sessions():
        if session["upstream"] == servers[1].name:
            db.daemon.control.ask("kill", id=session["id"])
    db.wait_for(servers[1], sessions=0)
    assert [ask_name(db.client()) for _ in range(4)] == [servers[1].name] * 4


@pytest.mark.threads
def test_least_sessions_counts_those_from_before_a_reload(balancer, upstream, protocol):
    old, new = upstream(), upstream()
    db = balancer([old], protocol)
    for _ in range(4):
        ask_name(db.client())
    db.reload([old, new], balance="least-sessions")
    assert [ask_name(db.client()) for _ in range(4)] == [new.name] * 4


def test_source_hash_moves_only_the_clients_of_a_lost_upstream(balancer, upstream, protocol):
    lost, *kept = (upstream() for _ in range(4))
    db = balancer([lost, *kept], protocol, balance="source-hash")
    before = placement(db)
    db.reload(kept, balance="source-hash")
    assert_only_its_quarter_moved(lost, before, placement(db))


def test_source_hash_moves_only_the_clients_of_a_names_lost_address(pool_arknetd, net, dns,
                                                                    upstream):
    hosts = [f"127.0.0.{number}" for number in range(2, 6)]
    name, port = target = "db.test", net.ports.take()
    lost, *_ = (upstream((host, port)) for host in hosts)
    dns.set(name, *hosts)
    db = Balancer(pool_arknetd, net, [target], settings=dns.settings, balance="source-hash")
    before = placement(db)

    dns.set(name, *hosts[1:])
    wait_until(lambda: lost.name not in db.addresses(target), "the new answer")
    assert_only_its_quarter_moved(lost, before, placement(db))


def test_source_hash_treats_down_and_disabled_like_removed(balancer, upstream):
    lost, *kept = (upstream() for _ in range(3))
    sources = SOURCES[:60]
    without = placement(balancer(kept, balance="source-hash"), sources)
    db = balancer([lost, *kept], balance="source-hash")
    before = placement(db, sources)
    db.disable(lost)
    assert placement(db, sources) == without
    db.enable(lost)
    assert placement(db, sources) == before
    lost.stop()
    assert placement(db, sources) == without


def test_source_hash_follows_the_weights(balancer, upstream):
    heavy, light = upstream(), upstream()
    db = balancer([entry(heavy, weight=4), light], balance="source-hash")
    assert 102 <= list(placement(db).values()).count(heavy.name) <= 152


def test_two_daemons_hash_alike_whatever_the_protocol_and_order(balancer, upstream):
    servers = [upstream() for _ in range(3)]
    one = placement(balancer(servers, "tcp", balance="source-hash"), SOURCES[:60])
    other = placement(balancer(servers[::-1], "udp", balance="source-hash"), SOURCES[:60])
    assert one == other and len(set(one.values())) == 3


@pytest.mark.parametrize("balance", ["round-robin", "least-sessions", "source-hash"])
@pytest.mark.threads
def test_backup_serves_only_while_no_primary_can(balancer, upstream, protocol, balance):
    backup, first, second = (upstream() for _ in range(3))
    db = balancer([entry(backup, backup=True, weight=1000), first, second], protocol,
                  balance=balance)

    def reached():
        return set(placement(db, SOURCES[:6]).values())

    assert backup.name not in reached()
    db.disable(first)
    assert reached() == {second.name}
    db.disable(second)
    assert reached() == {backup.name}
    db.enable(first)
    assert reached() == {first.name}


def test_status_and_metrics_describe_each_upstream(balancer, upstream, protocol):
    primary, backup = upstream(), upstream()
    db = balancer([entry(primary, weight=7), entry(backup, backup=True)], protocol,
                  balance="least-sessions")
    for _ in range(3):
        ask_name(db.client())
    db.daemon.control.ask("kill", id=db.daemon.control.sessions()[0]["id"])
    db.wait_for(primary, sessions=2)

    assert db.daemon.control.endpoints()["db"]["balance"] == "least-sessions"
    for server, weight, sessions, total in (primary, 7, 2, 3), (backup, 1, 0, 0):
        assert db.status(server) == {
            "address": server.name, "weight": weight, "backup": server is backup, "state": "up",
            "sessions": sessions, "sessions_total": total, "failures": 0, "removed": False,
            "max_sessions": None, "check_failure": None, "reason": None, "route": None,
            "addresses": [{"address": server.name, "up": True, "disabled": False}]}
        wanted = {"up": 1, "disabled": 0, "sessions": sessions, "sessions_opened_total": total,
                  "failures_total": 0}
        assert {name: db.metric(name, server) for name in wanted} == wanted


@pytest.mark.parametrize("event", ["enabled", "passed its check", "added"])
def test_slow_start_spares_a_new_upstream_through_a_reload_and_an_upgrade(service, net, upstream,
                                                                          event):
    old, new = upstream(), upstream()
    keys = {"slow_start": "100s", "check": {"interval": "50ms", "rise": 1, "fall": 1}}
    db = Balancer(service, net, [old] if event == "added" else [old, new], **keys)
    if event == "passed its check":
        new.stop()
        db.wait_for(new, state="down")
    elif event == "enabled":
        db.disable(new)
    time.sleep(5)  # which takes the other upstream five steps ahead
    if event == "passed its check":
        new.start()
    elif event == "enabled":
        db.enable(new)

    for change in lambda: db.reload([old, new], **keys), db.daemon.upgrade:
        change()
        db.wait_for(new, state="up")
        reached = db.distribution(100)
        assert 0 < reached[new.name] < 45, reached
    db.reload([old, new], **{**keys, "slow_start": "1ms"})
    assert 45 <= db.distribution(100)[new.name] <= 55
