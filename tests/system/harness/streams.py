"""Sending and checking bytes."""

import fcntl
import itertools
import os
import select
import socket
import struct
import termios
from concurrent.futures import ThreadPoolExecutor

KIB = 1 << 10
MIB = 1 << 20


def background(function, *arguments):
    """Run the function on a thread of its own, and return its future."""
    executor = ThreadPoolExecutor(1)
    future = executor.submit(function, *arguments)
    executor.shutdown(wait=False)
    return future


def receive(sock, size):
    data = bytearray()
    while len(data) < size:
        chunk = sock.recv(min(size - len(data), MIB))
        assert chunk, f"the stream ended after {len(data)} of {size} bytes"
        data += chunk
    return bytes(data)


def expect(sock, data):
    """Receive exactly `data`. A mismatch is reported by offset, since it may be megabytes long."""
    received = receive(sock, len(data))
    assert received == data, f"byte {len(os.path.commonprefix([received, data]))} differs"


def expect_end(sock):
    assert sock.recv(KIB) == b"", "bytes came in place of the end of the stream"


def receive_all(sock):
    return b"".join(iter(lambda: sock.recv(MIB), b""))


def receive_until_reset(sock):
    data = bytearray()
    try:
        while chunk := sock.recv(MIB):
            data += chunk
    except ConnectionResetError:
        return bytes(data)
    raise AssertionError(f"the stream ended cleanly after {len(data)} bytes, without a reset")


def transfer(sender, receiver, data):
    """Send `data` and see it arrive. For echo, both sockets are the same."""
    if len(data) <= 32 * KIB:
        sender.sendall(data)
        expect(receiver, data)
    else:
        sending = background(sender.sendall, data)
        expect(receiver, data)
        sending.result()


def exchange(client, server):
    transfer(client, server, b"question")
    transfer(server, client, b"answer")


def reset(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def pending_error(sock):
    """Shows a reset that came after the end of the stream, which recv does not."""
    return sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


def unacknowledged(sock):
    return struct.unpack("i", fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)))[0]


def is_readable(sock, timeout_s=0):
    return _is_ready(sock, select.POLLIN, timeout_s)


def fill(sock, rng):
    """Send until nothing more is taken, and return what was sent."""
    block = rng.randbytes(64 * KIB)
    sent = bytearray()
    for number in itertools.count():
        if not _is_ready(sock, select.POLLOUT, 0.15):
            return bytes(sent)
        chunk = number.to_bytes(4, "big") + block
        sent += chunk[:sock.send(chunk)]
        assert len(sent) < 256 * MIB, "there is no back-pressure"


def _is_ready(sock, event, timeout_s):
    poller = select.poll()
    poller.register(sock, event)
    return bool(poller.poll(timeout_s * 1000))
