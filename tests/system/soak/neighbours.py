"""One quiet endpoint, beside others that take all they can of what the endpoints share."""

import collections
import contextlib
import itertools
import socket
import struct
import threading

from harness.daemon import forward
from harness.network import SMALL_BUFFER
from harness.reasons import nonzero
from harness.streams import background, exchange, receive_all, reset
from harness.tls import as_client, as_server, identity, trusting
from harness.waiting import TIMEOUT_S, ticks, wait_until

DESCRIPTORS = 1024
LOCAL_PORTS = 512
HUNG_CLIENTS = 400
SCRAPERS = 48
IP_PKTINFO = 8


class Neighbours:
    """`counts` has what the quiet endpoint served, and what the others did."""

    def __init__(self, launcher, net):
        self.counts = collections.Counter()
        self._net = net
        self._ending = threading.Event()
        self._quiet, self._secure, self._hung, self._flooded, self._http = (
            net.address() for _ in range(5))
        server = net.address()
        self._listener, self._datagrams = net.listen(server), net.udp(server)
        self._endpoints = [
            forward(self._quiet, server, name="quiet"),
            forward(self._quiet, server, name="quiet-udp", protocol="udp", idle_timeout="2s"),
            forward(self._secure, server, name="quiet-tls", tls=identity().files,
                    upstream_tls=trusting()),
            forward(self._hung, net.listen().getsockname(), name="hung", upstream_tls=trusting(),
                    handshake_timeout="3s"),
            forward(self._flooded, net.udp(net.address()).getsockname(), name="flooded",
                    protocol="udp", idle_timeout="3s")]
        net.set_local_ports(40000, 40000 + LOCAL_PORTS - 1)
        self._daemon = launcher(*self._endpoints, net=net, descriptor_limit=(DESCRIPTORS,) * 2,
                                settings={"metrics": self._http, "log": {"sessions": False}})

    def run(self, seconds):
        with contextlib.ExitStack() as workers:
            for neighbour in self._hang, self._flood, self._stall_scrapes, self._reload:
                workers.callback(background(neighbour).result)
            workers.callback(self._ending.set)
            wait_until(self._shortages, "the neighbours to use up their shares")
            for _ in ticks(seconds):
                self._serve_quiet_clients()
                self._ask_for_health()
        for name, endpoint in self._daemon.control.endpoints().items():
            if name.startswith("quiet"):
                assert not nonzero(endpoint["refused"]) and not nonzero(endpoint["dropped"]), name
                assert endpoint["upstreams"][0]["failures"] == 0, name
        self._daemon.control.wait_for_sessions(0)
        self._daemon.wait_until_holding(sockets=0)

    def _shortages(self):
        hung, flooded = map(self._daemon.control.endpoints().get, ["hung", "flooded"])
        return hung["refused"]["descriptors"] and flooded["closed"]["evicted"]

    def _serve_quiet_clients(self):
        net = self._net
        with net.connect(self._quiet) as client, net.accept(self._listener) as server:
            exchange(client, server)
        with net.connect(self._secure) as client:
            secured = as_client(client)
            with net.accept(self._listener) as server:
                exchange(secured, as_server(server))
        with net.udp_client(self._quiet) as client:
            client.send(b"question")
            self._datagrams.sendto(b"answer", self._datagrams.recvfrom(16)[1])
            assert client.recv(16) == b"answer"
        self.counts["quiet clients"] += 3

    def _ask_for_health(self):
        with self._net.connect(self._http) as client:
            client.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
            assert receive_all(client).endswith(b"\r\n\r\nok\n")
        assert self._daemon.control.status()["state"] == "running"

    def _rounds(self, name, pause_s):
        for number in itertools.count():
            if self._ending.wait(pause_s):
                return
            self.counts[name] += 1
            yield number

    def _keep_open(self, name, most, pause_s, connect):
        opened = collections.deque()
        for _ in self._rounds(name, pause_s):
            # The first round opens them all, however slow the machine is.
            for _ in range(most + 1 - len(opened)):
                with contextlib.suppress(ConnectionError):
                    opened.append(connect())
            if len(opened) > most:
                reset(opened.popleft())
        for sock in opened:
            reset(sock)

    def _hang(self):
        self._keep_open("hung clients", HUNG_CLIENTS, 0.001, lambda: self._net.connect(self._hung))

    def _stall_scrapes(self):
        def scrape():
            scraper = self._net.connect(self._http, SMALL_BUFFER)
            scraper.sendall(b"GET /metrics HTTP/1.1\r\nHost: soak\r\n\r\n")
            return scraper

        self._keep_open("stalled scrapes", SCRAPERS, 0.02, scrape)

    def _flood(self):
        """Each datagram comes from another address of the loopback network."""
        sender = self._net.udp(("0.0.0.0", self._net.ports.take()))
        for number in self._rounds("bursts of flows", 0.01):
            for host in range(1, 21):
                source = bytes([127, 1, number % 256, host])
                sender.sendmsg([b"flood"], [(socket.IPPROTO_IP, IP_PKTINFO,
                                             struct.pack("i4s4x", 0, source))], 0, self._flooded)

    def _reload(self):
        for number in self._rounds("reloads", 0.05):
            self._daemon.reload(*({**each, "connect_timeout": TIMEOUT_S + number % 2}
                                  for each in self._endpoints))
