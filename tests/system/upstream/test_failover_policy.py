"""Which sessions an upstream gets and keeps around its checks."""

import socket

import pytest

from harness.balancer import Balancer, entry
from harness.daemon import echo, forward
from harness.reasons import assert_ended, assert_refused
from harness.streams import KIB, expect, is_readable, receive_until_reset
from harness.upstreams import NAME_QUERY, ask_name
from harness.waiting import wait_until

CHECK = {"interval": "50ms", "timeout": "5m", "rise": 1, "fall": 1, "send": "role", "expect": "127"}
QUICK = {**CHECK, "timeout": "300ms"}
RARE = {**CHECK, "interval": "1h", "fall": 3, "rise": 3}


def answer_check(net, server, reply):
    """`server` is a listener or a UDP socket. Returns once the check has its reply."""
    if server.type == socket.SOCK_STREAM:
        with net.accept(server) as probe:
            expect(probe, b"role")
            probe.send(reply)
    else:
        request, sender = server.recvfrom(KIB)
        assert request == b"role"
        server.sendto(reply, sender)


@pytest.mark.threads
@pytest.mark.parametrize("replies", ["tcp", "flows", "exchanges"])
def test_clients_wait_for_the_first_verdict_which_counts_at_once(balancer, upstream, net, replies):
    protocol, keys = ("tcp", {}) if replies == "tcp" else ("udp", {})
    if replies == "exchanges":
        keys["replies"] = 1
    replica, backup = net.listen() if protocol == "tcp" else net.udp(), upstream()
    db = balancer([replica.getsockname(), entry(backup, backup=True)], protocol, check=RARE, **keys)
    db.wait_for(backup, state="up")
    client = db.client()
    client.send(NAME_QUERY)
    assert db.state(replica.getsockname()) == "checking" and not is_readable(client, 0.1)
    answer_check(net, replica, b"replica")
    expect(client, backup.name.encode())
    status = db.status(replica.getsockname())
    assert (status["state"], status["sessions_total"]) == ("down", 0) and status["check_failure"]


def test_upstream_from_a_reload_gets_nothing_before_its_verdict(balancer, upstream, net):
    primary, added = upstream(), net.listen()
    db = balancer([primary], check=RARE)
    db.wait_for(primary, state="up")
    db.reload([primary, added.getsockname()], check=RARE)
    assert db.distribution(6) == {primary.name: 6}
    answer_check(net, added, b"127")
    db.wait_for(added.getsockname(), state="up", check_failure=None)


@pytest.mark.parametrize("gone", ["upstream", "check"])
def test_verdict_is_forgotten_while_nothing_checks_the_upstream(balancer, upstream, net, gone):
    primary, former = upstream(), net.listen()
    both = [entry(primary, backup=True), former.getsockname()]
    db = balancer(both, check=RARE)
    answer_check(net, former, b"127")
    db.client()
    net.accept(former)  # A session keeps an upstream that a reload removes.
    if gone == "upstream":
        db.reload([primary], check=RARE)
    else:
        db.reload(both)
    db.reload(both, check=RARE)
    assert db.state(former.getsockname()) == "checking"
    answer_check(net, former, b"replica")
    db.wait_for(former.getsockname(), state="down")


def test_address_from_the_dns_gets_nothing_before_its_verdict(balancer, upstream, net, dns):
    primary = upstream()
    added, name = net.listen(("127.0.0.2", primary.address[1])), ("db.test", primary.address[1])
    dns.set("db.test", "127.0.0.1")
    db = balancer([name], settings=dns.settings, check=RARE)
    dns.set("db.test", "127.0.0.1", "127.0.0.2")
    with net.accept(added):
        assert db.distribution(6) == {primary.name: 6}


def test_when_all_down_refuses(balancer, upstream, net, protocol):
    replica = upstream()
    replica.answering = False
    db = balancer([replica], protocol, check=QUICK, when_all_down="refuse")
    db.wait_for(replica, state="down")
    if protocol == "tcp":
        assert net.is_refused(db.address)
        assert_ended(db.daemon, "db", no_upstream=1)
    else:
        db.client().send(NAME_QUERY)
        assert_refused(db.daemon, "db", no_upstream=1)
    assert db.status(replica)["sessions_total"] == 0


