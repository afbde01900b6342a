"""Short UDP flows: arknetd with `replies` against nginx with `proxy_responses`."""

import json
import os
import random
import subprocess
import time

from load import Ratio, cpu, median, rate, running
from page import table
from subjects import BUILD, LOAD_CPUS, LOAD_HOST, SERVER_HOST, Arknetd, Nginx, pinned

FIRST_SERVER_PORT = 1200
WORKS = {"queries": ("Queries, 2,000 client ports, 64 in flight", 1, 1),
         "one-way": ("One-way datagrams to three collectors", 0, 3)}
SETTLING_S = 1.2
UNBOUNDED = 10**9


def servers(count):
    return [f"{LOAD_HOST}:{FIRST_SERVER_PORT + number}" for number in range(count)]


class ArknetdReplies(Arknetd):
    def __init__(self, replies, count):
        super().__init__()
        self._keys = f"replies = {replies}; forward = {json.dumps(servers(count))};"

    def command(self, file):
        return [self.program(), "-c", file(
            f'endpoints = ({{ listen = "{self.address}"; protocol = "both"; {self._keys} }});')]


class NginxResponses(Nginx):
    def __init__(self, responses, count):
        super().__init__()
        self._responses, self._count = responses, count

    def stream(self):
        members = " ".join(f"server {each};" for each in servers(self._count))
        return f"""
            upstream servers {{ {members} }}
            server {{ listen {self.address} udp rcvbuf=4m sndbuf=4m; proxy_pass servers;
                      proxy_responses {self._responses}; }}
            server {{ listen {self.address}; proxy_pass servers; }}"""


def measure(mode, subject, seconds, count=UNBOUNDED):
    began = subject.cpu_ns()
    result = json.loads(subprocess.check_output(
        list(map(str, [BUILD / "tests/bench/short_flows", mode, SERVER_HOST, subject.port,
                       LOAD_HOST, FIRST_SERVER_PORT, seconds, count])),
        preexec_fn=pinned(LOAD_CPUS), timeout=300))
    return {**result, "cpu_ns": (subject.cpu_ns() - began) / result["completed"]}


def race_row(mode, effort):
    title, *settings = WORKS[mode]
    with running(ArknetdReplies(*settings), NginxResponses(*settings),
                 NginxResponses(*settings)) as subjects:
        rounds = {subject: [] for subject in subjects}
        for number in range(effort.race_rounds):
            for subject in random.Random(number).sample(subjects, len(subjects)):
                rounds[subject].append(measure(mode, subject, effort.seconds))
    ours, nginx, copy = rounds.values()
    return [title, Ratio.of(ours, nginx), Ratio.of(copy, nginx),
            f"{Ratio.of(ours, nginx, cpu).median:.2f}", f"{median(ours, rate):,.0f}",
            sum(each["lost"] for each in ours)]


def leftovers(subject, count):
    measure("queries", subject, UNBOUNDED, count)
    time.sleep(SETTLING_S)
    descriptors = len(os.listdir(f"/proc/{subject.process.pid}/fd"))
    return f"{descriptors} descriptors, {subject.resident_bytes() / 2**20:.1f} MiB"


def short_flows(effort):
    rates = table(["Work", "Rate vs nginx", "Noise", "CPU per message vs nginx",
                   "Messages per second", "Lost"], [race_row(mode, effort) for mode in WORKS])
    counts = 1000, int(10**6 * effort.scale)
    with running(ArknetdReplies(1, 1), NginxResponses(1, 1)) as subjects:
        left = table(["Forwarder", *(f"After {count:,} queries" for count in counts)],
                     [[subject.label, *(leftovers(subject, count) for count in counts)]
                      for subject in subjects])
    return f"{rates}\n\n{left}"
