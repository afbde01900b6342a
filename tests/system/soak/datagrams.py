"""Random UDP traffic, in which a datagram may be lost but nothing else may happen to it."""

import collections
import contextlib
import itertools
import select
import threading
import time

from harness.daemon import echo, forward
from harness.streams import KIB, background
from harness.traffic import send_run

from .peer import any_size

ID_BYTES = 8
CLIENTS_PER_ENDPOINT = 6
LARGEST_SEGMENT = 500


class Datagrams:
    """Both the clients and an upstream that echoes. Each datagram starts with its id."""

    def __init__(self, link, rng):
        net = link.net
        self._largest = link.largest_datagram
        self._noise = rng.randbytes(128 * KIB)
        self._ids = itertools.count()
        self._sent = {}
        self._forwarded, self._returned = set(), set()
        self._upstream = net.udp(net.address(link.test_host))
        addresses = [net.address(link.daemon_host) for _ in range(4)]
        keys = {"protocol": "udp", "idle_timeout": "150ms", "reuseport": rng.random() < 0.5}
        self.endpoints = [echo(addresses[0], name="udp-echo", **keys),
                          forward(addresses[1], self._upstream.getsockname(), name="udp-forward",
                                  **keys),
                          *(forward(addresses[2 + replies], self._upstream.getsockname(),
                                    name=f"udp-replies-{replies}", replies=replies, **keys)
                            for replies in (0, 1))]
        self._clients = [net.udp_client(address, link.test_host)
                         for address in addresses * CLIENTS_PER_ENDPOINT]
        self._one_way = set(self._clients[2::len(addresses)])

    @contextlib.contextmanager
    def serving(self):
        closing = threading.Event()
        receiving = background(self._receive, closing)
        try:
            yield
        finally:
            closing.set()
        receiving.result()

    def burst(self, rng):
        """Send from one client: a run that the kernel keeps together, or separate datagrams."""
        client = rng.choice(self._clients)
        with contextlib.suppress(ConnectionRefusedError, BlockingIOError):
            if rng.random() < 0.4:
                size = any_size(rng, LARGEST_SEGMENT)
                sizes = [size] * rng.randint(1, 30) + [rng.randint(0, size)]
                send_run(client, [self._make(client, each) for each in sizes])
            else:
                sizes = [any_size(rng, self._largest - ID_BYTES) - 1 for _ in range(2)]
                for size in rng.choices(sizes, k=rng.randint(1, 8)):
                    client.send(self._make(client, size))
        time.sleep(rng.uniform(0, 0.03))

    def outcomes(self):
        awaited = sum(client not in self._one_way for client, _ in self._sent.values())
        return collections.Counter(returned=len(self._returned), lost=awaited - len(self._returned))

    def _content(self, number, size):
        at = number * 257 % (64 * KIB)
        return number.to_bytes(ID_BYTES, "big") + self._noise[at:at + size]

    def _make(self, client, size):
        number = next(self._ids)
        self._sent[number] = client, size
        return self._content(number, size)

    def _receive(self, closing):
        sockets = {sock.fileno(): sock for sock in (self._upstream, *self._clients)}
        poller = select.poll()
        for descriptor, sock in sockets.items():
            # A send may take the error that woke the poll.
            sock.setblocking(False)
            poller.register(descriptor, select.POLLIN)
        while not closing.is_set():
            for descriptor, _ in poller.poll(20):
                with contextlib.suppress(ConnectionRefusedError, BlockingIOError):
                    self._take(sockets[descriptor])

    def _take(self, sock):
        data, sender = sock.recvfrom(64 * KIB)
        number = int.from_bytes(data[:ID_BYTES], "big")
        assert number in self._sent, f"a datagram that nobody sent: {data[:32]}"
        client, size = self._sent[number]
        assert data == self._content(number, size), \
            f"datagram {number} was altered: {ID_BYTES + size} bytes became {len(data)}"
        seen = self._forwarded if sock is self._upstream else self._returned
        assert number not in seen, f"datagram {number} came twice"
        seen.add(number)
        if sock is self._upstream:
            sock.sendto(data, sender)
        else:
            assert sock is client, f"datagram {number} went to another client"
