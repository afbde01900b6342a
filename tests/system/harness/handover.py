"""The messages of an upgrade, written from docs/state-format.md."""

import socket
import struct

from .streams import receive

HEADER = struct.Struct("!4sIIQ")
MAGIC = b"ARKU"
HELLO, LISTENERS, PREPARED, STATE, COMMIT, FAILED = range(1, 7)


def message(kind, body, descriptors=0):
    return HEADER.pack(MAGIC, kind, descriptors, len(body)) + body


def send_message(channel, kind, body, sockets):
    channel.sendall(message(kind, body, len(sockets)))
    socket.send_fds(channel, [b"\0"], [sock.fileno() for sock in sockets])


def receive_message(channel):
    """The type and the body of a message without descriptors."""
    magic, kind, descriptors, size = HEADER.unpack(receive(channel, HEADER.size))
    assert (magic, descriptors) == (MAGIC, 0)
    return kind, receive(channel, size)
