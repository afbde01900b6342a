"""Sessions of every kind that an upgrade moves, with every byte of their traffic checked."""

import contextlib
import itertools
import socket
import threading

from .daemon import echo, forward
from .network import SMALL_BUFFER
from .relay import warm_up
from .streams import KIB, background, exchange, expect, expect_end, fill, receive, transfer
from .traffic import BOTH, Churn, ping
from .waiting import wait_until

WINDOW = 16


class SessionMix:
    """A daemon that forwards, and echoes, TCP and UDP on one port each.

    It has sessions that are quiet, half-closed from either side, and stalled. `options` go to it.
    """

    def __init__(self, launch, net, rng, **options):
        self._net, self._rng = net, rng
        self.address, self.echo_address, upstream = (net.address() for _ in range(3))
        self._listener = net.listen(upstream, receive_buffer=16 * KIB)
        self._datagrams = net.udp(upstream)
        self.endpoints = [forward(self.address, upstream, name="relay", protocol=BOTH),
                          echo(self.echo_address, name="echo", protocol=BOTH)]
        self.daemon = launch(*self.endpoints, **options)

        self._quiet = self.connect()
        self._echoed = [ping(net.client(protocol, self.echo_address)) for protocol in BOTH]
        self._half_closed = [self._half_close(*self.connect()),
                             self._half_close(*reversed(self.connect()))]
        self._flow = net.udp_client(self.address)
        self._flow.send(b"first")
        self._source = self._datagrams.recvfrom(KIB)[1]
        self._numbers = itertools.count()

        stalled_echo = net.connect(self.echo_address, SMALL_BUFFER)
        pairs = [self.connect(), self.connect()[::-1], (stalled_echo, stalled_echo)]
        for pair in pairs:
            warm_up(*pair)
        filling = [background(fill, sender, rng) for sender, _ in pairs]
        self._stalled = [(*pair, sent.result()) for pair, sent in zip(pairs, filling)]
        self.count, self.sockets = 9, 13

    def connect(self):
        return self._net.connect(self.address, 16 * KIB), self._net.accept(self._listener)

    def check(self):
        """Use every session that is not stalled."""
        exchange(*self._quiet)
        for client in self._echoed:
            ping(client)
        for sender, receiver in self._half_closed:
            transfer(sender, receiver, self._rng.randbytes(KIB))
        self._exchange_datagrams()

    def finish_all(self):
        """Take every TCP session to a clean end."""
        self.check()
        rests = [(*pair, b"") for pair in [self._quiet, *self._half_closed, self._echoed[:1] * 2]]
        for sender, receiver, rest in self._stalled + rests:
            sender.shutdown(socket.SHUT_WR)
            expect(receiver, rest)
            expect_end(receiver)
            receiver.close()

    @contextlib.contextmanager
    def under_load(self):
        """Adds small, bulk and half-closed streams, numbered datagrams and short connections.

        Gives a function that waits until each has gone further. `check` must not run meanwhile.
        """
        bulk = self.connect()
        echoed = self._net.connect(self.echo_address, 16 * KIB)
        self.count += 4
        self.sockets += 7
        with contextlib.ExitStack() as stack:
            small = self.connect()
            loops = [stack.enter_context(Loop(step)) for step in (
                self._exchange_datagrams,
                lambda: transfer(*small, self._rng.randbytes(200)))]
            for pair in bulk, bulk[::-1], (echoed, echoed), self._half_close(*self.connect()):
                loops.append(stack.enter_context(self._stream(*pair)))
            loops.append(stack.enter_context(Churn(self._net, self.echo_address, threads=1)))
            yield lambda: [loop.advance(1) for loop in loops]
        for sock in *bulk, *small, echoed:
            sock.close()

    @contextlib.contextmanager
    def _stream(self, sender, receiver):
        """The receiver is the slower, so that the daemon holds bytes at any moment."""
        block = self._rng.randbytes(64 * KIB)
        sent, received = itertools.count(), itertools.count()
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 * KIB)

        def piece(numbers):
            return next(numbers).to_bytes(8, "big") + block

        def take():
            number = receive(receiver, 8)
            if number == b"the end.":
                return True
            assert number + receive(receiver, len(block)) == piece(received), "the stream differs"

        with Loop(take, until_true=True) as taking:
            with Loop(lambda: sender.sendall(piece(sent)), pause_s=0):
                yield taking
            sender.sendall(b"the end.")
        assert next(sent) == next(received)

    def _exchange_datagrams(self):
        datagrams = [b"%d" % next(self._numbers) for _ in range(WINDOW)]
        for datagram in datagrams:
            self._flow.send(datagram)
        for datagram in datagrams:
            assert self._datagrams.recvfrom(KIB) == (datagram, self._source)
            self._datagrams.sendto(datagram, self._source)
        assert [self._flow.recv(KIB) for _ in datagrams] == datagrams

    @staticmethod
    def _half_close(closing, other):
        """Returns the sender and the receiver of the direction that stays open."""
        closing.shutdown(socket.SHUT_WR)
        expect_end(other)
        return other, closing


class Loop:
    """Repeats a step on a thread until it is left or, with `until_true`, the step says so."""

    def __init__(self, step, pause_s=0.004, until_true=False):
        self._steps = 0
        self._stopping = threading.Event()
        self._until_true = until_true
        self._worker = background(self._work, step, pause_s)

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if error or not self._until_true:
            self._stopping.set()
        self._worker.result()

    def advance(self, steps):
        target = self._steps + steps
        wait_until(lambda: self._steps >= target or self._worker.done(), "traffic to move")
        if self._worker.done():
            self._worker.result()

    def _work(self, step, pause_s):
        while not self._stopping.wait(pause_s) and not step():
            self._steps += 1
