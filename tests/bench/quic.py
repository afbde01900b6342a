"""Established QUIC sessions against plain UDP sessions that carry the same datagrams."""

import json
import random
import runpy
import subprocess
from pathlib import Path

from load import Ratio, cpu, median, rate, running
from page import table
from subjects import BUILD, LOAD_CPUS, LOAD_HOST, SERVER_HOST, Arknetd, pinned

NAME = "bench.test"
SERVER_PORT = 1210
# The clients, the size of a datagram, and the datagrams of a burst.
WORKS = {"16 flows x 16 x 1200 B": (16, 1200, 16), "100 flows x 1 x 64 B": (100, 64, 1)}


class Forwarder(Arknetd):
    def __init__(self, by_name):
        super().__init__()
        forward = f'forward = "{LOAD_HOST}:{SERVER_PORT}";'
        self._keys = f'routes = ({{ server_name = "{NAME}"; {forward} }});' if by_name else forward

    def command(self, file):
        return [self.program(), "-c", file(
            f'endpoints = ({{ listen = "{self.address}"; protocol = "both"; {self._keys} }});')]


def measure(subject, initials, seconds, size, burst):
    began = subject.cpu_ns()
    result = json.loads(subprocess.check_output(
        list(map(str, [BUILD / "tests/bench/quic_flows", SERVER_HOST, subject.port, LOAD_HOST,
                       SERVER_PORT, seconds, size, burst])),
        input=initials, preexec_fn=pinned(LOAD_CPUS), timeout=300))
    return {**result, "cpu_ns": (subject.cpu_ns() - began) / result["completed"]}


def row(title, effort):
    flight = runpy.run_path(Path(__file__).parents[1] / "system/harness/quic.py")["flight"]
    clients, *shape = WORKS[title]
    with running(Forwarder(True), Forwarder(False), Forwarder(False)) as subjects:
        rounds = {subject: [] for subject in subjects}
        for number in range(effort.race_rounds):
            initials = b"".join(flight(NAME)[0] for _ in range(clients))
            for subject in random.Random(number).sample(subjects, len(subjects)):
                rounds[subject].append(measure(subject, initials, effort.seconds, *shape))
    ours, plain, copy = rounds.values()
    return [title, Ratio.of(ours, plain), Ratio.of(copy, plain), Ratio.of(ours, plain, cpu),
            f"{median(ours, rate):,.0f}"]


def quic(effort):
    return table(["Work", "Rate vs plain UDP", "Noise", "CPU per message vs plain UDP",
                  "Messages per second"], [row(title, effort) for title in WORKS])
