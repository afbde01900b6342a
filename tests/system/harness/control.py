"""A client of the control socket."""

import io
import json
import socket
import struct

from .metrics import Metrics
from .streams import receive_all
from .waiting import TIMEOUT_S, wait_until


def request_line(command, **fields):
    return json.dumps({"command": command, **fields}).encode() + b"\n"


def read_reply(sock):
    """Returns "ok" or "error" and the body, once the daemon has closed the connection."""
    stream = io.BytesIO(receive_all(sock))
    verdict, frames = "more", []
    while verdict == "more":
        head = stream.readline()
        assert head, "the daemon closed the connection without a whole reply"
        verdict, length = head.decode().split(" ")
        frames.append(stream.read(int(length)))
        assert len(frames[-1]) == int(length), head
    assert verdict in ("ok", "error") and not stream.read(), head
    return verdict, b"".join(frames).decode()


class Control:
    def __init__(self, path):
        self.path = str(path)

    def connect(self):
        sock = socket.socket(socket.AF_UNIX)
        try:
            # With a time-out of Python's, a full backlog would be an error instead of a wait.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", TIMEOUT_S, 0))
            sock.connect(self.path)
        except OSError:
            sock.close()
            raise
        sock.settimeout(TIMEOUT_S)
        return sock

    def send(self, command, **fields):
        """Make a request, and return the connection for `read_reply`."""
        sock = self.connect()
        sock.sendall(request_line(command, **fields))
        return sock

    def ask(self, command, **fields):
        """The body of the reply to a request that must succeed."""
        return self._exchange("ok", command, fields)

    def refusal(self, command, **fields):
        """The body of the reply to a request that must fail."""
        return self._exchange("error", command, fields)

    def status(self):
        return json.loads(self.ask("status"))

    def endpoints(self):
        """The endpoints in the status, by name."""
        self.settle()
        listed = self.status()["endpoints"]
        by_name = {endpoint["name"]: endpoint for endpoint in listed}
        assert len(by_name) == len(listed), "an endpoint is listed twice"
        return by_name

    def sessions(self, **fields):
        return json.loads(self.ask("sessions", **fields))["sessions"]

    def metrics(self):
        self.settle()
        return Metrics(self.ask("metrics"))

    def settle(self):
        """A lane counts bytes just after it sends them. A listing waits for every lane."""
        self.ask("sessions")

    def wait_for_sessions(self, count):
        """The status counts a client from its admission, and the listing once its lane has it."""
        wait_until(lambda: self.status()["sessions"] == count == len(self.sessions()),
                   f"{count} open sessions")

    def _exchange(self, wanted, command, fields):
        with self.send(command, **fields) as sock:
            verdict, body = read_reply(sock)
        assert verdict == wanted, body
        return body
