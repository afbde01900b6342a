"""Random TCP sessions over every kind of endpoint, and the verdict on each of their streams."""

import collections
import contextlib
import itertools
import selectors
import socket
import struct
import threading

from harness.network import address_text
from harness.proxy import SIGNATURE, header
from harness.streams import KIB, background, reset
from harness.tls import NAME, as_client, as_server, client_context, identity, server_context
from harness.tls import trusting

from .peer import Peer, Script, any_size

# An id starts with the bytes that choose its route.
GREETING_BYTES, ID_BYTES = 16, 24
SSH, HTTP, TAG = b"SSH-2.0-soak\r\n", b"GET / HTTP/1.1\r\n", b"soak"
AUTHORITY_TLV = 2

# Each of these has its own listener, so a session that takes a wrong route is noticed.
UPSTREAMS = ("plain", "tls", "ssh", "http", "tagged", "other", "tlvs", "capped", "transparent")
TLS_UPSTREAMS = ("tls", "tagged")

# `upstream` is None for echo. A client with a `server_name` speaks TLS.
Route = collections.namedtuple("Route", "endpoint upstream server_name greeting source weight",
                               defaults=(None, b"", None, 1))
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


def receive_start(stream, size):
    """Raises EOFError if the stream ends cleanly before so many bytes."""
    data = b""
    while len(data) < size:
        if not (more := stream.recv(size - len(data))):
            raise EOFError
        data += more
    return data


