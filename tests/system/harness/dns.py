"""A DNS server on loopback, whose answers a test can change."""

import collections
import contextlib
import heapq
import ipaddress
import selectors
import socket
import struct
import threading
import time

from .streams import KIB, background, receive

A, CNAME, AAAA, SRV = 1, 5, 28, 33
SERVFAIL, NXDOMAIN = 2, 3
HEADER_SIZE = 12
RESPONSE_FLAGS = 0x8580
TRUNCATED = 0x200
INTERNET = 1
LONGEST_DATAGRAM, LONGEST_MESSAGE = 512, 65535


def encode_name(name):
    labels = filter(None, name.split("."))
    return b"".join(bytes([len(label)]) + label.encode() for label in labels) + b"\0"


def encode_record(name, kind, ttl, data):
    return encode_name(name) + struct.pack("!HHIH", kind, INTERNET, ttl, len(data)) + data


def read_question(query):
    """Returns the name, the type, and the question as it was sent."""
    labels, at = [], HEADER_SIZE
    while size := query[at]:
        labels.append(query[at + 1:at + 1 + size].decode().lower())
        at += 1 + size
    return ".".join(labels), struct.unpack_from("!H", query, at + 1)[0], query[HEADER_SIZE:at + 5]


class NameServer:
    """A daemon that is given a name must be started with `settings`, so that it asks only here.

    Names that have not been set do not exist. While `silent`, nothing is answered. Queries for
    the record types in `failing` get SERVFAIL. `delays` has the seconds by which datagrams are
    answered late, by name or by record type. `edit` is given the list of a reply's records, and
    returns those to send.
    """

    def __init__(self, net, address=None):
        address = address or net.address()
        self._net = net
        self._socket, self._listener = net.udp(address), net.listen(address)
        self.settings = {"nameservers": [address]}
        self.silent = False
        self.failing = set()
        self.delays = {}
        self.edit = list
        self._names = {}
        self._questions = collections.Counter()
        self._late = []
        self._closing = threading.Event()
        self._serving = background(self._serve)

    def close(self):
        self._closing.set()
        self._serving.result()

    def set(self, name, *hosts, ttl=1):
        addresses = map(ipaddress.ip_address, hosts)
        self._names[name] = 0, [(A if each.version == 4 else AAAA, ttl, each.packed)
                                for each in addresses]

    def set_srv(self, name, *records, ttl=1):
        """Each record is a priority, a weight, a port and a target."""
        self._names[name] = 0, [(SRV, ttl, struct.pack("!3H", *numbers) + encode_name(target))
                                for *numbers, target in records]

    def alias(self, name, target, ttl):
        self._names[name] = 0, [(CNAME, ttl, target)]

    def fail(self, name, code):
        self._names[name] = code, []

    def asked(self, name, kind=A):
        """How many queries there have been for the name's records of this type."""
        return self._questions[name, kind]

    def names_asked(self):
        """In the order of their first queries."""
        return list(dict.fromkeys(name for name, _ in list(self._questions)))

    def _serve(self):
        with selectors.PollSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(self._listener, selectors.EVENT_READ)
            while not self._closing.is_set():
                for key, _ in selector.select(0.02):
                    if key.fileobj is self._socket:
                        self._serve_datagram()
                    elif key.fileobj is self._listener:
                        selector.register(self._net.accept(self._listener), selectors.EVENT_READ)
                    elif not self._serve_stream(key.fileobj):
                        selector.unregister(key.fileobj)
                while self._late and self._late[0][0] <= time.monotonic():
                    self._socket.sendto(*heapq.heappop(self._late)[1:])

    def _serve_datagram(self):
        query, sender = self._socket.recvfrom(KIB)
        name, kind, _ = read_question(query)
        due = time.monotonic() + self.delays.get(name, self.delays.get(kind, 0))
        if reply := self._reply(query, LONGEST_DATAGRAM):
            heapq.heappush(self._late, (due, reply, sender))

    def _serve_stream(self, sock):
        """Returns whether the client is still there."""
        with contextlib.suppress(ConnectionError):
            if sock.recv(1, socket.MSG_PEEK):
                query = receive(sock, int.from_bytes(receive(sock, 2), "big"))
                if reply := self._reply(query, LONGEST_MESSAGE):
                    sock.sendall(len(reply).to_bytes(2, "big") + reply)
                return True
        return False

    def _reply(self, query, longest):
        name, kind, question = read_question(query)
        silent, (code, records) = self.silent, self._answer(name, kind)
        self._questions[name, kind] += 1
        flags, records = RESPONSE_FLAGS | code, self.edit(records)
        if HEADER_SIZE + len(question) + sum(map(len, records)) > longest:
            flags, records = flags | TRUNCATED, []
        head = struct.pack("!2s5H", query, flags, 1, len(records), 0, 0)
        return None if silent else head + question + b"".join(records)

    def _answer(self, name, wanted):
        if wanted in self.failing:
            return SERVFAIL, []
        code, known = self._names.get(name, (NXDOMAIN, []))
        records = []
        for kind, ttl, data in known:
            if kind == CNAME:
                code, rest = self._answer(data, wanted)
                records += [encode_record(name, kind, ttl, encode_name(data)), *rest]
            elif kind == wanted:
                records.append(encode_record(name, kind, ttl, data))
        return code, records
