"""The headline rows: arknetd with its defaults against each peer, at its defaults and tuned."""

from dataclasses import dataclass
from typing import Callable

from load import Ratio, cpu, median, p99, race, rate, running
from page import table
from subjects import Arknetd, Asio, Haproxy, Nginx, Release, Socat, release_name


def echoers():
    return [Arknetd(echo=True), Release(echo=True), Asio(), Asio()]


def forwarders():
    return [Arknetd(), Release(), Nginx(), Nginx(tuned=True), Haproxy(), Haproxy("tuned"),
            Socat(), Nginx()]


def bulk_forwarders():
    return [Arknetd(), Release(), Haproxy("splice"), Haproxy(), Nginx(), Nginx(tuned=True),
            Socat(tuned=True), Haproxy("splice")]


def udp_forwarders():
    return [Arknetd(), Release(), Nginx(), Nginx(tuned=True), Nginx()]


@dataclass
class Race:
    title: str
    arguments: str
    subjects: Callable  # arknetd, the release, the peers, and a copy of the first peer
    is_ordinary: bool = True  # the README shows only loads that most programs make


# With its default buffers nginx loses datagrams, and each turn ends with a wait for those.
BURSTS = "udp -c 16 -d 16 -s 1200 --timeout 100ms"

RACES = {
    "echo": Race("TCP echo, 100 x 64 B", "tcp -c 100 -s 64", echoers),
    "forward": Race("TCP forward, 100 x 64 B", "tcp -c 100 -s 64", forwarders),
    "one": Race("TCP forward, one connection", "tcp -c 1 -s 64", forwarders),
    "bulk": Race("Bulk, 4 streams", "bulk -c 4", bulk_forwarders),
    "connect": Race("New connections", "connect -c 32", forwarders),
    "udp-bursts": Race("UDP, 16 flows x 16 x 1200 B", BURSTS, udp_forwarders),
    "udp-gso": Race("UDP as above, GSO and GRO", f"{BURSTS} --segment", udp_forwarders,
                    is_ordinary=False),
    "udp-small": Race("UDP, 100 flows x 1 x 64 B", "udp -c 100 -s 64", udp_forwarders),
}


class Outcome:
    def __init__(self, entry, effort):
        subjects = entry.subjects()
        subjects[-1].label = "copy"
        with running(*subjects):
            self.rounds = race(entry.arguments, subjects, effort)
        self.title, self.is_ordinary = entry.title, entry.is_ordinary
        self.noise = Ratio.of(self.rounds.pop("copy"), self.rounds[subjects[2].label])
        self.ours = self.rounds.pop("arknetd")
        self.release = self.rounds.pop("release")
        self.ratios = {label: Ratio.of(self.ours, rounds) for label, rounds in self.rounds.items()}
        self.best = min(self.ratios, key=lambda label: self.ratios[label].median)

    def row(self):
        best = self.rounds[self.best]
        return [self.title, self.best, self.ratios[self.best], self.noise,
                f"{Ratio.of(self.ours, best, p99).median:.2f}",
                f"{Ratio.of(self.ours, best, cpu).median:.2f}", f"{median(self.ours, rate):,.0f}"]


def headline_table(outcomes):
    return table(["Work", "Fastest peer", "Rate vs the peer", "Noise", "p99 latency vs the peer",
                  "CPU per message vs the peer", "Messages per second"],
                 [outcome.row() for outcome in outcomes])


def release_table(outcomes):
    name = release_name()
    return table(["Work", f"Rate vs {name}", f"CPU per message vs {name}"],
                 [[each.title, Ratio.of(each.ours, each.release),
                   Ratio.of(each.ours, each.release, cpu)] for each in outcomes])


def peers_table(outcomes):
    labels = sorted({label for outcome in outcomes for label in outcome.ratios}, key=str.lower)
    return table(["Work", *labels], [
        [outcome.title, *(f"{outcome.ratios[label].median:.2f}" if label in outcome.ratios else ""
                          for label in labels)] for outcome in outcomes])
