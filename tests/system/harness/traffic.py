"""Clients that show whether, and how, an address is served."""

import contextlib
import socket
import struct
import threading

import pytest

from .network import IPV4, UDP_SEGMENT
from .streams import background, exchange, transfer
from .waiting import wait_until

BOTH = ["tcp", "udp"]


def port_range(first, count):
    return IPV4, f"{first}-{first + count - 1}"


def ping(client):
    """Have a socket echoed, and return it."""
    transfer(client, client, b"ping")
    return client


def send_run(sock, datagrams):
    """Send datagrams of one size, of which the last may be shorter, as one segmented message."""
    sock.sendmsg(datagrams,
                 [(socket.IPPROTO_UDP, UDP_SEGMENT, struct.pack("H", len(datagrams[0])))])


def assert_echoes(net, address):
    ping(net.connect(address))
    ping(net.udp_client(address))


def assert_forwards(net, address, listener, datagrams):
    exchange(net.connect(address), net.accept(listener))
    net.udp_client(address).send(b"ping")
    assert datagrams.recv(16) == b"ping"


def assert_closed(daemon, net, address):
    """Wait until the daemon has let go of an IPv4 address, for both protocols."""
    wait_until(lambda: not any(daemon.listeners(protocol, address[1]) for protocol in BOTH),
               f"{address} to be closed")
    with pytest.raises(ConnectionRefusedError):
        net.connect(address)


class Churn:
    """While entered, threads open, use and close sessions, every one of which must work.

    `completed` has what `use` returned for each.
    """

    def __init__(self, net, address, threads=2, use=ping):
        self.completed = []
        self._use = use
        self._stopping = threading.Event()
        self._workers = [background(self._work, net, address) for _ in range(threads)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.ExitStack() as results:
            for worker in self._workers:
                results.callback(worker.result)
            self._stopping.set()

    def advance(self, sessions=3):
        """Wait for this many more sessions, or for a failure, which leaving reports."""
        target = len(self.completed) + sessions
        wait_until(lambda: len(self.completed) >= target
                   or any(worker.done() for worker in self._workers), "more sessions")

    def _work(self, net, address):
        # The pause keeps the ports in TIME_WAIT well short of the ephemeral range.
        while not self._stopping.wait(0.001):
            with net.connect(address) as client:
                self.completed.append(self._use(client))
