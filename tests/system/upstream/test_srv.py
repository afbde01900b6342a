"""Upstreams from SRV records. Every query goes to the test's own DNS server."""

import contextlib
import os
import shutil
import subprocess

import pytest

from harness import ctl
from harness.balancer import Balancer, name_of
from harness.config_check import LISTEN, assert_refused, endpoints, run_check
from harness.dns import A, NXDOMAIN, SERVFAIL, SRV
from harness.network import IPV4
from harness.process import Process
from harness.reasons import assert_ended
from harness.streams import expect, receive_until_reset
from harness.tls import as_server, identity, real_hello, server_context, trusting
from harness.upstreams import ask_name
from harness.waiting import wait_until

pytestmark = pytest.mark.threads

NAME, TARGET = "_pg._tcp.test", "db.test"
FORWARD = [{"srv": NAME}]
NONE = 0, 0, 0, "."
HOUR_S = 3600
CHECK = {"interval": "20ms", "timeout": "2s", "rise": 1, "fall": 1}


def port_of(server):
    return int(server.name.rpartition(":")[2])


def record(server, priority=0, weight=1, target=TARGET):
    return priority, weight, port_of(server), target


def member(server, target=TARGET):
    return target, port_of(server)


def listed(db):
    return {each["address"]: each for each in db.daemon.control.endpoints()["db"]["upstreams"]}


@pytest.fixture
def start(service, net, dns):
    def start_with(*records, forward=FORWARD, ttl=1, **keys):
        dns.set(TARGET, IPV4, ttl=HOUR_S)
        dns.set_srv(NAME, *records, ttl=ttl)
        return Balancer(service, net, forward, settings=dns.settings, **keys)
    return start_with


def test_start_waits_for_records_that_give_ports_weights_and_backups(start, dns, upstream):
    heavy, light, idle, spare, written = (upstream() for _ in range(5))
    dns.delays = {SRV: 0.1, A: 0.1}
    db = start(record(spare, 20, 9), record(idle, 10, 0), record(light, 10, 1),
               record(heavy, 10, 3, TARGET.upper()), record(heavy, 30, 7), (1, 1, 0, TARGET),
               (1, 1, 80, 'no"host.test'), (1, 1, 80, "unix"), (1, 1, 80, IPV4),
               forward=[{"srv": NAME, "max_sessions": 50}, written])
    assert db.distribution(10) == {heavy.name: 6, light.name: 2, written.name: 2}
    assert [(each["weight"], each["backup"], each["max_sessions"])
            for each in listed(db).values()] == [
        (1, False, None), (3, False, 50), (1, False, 50), (0, False, 50), (9, True, 50)]
    assert db.metric("up", member(heavy)) == 1
    for each in member(heavy), member(light), written:
        db.disable(each)
    assert db.reach() == idle.name
    ctl.output(ctl.run(db.daemon.control.path, "drain", "db", name_of(member(idle))))
    assert db.reach() == spare.name


@pytest.mark.parametrize("on_down", ["keep", "close"])
def test_members_follow_the_records_and_nobody_is_refused_meanwhile(start, dns, upstream, on_down):
    old, new = upstream(), upstream()
    db = start(record(old, weight=0), on_down=on_down, check=CHECK)
    client = db.client()
    assert ask_name(client) == old.name

    dns.set("new.test", IPV4)
    dns.delays["new.test"] = 0.2
    dns.set_srv(NAME, record(new, target="new.test"))
    wait_until(lambda: dns.asked("new.test"), "the look-up of the new target")

    def reaches_new():
        # "close" also ends a session that has only just reached the old member.
        with contextlib.suppress(*[ConnectionError] * (on_down == "close")):
            return db.daemon.control.metrics() and db.reach() == new.name
        return False

    wait_until(reaches_new, "the new member")
    assert db.daemon.control.metrics()("sessions_closed_total", endpoint="db", protocol="tcp",
                                       reason="no_upstream") == 0
    if on_down == "close":
        receive_until_reset(client)
        db.daemon.wait_for_log("upstream_down")
    else:
        assert (ask_name(client), db.state(member(old))) == (old.name, "removed")
        client.close()
    wait_until(lambda: list(listed(db)) == [f"new.test:{port_of(new)}"], "the old one to go")


def test_member_that_comes_back_waits_for_a_new_verdict(start, dns, upstream):
    server = upstream()
    db = start(record(server), check={**CHECK, "interval": "1h"})
    assert ask_name(db.client()) == server.name
    dns.set_srv(NAME, NONE)
    db.reload(FORWARD, check={**CHECK, "interval": "1h"})
    db.wait_for(member(server), state="removed")
    server.stop()
    dns.set_srv(NAME, record(server))
    db.reload(FORWARD, check={**CHECK, "interval": "1h"})
    db.wait_for(member(server), state="down")