@pytest.mark.threads
def test_when_all_down_queues_also_a_client_whose_connect_failed(balancer, upstream):
    primary, replica = upstream(), upstream()
    replica.answering = False
    db = balancer([primary, replica], check={**QUICK, "interval": "400ms"}, when_all_down="queue")
    db.wait_for(replica, state="down")
    primary.stop()
    clients = [db.client() for _ in range(3)]
    wait_until(lambda: db.daemon.control.endpoints()["db"]["queue"]["depth"] == 3, "the queue")
    assert db.status(replica)["sessions_total"] == 0
    replica.answering = True
    assert [ask_name(client) for client in clients] == [replica.name] * 3


@pytest.mark.threads
@pytest.mark.parametrize("cause", ["check", "reload", "dns", "upgrade"])
def test_on_down_closes_the_sessions_of_a_lost_address(service, upstream, net, dns, cause):
    old = upstream()
    new = upstream(("127.0.0.2", old.address[1]))
    keys = {"check": QUICK, "on_down": "close", "settings": dns.settings}
    dns.set("db.test", "127.0.0.1")
    db = Balancer(service, net, [("db.test", old.address[1])], **keys)
    client = db.client()
    assert ask_name(client) == old.name
    db.daemon.upgrade()
    db.reload([("db.test", old.address[1])], **keys)
    assert ask_name(client) == old.name
    if cause == "check":
        old.answering = False
    elif cause == "dns":
        dns.set("db.test", "127.0.0.2")
    elif cause == "reload":
        db.reload([new], **keys)
    else:
        db.daemon.upgrade({"name": "db", "listen": db.address, "forward": new.name,
                           "on_down": "close"})
    assert receive_until_reset(client) == b""
    assert db.daemon.reasons() == ["upstream_down"]


def test_failed_connect_closes_nothing_until_the_check_agrees(balancer, upstream, net):
    server = upstream()
    db = balancer([server], check={**RARE, "fall": 1}, on_down="close", when_all_down="refuse")
    client = db.client()
    assert ask_name(client) == server.name
    server.stop()
    assert net.is_refused(db.address) and db.state(server) == "down"
    assert ask_name(client) == server.name
    db.reload([server], check=QUICK, on_down="close")
    assert receive_until_reset(client) == b""


@pytest.mark.parametrize("on_down", ["keep", "close"])
@pytest.mark.parametrize("operation", ["reload", "upgrade"])
@pytest.mark.parametrize("change", ["renamed", "removed", "made to echo", "route removed"])
def test_on_down_holds_when_its_endpoint_or_route_goes(service, upstream, net, change, operation,
                                                       on_down):
    address, old, new = net.address(), upstream(), upstream()
    keys = {"forward": old.name, "on_down": on_down}
    if change == "route removed":
        keys = {"routes": [{"name": "local", "client": "127.0.0.1", **keys}]}
    daemon = service({"name": "db", "listen": address, **keys})
    client = net.connect(address)
    assert ask_name(client) == old.name
    getattr(daemon, operation)({"renamed": forward(address, new.address, name="other"),
                                "removed": echo(net.address()),
                                "made to echo": echo(address, name="db"),
                                "route removed": forward(address, new.address, name="db")}[change])
    if on_down == "close":
        assert receive_until_reset(client) == b""
        assert daemon.reasons() == ["upstream_down"]
    else:
        daemon.control.settle()
        assert ask_name(client) == old.name


def test_on_down_ends_udp_sessions_too(balancer, upstream):
    server = upstream()
    db = balancer([server], "udp", check=QUICK, on_down="close")
    assert db.reach() == server.name
    server.answering = False
    assert_ended(db.daemon, "db", upstream_down=1)


@pytest.mark.parametrize("policy, meanwhile", [("try", "up"), ("queue", "down")])
def test_check_without_a_route_is_no_pass(pool_arknetd, private_net, policy, meanwhile):
    net, replica = private_net, ("10.8.0.1", 5432)
    net.ip("route add unreachable 10.8.0.0/24")
    db = Balancer(pool_arknetd, net, [replica], check={**CHECK, "fall": 100, "interval": "500ms"},
                  when_all_down=policy)
    db.wait_for(replica, state=meanwhile)
    net.ip("address add 10.8.0.1/32 dev lo")
    db.wait_for(replica, state="down", failures=1)
