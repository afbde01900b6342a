"""One end of a TCP session: it follows a random script, and checks each byte that it receives."""

import random
import select
import socket
import time

from harness.streams import KIB, MIB, reset
from harness.tls import RECORD_SIZE, TlsStream
from harness.waiting import TIMEOUT_S

PAUSES_PER_SCRIPT = 2
LONGEST_PAUSE_S = 0.03


def any_size(rng, largest):
    """From 1 up, with each order of magnitude as likely as the next."""
    return int(largest ** rng.random())


class Script:
    """What one end is to do, and afterwards what came of it.

    `waits` is what it holds back until the other's stream has ended: "data", "end" or nothing.
    With `reset_at`, it resets once it has sent and received that many bytes in all.
    """

    def __init__(self, rng, data, waits=None, reset_at=None):
        self.seed = rng.getrandbits(32)
        self.data = data
        self.waits = waits
        self.reset_at = reset_at
        self.rests = {0}  # the offsets at which sending may have come to rest
        self.sent_end = False
        self.received = 0
        self.saw_end = False

    def __repr__(self):
        return (f"<{len(self.data)} bytes, sent {max(self.rests)}, sent_end={self.sent_end}, "
                f"received {self.received}, saw_end={self.saw_end}, waits={self.waits}, "
                f"reset_at={self.reset_at}>")


class Peer:
    """`stream` is a socket or a `TlsStream`. Nothing moves while the event `running` is clear."""

    def __init__(self, stream, script, expected, running):
        self._stream = stream
        self._is_tls = isinstance(stream, TlsStream)
        self._socket = stream.socket if self._is_tls else stream
        self._script = script
        self._expected = expected
        self._running = running
        self._rng = random.Random(script.seed)
        self._step = max(len(script.data) // self._rng.choice([1, 4, 40]), 2)
        self._offset = 0
        self._wire = b""
        self._sending = True

    def run(self):
        """Returns when both streams have ended, and raises OSError if the session breaks."""
        script = self._script
        self._socket.setblocking(False)
        while self._sending or not script.saw_end:
            self._running.wait()
            if script.reset_at is not None and self._offset + script.received >= script.reset_at:
                reset(self._socket)
                return
            if self._rng.random() < PAUSES_PER_SCRIPT / 40:
                time.sleep(self._rng.uniform(0, LONGEST_PAUSE_S))
            if not (self._receive() | self._send()):
                self._wait()

    def _wait(self):
        poller = select.poll()
        poller.register(self._socket, (0 if self._script.saw_end else select.POLLIN)
                        | (select.POLLOUT if self._may_send() else 0))
        assert poller.poll(TIMEOUT_S * 1000), f"stalled: {self._socket} {self._script}"

    def _receive(self):
        script = self._script
        if script.saw_end:
            return False
        try:
            data = self._stream.recv(self._rng.choice([16 * KIB, MIB]))
        except BlockingIOError:
            return False
        assert self._expected.startswith(data, script.received), f"wrong bytes: {script}"
        script.received += len(data)
        script.saw_end = not data
        return True

    def _may_send(self):
        script = self._script
        held = script.waits == "data" or (script.waits == "end" and not self._wire
                                          and self._offset == len(script.data))
        return self._sending and (script.saw_end or not held)

    def _send(self):
        if not self._may_send():
            return False
        try:
            self._send_next()
        except BlockingIOError:
            return False
        except BrokenPipeError:
            # The reset came behind an end of stream, which must still be read and judged.
            self._sending = False
        return True

    def _send_next(self):
        script = self._script
        piece = memoryview(script.data)[self._offset:][:self._rng.randint(1, self._step)]
        if self._wire:
            self._wire = self._wire[self._socket.send(self._wire):]
        elif piece and self._is_tls:
            self._wire = self._stream.seal(piece[:RECORD_SIZE])
            self._offset += len(piece[:RECORD_SIZE])
        elif piece:
            self._offset += self._socket.send(piece)
        elif self._is_tls and not script.sent_end:
            script.sent_end = True
            self._wire = self._stream.seal(end=True)
        else:
            script.sent_end = True
            self._sending = False
            if not self._is_tls:
                self._socket.shutdown(socket.SHUT_WR)
        script.rests.add(self._offset)
