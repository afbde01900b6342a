"""The upstream socket of a short session serves the next one, which must not be able to tell."""

import socket
import subprocess

import pytest

from harness.daemon import forward
from harness.network import IPV4, IPV6
from harness.streams import (KIB, exchange, expect, expect_end, receive_all, receive_until_reset,
                             transfer)
from harness.waiting import wait_until

ONE_LANE = {"io": {"model": "single", "lanes": 1}}


class Relay:
    def __init__(self, arknetd, net, host=IPV4, others=(), receive_buffer=None,
                 descriptor_limit=None, **keys):
        self.net, self.address, self._finished = net, net.address(), 0
        self.upstream = net.listen(net.address(host), backlog=0, receive_buffer=receive_buffer)
        self.daemon = arknetd(forward(self.address, self.upstream.getsockname(), **keys), *others,
                              settings=ONE_LANE, descriptor_limit=descriptor_limit, net=net)

    def connect(self):
        return self.net.connect(self.address), self.net.accept(self.upstream)

    def finish(self, client, server):
        """The client closes first, so the connection to the upstream is over with the session."""
        client.shutdown(socket.SHUT_WR)
        expect_end(server)
        server.close()
        expect_end(client)
        self.wait_for_end()

    def wait_for_end(self):
        self._finished += 1
        assert self.daemon.reasons(self._finished)[-1] == "finished"

    def socket_towards(self, server):
        """The inode of the daemon's socket at the other end."""
        ends = [f":{end[1]:04X}" for end in (server.getpeername(), server.getsockname())]
        table = self.daemon.proc("net/tcp6" if server.family == socket.AF_INET6 else "net/tcp")
        return next(row[9] for row in map(str.split, table.read_text().splitlines())
                    if [end[-5:] for end in row[1:3]] == ends and row[9] != "0")

    def serve_one(self, size=1):
        """Returns the socket that the session has used."""
        client, server = self.connect()
        used = self.socket_towards(server)
        transfer(client, server, bytes(size))
        self.finish(client, server)
        return used

    def connect_through_a_used_socket(self):
        """A spare socket soon goes, so on a slow machine this can take several tries."""
        def attempt():
            used = self.serve_one()
            pair = self.connect()
            return pair if self.socket_towards(pair[1]) == used else self.finish(*pair)

        return wait_until(attempt, "a socket to be used again")


@pytest.fixture
def relay(pool_arknetd, net):
    return lambda **options: Relay(pool_arknetd, net, **options)


@pytest.mark.parametrize("host", [IPV4, IPV6])
def test_used_socket_carries_a_whole_session_and_goes_when_it_is_not_needed(relay, host):
    tcp = relay(host=host)
    client, server = tcp.connect_through_a_used_socket()
    exchange(client, server)
    server.send(b"urgent", socket.MSG_OOB)
    expect(client, b"urgent")
    tcp.finish(client, server)
    tcp.daemon.wait_until_holding(0)


def test_used_socket_resets_if_the_daemon_is_killed(relay):
    tcp = relay()
    _, server = tcp.connect_through_a_used_socket()
    tcp.daemon.kill()
    assert receive_until_reset(server) == b""
    tcp.daemon.expect_exit(-9)


def test_used_socket_reports_a_refusal(relay, net):
    tcp = relay()
    tcp.serve_one()
    tcp.upstream.close()
    assert net.is_refused(tcp.address)
    assert tcp.daemon.reasons(2)[-1] == "connect_failed"


def test_used_socket_waits_for_a_slow_upstream(relay, net):
    tcp = relay(connect_timeout="200ms")
    tcp.serve_one()
    net.connect(tcp.upstream.getsockname())  # which fills the backlog
    assert net.is_refused(tcp.address)
    assert tcp.daemon.reasons(2)[-1] == "connect_timeout"


def test_socket_that_has_bytes_to_deliver_is_not_used_again(relay, rng):
    tcp, data = relay(receive_buffer=KIB), rng.randbytes(12 * KIB)
    client, slow = tcp.connect()
    client.sendall(data)
    client.shutdown(socket.SHUT_WR)
    wait_until(lambda: tcp.daemon.control.sessions()[0]["state"] == "half_closed", "the end")
    slow.shutdown(socket.SHUT_WR)
    tcp.wait_for_end()
    tcp.serve_one()
    assert receive_all(slow) == data


@pytest.mark.parametrize("other_host", [IPV4, "127.0.0.2"])
def test_socket_goes_to_no_other_upstream(relay, net, other_host):
    front, other = net.address(), net.listen(net.address(other_host))
    tcp = relay(others=[forward(front, other.getsockname())])
    used = tcp.serve_one()
    net.connect(front)
    assert tcp.socket_towards(net.accept(other)) != used


def test_socket_does_not_pass_between_sources(relay, net):
    tcp = relay()
    front = net.address()
    upstream = tcp.upstream.getsockname()
    tcp.daemon.reload(forward(tcp.address, upstream), forward(front, upstream, source="127.0.0.9"),
                      settings=ONE_LANE)
    for address, source in [(tcp.address, IPV4), (front, "127.0.0.9")] * 2:
        client, server = net.connect(address), net.accept(tcp.upstream)
        assert server.getpeername()[0] == source
        tcp.finish(client, server)


def test_socket_whose_buffers_may_have_grown_is_not_used_again(relay):
    tcp = relay()
    assert tcp.serve_one(65 * KIB) != tcp.serve_one()


def test_no_socket_is_kept_while_descriptors_are_few(relay):
    tcp = relay(descriptor_limit=(400, 400))
    assert tcp.serve_one() != tcp.serve_one()


@pytest.mark.parametrize("host, timestamps", [("10.9.0.1", 1), (IPV4, 0)])
def test_socket_is_not_used_again_where_time_wait_could_reject_it(pool_arknetd, private_net, host,
                                                                  timestamps):
    private_net.ip("address add 10.9.0.1 dev lo")
    subprocess.run([*private_net.command_prefix, "tee", "/proc/sys/net/ipv4/tcp_timestamps"],
                   input=str(timestamps), text=True, check=True)
    tcp = Relay(pool_arknetd, private_net, host)
    assert tcp.serve_one() != tcp.serve_one()


def test_spare_sockets_give_way_to_new_clients(pool_arknetd, net):
    front, other = net.address(), net.listen()
    tcp = Relay(pool_arknetd, net, others=[forward(front, other.getsockname())],
                descriptor_limit=(700, 700))
    pairs = [tcp.connect() for _ in range(100)]
    for client, server in pairs:
        client.shutdown(socket.SHUT_WR)
        expect_end(server)
        server.close()
        client.close()
    tcp.daemon.reasons(len(pairs))
    clients = [net.connect(front) for _ in range(300)]
    tcp.daemon.control.wait_for_sessions(len(clients))
