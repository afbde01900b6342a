"""Runs the benchmarks, in a network namespace of their own that `./dev bench` makes."""

import argparse
import os
import re
import resource
import subprocess
from pathlib import Path

import page
from bandwidth import bandwidth
from lanes import accepting, light_load
from load import FULL, SMOKE
from offload import offload
from quic import quic
from races import RACES, Outcome, headline_table, peers_table, release_table
from replies import short_flows
from routes import routes
from studies import calls, contention, fairness, idle, memory, models, scaling
from subjects import LOAD_HOST, SERVER_HOST
from tls import tls_flood, tls_memory, tls_rates
from upgrade import upgrade

ROOT = Path(__file__).resolve().parents[2]
PEER_PACKAGES = {"haproxy": "HAProxy", "nginx": "nginx", "socat": "socat", "libasio-dev": "Asio"}
STUDIES = {study.__name__.replace("_", "-"): study for study in (
    short_flows, routes, quic, memory, tls_rates, tls_memory, tls_flood, models, fairness,
    contention, calls, accepting, light_load, bandwidth, scaling, idle, upgrade, offload)}


def prepare_namespace():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", LOAD_HOST, "dev", "lo"], check=True)
    # Only the load sends to the subjects' address, so only its sockets get the cheaper reno.
    for route in (f"{SERVER_HOST} src {LOAD_HOST} congctl reno", f"{LOAD_HOST} src {SERVER_HOST}"):
        subprocess.run(f"ip route replace table local local {route} dev lo".split(), check=True)
    # Otherwise searching for a port outside TIME_WAIT is most of a new connection's cost.
    Path("/proc/sys/net/ipv4/tcp_max_tw_buckets").write_text("0")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def machine():
    def version(package):
        text = subprocess.check_output(["dpkg-query", "-W", "-f", "${Version}", package], text=True)
        return re.search(r"\d+(\.\d+)+", text)[0]

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = re.match(r"\d+\.\d+", os.uname().release)[0]
    peers = ", ".join(f"{name} {version(package)}" for package, name in PEER_PACKAGES.items())
    return f"{os.cpu_count()} CPUs ({model[1] if model else 'unnamed'}), Linux {kernel}; {peers}."


def publish(outcomes, sections):
    summary = page.table(
        ["Work", "Fastest peer", "Rate vs that peer"],
        [[each.title, each.best, f"{each.ratios[each.best].median:.2f}"]
         for each in outcomes if each.is_ordinary])
    sections = {**sections, "machine": machine(), "summary": summary}
    for name in "docs/performance.md", "README.md":
        page.fill(ROOT / name, sections)
    (ROOT / "docs/performance.svg").write_text(page.chart(outcomes))


def main():
    names = [*RACES, *STUDIES]
    parser = argparse.ArgumentParser(prog="./dev bench", description=(
        "With no argument, measures everything and writes it into docs/performance.md."))
    parser.add_argument("--smoke", action="store_true", help="a quick run, whose figures are noise")
    parser.add_argument("only", nargs="*", metavar="NAME", help=f"print only: {', '.join(names)}")
    options = parser.parse_args()
    if unknown := set(options.only) - set(names):
        parser.error(f"unknown name {unknown.pop()!r}; choose from {', '.join(names)}")
    effort, wanted = SMOKE if options.smoke else FULL, options.only or names

    prepare_namespace()
    outcomes = [Outcome(RACES[name], effort) for name in RACES if name in wanted]
    sections = {"races": headline_table(outcomes), "peers": peers_table(outcomes),
                "release": release_table(outcomes)}
    if outcomes:
        print(*sections.values(), sep="\n\n", flush=True)
    for name in filter(wanted.__contains__, STUDIES):
        sections[name] = STUDIES[name](effort)
        print(f"\n{sections[name]}", flush=True)
        # After each part, so that a part that fails does not cost the others' figures.
        if not options.smoke and not options.only:
            publish(outcomes, sections)


if __name__ == "__main__":
    main()
