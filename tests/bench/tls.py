"""Terminating TLS in front of a plain upstream, against HAProxy."""

from load import running
from races import Outcome, Race, headline_table, release_table
from studies import latency_table, memory_table, under_load
from subjects import Arknetd, Haproxy, Release


def pair():
    return [Arknetd(tls=True), Haproxy(tls=True)]


def subjects_with(tuning):
    return lambda: [Arknetd(tls=True), Release(tls=True), Haproxy(tls=True),
                    Haproxy(tuning, tls=True), Haproxy(tls=True)]


def tls_rates(effort):
    # A turn of the usual length would hold only one handshake for each connection.
    races = [Race("Full handshakes", "connect --tls -c 32 --slice 100ms", subjects_with("tuned")),
             Race("Bulk, 4 streams", "bulk --tls -c 4", subjects_with("buffers"))]
    outcomes = [Outcome(race, effort) for race in races]
    return f"{headline_table(outcomes)}\n\n{release_table(outcomes)}"


def tls_memory(effort):
    return memory_table(pair(), int(4000 * effort.scale), "TLS", "--tls")


def tls_flood(effort):
    with running(*pair()) as subjects:
        rounds = under_load(subjects, "connect --tls -c 64", "tcp --tls -c 100 -s 64 -r 2000",
                            effort, yielding=True)
    return latency_table(rounds, "Handshakes per second in the flood")
