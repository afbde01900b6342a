"""Headers of the PROXY protocol, written from its specification."""

import socket
import struct

from .network import IPV4, family_of

SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
LONGEST_HEADER = 4096
NOOP_TLV = 4

TRUSTED = [IPV4]
CLIENT = "127.9.9.9", 40009
DESTINATION = "127.8.8.8", 443

# Headers that name no client.
NAMELESS = {"v1": b"PROXY UNKNOWN\r\n", "v2": SIGNATURE + b"\x20\0\0\0"}


def header(version, client=CLIENT, destination=DESTINATION, protocol="tcp", size=None):
    """With `size`, a TLV pads a header of version 2 to that many bytes."""
    family = family_of(client)
    if version == "v1":
        return (f"PROXY TCP{4 if family == socket.AF_INET else 6} "
                f"{client[0]} {destination[0]} {client[1]} {destination[1]}\r\n").encode()
    body = (socket.inet_pton(family, client[0]) + socket.inet_pton(family, destination[0])
            + struct.pack("!HH", client[1], destination[1]))
    if size:
        padding = size - len(SIGNATURE) - 4 - len(body) - 3
        body += struct.pack(f"!BH{padding}x", NOOP_TLV, padding)
    transport = (0x10 if family == socket.AF_INET else 0x20) | (1 if protocol == "tcp" else 2)
    return SIGNATURE + struct.pack("!BBH", 0x21, transport, len(body)) + body


def tlv(kind, value):
    return struct.pack("!BH", kind, len(value)) + value


def with_tlvs(start, *tlvs):
    """The header of version 2 with these bytes added."""
    body = start[16:] + b"".join(tlvs)
    return start[:14] + struct.pack("!H", len(body)) + body


def udp_header(client=CLIENT, destination=DESTINATION, size=None):
    return header("v2", client, destination, "udp", size)
