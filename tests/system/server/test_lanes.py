"""Which lane accepts, and whether lanes poll before they sleep."""

import pytest

from harness.daemon import echo
from harness.network import IPV4, UNIX
from harness.traffic import ping
from harness.waiting import ticks, wait_until


def lanes_of(daemon, protocol):
    return [each["lane"] for each in daemon.control.sessions() if each["protocol"] == protocol]


@pytest.mark.parametrize("kind", [IPV4, UNIX, "activated"])
def test_clients_are_served_while_the_accepting_lane_is_stuck(service, net, kind):
    """Also after an upgrade and a reload. The first UDP socket is on the lane that accepts."""
    datagrams, address = net.address(), net.address(UNIX if kind == UNIX else IPV4)
    sockets = [("front", net.listen(address))] if kind == "activated" else []
    endpoints = [echo(datagrams, protocol="udp"), echo("systemd:front" if sockets else address)]
    daemon = service(*endpoints, faults=["stall"], sockets=sockets)
    flow = ping(net.udp_client(datagrams))
    assert lanes_of(daemon, "udp") == [1]

    for change in daemon.upgrade, lambda: daemon.reload(*endpoints):
        change()
        stalls = daemon.count("stall")
        with daemon.stalling():
            flow.send(b"stuck")
            wait_until(lambda: daemon.count("stall") > stalls, "the lane to be stuck")
            for _ in range(3):
                ping(net.connect(address))
        assert flow.recv(16) == b"stuck"


def test_reload_turns_busy_polling_on(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd(echo(address), settings={"io": {"busy_poll": False}})
    client = ping(net.connect(address))
    daemon.control.sessions()
    at_start = daemon.count("busy_poll")  # lanes run before the configuration is applied
    for _ in ticks(0.2, 0.005):
        ping(client)
    assert daemon.count("busy_poll") == at_start
    daemon.reload(echo(address), settings={"io": {}})
    wait_until(lambda: ping(client) and daemon.count("busy_poll") > at_start, "busy-polling")
