"""Everything besides the headline rows. Each study returns a piece of Markdown."""

import signal
import subprocess
import time

from load import Ratio, beside, cpu, measure, median, p99, race, rate, running
from page import table
from subjects import (LOAD_CPUS, SERVER_CPUS, Arknetd, Asio, Haproxy, Nginx, Release, pinned,
                      release_name)

SMALL = "tcp -c 100 -s 64"
HEAVY_START_S = 0.1


def bytes_per_session(subject, count, options=""):
    measure(f"{SMALL} -n 1000 {options}", [subject])
    before = subject.resident_bytes()
    with beside(f"idle -c {count} {options}", subject):
        return (subject.resident_bytes() - before) / count


def memory_table(subjects, count, kind, options=""):
    with running(*subjects):
        sizes = [bytes_per_session(subject, count, options) for subject in subjects]
    return table([f"{count:,} idle {kind} sessions", "Resident bytes per session",
                  "arknetd vs this forwarder"],
                 [[subject.label, f"{size:,.0f}", f"{sizes[0] / max(size, 1):.2f}"]
                  for subject, size in zip(subjects, sizes)])


def memory(effort):
    return memory_table([Arknetd(), Release(release_name()), Haproxy(), Nginx()],
                        int(8000 * effort.scale), "forwarded")


def under_load(subjects, heavy_arguments, arguments, effort, **options):
    """By label, the rounds of a load beside a heavy one, each with the heavy one's result in it."""
    rounds = {subject.label: [] for subject in subjects}
    for _ in range(effort.rounds):
        for subject in subjects:
            with beside(heavy_arguments, subject, **options) as heavy:
                time.sleep(HEAVY_START_S)
                light, = measure(f"{arguments} -t {effort.seconds}", [subject])
            rounds[subject.label].append({**light, "heavy": heavy})
    return rounds


def heavy_rate(result):
    return result["heavy"]["rate"]


def models(effort):
    cpus = SERVER_CPUS | LOAD_CPUS
    names = ["single", "shared", "pool"]
    ours = [Arknetd(name, echo=True, io=f'model = "{name}";', cpus=cpus) for name in names]
    released = [Release(f"release {name}", echo=True, io=f'model = "{name}";', cpus=cpus)
                for name in names]
    peers = [Asio(f"Asio {name}", name, cpus=cpus) for name in names]
    for peer in peers:
        peer.side_address = peer.address
    subjects = [subject for pair in zip(ours, peers) for subject in pair]
    with running(*subjects, *released):
        even = race(SMALL, subjects + released, effort)
        uneven = under_load(subjects, "bulk -c 3", SMALL, effort)
        paced = under_load(subjects, "bulk -c 3 -r 200", SMALL, effort)
    alone = table(
        ["Model", "Rate vs `single`", "Rate vs Asio", f"Rate vs {release_name()}"],
        [[f"`{name}`", f"{Ratio.of(even[name], even['single']).median:.2f}",
          Ratio.of(even[name], even[f"Asio {name}"]),
          Ratio.of(even[name], even[f"release {name}"])] for name in names])
    beside_bulk = table(
        ["Model", "Small-message rate vs Asio", "Bulk rate vs Asio",
         "Small-message rate vs Asio, with bulk limited"],
        [[f"`{name}`", Ratio.of(uneven[name], uneven[f"Asio {name}"]),
          Ratio.of(uneven[name], uneven[f"Asio {name}"], heavy_rate),
          Ratio.of(paced[name], paced[f"Asio {name}"])] for name in names])
    return f"{alone}\n\n{beside_bulk}"


def latency_table(rounds, heavy_head):
    ours = rounds["arknetd"]
    return table(["Forwarder", "Small-message p99, µs", "arknetd vs this forwarder", heavy_head],
                 [[label, f"{median(results, p99):,.0f}", Ratio.of(ours, results, p99),
                   f"{median(results, heavy_rate):,.0f}"] for label, results in rounds.items()])


def fairness(effort):
    with running(Arknetd(), Haproxy(), Haproxy("splice")) as subjects:
        rounds = under_load(subjects, "bulk -c 1", "tcp -c 10 -s 64 -r 2000", effort, yielding=True)
    return latency_table(rounds, "Bulk, MiB/s")


