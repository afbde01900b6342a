"""An echo endpoint with admission rules, which may refuse a client."""

import contextlib

from .daemon import echo
from .network import IPV6
from .proxy import CLIENT, DESTINATION, header
from .streams import KIB, is_readable
from .traffic import BOTH
from .waiting import wait_until


class AdmissionEcho:
    """The echo endpoint "echo", for TCP and UDP. `keys` go to it."""

    def __init__(self, arknetd, net, listen=None, settings=None, **keys):
        self._net = net
        self.address = listen or net.address()
        self.daemon = arknetd(self._endpoint(keys), net=net, settings=settings)

    def reload(self, **keys):
        self.daemon.reload(self._endpoint(keys))

    def try_open(self, protocol, source=None, to=None, prefix=b""):
        """The socket of a new session that works, or None once its refusal has been counted."""
        before = self._refusals()
        with contextlib.suppress(ConnectionError):
            client = self._net.client(protocol, to or self.address, source)
            client.send(prefix + b"ping")
            wait_until(lambda: is_readable(client, 0.002) or self._refusals() > before, "a verdict")
            if is_readable(client):
                assert client.recv(KIB) == b"ping"
                return client
        wait_until(lambda: self._refusals() > before, "the refusal to be counted")
        return None

    def try_open_as(self, protocol, host, version="v2"):
        """The same for a client that a header names."""
        destination = (IPV6, DESTINATION[1]) if ":" in host else DESTINATION
        return self.try_open(protocol,
                             prefix=header(version, (host, CLIENT[1]), destination, protocol))

    def _refusals(self):
        return sum(self.daemon.control.status()["endpoints"][0]["refused"].values())

    def _endpoint(self, keys):
        return echo(self.address, name="echo", protocol=BOTH, **keys)
