"""Reloads at the edges: little room, a missing file, and a failure that must cost no client."""

import os

from harness.daemon import echo
from harness.network import IPV4, UNIX
from harness.traffic import Churn, ping, port_range
from harness.waiting import wait_until


def test_failing_move_from_the_wildcard_loses_no_client(arknetd, private_net):
    net = private_net
    taken = net.listen((IPV4, 7008)).getsockname()
    daemon = arknetd(echo(("0.0.0.0", 7007)), net=net, settings={"log": {}})
    with Churn(net, (IPV4, 7007), threads=1) as churn:
        for _ in range(10):
            reasons = daemon.refused_reload(echo((IPV4, 7007)), echo(port_range(8000, 300)),
                                            echo(taken))
            assert "Address already in use" in reasons
            churn.advance()


def test_reload_leaves_the_descriptor_reserve_alone(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address), descriptor_limit=(128, 128))
    for _ in range(daemon.control.status()["descriptors"]["left"]):
        ping(net.connect(address))
    reasons = daemon.refused_reload(echo(address), echo(port_range(net.ports.take(4), 4)))
    assert "no descriptors are left" in reasons
    assert "reloaded" in daemon.reload(echo(address, name="renamed"))


def test_reload_that_turns_on_the_metrics_needs_a_free_descriptor(arknetd, net):
    address, settings = net.address(), {"metrics": net.address()}
    daemon = arknetd(echo(address), descriptor_limit=(128, 128))
    clients = [ping(net.connect(address))
               for _ in range(daemon.control.status()["descriptors"]["left"])]
    assert "no descriptors are left" in daemon.refused_reload(echo(address), settings=settings)
    clients.pop().close()
    wait_until(lambda: daemon.control.status()["descriptors"]["left"] == 1, "a free descriptor")
    assert "reloaded" in daemon.reload(echo(address), settings=settings)


def test_reload_makes_a_deleted_socket_file_again(arknetd, net):
    path = net.address(UNIX)
    daemon = arknetd(echo(path))
    os.unlink(path)
    daemon.reload(echo(path))
    ping(net.connect(path))
