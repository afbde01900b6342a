"""Random UDP traffic, in which a datagram may be lost but nothing else may happen to it."""

import collections
import contextlib
import itertools
import select
import threading
import time

from harness import quic
from harness.network import address_text
from harness.streams import KIB, background
from harness.traffic import send_run

from .peer import any_size

ID_BYTES = 8
CLIENTS_PER_ROUTE = 4
LARGEST_SEGMENT = 500
TAG = b"\1soak"
SITES = "a.test", "b.test"

# `upstream` is None for echo. The client of a site speaks QUIC. Others start with their `greeting`.
Client = collections.namedtuple("Client", "socket upstream greeting is_answered")


class Datagrams:
    """Both the clients and upstreams that echo. No two datagrams are alike."""

    def __init__(self, link, rng):
        self._link = link
        self._noise = rng.randbytes(128 * KIB)
        self._ids = itertools.count()
        self._sent = {}
        self._forwarded, self._returned = set(), set()
        self._upstreams = {name: link.net.udp(link.net.address(link.test_host))
                           for name in ("plain", "tagged", "other", *SITES)}
        self._reuseport = rng.random() < 0.5
        self._clients = []
        self.endpoints = []

        to = self._to
        self._add_clients(self._endpoint("udp-echo", echo=True), None)
        self._add_clients(self._endpoint("udp-forward", **to("plain")), "plain")
        for replies in 0, 1:
            self._add_clients(self._endpoint(f"udp-replies-{replies}", **to("plain"),
                                             replies=replies), "plain", is_answered=replies > 0)
        # With no `forward`, the short headers of a connection that has expired are dropped.
        shared = self._endpoint("udp-shared", routes=[
            *(to(site, server_name=site) for site in SITES),
            to("other", client=link.other_host, replies=1),
            to("tagged", starts_with_hex=TAG.hex())])
        self._add_clients(shared, "other", source=link.other_host)
        self._add_clients(shared, "tagged", TAG)
        for site in SITES:
            self._add_clients(shared, site)
        if link.privileged:
            # An offloaded session must last from one burst of its client to the next.
            for key, idle in ("offload", "2s"), ("transparent", "150ms"):
                endpoint = self._endpoint(f"udp-{key}", **to("plain"), idle_timeout=idle,
                                          **{key: True})
                self._add_clients(endpoint, "plain", source=link.other_host)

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
        """Send from one client: QUIC, a run that the kernel keeps together, or single datagrams."""
        client = rng.choice(self._clients)
        with contextlib.suppress(ConnectionRefusedError, BlockingIOError):
            if client.upstream in SITES:
                self._speak_quic(client, rng)
            elif rng.random() < 0.4:
                size = any_size(rng, LARGEST_SEGMENT)
                sizes = [size] * rng.randint(1, 30) + [rng.randint(0, size)]
                send_run(client.socket, [self._make(client, each) for each in sizes])
            else:
                largest = self._link.largest_datagram - ID_BYTES - len(client.greeting)
                sizes = [any_size(rng, largest) - 1 for _ in range(2)]
                for size in rng.choices(sizes, k=rng.randint(1, 8)):
                    client.socket.send(self._make(client, size))
                    # The kernel takes over a session only after a few turns of each side.
                    time.sleep(rng.choice([0, 0, 0.002]))
        time.sleep(rng.uniform(0, 0.02))

    def outcomes(self):
        awaited = sum(client.is_answered for client in self._sent.values())
        return collections.Counter(
            returned=len(self._returned), lost=awaited - len(self._returned),
            quic=sum(self._sent[data].upstream in SITES for data in self._returned))

    def _to(self, upstream, **keys):
        return {"forward": address_text(self._upstreams[upstream].getsockname()), **keys}

    def _endpoint(self, name, **keys):
        address = self._link.net.address(self._link.daemon_host)
        self.endpoints.append({"name": name, "listen": address, "protocol": "udp",
                               "idle_timeout": "150ms", "reuseport": self._reuseport, **keys})
        return self.endpoints[-1]

    def _add_clients(self, endpoint, upstream, greeting=b"", source=None, is_answered=True):
        for _ in range(CLIENTS_PER_ROUTE):
            sock = self._link.net.udp_client(endpoint["listen"], source or self._link.test_host)
            self._clients.append(Client(sock, upstream, greeting, is_answered))

    def _make(self, client, size):
        number = next(self._ids)
        at = number * 257 % (64 * KIB)
        data = client.greeting + number.to_bytes(ID_BYTES, "big") + self._noise[at:at + size]
        self._sent[data] = client
        return data

    def _speak_quic(self, client, rng):
        """A hello in any order, perhaps with a gap. Then short headers, perhaps from a new port."""
        connection = rng.randbytes(8)
        hello = quic.flight(client.upstream, connection, parts=rng.randint(1, 3),
                            version=rng.choice([quic.V1, quic.V2]))
        moved = rng.choice([each for each in self._clients if each.upstream == client.upstream])
        datagrams = [(client, data) for data in rng.sample(hello, len(hello))]
        datagrams += [(sender, quic.short(connection)) for sender in (client, client, moved)]
        for sender, data in datagrams[rng.random() < 0.1:]:
            self._sent[data] = sender
            sender.socket.send(data)
            time.sleep(rng.choice([0, 0.005]))

    def _receive(self, closing):
        sockets = {sock.fileno(): sock for sock in (*self._upstreams.values(),
                                                    *(client.socket for client in self._clients))}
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
        what = f"the datagram {data[:24].hex()} of {len(data)} bytes"
        assert data in self._sent, f"{what} was altered, or nobody sent it"
        client = self._sent[data]
        seen = self._returned if sock is client.socket else self._forwarded
        assert sock in (client.socket, self._upstreams.get(client.upstream)), \
            f"{what} from {client} went to {sock}"
        assert data not in seen, f"{what} came twice"
        seen.add(data)
        if sock is not client.socket:
            sock.sendto(data, sender)
