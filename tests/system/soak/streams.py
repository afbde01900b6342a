"""Random TCP sessions over every kind of endpoint, and the verdict on each of their streams."""

import collections
import contextlib
import itertools
import socket
import threading

from harness.daemon import echo, forward
from harness.proxy import header
from harness.streams import KIB, background, is_readable, reset
from harness.tls import NAME, as_client, as_server, client_context, identity, server_context
from harness.tls import trusting

from .peer import Peer, Script, any_size

ID_BYTES = 8

# `upstream` is "plain", "tls", or None for echo.
Route = collections.namedtuple("Route", "endpoint address client_tls upstream")
Session = collections.namedtuple("Session", "route client server")


@contextlib.contextmanager
def reset_on_error(sock):
    """Closes the socket; with a reset if the session broke, lest that look like its end."""
    with sock:
        # On a lossy link, only a probe makes up for a lost reset.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
        try:
            yield
        except TimeoutError:
            raise
        except OSError:
            reset(sock)


class Streams:
    """Both the clients and the upstreams. A client's stream starts with its session's id."""

    def __init__(self, link, rng, running):
        self._link = link
        self._running = running
        self._noise = rng.randbytes(2 * link.largest_stream)
        self._contexts = client_context(), server_context()
        self._ids = itertools.count()
        self._making = threading.Lock()  # a private network makes one socket at a time
        self._sessions = {}
        self._nameless_ends = 0
        self._servers = []
        self._listeners = {kind: link.net.listen(link.net.address(link.test_host))
                           for kind in ("plain", "tls")}
        tls = identity().files
        origin = trusting(server_name=NAME)
        by_name = [{"server_name": NAME, "forward": self._listeners["tls"].getsockname()}]
        self._routes = [
            self._route("echo"),
            self._route("forward", "plain"),
            self._route("proxied", "plain", accept_proxy=[link.test_host]),
            self._route("tls-echo", tls=tls),
            self._route("terminate", "plain", tls=tls),
            self._route("originate", "tls", upstream_tls=origin),
            self._route("both", "tls", tls=tls, upstream_tls=origin),
            self._route("pass", "tls", routes=by_name),
        ]
        self.endpoints = [route.endpoint for route in self._routes]

    @contextlib.contextmanager
    def serving(self):
        """Leaving waits for the upstreams' sessions to end."""
        closing = threading.Event()
        acceptors = [background(self._accept, kind, closing) for kind in self._listeners]
        try:
            yield
        finally:
            closing.set()
        for acceptor in acceptors:
            acceptor.result()
        while self._servers:
            self._servers.pop().result()

    def run_client(self, rng):
        """Be the client of one session."""
        name = next(self._ids).to_bytes(ID_BYTES, "big")
        route, client, server = self._sessions[name] = self._plan(rng, name)
        with self._making:
            sock = self._link.net.socket(socket.AF_INET)
        if rng.random() < 0.3:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
        with reset_on_error(sock):
            sock.connect(route.address)
            if "accept_proxy" in route.endpoint:
                sock.sendall(header(rng.choice(["v1", "v2"])))
            stream = as_client(sock, self._contexts[0]) if route.client_tls else sock
            Peer(stream, client, server.data, self._running).run()

    def verify(self, stopped):
        """Check the sessions since the last call, and count their streams by outcome.

        A stop gives a quiet session a clean end, so then a stream may end where its sender rested.
        """
        outcomes = collections.Counter()
        assert stopped or not self._nameless_ends, "an upstream saw a clean end within the id"
        for session in self._sessions.values():
            _, client, server = session
            interrupted = stopped or client.reset_at is not None or server.reset_at is not None
            for sender, receiver in {(client, server), (server, client)}:
                whole = sender.sent_end and receiver.received == len(sender.data)
                if receiver.saw_end and not whole:
                    assert stopped and receiver.received in sender.rests, \
                        f"a cut stream ended cleanly: {session}"
                outcomes["whole" if whole and receiver.saw_end else
                         "interrupted" if interrupted else "broken"] += 1
        self._sessions.clear()
        return outcomes

    def _route(self, name, upstream=None, **keys):
        address = self._link.net.address(self._link.daemon_host)
        endpoint = (forward(address, self._listeners[upstream].getsockname(), name=name, **keys)
                    if upstream else echo(address, name=name, **keys))
        return Route(endpoint, address, "tls" in keys or "routes" in keys, upstream)

    def _plan(self, rng, name):
        def script(start, waits):
            size = any_size(rng, self._link.largest_stream) - 1
            at = rng.randrange(self._link.largest_stream)
            data = start + self._noise[at:at + size]
            # A reset that the link lost would leave the daemon waiting for its keep-alive.
            resets = not self._link.lossy and rng.random() < 0.08
            return Script(rng, data, waits, rng.randint(0, len(data)) if resets else None)

        route, = rng.choices(self._routes, [3, 6, 1, 1, 1, 1, 1, 1])
        if not route.upstream:
            client = script(name, None)
            return Session(route, client, client)
        waits = rng.choice([(None, None), ("end", None), (None, "end"), (None, "data")])
        return Session(route, script(name, waits[0]), script(b"", waits[1]))

    def _accept(self, kind, closing):
        listener = self._listeners[kind]
        while (waiting := is_readable(listener, 0.02)) or not closing.is_set():
            if waiting:
                self._servers.append(background(self._serve, kind, self._link.net.accept(listener)))

    def _serve(self, kind, sock):
        with reset_on_error(sock):
            stream = as_server(sock, self._contexts[1]) if kind == "tls" else sock
            name = b""
            while len(name) < ID_BYTES:
                if not (more := stream.recv(ID_BYTES - len(name))):
                    self._nameless_ends += 1
                    return
                name += more
            _, client, server = self._sessions[name]
            server.received = ID_BYTES
            Peer(stream, server, client.data, self._running).run()
