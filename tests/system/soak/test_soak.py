"""A random scenario under random faults: for a few seconds, or for ARKNET_SOAK_MINUTES.

Each stream must arrive whole, or as a prefix followed by an error. Datagrams are never altered,
merged or duplicated. Both take the right route. The daemon never crashes, spins or leaks, and its
log stays JSON. No endpoint starves another.
"""

import collections
import contextlib
import itertools
import os
import time

import pytest

from harness.daemon import MODELS, Launcher
from harness.network import Network, PrivateNetwork
from harness.offload import Machine
from harness.upgrade import Service, adopting_orphans
from soak.chaos import FAULTS
from soak.links import Loopback, LossyLink, PrivilegedLoopback
from soak.neighbours import Neighbours
from soak.scenario import Scenario
from soak.streams import UPSTREAMS

pytestmark = pytest.mark.threads

SECONDS = 60 * float(os.environ.get("ARKNET_SOAK_MINUTES", 0))
SCENARIO_S = min(SECONDS / 10, 5)

# Pairs of mild and harsh odds. Without harsh faults, every stream and operation must succeed.
ODDS = [(20, 150), (8, 0), (40, 600), (200, 3000)]


def run_scenario(link, model, odds, directory, rng):
    with adopting_orphans(), contextlib.closing(Launcher(model, directory, Service)) as launcher:
        scenario = Scenario(launcher, link, directory, rng, odds)
        scenario.run(SCENARIO_S)
    broken = {name: count for name, count in scenario.counts.items() if name.startswith("broken")}
    assert odds[1] or not broken, f"mild faults broke streams: {broken}"
    return scenario.counts


def schedule(rng, least):
    """Models and odds, for at least so many scenarios. In time, each model meets all the odds."""
    deadline = time.monotonic() + SECONDS
    models = rng.sample(list(MODELS), len(MODELS))
    for number, pair in enumerate(zip(itertools.cycle(models), itertools.cycle(ODDS))):
        if number >= least and time.monotonic() >= deadline:
            return
        yield pair


def assert_tested(counts, record_property):
    """The faults were real, and yet most of the traffic got through."""
    record_property("counts", dict(counts))
    assert all(counts[fault] for fault in ("interrupt", "again", "short")), counts
    assert counts["whole"] > counts["broken"], counts
    assert counts["returned"] > counts["lost"], counts
    routes = [f"to {upstream}" for upstream in UPSTREAMS if upstream != "transparent"]
    unseen = [each for each in (*routes, "quic", "queued", "blocks") if not counts[each]]
    assert SECONDS < 60 or not unseen, counts


def test_faults_in_every_model(ports, directory, rng, record_property):
    counts = collections.Counter()
    for model, odds in schedule(rng, len(MODELS)):
        with contextlib.closing(Network(ports, directory)) as net:
            counts += run_scenario(Loopback(net), model, odds, directory, rng)
    assert_tested(counts, record_property)
    assert counts["reloads"] and counts["upgrades"] and counts["memory"] + counts["send"], counts
    assert SECONDS < 60 or all(counts[fault] for fault in FAULTS), counts


def test_faults_across_a_lossy_link_with_a_small_mtu(ports, directory, rng, record_property):
    counts = collections.Counter()
    for model, odds in schedule(rng, 1):
        with contextlib.closing(PrivateNetwork(ports, directory)) as net, \
                contextlib.closing(LossyLink(net)) as link:
            link.connect()
            counts += run_scenario(link, model, odds, directory, rng)
            counts.update(retransmitted=net.counter("Tcp", "RetransSegs"),
                          reassembled=net.counter("Ip", "ReasmOKs"))
    assert_tested(counts, record_property)
    assert counts["retransmitted"] and counts["reassembled"], counts


def test_faults_with_offload_and_transparent(ports, directory, rng, record_property):
    counts = collections.Counter()
    for model, odds in schedule(rng, 1):
        with contextlib.closing(Machine(ports, directory)) as net:
            counts += run_scenario(PrivilegedLoopback(net), model, odds, directory, rng)
    assert_tested(counts, record_property)
    assert SECONDS < 60 or counts["offloaded"] and counts["to transparent"], counts


def test_quiet_endpoint_beside_hostile_neighbours(pool_arknetd, private_net, record_property):
    neighbours = Neighbours(pool_arknetd, private_net)
    neighbours.run(max(SECONDS, 2))
    record_property("counts", dict(neighbours.counts))
    assert len(neighbours.counts) == 5, neighbours.counts
