"""Servers that tell a client which of them it has reached."""

import contextlib
import selectors
import threading

from .network import address_text
from .streams import KIB, background

NAME_QUERY = b"who"


def ask_name(client, header=b""):
    """The name of the upstream that serves this socket."""
    client.send(header + NAME_QUERY)
    name = client.recv(KIB).decode()
    assert name, "the stream ended without an answer"
    return name


class Upstream:
    """Answers all that it reads, over TCP and UDP, with its address, while `answering` is set."""

    def __init__(self, net, address=None):
        self.address = address or net.address()
        self.name = address_text(self.address)
        self.answering = True
        self._net = net
        self._selector = selectors.EpollSelector()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self.start()
        self._serving = background(self._serve)

    def start(self):
        with self._lock:
            self._listener = self._watch(self._net.listen(self.address), self._accept)
            self._bound = [self._listener]
            if isinstance(self.address, tuple):
                self._bound.append(self._watch(self._net.udp(self.address), self._answer_datagram))

    def stop(self):
        """Give up the address, but go on serving the connections that have been made."""
        with self._lock:
            self._accept(self._listener)
            for sock in self._bound:
                self._drop(sock)

    def close(self):
        self._closing.set()
        self._serving.result()
        for key in list(self._selector.get_map().values()):
            self._drop(key.fileobj)
        self._selector.close()

    def _serve(self):
        while not self._closing.is_set():
            for key, _ in self._selector.select(0.02):
                with self._lock, contextlib.suppress(BlockingIOError):
                    if key.fileobj.fileno() >= 0:
                        key.data(key.fileobj)

    def _watch(self, sock, handler):
        sock.setblocking(False)
        self._selector.register(sock, selectors.EVENT_READ, handler)
        return sock

    def _drop(self, sock):
        self._selector.unregister(sock)
        sock.close()

    def _accept(self, listener):
        with contextlib.suppress(BlockingIOError):
            while True:
                self._watch(listener.accept()[0], self._answer_stream)

    def _answer_stream(self, sock):
        with contextlib.suppress(ConnectionError):
            if sock.recv(KIB):
                if self.answering:
                    sock.send(self.name.encode())
                return
        self._drop(sock)

    def _answer_datagram(self, sock):
        _, sender = sock.recvfrom(KIB)
        if self.answering:
            sock.sendto(self.name.encode(), sender)
