"""drain, the filters of kill and sessions, one address of a name, and --all."""

import json
import os
import subprocess

import pytest

from harness import ctl
from harness.balancer import Balancer
from harness.daemon import forward
from harness.reasons import assert_ended
from harness.streams import background, receive_until_reset
from harness.tls import as_client, identity
from harness.traffic import BOTH
from harness.upstreams import ask_name
from harness.waiting import TIMEOUT_S, Stopwatch


def said(db, *arguments):
    return ctl.output(ctl.run(db.daemon.control.path, *arguments))


def as_json(db, *arguments):
    return json.loads(said(db, "--json", *arguments))


def test_drain_moves_udp_and_waits_for_tcp_through_an_upgrade(service, upstream, net):
    old, new = upstream(), upstream()
    db = Balancer(service, net, [old], BOTH)
    stream, flow = net.connect(db.address), net.udp_client(db.address)
    assert ask_name(stream) == ask_name(flow) == old.name
    db.reload([old, new])
    draining = background(as_json, db, "drain", "db", old.name)
    db.wait_for(old, state="disabled", sessions=1)
    db.daemon.upgrade()
    assert (ask_name(stream), ask_name(flow)) == (old.name, new.name) and not draining.done()
    stream.close()
    assert draining.result(TIMEOUT_S) == {"moved": 1, "killed": 0}
    assert db.state(old) == "disabled"


def test_drain_warns_of_the_sessions_of_a_predecessor(service, upstream, net):
    server = upstream()
    db = Balancer(service, net, [server], tls=identity().files)
    client = as_client(db.client())
    assert ask_name(client) == server.name
    db.daemon.upgrade()
    result = ctl.run(db.daemon.control.path, "drain", "db", server.name)
    assert result.returncode == 0 and "warning: sessions in predecessors: 1;" in result.stderr
    assert ask_name(client) == server.name


def test_drain_shows_its_progress_on_a_terminal_and_keeps_its_deadline(balancer, upstream):
    server = upstream()
    db = balancer([server])
    client = db.client()
    ask_name(client)
    screen, terminal = os.openpty()
    since = Stopwatch()
    result = subprocess.run([ctl.BUILD / "arknetctl", "-s", db.daemon.control.path, "drain",
                             "--all", server.name, "--deadline", "400ms"], stdout=subprocess.PIPE,
                            stderr=terminal, text=True, check=True, timeout=TIMEOUT_S)
    assert since.reached(0.4) and "ended at the deadline: 1" in result.stdout
    assert b"sessions left: 1" in os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert receive_until_reset(client) == b""


def test_one_address_of_a_name_is_disabled_on_every_endpoint(service, upstream, net, dns):
    first = upstream()
    second, name = upstream(("127.0.0.2", first.address[1])), ("db.test", first.address[1])
    dns.set("db.test", "127.0.0.1", "127.0.0.2")
    db = Balancer(service, net, [name], settings=dns.settings,
                  others=[forward(net.address(), first.address, name="other")])
    assert first.name in said(db, "--list", "disable", "db").split()
    changed = as_json(db, "disable", "--all", first.name)["upstreams"]
    assert [(each["endpoint"], each["address"]) for each in changed] == [("db", first.name),
                                                                         ("other", None)]
    db.reload([name], settings=dns.settings)
    db.daemon.upgrade()
    assert db.distribution(4) == {second.name: 4} and "(disabled)" in said(db, "status")
    assert "at 127.0.0.1 is enabled" in said(db, "enable", "db", "127.0.0.1")
    assert db.distribution(4) == {first.name: 2, second.name: 2}


def test_filters_of_sessions_and_kill_must_all_match(pool_arknetd, upstream, net):
    first, second, elsewhere = upstream(), upstream(), net.address()
    db = Balancer(pool_arknetd, net, [first, second],
                  others=[forward(elsewhere, first.address, name="other")])
    for source in "127.0.1.1", "127.0.1.2", "127.0.2.1", "127.0.2.2":
        ask_name(db.client(source))
    ask_name(net.connect(elsewhere, source="127.0.1.1"))

    def ids(*filters):
        return [each["id"] for each in as_json(db, "sessions", *filters)["sessions"]]

    assert ids("--upstream", first.name) == [1, 3, 5]
    assert ids("db", "--client", "127.0.1.0/24") == ids("--endpoint=db", "--client=127.0.1.0/24")
    assert said(db, "--list", "kill", "--endpoint").split() == ["db", "other"]
    assert said(db, "kill", "--upstream", first.name, "--client", "127.0.1.0/24") == (
        "killed 2 sessions\n")
    assert as_json(db, "kill", "--endpoint", "db", "--upstream", second.name) == {"killed": 2}
    assert ids() == [3]
    assert_ended(db.daemon, "db", killed=3)


@pytest.mark.parametrize("arguments, status, message", [
    (["kill"], 2, "kill needs ID"), (["kill", "--all"], 2, "does not take --all"),
    (["kill", "--client", "10.0.0.0/33"], 1, 'client "10.0.0.0/33"'),
    (["disable", "--all", "db", "127.0.0.1:1"], 2, "in place of ENDPOINT"),
    (["drain", "--all", "127.0.0.1:1"], 1, "no endpoint has an upstream"),
    (["drain", "db", "127.0.0.1:1", "--deadline", "soon"], 2, "is not a duration")])
def test_wrong_use_is_explained(balancer, upstream, arguments, status, message):
    result = ctl.run(balancer([upstream()]).daemon.control.path, *arguments)
    assert result.returncode == status and message in result.stderr
