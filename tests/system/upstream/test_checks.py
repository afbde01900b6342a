"""Active health checks."""

import contextlib
import functools
import socket

import pytest

from harness.balancer import Balancer, entry
from harness.daemon import forward
from harness.network import IPV4, UNIX
from harness.proxy import NAMELESS, header
from harness.reasons import assert_ended
from harness.streams import KIB, expect, expect_end, is_readable
from harness.traffic import BOTH, port_range
from harness.upstreams import ask_name
from harness.waiting import Stopwatch, wait_until

QUICK = {"interval": "20ms", "rise": 1, "fall": 1}
LONG_TIMEOUT = {**QUICK, "timeout": "5m", "send": "ping", "expect": "pong"}
SHORT_TIMEOUT = {"interval": "20ms", "timeout": "200ms", "rise": 1, "fall": 2, "send": "ping",
                 "expect": IPV4}


class CheckedUpstream:
    """The only upstream of an endpoint. The test answers its checks, which wait, one by one.

    `check` goes on top of LONG_TIMEOUT, and None leaves a key out.
    """

    def __init__(self, balancer, net, protocol="tcp", **check):
        self._net = net
        self.address = net.address()
        self.socket = (net.listen if protocol == "tcp" else net.udp)(self.address)
        self.check = {key: value for key, value in {**LONG_TIMEOUT, **check}.items()
                      if value is not None}
        self.db = balancer([self.address], protocol, check=self.check)
        self._await_check()

    def answer(self, *pieces):
        """Returns the upstream's state once the next check shows that this one is over."""
        if self.socket.type == socket.SOCK_STREAM:
            with self.connection:
                for piece in pieces:
                    self.connection.sendall(piece)
        else:
            self.socket.sendto(b"".join(pieces), self._checker)
        self._await_check()
        return self.db.state(self.address)

    def _await_check(self):
        if self.socket.type == socket.SOCK_STREAM:
            self.connection = self._net.accept(self.socket)
            self.request = self.connection.recv(2 * KIB)
        else:
            self.request, self._checker = self.socket.recvfrom(2 * KIB)


@pytest.fixture
def checked(balancer, net):
    return lambda *protocol, **check: CheckedUpstream(balancer, net, *protocol, **check)


@pytest.mark.parametrize("host", [IPV4, UNIX])
def test_connect_check_follows_an_upstream_with_no_client_about(balancer, upstream, net, host):
    address, spare = net.address(host), upstream()
    db = balancer([address, entry(spare, backup=True)], check={**QUICK, "timeout": "5m"})
    db.wait_for(address, state="down")
    assert (db.reach(), db.metric("up", address)) == (spare.name, 0)
    server = upstream(address)
    db.wait_for(server, state="up")
    assert (db.status(server)["sessions_total"], db.metric("up", server)) == (0, 1)
    assert db.reach() == server.name
    down, up = db.changes(server, 2)
    assert down.startswith("is down: ") and up == "is up"


def test_connect_that_hangs_fails_after_the_interval(balancer, net):
    address = net.black_hole()
    db = balancer([address], check=QUICK, connect_timeout="5m")
    db.wait_for(address, state="down")


def test_flows_leave_an_upstream_that_is_bound_but_silent(balancer, upstream):
    servers = [upstream() for _ in range(3)]
    db = balancer(servers, "udp", check={**SHORT_TIMEOUT, "fall": 3})
    clients = [db.client() for _ in range(6)]
    before = [ask_name(client) for client in clients]
    silent = servers[0]
    silent.answering = False
    db.wait_for(silent, state="down")

    after = [ask_name(client) for client in clients]
    assert [old != new for old, new in zip(before, after)] == [old == silent.name for old in before]
    assert_ended(db.daemon, "db", upstream_down=2)
    silent.answering = True
    db.wait_for(silent, state="up")
    assert [ask_name(client) for client in clients] == after
    assert silent.name in db.distribution(3)


def test_open_connection_stays_with_an_upstream_that_is_down(balancer, upstream):
    first, second = upstream(), upstream()
    db = balancer([first, second], check={**QUICK, "timeout": "5m"})
    client = db.client()
    assert ask_name(client) == first.name
    first.stop()
    db.wait_for(first, state="down")
    assert ask_name(client) == first.name


