"""`offload` against nginx and nftables DNAT, with client, forwarder and upstream on one core.

Each forwarder has a network namespace of its own, so that only DNAT pays for connection tracking.
One veth pair leads to it from the clients, and another from it to the upstream.
"""

import contextlib
import random
import subprocess
from pathlib import Path

from load import Ratio, median, rate, results_of, start
from page import table
from subjects import LOAD_CPUS, Arknetd, Nginx, Subject

UPSTREAM_HOST = "10.99.0.1"
UPSTREAM = f"{UPSTREAM_HOST}:1100"
WORKS = {"100 flows x 1 x 64 B": "udp -c 100 -s 64",
         "1 flow x 1 x 64 B": "udp -c 1 -s 64",
         "16 flows x 16 x 1200 B": "udp -c 16 -d 16 -s 1200 --segment"}


def ip(*commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Remote(Subject):
    """Put it first among the bases of a subject."""

    def place(self, label, number):
        self.label, self._number, self._cpus = label, number, LOAD_CPUS
        self.address = f"10.99.{2 * number + 1}.2:{self.port}"
        return self

    def command(self, file):
        return [*self._prefix, *self.remote_command(file)]

    def remote_command(self, file):
        return super().command(file)

    def is_listening(self):
        return f":{self.port:04X} " in Path(f"/proc/{self.process.pid}/net/udp").read_text()

    @contextlib.contextmanager
    def running(self):
        with subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"],
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            self._prefix = ["nsenter", f"--target={holder.pid}", "--net"]
            for network in 2 * self._number + 1, 2 * self._number + 2:
                name = f"net{network}"
                ip(f"link add {name} type veth peer name {name} netns {holder.pid}",
                   f"address add 10.99.{network}.1/24 dev {name}", f"link set {name} up")
                ip(f"address add 10.99.{network}.2/24 dev {name}", f"link set {name} up",
                   prefix=self._prefix)
            ip(f"route add {UPSTREAM_HOST} via 10.99.{network}.1", prefix=self._prefix)
            with self:
                yield self


class RemoteArknetd(Remote, Arknetd):
    def __init__(self, offload):
        super().__init__()
        self._offload = str(offload).lower()

    def remote_command(self, file):
        return [self.program(), "-c", file(
            f'endpoints = ({{ listen = "{self.address}"; protocol = "udp"; '
            f'forward = "{UPSTREAM}"; offload = {self._offload}; }});')]

    def is_listening(self):
        return "is ready" in self._log.read_text()

    def has_offload(self):
        return "offload is unavailable" not in self._log.read_text()


class RemoteNginx(Remote, Nginx):
    def stream(self):
        return f"""
            server {{ listen {self.address} udp rcvbuf=4m sndbuf=4m; proxy_pass {UPSTREAM}; }}"""


class Dnat(Remote):
    """It masquerades too, so that the upstream sees what it sees behind a proxy."""

    def __init__(self):
        super().__init__("DNAT")

    def remote_command(self, file):
        rules = file(f"""
            table ip nat {{
                chain to_upstream {{ type nat hook prerouting priority dstnat;
                                     udp dport {self.port} dnat to {UPSTREAM}; }}
                chain from_here {{ type nat hook postrouting priority srcnat; masquerade; }}
            }}\n""")
        return ["sh", "-ec", f"/usr/sbin/nft -f {rules}; echo 1 >/proc/sys/net/ipv4/ip_forward; "
                             "echo ready; exec sleep 1h"]

    def is_listening(self):
        return "ready" in self._log.read_text()


def race_row(title, subjects, effort):
    rounds = {subject: [] for subject in subjects}
    for number in range(effort.race_rounds):
        order = random.Random(number).sample(subjects, len(subjects))
        load = start(f"{WORKS[title]} -t {effort.seconds}", [each.address for each in order],
                     UPSTREAM)
        for subject, result in zip(order, results_of(load)):
            rounds[subject].append(result)
    offloaded, plain, nginx, dnat, copy = rounds.values()
    return [title, *(f"{Ratio.of(each, nginx).median:.2f}" for each in (plain, dnat, offloaded)),
            Ratio.of(offloaded, dnat), Ratio.of(copy, dnat), f"{median(offloaded, rate):,.0f}"]


def offload(effort):
    ip(f"address replace {UPSTREAM_HOST} dev lo")
    subjects = {"offload": RemoteArknetd(True), "arknetd": RemoteArknetd(False),
                "nginx": RemoteNginx(), "DNAT": Dnat(), "copy": Dnat()}
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(subject.place(label, number).running())
                   for number, (label, subject) in enumerate(subjects.items())]
        if not started[0].has_offload():
            return "Not measured, since eBPF needs root."
        return table(["Work", "arknetd vs nginx", "DNAT vs nginx", "Offload vs nginx",
                      "Offload vs DNAT", "Noise", "Round trips per second"],
                     [race_row(title, started, effort) for title in WORKS])
