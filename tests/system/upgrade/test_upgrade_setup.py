"""Plain TCP sessions that an upgrade finds before they relay."""

import os
import signal

import pytest

from harness.daemon import echo, forward
from harness.network import IPV4
from harness.proxy import TRUSTED, header
from harness.streams import exchange, expect, is_readable, receive_until_reset
from harness.tls import NAME, made_up_hello
from harness.traffic import port_range
from harness.upgrade import failure
from harness.waiting import wait_until


def upgrade(daemon, outcome, sessions):
    if outcome == "succeeds":
        old = daemon.upgrade()
        assert (old.moved, old.kept) == (sessions, 0)
    else:
        request, pid = daemon.upgrade_until("commit")
        os.kill(pid, signal.SIGKILL)
        failure(request)


@pytest.mark.parametrize("outcome", ["succeeds", "fails"])
def test_sessions_go_on_from_every_step_of_their_set_up(service, net, outcome):
    connecting, greeting, routing = net.address(), net.address(), net.address()
    busy, routed, hello = net.listen(backlog=0), net.listen(), made_up_hello(NAME.encode())
    net.connect(busy.getsockname())
    daemon = service(
        forward(connecting, busy.getsockname(), connect_timeout="1m", accept_proxy=TRUSTED,
                send_proxy="v1", max_sessions_per_source=1),
        echo(greeting, accept_proxy=TRUSTED, handshake_timeout="1m"),
        {"listen": routing, "handshake_timeout": "1m",
         "routes": [{"server_name": NAME, "forward": routed.getsockname()}]})
    first, second, third = map(net.connect, (connecting, greeting, routing))
    first.send(header("v1") + b"early")
    second.send(header("v2")[:5])
    third.send(hello[:20])
    wait_until(lambda: sorted(each["state"] for each in daemon.control.sessions())
               == ["connecting", "handshaking", "handshaking"], "the three sessions")
    ids = [each["id"] for each in daemon.control.sessions()]

    upgrade(daemon, outcome, 3)
    assert [each["id"] for each in daemon.control.sessions()] == ids
    second.send(header("v2")[5:] + b"late")
    expect(second, b"late")
    third.send(hello[20:])
    expect(net.accept(routed), hello)
    net.accept(busy)
    server = net.accept(busy)
    expect(server, header("v1") + b"early")
    exchange(first, server)


def test_moved_session_is_still_reset_when_the_daemon_is_killed(service, net):
    address = net.address()
    daemon = service(forward(address, net.black_hole(), connect_timeout="1m"))
    client = net.connect(address)
    daemon.control.wait_for_sessions(1)
    upgrade(daemon, "succeeds", 1)
    daemon.kill()
    daemon.expect_exit(-signal.SIGKILL)
    assert receive_until_reset(client) == b""


def test_session_whose_port_has_left_the_range_reaches_no_port_outside_it(service, net):
    front, back, new_back = (net.ports.take(3) for _ in range(3))
    stranger, keys = net.listen((IPV4, new_back + 2)), {"name": "range", "accept_proxy": TRUSTED}
    daemon = service(forward(port_range(front, 3), port_range(back, 3), **keys))
    client = net.connect((IPV4, front + 2))
    daemon.control.wait_for_sessions(1)
    daemon.upgrade(forward(port_range(front, 2), port_range(new_back, 2), **keys))
    client.send(header("v1"))
    wait_until(lambda: is_readable(client) or is_readable(stranger), "the session's fate")
    assert not is_readable(stranger)
    assert receive_until_reset(client) == b""