def test_silence_after_the_connect_is_a_failure(balancer, upstream):
    server = upstream()
    server.answering = False
    db = balancer([server], check=SHORT_TIMEOUT)
    db.wait_for(server, state="down")
    server.answering = True
    db.wait_for(server, state="up")


def test_rise_and_fall_count_results_in_a_row(checked):
    server = checked(rise=3, fall=2)
    assert server.answer(b"pong") == "up"
    results = "-+-+--" "++-++-+++" "-"
    states = [server.answer(b"pong" if result == "+" else b"busy") for result in results]
    assert states == ["up"] * 5 + ["down"] * 9 + ["up"] * 2
    assert len(server.db.changes(server.address, 2)) == 2


def test_it_takes_three_to_fall_and_two_to_rise_by_default(checked):
    server = checked(rise=None, fall=None)
    states = [server.answer(reply) for reply in [b"pong"] + [b"busy"] * 3 + [b"pong"] * 2]
    assert states == ["up", "up", "up", "down", "down", "up"]


def test_failed_session_needs_the_checks_to_rise_again(balancer, upstream, net):
    server, spare = upstream(), upstream()
    db = balancer([server, entry(spare, backup=True)],
                  check={**QUICK, "timeout": "5m", "rise": 3, "fall": 100})
    server.stop()
    assert db.reach() == spare.name
    assert db.state(server) == "down"
    listener = net.listen(server.address)
    db.wait_for(server, state="up")
    for _ in range(3):
        assert is_readable(listener)
        net.accept(listener)


def test_expected_text_may_come_in_pieces_within_the_first_4096_bytes(checked):
    server = checked()
    assert server.request == b"ping"
    assert server.answer() == "down"
    assert server.answer(b"+p", b"o", b"ng\r\n") == "up"
    assert server.answer(b"pon") == "down"
    assert server.answer(bytes(4092), b"pong") == "up"
    assert server.answer(bytes(4093) + b"pong") == "down"


def test_hex_carries_any_byte(checked, protocol):
    request = bytes(range(256)) * 4
    server = checked(protocol, send=None, expect=None, send_hex=request.hex(), expect_hex="00FF0a")
    assert server.request == request
    assert server.answer(b"\0\xff\x0b") == "down"
    assert server.answer(b"\0\0\xff\n\0") == "up"


def test_empty_expect_takes_any_datagram(checked):
    server = checked("udp", expect="")
    assert [server.answer(reply) for reply in (b"anything", b"")] == ["up", "up"]


def test_checks_keep_their_interval(checked):
    since_start = Stopwatch()
    server = checked(interval="150ms")
    for _ in range(3):
        server.answer(b"pong")
    assert since_start.reached(3 * 0.15)


def test_endpoint_with_both_protocols_checks_over_udp(balancer, net):
    address = net.address()
    listener, datagrams = net.listen(address), net.udp(address)
    balancer([address], BOTH, check=LONG_TIMEOUT)
    assert datagrams.recv(16) == b"ping"
    assert not is_readable(listener)


def test_refused_connects_do_not_overrule_a_check_over_udp(pool_arknetd, net):
    server = net.udp(net.address())
    address = server.getsockname()
    db = Balancer(pool_arknetd, net, [address], BOTH, check=LONG_TIMEOUT)
    server.sendto(b"pong", server.recvfrom(KIB)[1])
    for count in 1, 2:
        assert net.is_refused(db.address)
        assert db.status(address).items() >= {"state": "up", "failures": count}.items()


def test_checks_go_on_while_sessions_hold_every_descriptor(pool_arknetd, net, upstream):
    server, limit = upstream(), 64
    cramped = functools.partial(pool_arknetd, descriptor_limit=(limit, limit))
    db = Balancer(cramped, net, [server])
    for _ in range(limit):
        with contextlib.suppress(ConnectionResetError):
            db.client()

    def counted():
        endpoint = db.daemon.control.endpoints()["db"]
        return endpoint["sessions"], sum(endpoint["refused"].values())

    wait_until(lambda: sum(counted()) == limit, "every client to be admitted or refused")
    sessions, refused = counted()
    assert refused > 0

    # A check that had been under way meanwhile would have left its descriptor free for the next.
    server.answering = False
    db.reload([server], check=SHORT_TIMEOUT)
    db.wait_for(server, state="down")
    server.answering = True
    db.wait_for(server, state="up", sessions=sessions)


