"""A failover also reaches the TLS sessions that an upgrade has left in a predecessor."""

import pytest

from harness.balancer import Balancer, entry
from harness.daemon import forward
from harness.streams import expect, is_readable, receive_until_reset
from harness.tls import NAME, TlsStream, as_client, client_context, identity
from harness.upstreams import NAME_QUERY, ask_name
from harness.waiting import wait_until

pytestmark = pytest.mark.threads

CHECK = {"interval": "20ms", "timeout": "1s", "rise": 1, "fall": 1, "send": "role", "expect": "127"}
SRV_NAME = "_pg._tcp.test"


def leave_behind(db, state):
    """Upgrades while a new client is "queued" or "handshaking", and returns the client."""
    client = TlsStream(db.client(), client_context(), NAME).handshake(state == "queued")
    wait_until(lambda: state in [each["state"] for each in db.daemon.control.sessions()], state)
    assert db.daemon.upgrade().kept > 0
    return client


@pytest.mark.parametrize("cause", ["check", "dns", "srv"])
def test_on_down_closes_a_session_of_a_predecessor(service, upstream, net, dns, cause):
    former = upstream()
    port = former.address[1]
    upstream(("127.0.0.2", port))
    dns.set("db.test", "127.0.0.1")
    dns.set("other.test", "127.0.0.2")
    dns.set_srv(SRV_NAME, (0, 1, port, "db.test"), ttl=1)
    db = Balancer(service, net, [{"srv": SRV_NAME} if cause == "srv" else ("db.test", port)],
                  settings=dns.settings, tls=identity().files, check=CHECK, on_down="close")
    client = as_client(db.client())
    assert ask_name(client) == former.name
    old = db.daemon.upgrade()
    assert old.kept == 1 and ask_name(client) == former.name
    if cause == "check":
        former.answering = False
    elif cause == "dns":
        dns.set("db.test", "127.0.0.2")
    else:
        dns.set_srv(SRV_NAME, (0, 1, port, "other.test"), ttl=1)
    assert receive_until_reset(client.socket) == b""
    old.expect_exit()
    assert db.daemon.reasons() == ["upstream_down"]


@pytest.mark.parametrize("state", ["queued", "handshaking"])
def test_client_of_a_predecessor_gets_the_upstream_that_comes_up(service, upstream, net, state):
    replica = upstream()
    replica.answering = False
    db = Balancer(service, net, [replica], tls=identity().files, check=CHECK, when_all_down="queue")
    db.wait_for(replica, state="down")
    client = leave_behind(db, state)
    client.sendall(NAME_QUERY)
    replica.answering = True
    expect(client, replica.name.encode())


@pytest.mark.parametrize("state", ["queued", "handshaking"])
def test_client_of_a_predecessor_gets_the_first_verdict(service, upstream, net, state):
    primary, health = upstream(), net.listen()
    db = Balancer(service, net, [primary], tls=identity().files,
                  check={"port": health.getsockname()[1], "timeout": "5m", "expect": "ok"})
    probe, client = net.accept(health), leave_behind(db, state)
    assert not is_readable(probe, 0.2)
    probe.send(b"ok")
    assert ask_name(client) == primary.name


def test_stop_ends_the_checks_and_the_queue_of_a_predecessor(service, upstream, net):
    primary, health = upstream(), net.listen()
    db = Balancer(service, net, [entry(primary, max_sessions=1)], tls=identity().files,
                  on_down="close", queue_timeout="5m", settings={"drain_timeout": "5m"},
                  check={"port": health.getsockname()[1], "interval": "20ms", "timeout": "5m",
                         "expect": "ok"})
    net.accept(health).send(b"ok")
    probe, served = net.accept(health), as_client(db.client())
    assert ask_name(served) == primary.name
    leave_behind(db, "queued")
    db.daemon.begin_stop()
    assert db.daemon.reasons() == ["stopped"]
    wait_until(lambda: is_readable(probe), "the end of the predecessor's check")
    assert ask_name(served) == primary.name
    served.socket.close()
    db.daemon.expect_exit()


@pytest.mark.parametrize("needless", ["no session", "no policy"])
def test_predecessor_ends_the_checks_that_it_does_not_need(service, upstream, net, needless):
    primary, health = upstream(), net.listen()
    check = {"port": health.getsockname()[1], "interval": "20ms", "timeout": "5m", "expect": "ok"}
    if needless == "no session":
        other = forward(net.address(), primary.address, check=check, on_down="close")
        keys = {"others": [other], "on_down": "close"}
    else:
        keys = {"check": check}
    db = Balancer(service, net, [primary], tls=identity().files, **keys)
    net.accept(health).send(b"ok")
    probe, client = net.accept(health), as_client(db.client())
    assert ask_name(client) == primary.name
    assert db.daemon.upgrade().kept == 1
    wait_until(lambda: is_readable(probe), "the end of the predecessor's check")
    assert ask_name(client) == primary.name
