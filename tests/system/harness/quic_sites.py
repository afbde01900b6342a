"""An endpoint that routes QUIC by name, with sockets of the test as its sites."""

import os

from . import quic
from .network import address_text

NAMES = "a", "b"


class Sites:
    """`a.test` and `b.test` have routes. `extra` are routes ahead of those, to the site "extra".

    The site "other" is the endpoint's `forward`, unless `fallback` is false.
    """

    def __init__(self, launcher, net, extra=(), fallback=True, settings=None, **keys):
        self._net = net
        self.address = net.address()
        self.sites = {name: net.udp(net.address()) for name in (*NAMES, "extra", "other")}
        routes = [{**selectors, "forward": self.upstream("extra")} for selectors in extra]
        routes += [{"server_name": f"{name}.test", "forward": self.upstream(name)}
                   for name in NAMES]
        self.endpoint = {"name": "quic", "listen": self.address, "protocol": "udp",
                         "routes": routes, **keys}
        if fallback:
            self.endpoint["forward"] = self.upstream("other")
        self.daemon = launcher(self.endpoint, settings=settings)

    def upstream(self, site):
        return address_text(self.sites[site].getsockname())

    def client(self, source=None):
        return self._net.udp_client(self.address, source)

    def expect(self, site, *datagrams):
        """The site gets just these next, from one address, which is returned."""
        got = [self.sites[site].recvfrom(65536) for _ in datagrams]
        assert [datagram for datagram, _ in got] == list(datagrams)
        [peer] = {peer for _, peer in got}
        return peer

    def carry(self, client, site, *datagrams):
        for datagram in datagrams:
            client.send(datagram)
        return self.expect(site, *datagrams)

    def answer(self, site, peer, client, datagram=b"\x40answer"):
        self.sites[site].sendto(datagram, peer)
        assert client.recv(65536) == datagram

    def connect(self, site, client=None, id_size=8):
        """Returns the client, the address that the site sees, and the id that the site chose."""
        client, server_id = client or self.client(), os.urandom(id_size)
        peer = self.carry(client, site, *quic.flight(f"{site}.test"))
        self.answer(site, peer, client, quic.opaque(quic.INITIAL, b"", server_id))
        assert self.carry(client, site, quic.short(server_id)) == peer
        return client, peer, server_id

    def settle(self, client=None):
        """Returns once the daemon has dealt with all that was sent before."""
        self.carry(client or self.client(), "b", *quic.flight("b.test"))