@pytest.mark.parametrize("version", NAMELESS)
def test_check_uses_the_source_the_header_and_the_first_port(arknetd, net, version):
    front, back = net.ports.take(2), net.ports.take(2)
    listener = net.listen((IPV4, back))
    arknetd(forward(port_range(front, 2), port_range(back, 2), check=LONG_TIMEOUT,
                    source="127.0.0.7", send_proxy=version))
    connection = net.accept(listener)
    assert connection.getpeername()[0] == "127.0.0.7"
    own = header("v1", connection.getpeername(), connection.getsockname())
    expect(connection, (own if version == "v1" else NAMELESS["v2"]) + b"ping")


def test_udp_check_uses_the_source_and_the_header(balancer, net):
    server = net.udp(net.address())
    balancer([server.getsockname()], "udp", check=LONG_TIMEOUT, source="127.0.0.7", send_proxy="v2")
    request, (host, _) = server.recvfrom(KIB)
    assert (request, host) == (NAMELESS["v2"] + b"ping", "127.0.0.7")


def test_passing_checks_do_not_undo_a_disable(checked):
    server = checked()
    server.db.disable(server.address)
    assert [server.answer(reply) for reply in (b"pong", b"busy")] == ["disabled"] * 2
    server.db.enable(server.address)
    assert server.db.state(server.address) == "down"


def test_stop_does_not_wait_for_a_check(checked, protocol):
    server = checked(protocol)
    server.db.daemon.stop()
    server.db.assert_changes(server.address)


def test_reloads_in_mid_check_keep_the_state_and_one_check(checked, protocol):
    server = checked(protocol)
    db = server.db
    assert server.answer(b"busy") == "down"
    sockets = len(db.daemon.descriptors("socket"))
    for number in range(10):
        db.reload([server.address], check={**server.check, "rise": 1 + number % 2})
        assert db.state(server.address) == "down"
    wait_until(lambda: len(db.daemon.descriptors("socket")) <= sockets, "old checks to end")
    assert len(db.changes(server.address, 1)) == 1


def test_checks_keep_their_schedule_while_reloads_come_more_often(pool_arknetd, net):
    interval_s, rounds = 0.4, 3
    check = {"interval": f"{interval_s * 1000:.0f}ms", "timeout": "5m"}
    addresses = [net.address() for _ in range(4)]
    checks = {net.listen(address): 0 for address in addresses}
    since_start = Stopwatch()
    db = Balancer(pool_arknetd, net, addresses, check=check)

    def reload_and_count():
        db.reload(addresses, check=check)
        for listener in checks:
            while is_readable(listener):
                net.accept(listener).close()
                checks[listener] += 1
        return min(checks.values()) >= rounds

    wait_until(reload_and_count, f"{rounds} checks of every upstream")
    assert since_start.reached((max(checks.values()) - 1) * interval_s), "reloads added checks"


@pytest.mark.parametrize("removed", ["check", "upstream"])
def test_reload_ends_a_check_that_is_no_longer_wanted(checked, upstream, removed):
    server = checked()
    if removed == "check":
        server.db.reload([server.address])
    else:
        server.db.reload([upstream()], check=server.check)
    with contextlib.suppress(ConnectionResetError):
        expect_end(server.connection)
    server.db.daemon.stop()
    server.db.assert_changes(server.address)


def test_reload_starts_and_changes_a_check(balancer, upstream, protocol):
    server = upstream()
    db = balancer([server], protocol)
    db.reload([server], check={**SHORT_TIMEOUT, "expect": "something else"})
    db.wait_for(server, state="down")
    db.reload([server], check=SHORT_TIMEOUT)
    db.wait_for(server, state="up")
