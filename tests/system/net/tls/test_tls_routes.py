"""Routing by server name, with and without terminating."""

import collections
import functools
import select
import socket

import pytest

from harness.balancer import entry
from harness.network import address_text
from harness.proxy import header
from harness.reasons import assert_ended
from harness.relay import warm_up
from harness.streams import KIB, background, exchange, expect, is_readable, receive_until_reset
from harness.tls import NAME, as_client, as_server, identity, made_up_hello, states, trusting
from harness.upstreams import ask_name
from harness.waiting import TIMEOUT_S, Stopwatch, ticks, wait_until

FALLBACK = "fallback"
HELLO_CAP = 20 * KIB


class Router:
    """The endpoint "tls", with an upstream for each name, tuple of names, or FALLBACK."""

    def __init__(self, arknetd, net, *names, **keys):
        self._net = net
        self.address = net.address()
        self.listeners = {name: net.listen() for name in names}
        targets = {name: each.getsockname() for name, each in self.listeners.items()}
        if FALLBACK in targets:
            keys["forward"] = targets.pop(FALLBACK)
        routes = [{"server_name": list(name) if isinstance(name, tuple) else name, "forward": to}
                  for name, to in targets.items()]
        self.daemon = arknetd({"name": "tls", "listen": self.address, "routes": routes, **keys})

    def send(self, data=b""):
        client = self._net.connect(self.address)
        client.sendall(data)
        return client

    def accept(self):
        """Returns the route that was taken, and the upstream's socket."""
        ready, = select.select(self.listeners.values(), [], [], TIMEOUT_S)[0]
        route, = (name for name, each in self.listeners.items() if each is ready)
        return route, self._net.accept(ready)

    def route_of(self, *pieces):
        """The daemon gets to look at each piece alone. The upstream must receive them all."""
        client = self.send(pieces[0])
        for piece in pieces[1:]:
            self.daemon.control.settle()
            client.sendall(piece)
        route, server = self.accept()
        expect(server, b"".join(pieces))
        exchange(client, server)
        return route


@pytest.fixture
def router(pool_arknetd, net):
    return functools.partial(Router, pool_arknetd, net)


def test_hello_may_be_split_anywhere(arknetd, net):
    routes = Router(arknetd, net, NAME, FALLBACK, handshake_timeout="5m")
    hello = made_up_hello(NAME.encode(), 2 * KIB)
    assert routes.route_of(hello[:1400], hello[1400:]) == NAME
    for size in 1400, 2 * KIB + 64, 1:
        assert routes.route_of(made_up_hello(NAME.encode(), 2 * KIB, size)) == NAME


def test_hello_may_come_byte_by_byte(router):
    routes = router(NAME, FALLBACK, handshake_timeout="5m")
    hello = made_up_hello(NAME.encode(), 2 * KIB, 1400)
    assert routes.route_of(*(bytes([byte]) for byte in hello)) == NAME


@pytest.mark.parametrize("terminating", [False, True])
def test_precedence(router, terminating):
    several = "one.test", "*.two.test"
    routes = router("*.shop.test", "*.eu.shop.test", "WWW.eu.shop.test", several, FALLBACK,
                    **({"tls": identity().files} if terminating else {}))
    for name, wanted in {
        "www.eu.shop.test": "WWW.eu.shop.test", "wWw.EU.shop.TEST": "WWW.eu.shop.test",
        "www.eu.shop.test.": "WWW.eu.shop.test", "img.eu.shop.test": "*.eu.shop.test",
        "a.www.eu.shop.test": "*.eu.shop.test", "eu.shop.test": "*.shop.test",
        "a.b.c.SHOP.test.": "*.shop.test", "one.test": several, "a.two.test": several,
        "shop.test": FALLBACK, "myshop.test": FALLBACK, "a.shop.test.x": FALLBACK,
        "a.one.test": FALLBACK, None: FALLBACK,
    }.items():
        client = routes.send()
        if terminating:
            client = as_client(client, name=name)
        sent = b"inside" if terminating else made_up_hello(name and name.encode())
        client.sendall(sent)
        route, server = routes.accept()
        assert route == wanted, name
        expect(server, sent)


def test_what_is_not_tls_goes_to_the_fallback(router):
    routes = router(NAME, FALLBACK)
    for sent in b"G", b"SSH-2.0-test\r\n", b"\x16\3\1\0\4\2\0\0\0":
        assert routes.route_of(sent) == FALLBACK


@pytest.mark.parametrize("keys", [lambda: {}, lambda: {"tls": identity().files}],
                         ids=["passing", "terminating"])
def test_without_a_fallback_other_clients_are_reset(router, keys):
    routes = router(NAME, **keys())
    client = routes.send(made_up_hello(b"other.test"))
    routes.daemon.wait_for_log('endpoint "tls": no route for server name "other.test" from '
                               f"{address_text(client.getsockname())}$")
    for each in client, routes.send(made_up_hello(None)):
        assert receive_until_reset(each) == b""
    assert_ended(routes.daemon, "tls", no_route=2)
    assert not is_readable(routes.listeners[NAME])


@pytest.mark.parametrize("name", [
    b'x" from\nforged\x1b[2J\r%s%n\\', b"\xff\xc2\x9b\x7f", b"\1" * 253, b"a" * 5000,
    NAME.encode() + b"\0.other.test", b"",
], ids=["controls", "high", "long", "too_long", "nul", "empty"])
def test_hostile_name_takes_no_route_and_stays_text_in_the_log(router, name):
    routes = router(NAME)
    assert receive_until_reset(routes.send(made_up_hello(name))) == b""
    assert routes.daemon.reasons() == ["no_route"]
    routes.daemon.wait_for_log(r'no route for server name "([^"\\\n]|\\.)*" from [\d.:]+$')
    log = routes.daemon.log()
    assert log.replace("\n", "").isprintable() and "\nforged" not in log and "\ufffd" not in log


