"""A switchover and then a crash of a real cluster, behind arknetd and HAProxy at once.

docs/databases.md has both configurations and the method. `./dev failover` runs this file, whose
name keeps it out of the suite.
"""

import contextlib
import itertools
import json
import os
import statistics
import sys
import time
from collections import namedtuple
from pathlib import Path

import pytest
from cluster import Cluster, wait_for

from harness.recipes import claim_addresses, endpoint, listen_address, recipe, serve

ARKNETD = recipe("databases.md", "PostgreSQL with Patroni")
HAPROXY = recipe("databases.md", "The gap in writes, against HAProxy", "haproxy")
INTERVAL_S = 1
COPIES = 4
PORT = listen_address(ARKNETD)[1]
PORTS = {"arknetd": range(PORT, PORT + COPIES), "HAProxy": range(PORT + COPIES, PORT + 2 * COPIES)}

Event = namedtuple("Event", "time port kind detail")


class Writers:
    def __init__(self, cluster, directory):
        self._ports = set(itertools.chain(*PORTS.values()))
        self._log = directory / "writer.log"
        cluster.spawn("writer", sys.executable, Path(__file__).with_name("writer.py"),
                      *map(str, self._ports))

    def events(self, kind, ports, since=0, until=float("inf")):
        events = (Event(*json.loads(line)) for line in self._log.read_text().split("\n")[:-1])
        return [event for event in events
                if event.kind == kind and event.port in ports and since <= event.time <= until]

    def wait_for_commits(self, node):
        since = time.monotonic()
        wait_for(lambda: self._ports == {event.port
                                         for event in self.events("commit", self._ports, since)
                                         if event.detail == node},
                 f"every writer to commit on {node}")

    def gap(self, port, since, until):
        times = [event.time for event in self.events("commit", [port], since, until)]
        return max(later - earlier for earlier, later in itertools.pairwise(times))


@pytest.fixture
def cleanup(private_net):
    with contextlib.ExitStack() as stack:
        yield stack


def start_proxies(launcher, net, cluster, directory):
    """Returns the copies of arknetd. Only its port tells a copy from the page's text."""
    daemons = []
    first = time.monotonic()
    for copy, (ours, theirs) in enumerate(zip(*PORTS.values())):
        # Whole intervals change nothing, and leave time for the previous copy to start.
        time.sleep((first + copy * INTERVAL_S / COPIES - time.monotonic()) % INTERVAL_S)
        path = directory / f"haproxy-{theirs}.cfg"
        path.write_text("global\n    maxconn 100\n" + HAPROXY.replace(f":{PORT}", f":{theirs}"))
        cluster.spawn(path.stem, "/usr/sbin/haproxy", "-db", "-f", path)
        daemons.append(serve(launcher, net, directory, ARKNETD.replace(f":{PORT}", f":{ours}")))
    return daemons


def print_figures(writers, periods, gaps):
    print("\n| Event | Proxy | Mean gap | Range | Failed connections | Connections to a replica |")
    print("|---|---|---|---|---|---|")
    for (event, proxy), times in gaps.items():
        failed, replica = (len(writers.events(kind, PORTS[proxy], *periods[event]))
                           for kind in ("no connection", "replica"))
        print(f"| {event} | {proxy} | {statistics.mean(times):.2f} s "
              f"| {min(times):.2f} to {max(times):.2f} s | {failed:,} | {replica:,} |")
    print(f"\nLoad average {os.getloadavg()[0]:.1f} on {len(os.sched_getaffinity(0))} CPUs.")


def assert_nobody_was_turned_away(daemon, failures):
    """A primary that goes away can still cut off a client that it has just accepted. So can
    on_down. A writer cannot tell that from a refusal, but the daemon's counters can."""
    status = endpoint(daemon)
    assert status["queue"]["waits"] > 0 and not any(status["refused"].values())
    assert status["sessions_total"] == sum(each["sessions_total"] for each in status["upstreams"])
    assert not [failure for failure in failures if "refused" in failure.detail]


def test_switchover_and_crash(pool_arknetd, private_net, directory, cleanup, capsys):
    addresses = claim_addresses(private_net, ARKNETD)
    first, second = (host for host, _ in addresses)
    cluster = Cluster(private_net, addresses, directory, cleanup)
    cluster.wait_until_streaming(first)
    daemons = start_proxies(pool_arknetd, private_net, cluster, directory)
    writers = Writers(cluster, directory)
    writers.wait_for_commits(first)

    start = time.monotonic()
    writers.wait_for_commits(first)
    cluster.switch_over(first, second)
    cluster.wait_for_role(first, "replica")
    cluster.wait_until_streaming(second)
    writers.wait_for_commits(second)

    middle = time.monotonic()
    writers.wait_for_commits(second)
    cluster.kill(second)
    cluster.wait_for_role(first, "primary")
    writers.wait_for_commits(first)

    periods = {"Switchover": (start, middle), "Crash": (middle, time.monotonic())}
    gaps = {(event, proxy): [writers.gap(port, *period) for port in ports]
            for event, period in periods.items() for proxy, ports in PORTS.items()}
    with capsys.disabled():
        print_figures(writers, periods, gaps)

    assert writers.events("replica", PORTS["arknetd"]) == []
    for daemon, port in zip(daemons, PORTS["arknetd"]):
        assert_nobody_was_turned_away(daemon, writers.events("no connection", [port]))
    for event in periods:
        ours, theirs = (statistics.mean(gaps[event, proxy]) for proxy in PORTS)
        assert ours <= theirs + INTERVAL_S / 2, event
