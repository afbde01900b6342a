"""A DNS server on loopback, whose answers a test can change."""

import ipaddress
import struct
import threading

from .streams import KIB, background, is_readable

A, CNAME, AAAA = 1, 5, 28
SERVFAIL, NXDOMAIN = 2, 3
HEADER_SIZE = 12
RESPONSE_FLAGS = 0x8580
INTERNET = 1


def encode_name(name):
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


def read_question(query):
    """Returns the name, the type, and the question as it was sent."""
    labels, at = [], HEADER_SIZE
    while size := query[at]:
        labels.append(query[at + 1:at + 1 + size].decode().lower())
        at += 1 + size
    return ".".join(labels), struct.unpack_from("!H", query, at + 1)[0], query[HEADER_SIZE:at + 5]


class NameServer:
    """A daemon that is given a name must be started with `settings`, so that it asks only here.

    Names that have not been set do not exist. While `silent`, nothing is answered.
    """

    def __init__(self, net):
        self._socket = net.udp(net.address())
        self.settings = {"nameservers": [self._socket.getsockname()]}
        self.silent = False
        self._names = {}
        self._questions = []
        self._closing = threading.Event()
        self._serving = background(self._serve)

    def close(self):
        self._closing.set()
        self._serving.result()

    def set(self, name, *hosts, ttl=1):
        addresses = map(ipaddress.ip_address, hosts)
        self._names[name] = 0, [(A if each.version == 4 else AAAA, ttl, each.packed)
                                for each in addresses]

    def alias(self, name, target, ttl):
        self._names[name] = 0, [(CNAME, ttl, target)]

    def fail(self, name, code):
        self._names[name] = code, []

    def asked(self, name):
        """How many queries there have been for the name's IPv4 addresses."""
        return self._questions.count((name, A))

    def _serve(self):
        while not self._closing.is_set():
            if is_readable(self._socket, 0.02):
                query, sender = self._socket.recvfrom(KIB)
                name, kind, question = read_question(query)
                if not self.silent:
                    code, records = self._answer(name, kind)
                    head = struct.pack("!2s5H", query, RESPONSE_FLAGS | code, 1, len(records), 0, 0)
                    self._socket.sendto(head + question + b"".join(records), sender)
                self._questions.append((name, kind))

    def _answer(self, name, wanted):
        def record(kind, ttl, data):
            return encode_name(name) + struct.pack("!HHIH", kind, INTERNET, ttl, len(data)) + data

        code, known = self._names.get(name, (NXDOMAIN, []))
        records = []
        for kind, ttl, data in known:
            if kind == CNAME:
                code, rest = self._answer(data, wanted)
                records += [record(kind, ttl, encode_name(data)), *rest]
            elif kind == wanted:
                records.append(record(kind, ttl, data))
        return code, records