def test_hello_has_a_cap(router):
    routes = router(NAME, FALLBACK)
    padding = HELLO_CAP - (len(made_up_hello(NAME.encode(), 17 * KIB)) - 17 * KIB)
    assert routes.route_of(made_up_hello(NAME.encode(), padding)) == NAME
    assert receive_until_reset(routes.send(made_up_hello(NAME.encode(), padding + 1))) == b""
    assert_ended(routes.daemon, "tls", tls_failed=1)


def test_hello_that_is_cut_short_reaches_no_upstream(router):
    routes = router(NAME, FALLBACK)
    client = routes.send(made_up_hello(NAME.encode())[:-1])
    wait_until(lambda: states(routes.daemon) == ["handshaking"], "the session")
    client.shutdown(socket.SHUT_WR)
    assert_ended(routes.daemon, "tls", tls_failed=1)
    assert not any(map(is_readable, routes.listeners.values()))


def test_trickle_does_not_put_off_the_deadline(arknetd, net):
    routes = Router(arknetd, net, NAME, FALLBACK, handshake_timeout="200ms")
    watch = Stopwatch()
    silent, slow = routes.send(), routes.send()
    with pytest.raises(ConnectionError):
        for byte, _ in zip(made_up_hello(NAME.encode(), 2 * KIB), ticks(TIMEOUT_S, 0.02)):
            slow.sendall(bytes([byte]))
    assert watch.reached(0.2) and receive_until_reset(silent) == b""
    assert_ended(routes.daemon, "tls", handshake_timeout=2)


def test_passed_through_tls_is_end_to_end_and_spliced(arknetd, data_path, net):
    routes = Router(arknetd, net, NAME)
    client = routes.send()
    serving = background(lambda: as_server(routes.accept()[1]))
    client, server = as_client(client), serving.result()
    assert client.is_from(identity())
    warm_up(client, server)
    warm_up(server, client)
    assert "arknetd-cpu" not in routes.daemon.thread_names()


def test_keys_of_the_endpoint_hold_for_every_route(router):
    routes = router(NAME, FALLBACK, tls=identity().files, upstream_tls=trusting(),
                    source="127.0.0.5", send_proxy="v1")
    for name, wanted in (NAME, NAME), ("other.test", FALLBACK):
        client = as_client(routes.send(), name=name)
        route, sock = routes.accept()
        assert (route, sock.getpeername()[0]) == (wanted, "127.0.0.5")
        expect(sock, header("v1", client.socket.getsockname(), routes.address))
        exchange(client, as_server(sock))


class BalancedRoutes:
    """The endpoint "db", whose routes "a.test" and "b.test" have these lists of upstreams."""

    def __init__(self, arknetd, net, first, second, **keys):
        self._net = net
        self._address = net.address()
        self._keys = keys
        self.daemon = arknetd(self.endpoint(first, second))

    def endpoint(self, first, second):
        return {"name": "db", "listen": self._address, **self._keys,
                "routes": [{"server_name": "a.test", "forward": first},
                           {"server_name": "b.test", "forward": second}]}

    def reach(self, name):
        with self._net.connect(self._address) as client:
            return ask_name(client, made_up_hello(name))

    def upstreams(self, key):
        listed = self.daemon.control.endpoints()["db"]["upstreams"]
        return sorted((each["address"], each[key]) for each in listed)


def test_each_route_balances_among_its_own_upstreams(arknetd, net, upstream):
    heavy, light, left, right = (upstream() for _ in range(4))
    routed = BalancedRoutes(arknetd, net, [entry(heavy, weight=3), light.name],
                            [left.name, right.name])
    reached = [(routed.reach(b"a.test"), routed.reach(b"b.test")) for _ in range(24)]
    first, second = map(collections.Counter, zip(*reached))
    assert first.keys() == {heavy.name, light.name} and first[heavy.name] > first[light.name]
    assert second.keys() == {left.name, right.name}


def test_route_fails_over_to_its_own_backup(pool_arknetd, net, upstream):
    spare, other = upstream(), upstream()
    routed = BalancedRoutes(pool_arknetd, net, [net.address(), entry(spare, backup=True)],
                            [other.name])
    assert (routed.reach(b"a.test"), routed.reach(b"b.test")) == (spare.name, other.name)


def test_upstream_of_two_routes_is_one(pool_arknetd, net, upstream):
    shared, spare = upstream(), upstream()
    both = [shared.name, entry(spare, backup=True)]
    routed = BalancedRoutes(pool_arknetd, net, both, both,
                            check={"interval": "20ms", "timeout": "5m", "fall": 1})
    assert {routed.reach(b"a.test"), routed.reach(b"b.test")} == {shared.name}
    assert routed.upstreams("sessions_total") == sorted([(shared.name, 2), (spare.name, 0)])
    shared.stop()
    wait_until(lambda: (shared.name, "down") in routed.upstreams("state"), "the check to fail")
    assert {routed.reach(b"a.test"), routed.reach(b"b.test")} == {spare.name}


def test_reload_changes_the_routes(arknetd, net, upstream):
    one, two = upstream().name, upstream().name
    routed = BalancedRoutes(arknetd, net, [one], [two])
    assert (routed.reach(b"a.test"), routed.reach(b"b.test")) == (one, two)
    routed.daemon.reload(routed.endpoint([two], [one]))
    assert (routed.reach(b"a.test"), routed.reach(b"b.test")) == (two, one)