def contention(effort):
    with running(Arknetd(echo=True), Asio()) as subjects, subprocess.Popen(
            ["sh", "-c", "while :; do :; done"], preexec_fn=pinned(SERVER_CPUS)) as rival:
        try:
            rounds = race("tcp -c 1 -s 64", subjects, effort)
        finally:
            rival.kill()
    ours = rounds["arknetd"]
    return table(["Server", "Round trips per second", "arknetd vs this server", "p99, µs"],
                 [[label, f"{median(results, rate):,.0f}", Ratio.of(ours, results),
                   f"{median(results, p99):,.0f}"] for label, results in rounds.items()])


def count_calls(subject, arguments, count):
    tracer = subprocess.Popen(["strace", "-f", "-c", "-U", "calls", "-p", str(subject.process.pid)],
                              stderr=subprocess.PIPE, text=True)
    try:
        tracer.stderr.readline()  # which says that it has attached
        measure(f"{arguments} -n {count}", [subject])
    finally:
        tracer.send_signal(signal.SIGINT)
    total = next(line for line in tracer.communicate()[1].splitlines() if line.endswith("total"))
    return int(total.split()[0]) / count


def calls(effort):
    works = {
        "Round trip, one connection": ("tcp -c 1", 2000),
        "Round trip, 100 connections": (SMALL, 20000),
        "Connection with one round trip": ("connect -c 32", 2000),
        "UDP round trip, 100 flows": ("udp -c 100", 20000),
    }
    with running(Arknetd(), Nginx(), Haproxy()) as subjects:
        return table(["Unit of work", *(subject.label for subject in subjects)], [
            [title, *("" if arguments.startswith("udp") and isinstance(subject, Haproxy) else
                      f"{count_calls(subject, arguments, int(count * effort.scale)):.1f}"
                      for subject in subjects)] for title, (arguments, count) in works.items()])


def scaling(effort):
    sessions, endpoints = int(9000 * effort.scale), int(1000 * effort.scale)
    subjects = [Arknetd(), Arknetd("crowded"), Arknetd("wide", endpoints=endpoints)]
    with running(*subjects), beside(f"idle -c {sessions - 100}", subjects[1]):
        rounds = race(SMALL, subjects, effort)
    rows = [[f"arknetd, 100 busy sessions among {sessions:,}",
             Ratio.of(rounds["crowded"], rounds["arknetd"], cpu)],
            [f"arknetd, 100 busy sessions and {endpoints:,} endpoints",
             Ratio.of(rounds["wide"], rounds["arknetd"], cpu)]]
    for subject in Arknetd(), Haproxy():
        with subject:
            few, many = (busy_cost(subject, count, effort) for count in (100, sessions))
        rows.append([f"{subject.label}, {sessions:,} sessions, all busy", f"{many / few:.2f}"])
    return "\n\n".join([table(["Case", "CPU per message vs the baseline"], rows),
                        deny_table(effort)])


def deny_table(effort):
    blocks = int(100_000 * effort.scale)
    with running(Arknetd("few", denied=3), Arknetd("many", denied=blocks)) as subjects:
        rounds = race("connect -c 32", subjects, effort)
    return table(["Case", "CPU per new connection vs 3 blocks"], [
        [f"arknetd, {blocks:,} blocks in `deny`", Ratio.of(rounds["many"], rounds["few"], cpu)]])


def busy_cost(subject, sessions, effort):
    """The difference of a long run and a short one leaves out the cost of connecting."""
    short, long = (measure(f"tcp -c {sessions} -t {effort.seconds * factor}", [subject])[0]
                   for factor in (0.2, 4))
    return ((cpu(long) * long["completed"] - cpu(short) * short["completed"])
            / (long["completed"] - short["completed"]))


def idle(effort):
    seconds, count = 6 * effort.seconds, int(1000 * effort.scale)
    rows = []
    for subject in Arknetd(), Haproxy(), Nginx():
        with subject, beside(f"idle -c {count}", subject):
            time.sleep(seconds)  # past the setting of keep-alive, at an age of one second
            before = subject.cpu_ns()
            time.sleep(seconds)
            rows.append([subject.label, f"{(subject.cpu_ns() - before) / 1000 / seconds:,.1f}"])
    return table([f"Holding {count:,} idle sessions", "CPU time, µs per second"], rows)
