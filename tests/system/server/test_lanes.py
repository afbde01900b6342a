"""Which lane accepts, and whether lanes poll before they sleep."""

import collections
import os
import signal

import pytest

from harness.daemon import echo
from harness.network import IPV4, UNIX
from harness.traffic import ping
from harness.waiting import ticks, wait_until

CROWD = 300
TOLERANCE = 10
FOUR_LANES = {"io": {"lanes": 4}}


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


@pytest.mark.threads
@pytest.mark.parametrize("kind", [IPV4, UNIX])
def test_lanes_accept_a_long_backlog_together_and_share_it_evenly(pool_arknetd, net, kind):
    address = net.address(kind)
    daemon = pool_arknetd(echo(address), settings=FOUR_LANES, faults=["slow_watch"])

    def crowd_is_shared():
        with daemon.frozen():
            clients = [net.connect(address) for _ in range(CROWD)]
        for client in clients:
            ping(client)
        loads = collections.Counter(lanes_of(daemon, "tcp"))
        assert abs(loads[2] - loads[3]) <= TOLERANCE
        for client in clients:
            client.close()
        wait_until(lambda: not daemon.control.sessions(), "the sessions to end")
        # The fourth thread that accepts is lane 0.
        return daemon.count("first_accept") == 4 and abs(loads[1] - loads[2]) <= TOLERANCE

    # A busy machine can hold lane 1 up for so long that the standby rightly passes it over.
    wait_until(crowd_is_shared, "every lane to accept, and to get its share")


@pytest.mark.threads
@pytest.mark.parametrize("change", ["removal", "upgrade", "stop"])
def test_long_backlog_is_served_through_a_change(service, net, change):
    address, other = net.address(), net.address()
    daemon = service(echo(address), settings={**FOUR_LANES, "drain_timeout": 0},
                     faults=["slow_watch"])
    if change == "upgrade":
        request, successor = daemon.upgrade_until("prepared")
    with daemon.frozen():
        clients = [net.connect(address) for _ in range(CROWD)]
        if change == "upgrade":
            os.kill(successor, signal.SIGCONT)
        else:
            daemon.configure(echo(other))
            daemon.send_signal(signal.SIGHUP if change == "removal" else signal.SIGTERM)
    if change == "upgrade":
        daemon.resume(request, successor)
    for client in clients:
        ping(client).close()
    if change == "stop":
        daemon.expect_exit()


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
