"""What systemd is told: the status, the watchdog and the length of a stop."""

import pytest

from harness.daemon import echo
from harness.network import address_text
from harness.traffic import ping
from harness.waiting import ticks, wait_until

pytestmark = pytest.mark.threads

WATCHDOG_PING = "WATCHDOG=1"
EXTENDED = "EXTEND_TIMEOUT_USEC=30000000"
SHORT_WATCHDOG = {"WATCHDOG_USEC": 60_000}


def wait_for_more(daemon, state, count=3):
    target = daemon.states().count(state) + count
    wait_until(lambda: daemon.states().count(state) >= target, f"{count} more of {state}")


def test_status_follows_the_counts_and_is_not_repeated(arknetd, net):
    address = net.address()
    endpoints = echo(address), echo(net.address()), echo(net.address())
    daemon = arknetd(*endpoints, environment=SHORT_WATCHDOG)
    clients = [ping(net.connect(address)) for _ in range(5)]
    for client in clients[:2]:
        client.close()
    status = "STATUS=Serving 3 endpoints: 3 sessions open, 5 since the start"
    daemon.wait_for_state(status)
    said = daemon.states().count(status)
    wait_for_more(daemon, WATCHDOG_PING)
    assert daemon.states().count(status) == said
    daemon.reload(*endpoints[:2])
    daemon.wait_for_state("STATUS=Serving 2 endpoints: 3 sessions open, 5 since the start")


def test_total_outlives_the_endpoint_that_counted_it(pool_arknetd, net):
    address, kept = net.address(), [echo(net.address()), echo(net.address())]
    daemon = pool_arknetd(echo(address), *kept, environment=SHORT_WATCHDOG)
    for _ in range(2):
        ping(net.connect(address)).close()
    daemon.reload(*kept)
    daemon.wait_for_state("STATUS=Serving 2 endpoints: 0 sessions open, 2 since the start")


def test_status_comes_without_a_watchdog(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd(echo(address), echo(net.address()))
    for _ in range(2):
        ping(net.connect(address))
    daemon.wait_for_state("STATUS=Serving 2 endpoints: 2 sessions open, 2 since the start")
    assert WATCHDOG_PING not in daemon.states()


def test_drain_extends_the_stop_and_keeps_feeding_the_watchdog(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address), settings={"drain_timeout": "5m"}, environment=SHORT_WATCHDOG)
    with ping(net.connect(address)), ping(net.connect(address)):
        wait_for_more(daemon, WATCHDOG_PING)
        assert EXTENDED not in daemon.states()
        daemon.begin_stop()
        daemon.wait_for_state("STATUS=Draining: 2 sessions open")
        wait_for_more(daemon, EXTENDED)
        wait_for_more(daemon, WATCHDOG_PING)
    daemon.expect_exit()


def test_watchdog_starves_while_any_one_lane_is_stuck(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, protocol="udp", reuseport=True), faults=["stall"],
                     environment=SHORT_WATCHDOG)
    flows = {address_text(flow.getsockname()): flow
             for flow in [ping(net.udp_client(address)) for _ in range(40)]}
    on_each_lane = {each["lane"]: flows[each["client"]] for each in daemon.control.sessions()}
    assert len(on_each_lane) == arknetd.io.get("lanes", 2) - 1

    for flow in on_each_lane.values():
        wait_for_more(daemon, WATCHDOG_PING)
        stalls = daemon.count("stall")
        with daemon.stalling():
            flow.send(b"stuck")
            wait_until(lambda: daemon.count("stall") > stalls, "the lane to be stuck")
            # A watchdog probe that has passed the lane already may still return.
            most = daemon.states().count(WATCHDOG_PING) + 1
            for _ in ticks(0.3):
                assert daemon.states().count(WATCHDOG_PING) <= most
        assert flow.recv(16) == b"stuck"
    wait_for_more(daemon, WATCHDOG_PING)
