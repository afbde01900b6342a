"""Running arknet-bench against subjects."""

import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from subjects import BUILD, LOAD_CPUS, SIDE_UPSTREAM, UPSTREAM, pinned


@dataclass
class Effort:
    rounds: int
    race_rounds: int  # more, because a race is decided by a few percent
    seconds: float  # for each subject in a round
    scale: float    # of the large numbers of sessions


FULL = Effort(rounds=5, race_rounds=15, seconds=0.4, scale=1)
SMOKE = Effort(rounds=1, race_rounds=1, seconds=0.025, scale=0.02)

# By mode, more than a load sends for the first, unmeasured message of all its connections.
UNDER_WAY_BYTES = {"bulk": 16 << 20, "connect": 64 << 10}


@contextlib.contextmanager
def running(*subjects):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(subject) for subject in subjects]


def start(arguments, addresses, upstream, yielding=False):
    def prepare():
        pinned(LOAD_CPUS)()
        if yielding:
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))

    return subprocess.Popen(
        [BUILD / "arknet-bench", *arguments.split(), *addresses, "--echo", upstream, "--json"],
        stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=prepare)


def results_of(process):
    output, errors = process.communicate(timeout=300)
    if process.returncode != 0:
        raise RuntimeError(f"{process.args} failed:\n{errors}")
    return json.loads(output)["targets"]


def measure(arguments, subjects):
    """One run, in which the subjects take turns. Adds each one's CPU time for a message."""
    before = [subject.cpu_ns() for subject in subjects]
    results = results_of(start(arguments, [subject.address for subject in subjects], UPSTREAM))
    for subject, result, began in zip(subjects, results, before):
        result["cpu_ns"] = (subject.cpu_ns() - began) / result["completed"]
    return results


def race(arguments, subjects, effort, count=None):
    """The results of each round, by label.

    The order is shuffled, because a subject is slower after one that lost datagrams.
    """
    rounds = {subject.label: [] for subject in subjects}
    for number in range(count or effort.race_rounds):
        order = random.Random(number).sample(subjects, len(subjects))
        for subject, result in zip(order, measure(f"{arguments} -t {effort.seconds}", order)):
            rounds[subject.label].append(result)
    return rounds


def sent_bytes(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split("wchar:")[1].split()[0])


@contextlib.contextmanager
def beside(arguments, subject, **options):
    """A second load, on the side port. Yields a dict that gets its results at the end."""
    process = start(f"{arguments} -t 5m", [subject.side_address], SIDE_UPSTREAM, **options)
    mode, result = arguments.split()[0], {}
    try:
        if mode == "idle":
            process.stderr.readline()  # which says that they are held
        else:
            while process.poll() is None and sent_bytes(process) < UNDER_WAY_BYTES[mode]:
                time.sleep(0.005)
        yield result
    finally:
        process.send_signal(signal.SIGINT)
        result.update(results_of(process)[0])


def median(rounds, value):
    return statistics.median(map(value, rounds))


def rate(result):
    return result["rate"]


def p99(result):
    return result["latency_us"]["p99"]


def cpu(result):
    return result["cpu_ns"]


@dataclass
class Ratio:
    """Of two subjects, round by round."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, rounds, base, value=rate):
        ratios = [value(ours) / value(theirs) for ours, theirs in zip(rounds, base)]
        return cls(statistics.median(ratios), min(ratios), max(ratios))

    def __str__(self):
        return f"{self.median:.2f} ({self.low:.2f} to {self.high:.2f})"