def test_members_and_health_last_through_failures_reloads_and_upgrades(start, dns, upstream):
    up, down, disabled, added = (upstream() for _ in range(4))
    keys = {"check": {**CHECK, "rise": 1000}, "on_down": "close"}
    down.stop()
    records = [record(up), record(down), record(disabled, 5, 7)]
    db = start(*records, ttl=HOUR_S, **keys)
    db.wait_for(member(down), state="down")
    down.start()
    db.disable(member(disabled))
    client = db.client()

    def assert_unchanged():
        assert ask_name(client) == db.reach() == up.name
        assert [db.state(member(each)) for each in (up, down, disabled)] == [
            "up", "down", "disabled"]
        assert db.status(member(disabled)).items() >= {"weight": 7, "backup": True}.items()

    assert_unchanged()
    dns.fail(NAME, NXDOMAIN)
    db.reload(FORWARD, **keys)
    db.daemon.wait_for_log("does not resolve: it has no SRV record; keeping its last records")
    assert_unchanged()
    dns.fail(NAME, SERVFAIL)
    dns.fail(TARGET, SERVFAIL)
    for _ in range(2):
        db.daemon.upgrade()
        assert_unchanged()

    dns.set(TARGET, IPV4)
    dns.set_srv(NAME, record(added, 9), *records)
    db.reload(FORWARD, **keys)
    wait_until(lambda: len(listed(db)) == 4, "the new member")
    db.daemon.upgrade()
    assert_unchanged()
    up.stop()
    db.wait_for(member(up), state="down")


def test_dot_means_none_and_queued_clients_get_the_next_member(start, net, dns, upstream):
    server = upstream()
    db = start(NONE)
    assert net.is_refused(db.address) and not listed(db)
    assert_ended(db.daemon, "db", no_upstream=1)

    db.reload(FORWARD, when_all_down="queue", check=CHECK)
    client = db.client()
    wait_until(lambda: db.daemon.control.endpoints()["db"]["queue"]["depth"] == 1, "the queue")
    dns.set_srv(NAME, record(server))
    assert ask_name(client) == server.name


def test_flow_leaves_a_member_that_goes(start, dns, upstream):
    old, new = upstream(), upstream()
    db = start(record(old), protocol="udp", on_down="close")
    client = db.client()
    assert ask_name(client) == old.name
    dns.set_srv(NAME, record(new))
    db.reload(FORWARD, on_down="close")
    assert_ended(db.daemon, "db", upstream_down=1)
    assert ask_name(client) == new.name


def test_members_are_bounded_whatever_the_order(start, dns, upstream, rng):
    written = upstream()
    records = [(port % 2, port, port, TARGET) for port in range(1, 401)]
    best = [f"{TARGET}:{port}" for port in (*range(400, 0, -2), *range(399, 0, -2))][:255]
    dns.edit = lambda found: rng.sample(found, len(found))
    db = start(*records, forward=[{"srv": NAME}, written])
    assert list(listed(db)) == [written.name, *best]
    db.daemon.wait_for_log("has too many targets; a forward uses at most 256 upstreams")


def test_reload_waits_for_the_records_of_a_route(start, net, dns, upstream):
    other, server = upstream(), net.listen()
    db = start((0, 0, server.getsockname()[1], TARGET), forward=[other])
    dns.delays = {SRV: 0.1, A: 0.1}
    db.reload([other], routes=[{"server_name": "a.example", "forward": {"srv": NAME}}])
    hello = real_hello(name="a.example")
    db.client().sendall(hello)
    expect(net.accept(server), hello)


def test_certificate_is_verified_against_the_target(start, net):
    server = net.listen()
    db = start((0, 0, server.getsockname()[1], TARGET), upstream_tls=trusting())
    db.client().sendall(b"hello")
    expect(as_server(net.accept(server), server_context(own=identity(TARGET))), b"hello")


def test_records_come_from_dnsmasq(pool_arknetd, net, upstream, directory):
    first, second, spare = (upstream() for _ in range(3))
    address = net.address()
    dnsmasq = Process([
        shutil.which("dnsmasq", path=os.environ["PATH"] + ":/usr/sbin"), "--no-daemon",
        "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--bind-interfaces", "--local=/test/",
        f"--listen-address={IPV4}", f"--port={address[1]}", f"--host-record={TARGET},{IPV4}",
        "--srv-host=_none._tcp.test",
        *(f"--srv-host={NAME},{TARGET},{port_of(server)},{priority},{weight}"
          for server, priority, weight in [(first, 1, 20), (second, 1, 10), (spare, 2, 50)])],
        cwd=directory, stdin=subprocess.DEVNULL)
    with contextlib.ExitStack() as stack:
        stack.callback(dnsmasq.wait)
        stack.callback(dnsmasq.kill)
        dnsmasq.wait_for_listener("tcp", address)
        db = Balancer(pool_arknetd, net, [{"srv": NAME}, {"srv": "_none._tcp.test"}],
                      settings={"nameservers": [address]})
        assert db.distribution(6) == {first.name: 4, second.name: 2}
        assert db.status(member(spare))["backup"]
        db.daemon.wait_for_log("srv _none._tcp.test has 0 targets")


def check_forward(directory, text):
    path = directory / "srv.conf"
    path.write_text(endpoints(f"{LISTEN}forward = {text};"))
    return run_check(path), f"{path}:2"


@pytest.mark.parametrize("text, words", [
    ('"_app._tcp.example.com"', 'write { srv = "_app._tcp.example.com"; }'),
    ('{ srv = "_app._tcp.example.com:7001"; }', "a name with no port"),
    ('{ srv = "_a._tcp.test"; weight = 2; }', "cannot go with srv"),
    ('{ srv = "_a._tcp.test"; address = "a.test:1"; }', "cannot go with srv"),
    ('({ srv = "_a._tcp.test"; }, { srv = "_A._tcp.test"; })', "repeats"),
])
def test_mistakes_are_named(directory, text, words):
    assert_refused(*check_forward(directory, text), words)


def test_srv_name_with_a_port_loads_with_a_warning(directory):
    result, _ = check_forward(directory, '"_app._tcp.example.com:7001"')
    assert result.returncode == 0
    assert 'write { srv = "_app._tcp.example.com"; }' in result.stderr
