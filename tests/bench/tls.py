"""Terminating TLS in front of a plain upstream, against HAProxy."""

from load import running
from races import Outcome, Race, headline_table
from studies import latency_table, memory_table, under_load
from subjects import Arknetd, Haproxy


def pair():
    return [Arknetd(tls=True), Haproxy(tls=True)]


def racers(tuning):
    return lambda: [*pair(), Haproxy(tuning, tls=True), Haproxy(tls=True)]


def tls_rates(effort):
    # A turn of the usual length would hold only one handshake for each connection.
    races = [Race("Full handshakes", "connect --tls -c 32 --slice 100ms", racers("tuned")),
             Race("Bulk, 4 streams", "bulk --tls -c 4", racers("buffers"))]
    return headline_table([Outcome(race, effort) for race in races])


def tls_memory(effort):
    return memory_table(pair(), int(4000 * effort.scale), "TLS", "--tls")


def tls_flood(effort):
    with running(*pair()) as subjects:
        rounds = under_load(subjects, "connect --tls -c 64", "tcp --tls -c 100 -s 64 -r 2000",
                            effort, yielding=True)
    return latency_table(rounds, "Flood, handshakes a second")