def receive_tlvs(sock):
    """Takes a PROXY header of version 2 for IPv4, and returns its TLVs by type."""
    signature, size = struct.unpack("!12s2xH", receive_start(sock, 16))
    assert signature == SIGNATURE
    rest, tlvs = receive_start(sock, size)[12:], {}
    while rest:
        kind, size = struct.unpack_from("!BH", rest)
        tlvs[kind], rest = rest[3:3 + size], rest[3 + size:]
    return tlvs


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
                           for kind in UPSTREAMS}
        self.endpoints = []
        self._routes = [*self._simple_routes(), *self._shared_port()]

    @contextlib.contextmanager
    def serving(self):
        """Leaving waits for the upstreams' sessions to end."""
        closing = threading.Event()
        accepting = background(self._accept, closing)
        try:
            yield
        finally:
            closing.set()
        accepting.result()
        while self._servers:
            self._servers.pop().result()

    def run_client(self, rng):
        """Be the client of one session."""
        route, = rng.choices(self._routes, [route.weight for route in self._routes])
        name = route.greeting.ljust(GREETING_BYTES, b"\0") + struct.pack("!Q", next(self._ids))
        _, client, server = self._sessions[name] = self._plan(rng, route, name)
        with self._making:
            sock = self._link.net.socket(socket.AF_INET)
        if rng.random() < 0.3:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
        with reset_on_error(sock):
            if route.source:
                sock.bind((route.source, 0))
            sock.connect(route.endpoint["listen"])
            if "accept_proxy" in route.endpoint:
                sock.sendall(header(rng.choice(["v1", "v2"])))
            stream = (as_client(sock, self._contexts[0], route.server_name) if route.server_name
                      else sock)
            Peer(stream, client, server.data, self._running).run()

    def verify(self, stopped):
        """Check the sessions since the last call, and count their streams by outcome.

        A stop gives a quiet session a clean end, so then a stream may end where its sender rested.
        """
        outcomes = collections.Counter()
        assert stopped or not self._nameless_ends, "an upstream saw a clean end within the id"
        for session in self._sessions.values():
            route, client, server = session
            interrupted = stopped or client.reset_at is not None or server.reset_at is not None
            for sender, receiver in {(client, server), (server, client)}:
                whole = sender.sent_end and receiver.received == len(sender.data)
                if receiver.saw_end and not whole:
                    assert stopped and receiver.received in sender.rests, \
                        f"a cut stream ended cleanly: {session}"
                outcome = ("whole" if whole and receiver.saw_end else
                           "interrupted" if interrupted else "broken")
                outcomes[outcome] += 1
                outcomes[f"broken at {route.endpoint['name']}"] += outcome == "broken"
            outcomes[f"to {route.upstream}"] += bool(server.received and route.upstream)
        self._sessions.clear()
        return outcomes

    def _to(self, upstream, **keys):
        return {"forward": address_text(self._listeners[upstream].getsockname()), **keys}

    def _endpoint(self, name, **keys):
        address = self._link.net.address(self._link.daemon_host)
        self.endpoints.append({"name": name, "listen": address, **keys})
        return self.endpoints[-1]

    def _simple_routes(self):
        endpoint, to, link = self._endpoint, self._to, self._link
        tls, origin = identity().files, trusting(server_name=NAME)
        yield Route(endpoint("echo", echo=True), None, weight=4)
        yield Route(endpoint("forward", **to("plain")), "plain", weight=8)
        yield Route(endpoint("proxied", **to("plain"), accept_proxy=[link.test_host]), "plain")
        yield Route(endpoint("tls-echo", echo=True, tls=tls), None, NAME)
        yield Route(endpoint("terminate", **to("plain"), tls=tls), "plain", NAME)
        yield Route(endpoint("originate", **to("tls"), upstream_tls=origin), "tls")
        yield Route(endpoint("both", **to("tls"), tls=tls, upstream_tls=origin), "tls", NAME)
        # The first bytes race the time-out, so both ways lead to one upstream.
        yield Route(endpoint("silent", **to("plain"), detect_timeout="1ms",
                             routes=[to("plain", detect="silent")]), "plain")
        capped = [{"address": to("capped")["forward"], "max_sessions": 1}]
        yield Route(endpoint("queue", forward=capped, when_all_down="queue", queue_timeout=0),
                    "capped", weight=4)
        if link.privileged:
            yield Route(endpoint("transparent", **to("transparent"), transparent=True),
                        "transparent", source=link.other_host, weight=3)

    def _shared_port(self):
        to, other = self._to, self._link.other_host
        # A client that the scenario holds still must not count as silent.
        shared = self._endpoint("shared", **to("plain"), detect_timeout="1h", handshake_timeout=0)
        shared["routes"] = [
            to("tls", server_name=NAME),
            to("tlvs", server_name="*.ended.test", tls=identity().files, send_proxy="v2",
               send_proxy_tlvs=True),
            to("other", client=other, connect_timeout="20s"),
            to("ssh", detect="ssh", balance="least-sessions"),
            to("http", detect="http", source=self._link.daemon_host),
            to("tagged", starts_with=TAG.decode(), upstream_tls=trusting(server_name=NAME)),
        ]
        return [Route(shared, "tls", NAME), Route(shared, "tlvs", "www.ended.test"),
                Route(shared, "other", greeting=SSH, source=other),
                Route(shared, "ssh", greeting=SSH), Route(shared, "http", greeting=HTTP),
                Route(shared, "tagged", greeting=TAG), Route(shared, "plain", greeting=TAG[:-1])]

    def _plan(self, rng, route, name):
        def script(start, waits):
            size = any_size(rng, self._link.largest_stream) - 1
            at = rng.randrange(self._link.largest_stream)
            data = start + self._noise[at:at + size]
            # A reset that the link lost would leave the daemon waiting for its keep-alive.
            resets = not self._link.lossy and rng.random() < 0.08
            return Script(rng, data, waits, rng.randint(0, len(data)) if resets else None)

        if not route.upstream:
            client = script(name, None)
            return Session(route, client, client)
        waits = rng.choice([(None, None), ("end", None), (None, "end"), (None, "data")])
        return Session(route, script(name, waits[0]), script(b"", waits[1]))

    def _accept(self, closing):
        with selectors.DefaultSelector() as selector:
            for kind, listener in self._listeners.items():
                selector.register(listener, selectors.EVENT_READ, kind)
            while (ready := selector.select(0.02)) or not closing.is_set():
                for key, _ in ready:
                    sock = self._link.net.accept(key.fileobj)
                    self._servers.append(background(self._serve, key.data, sock))

    def _serve(self, kind, sock):
        with reset_on_error(sock):
            seen = sock.getpeername()[0]
            try:
                tlvs = receive_tlvs(sock) if kind == "tlvs" else None
                stream = as_server(sock, self._contexts[1]) if kind in TLS_UPSTREAMS else sock
                route, client, server = self._sessions[receive_start(stream, ID_BYTES)]
            except EOFError:
                self._nameless_ends += 1
                return
            assert kind == route.upstream, f"{route} led to {kind}"
            assert tlvs is None or tlvs[AUTHORITY_TLV] == route.server_name.encode(), tlvs
            assert seen == (route.source if kind == "transparent" else self._link.daemon_host)
            server.received = ID_BYTES
            Peer(stream, server, client.data, self._running).run()
