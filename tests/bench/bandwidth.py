"""How closely the bandwidth caps hold, and how evenly sessions share them."""

import contextlib
import selectors
import socket
import ssl
import time

from page import table
from subjects import CPUS, SERVER_HOST, UPSTREAM, Arknetd

BLOCK = memoryview(bytes(1 << 20))
# A title, the key, its megabytes a second, the sessions, and whether the clients speak TLS.
CASES = [
    ("One session, spliced", "bandwidth_per_session", 200, 1, False),
    ("12 sessions, spliced", "bandwidth", 100, 12, False),
    ("12 sessions of one source, copied", "bandwidth_per_source", 1, 12, False),
    ("100 sessions", "bandwidth", 20, 100, False),
    ("12 TLS sessions", "bandwidth", 20, 12, True),
]


def connect(subject, listener, tls, stack):
    client = socket.create_connection((SERVER_HOST, subject.port), timeout=10)
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        client = context.wrap_socket(client)
    return stack.enter_context(client), stack.enter_context(listener.accept()[0])


def download(selector, sessions, seconds):
    """The bytes a second that each client received."""
    counts, buffer, began = [0] * sessions, bytearray(len(BLOCK)), time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        for key, _ in selector.select(0.01):
            with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError):
                if key.data is None:
                    key.fileobj.send(BLOCK)
                else:
                    counts[key.data] += key.fileobj.recv_into(buffer)
    return [count / elapsed for count in counts]


def row(effort, title, key, megabytes, sessions, tls):
    host, port = UPSTREAM.split(":")
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server((host, int(port))))
        selector = stack.enter_context(selectors.DefaultSelector())
        subject = stack.enter_context(Arknetd(io="lanes = 4;", tls=tls, cpus=set(CPUS),
                                              keys=f'{key} = "{megabytes}MB/s";'))
        for number in range(sessions):
            client, server = connect(subject, listener, tls, stack)
            client.setblocking(False)
            server.setblocking(False)
            server.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(BLOCK) // 2)
            selector.register(client, selectors.EVENT_READ, number)
            selector.register(server, selectors.EVENT_WRITE)
        download(selector, sessions, 2.5 * effort.seconds)
        before = subject.cpu_ns()
        rates = download(selector, sessions, 5 * effort.seconds)
        busy = (subject.cpu_ns() - before) / (5 * effort.seconds * 1e9)
    part = max(sum(rates), 1) / sessions
    return [title, f"`{key}`, {megabytes} MB/s", f"{sum(rates) / megabytes / 1e6:.3f}",
            f"{busy:.1%}", f"{min(rates) / part:.2f} to {max(rates) / part:.2f}"]


def bandwidth(effort):
    return table(["Case", "Cap", "Rate vs the cap", "CPU, of one core", "A session's part"],
                 [row(effort, *case) for case in CASES])
