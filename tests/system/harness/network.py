"""Addresses and sockets. An address is (host, port), or the path of a unix socket."""

import contextlib
import itertools
import random
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from .waiting import TIMEOUT_S

IPV4 = "127.0.0.1"
IPV6 = "::1"
UNIX = "unix"
SMALL_BUFFER = 4096
UDP_SEGMENT = 103


def address_text(address):
    """The address as arknetd writes it."""
    if isinstance(address, str):
        return f"unix:{address}"
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def family_of(address):
    if isinstance(address, str):
        return socket.AF_UNIX
    return socket.AF_INET6 if ":" in address[0] else socket.AF_INET


class Ports:
    """A block of ports below the ephemeral range, shared with no other worker or run.

    The claim is an abstract unix socket, which the kernel gives up when its owner dies.
    """

    BLOCK = 200
    BLOCKS = range(20000, 32000, BLOCK)

    def __init__(self):
        self._claim = socket.socket(socket.AF_UNIX)
        for self._first in random.sample(self.BLOCKS, len(self.BLOCKS)):
            with contextlib.suppress(OSError):
                self._claim.bind(f"\0arknet-test-ports-{self._first}")
                break
        else:
            raise RuntimeError("every block of test ports is claimed")
        self._next = self._first

    def close(self):
        self._claim.close()

    def take(self, count=1):
        """The first of `count` consecutive ports that are free for TCP and UDP."""
        for _ in range(self.BLOCK):
            if self._next + count > self._first + self.BLOCK:
                self._next = self._first
            first = self._next
            self._next += count
            if all(map(self._is_free, range(first, first + count))):
                return first
        raise RuntimeError("no test port is free")

    @staticmethod
    def _is_free(port):
        for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
            with socket.socket(socket.AF_INET, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
                try:
                    probe.bind((IPV4, port))
                except OSError:
                    return False
        return True


class Network:
    """The host's loopback. Every socket made here has a time-out and is closed after the test."""

    command_prefix = ()

    def __init__(self, ports, directory):
        self.ports = ports
        self._paths = (str(directory / f"{n}.sock") for n in itertools.count())
        self._sockets = []

    def close(self):
        while self._sockets:
            self._sockets.pop().close()

    def address(self, host=IPV4):
        """An address that nothing is bound to. `host` may be UNIX."""
        return next(self._paths) if host == UNIX else (host, self.ports.take())

    def socket(self, family, kind=socket.SOCK_STREAM, protocol=0):
        return self._own(self._make(family, kind, protocol))

    def listen(self, address=None, backlog=1024, receive_buffer=None):
        address = address or self.address()
        listener = self._stream(address, receive_buffer)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(backlog)
        return listener

    def accept(self, listener):
        return self._own(listener.accept()[0])

    def connect(self, address, receive_buffer=None, source=None):
        client = self._stream(address, receive_buffer)
        if source:
            client.bind((source, 0))
        client.connect(address)
        return client

    def is_refused(self, address, source=None):
        """Whether a connection is reset unserved, which connect itself may be the one to see."""
        try:
            with self.connect(address, source=source) as client:
                client.recv(1)
        except ConnectionResetError:
            return True
        return False

    def black_hole(self, address=None):
        """An address at which connecting hangs, because its backlog is full."""
        address = self.listen(address, backlog=0).getsockname()
        self.connect(address)
        return address

    def udp(self, address=(IPV4, 0)):
        bound = self.socket(family_of(address), socket.SOCK_DGRAM)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        bound.bind(address)
        return bound

    def udp_client(self, address, source=None):
        """A connected socket, which takes replies from `address` only."""
        loopback = IPV6 if family_of(address) == socket.AF_INET6 else IPV4
        client = self.udp((source or loopback, 0))
        client.connect(address)
        return client

    def client(self, protocol, address, source=None):
        return (self.connect if protocol == "tcp" else self.udp_client)(address, source=source)

    def _make(self, family, kind, protocol):
        return socket.socket(family, kind, protocol)

    def _own(self, made):
        made.settimeout(TIMEOUT_S)
        if made.type == socket.SOCK_STREAM and made.family != socket.AF_UNIX:
            made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets.append(made)
        return made

    def _stream(self, address, receive_buffer):
        made = self.socket(family_of(address))
        if receive_buffer:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        return made


class PrivateNetwork(Network):
    """A namespace with no way out, for wildcards, low ports, broadcast and multicast.

    The test stays outside, and uses sockets that a process inside makes for it. Networks can be
    linked if one was made `beside` the other.
    """

    UNSHARE = "-Urn"
    ENTER = ("--user", "--net", "--preserve-credentials")

    def __init__(self, ports, directory, beside=None):
        super().__init__(ports, directory)
        self._making = threading.Lock()
        self._channel, inner = socket.socketpair(type=socket.SOCK_SEQPACKET)
        helper = Path(__file__).with_name("netns_helper.py")
        unshare = (*beside.command_prefix, "unshare", "-n") if beside else ("unshare", self.UNSHARE)
        with inner:
            self._helper = subprocess.Popen([*unshare, sys.executable, "-IS", helper],
                                            stdin=inner, stderr=subprocess.PIPE, text=True)
        if not self._channel.recv(16):
            self._channel.close()
            pytest.skip(f"no network namespace: {self._helper.communicate()[1].strip()}")
        self.pid = self._helper.pid
        self.command_prefix = ("nsenter", f"--target={self.pid}", *self.ENTER)
        self.ip("link set lo up")

    def close(self):
        super().close()
        self._channel.close()
        self._helper.communicate(timeout=TIMEOUT_S)

    def ip(self, *commands):
        subprocess.run([*self.command_prefix, "ip", "-batch", "-"], input="\n".join(commands),
                       text=True, check=True, timeout=TIMEOUT_S)

    def set_local_ports(self, first, last):
        subprocess.run([*self.command_prefix, "tee", "/proc/sys/net/ipv4/ip_local_port_range"],
                       input=f"{first} {last}", stdout=subprocess.DEVNULL, text=True, check=True,
                       timeout=TIMEOUT_S)

    def send_icmp6(self, kind_and_code, source, destination):
        """Report on a datagram that went over the loopback from `source` to `destination`."""
        loopback = socket.inet_pton(socket.AF_INET6, IPV6)
        quoted = struct.pack("!IHBB16s16sHHHH", 6 << 28, 8, socket.IPPROTO_UDP, 64, loopback,
                             loopback, source[1], destination[1], 8, 0)
        raw = self.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
        raw.sendto(struct.pack("!BBHI", *kind_and_code, 0, 1400) + quoted, (IPV6, 0))

    def counter(self, group, name):
        """One of the kernel's IPv4 statistics, such as Udp NoPorts."""
        lines = Path(f"/proc/{self._helper.pid}/net/snmp").read_text().splitlines()
        names, values = (line.split() for line in lines if line.startswith(f"{group}:"))
        return int(values[names.index(name)])

    def _make(self, family, kind, protocol):
        with self._making:
            self._channel.send(bytes([family, kind, protocol]))
            descriptor, = socket.recv_fds(self._channel, 16, 1)[1]
            # Until the helper has closed its copy, closing this one would not free the port.
            assert self._channel.recv(16) == b"closed"
        return socket.socket(fileno=descriptor)
