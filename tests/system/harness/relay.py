"""A forwarding endpoint with the test at both ends."""

from .daemon import forward
from .network import IPV4
from .streams import KIB, transfer

LARGEST_DATAGRAM = 65507


def warm_up(sender, receiver):
    """Give a flow the large reads after which it splices, if it can have a pipe."""
    for _ in range(3):
        transfer(sender, receiver, bytes(24 * KIB))


class TcpRelay:
    """`keys` go to the endpoint. `receive_buffer` is for the test's own sockets."""

    def __init__(self, arknetd, net, listen=IPV4, upstream=IPV4, receive_buffer=None,
                 settings=None, **keys):
        self._net = net
        self._receive_buffer = receive_buffer
        self.address = net.address(listen)
        self.upstream = net.listen(net.address(upstream), receive_buffer=receive_buffer)
        self.daemon = arknetd(forward(self.address, self.upstream.getsockname(), **keys),
                              settings=settings, net=net)

    def connect(self, warm=True):
        """Open a session and return (client, server)."""
        client = self._net.connect(self.address, self._receive_buffer)
        server = self._net.accept(self.upstream)
        if warm:
            warm_up(client, server)
            warm_up(server, client)
        return client, server


class UdpRelay:
    """`keys` go to the endpoint."""

    def __init__(self, arknetd, net, listen=IPV4, upstream=IPV4, settings=None, **keys):
        self._net = net
        self.address = net.address(listen)
        self.upstream = net.udp(net.address(upstream))
        self.daemon = arknetd(
            forward(self.address, self.upstream.getsockname(), protocol="udp", **keys),
            settings=settings, net=net)

    def client(self):
        return self._net.udp_client(self.address)

    def round_trip(self, client, data=b"ping"):
        """Take a datagram there and back, and return the session's address at the upstream."""
        client.send(data)
        received, session = self.upstream.recvfrom(LARGEST_DATAGRAM)
        assert received == data
        self.upstream.sendto(data, session)
        assert client.recv(LARGEST_DATAGRAM) == data
        return session
