"""A random scenario under random faults: for a few seconds, or for ARKNET_SOAK_MINUTES.

Each stream must arrive whole, or as a prefix followed by an error. Datagrams are never altered,
merged or duplicated. The daemon never crashes, spins or leaks.
"""

import collections
import contextlib
import itertools
import os
import time

from harness.daemon import MODELS, Launcher
from harness.network import Network, PrivateNetwork
from harness.upgrade import Service, adopting_orphans
from soak.chaos import FAULTS
from soak.life import Life
from soak.links import Loopback, LossyWire

SECONDS = 60 * float(os.environ.get("ARKNET_SOAK_MINUTES", 0))
LIFE_S = min(SECONDS / 10, 5)

# Pairs of mild and harsh odds. Without harsh faults, every stream and operation must succeed.
ODDS = [(20, 150), (8, 0), (40, 600), (200, 3000)]


def live(link, model, odds, directory, rng):
    with adopting_orphans(), contextlib.closing(Launcher(model, directory, Service)) as launcher:
        life = Life(launcher, link, directory, rng, odds)
        life.run(LIFE_S)
    assert odds[1] or not life.tally["broken"], f"mild faults broke streams: {life.tally}"
    return life.tally


def schedule(rng, least):
    """Models and odds, for at least so many lives. In time, each model meets all the odds."""
    deadline = time.monotonic() + SECONDS
    models = rng.sample(list(MODELS), len(MODELS))
    for number, pair in enumerate(zip(itertools.cycle(models), itertools.cycle(ODDS))):
        if number >= least and time.monotonic() >= deadline:
            return
        yield pair


def assert_tested(tally, record_property):
    """The faults were real, and yet most of the traffic got through."""
    record_property("tally", dict(tally))
    assert all(tally[fault] for fault in ("interrupt", "again", "short")), tally
    assert tally["whole"] > tally["broken"], tally
    assert tally["returned"] > tally["lost"], tally


def test_faults_in_every_model(ports, directory, rng, record_property):
    tally = collections.Counter()
    for model, odds in schedule(rng, len(MODELS)):
        with contextlib.closing(Network(ports, directory)) as net:
            tally += live(Loopback(net), model, odds, directory, rng)
    assert_tested(tally, record_property)
    assert tally["reloads"] and tally["upgrades"] and tally["memory"] + tally["send"], tally
    assert SECONDS < 60 or all(tally[fault] for fault in FAULTS), tally


def test_faults_across_a_lossy_link_with_a_small_mtu(ports, directory, rng, record_property):
    tally = collections.Counter()
    for model, odds in schedule(rng, 1):
        with contextlib.closing(PrivateNetwork(ports, directory)) as net, \
                contextlib.closing(LossyWire(net)) as wire:
            wire.connect()
            tally += live(wire, model, odds, directory, rng)
            tally.update(retransmitted=net.counter("Tcp", "RetransSegs"),
                         reassembled=net.counter("Ip", "ReasmOKs"))
    assert_tested(tally, record_property)
    assert tally["retransmitted"] and tally["reassembled"], tally
