"""Routes by protocol, first bytes and address, and the settings that a route has of its own."""

import functools
import select
import socket

import pytest

from harness.ctl import output, run
from harness.network import address_text
from harness.proxy import header
from harness.reasons import assert_ended, assert_refused
from harness.streams import exchange, expect, is_readable, receive_until_reset
from harness.tls import NAME, as_client, client_context, identity, real_hello, states
from harness.upstreams import ask_name
from harness.waiting import TIMEOUT_S, wait_until

NEVER = {"detect_timeout": "4m", "handshake_timeout": "5m"}
QUICK_CHECK = {"interval": "20ms", "timeout": "5m", "fall": 1, "rise": 1}


class Shared:
    """The endpoint "shared". Each route gets an upstream, and so does `forward` as "default"."""

    def __init__(self, launcher, net, routes, fallback=True, **keys):
        self._net = net
        self.address = net.address()
        self.listeners = {name: net.listen() for name in [*routes, "default"]}
        self.endpoint = {"name": "shared", "listen": self.address, **keys, "routes": [
            {"name": name, **route, "forward": self.listeners[name].getsockname()}
            for name, route in routes.items()]}
        if fallback:
            self.endpoint["forward"] = self.listeners["default"].getsockname()
        self.daemon = launcher(self.endpoint)

    def connect(self, source=None):
        return self._net.connect(self.address, source=source)

    def accept(self):
        ready, = select.select(self.listeners.values(), [], [], TIMEOUT_S)[0]
        name, = (name for name, each in self.listeners.items() if each is ready)
        return name, self._net.accept(ready)

    def route_of(self, *pieces, source=None):
        """No piece but the last may settle the choice."""
        client = self.connect(source)
        for piece in pieces:
            self.daemon.control.settle()
            assert not any(map(is_readable, self.listeners.values()))
            client.sendall(piece)
        name, server = self.accept()
        expect(server, b"".join(pieces))
        exchange(client, server)
        return name

    def routes(self, key):
        return {each["name"]: each[key] for each in
                self.daemon.control.endpoints()["shared"]["routes"]}


@pytest.fixture
def shared(pool_arknetd, net):
    return functools.partial(Shared, pool_arknetd, net)


def bytewise(data):
    return [bytes([byte]) for byte in data]


def test_choice_is_made_at_the_byte_that_settles_it(arknetd, net):
    port = Shared(arknetd, net, {
        "long": {"starts_with": "abc"}, "short": {"starts_with_hex": "61"},
        "ssh": {"detect": "ssh"}, "web": {"detect": ["http", "tls"]}}, **NEVER)
    for sent, wanted in {b"abc": "long", b"abx": "short", b"SSH-": "ssh", b"SSh": "default",
                         b"GET / HTTP/": "web", b"GET k\r": "default", b"\x16\3": "web"}.items():
        assert port.route_of(*bytewise(sent)) == port.route_of(sent + b"more") == wanted


def test_names_go_first_and_all_selectors_must_hold(shared):
    port = shared({"acme": {"alpn": "acme-tls/1"}, "any": {"server_name": "*.test"},
                   "office": {"server_name": NAME, "client": "127.0.0.8/30"},
                   "h2": {"server_name": NAME, "alpn": ["h2", "h3"]}}, **NEVER)
    for name, alpn, source, wanted in [
        (NAME, ["h2"], "127.0.0.9", "office"), (NAME, ["http/1.1", "h2"], None, "h2"),
        (NAME, ["acme-tls/1"], None, "any"), ("a.example", ["acme-tls/1"], None, "acme"),
        ("a.example", ["h2"], "127.0.0.9", "default"),
    ]:
        hello = real_hello(client_context(alpn=alpn), name)
        assert port.route_of(hello[:-1], hello[-1:], source=source) == wanted


def test_address_alone_waits_for_nothing(shared):
    port = shared({"named": {"server_name": NAME, "client": "127.0.0.3"},
                   "office": {"client": "127.0.0.2"}}, **NEVER)
    assert (port.route_of(source="127.0.0.2"), port.route_of()) == ("office", "default")
    assert port.route_of(b"x", source="127.0.0.3") == "default"


def test_client_is_the_one_that_the_header_names(shared):
    port = shared({"office": {"client": "2001:db8::/32", "starts_with": "a"}},
                  accept_proxy="127.0.0.1")
    port.connect().sendall(header("v2", ("2001:db8::1", 1), ("::1", 2)) + b"a")
    assert port.accept()[0] == "office"


@pytest.mark.parametrize("routes, wanted", [
    ({"quiet": {"detect": "silent"}}, "quiet"), ({"office": {"client": "127.0.0.1"}}, "office"),
    ({"ssh": {"detect": "ssh"}}, "default")])
def test_client_that_waits_for_the_server(shared, routes, wanted):
    assert shared({"named": {"server_name": NAME}, **routes},
                  detect_timeout="20ms").route_of() == wanted


def test_silence_counts_from_the_end_of_the_header(shared):
    port = shared({"ssh": {"detect": "ssh"}, "quiet": {"detect": "silent"}},
                  accept_proxy="127.0.0.1", handshake_timeout="5m")
    late, prompt = port.connect(), port.connect()
    sent = header("v2", ("127.0.0.9", 1), ("127.0.0.1", 2))
    prompt.sendall(sent)
    assert port.accept()[0] == "quiet"
    late.sendall(sent)
    port.daemon.control.settle()
    late.sendall(b"SSH-")
    assert port.accept()[0] == "ssh"


def test_client_that_ends_its_stream_has_said_all(shared):
    port = shared({"long": {"starts_with": "abc"}, "quiet": {"detect": "silent"}}, **NEVER)
    for sent, wanted in (b"ab", "default"), (b"", "quiet"):
        client = port.connect()
        client.sendall(sent)
        client.shutdown(socket.SHUT_WR)
        name, server = port.accept()
        assert (name, server.recv(9)) == (wanted, sent)


def test_client_that_stops_halfway_is_not_silent(shared):
    port = shared({"ssh": {"detect": "ssh"}, "quiet": {"detect": "silent"}},
                  detect_timeout="500ms", handshake_timeout="600ms")
    client = port.connect()
    client.sendall(b"SS")
    assert receive_until_reset(client) == b""
    port.daemon.wait_for_log("sent too little to choose a route: handshake_timeout has passed")
    assert_ended(port.daemon, "shared", handshake_timeout=1)


def test_route_replaces_the_settings_of_the_endpoint(shared):
    own = identity("own.test")
    port = shared({
        "own": {"server_name": "own.test", "tls": own.files, "send_proxy": "v2"},
        "plain": {"detect": "ssh", "tls": False, "send_proxy": False, "source": "127.0.0.6"},
    }, tls=identity().files, send_proxy="v1", source="127.0.0.5")
    for name, served, version in ("own.test", own, "v2"), (NAME, identity(), "v1"):
        client = as_client(port.connect(), name=name)
        server = port.accept()[1]
        assert client.is_from(served) and server.getpeername()[0] == "127.0.0.5"
        expect(server, header(version, client.socket.getsockname(), port.address))
        exchange(client, server)
    port.connect().sendall(b"SSH-")
    server = port.accept()[1]
    assert (server.recv(9), server.getpeername()[0]) == (b"SSH-", "127.0.0.6")
    expiry = port.daemon.control.metrics()("certificate_expiry_time_seconds", endpoint="shared",
                                           certificate=own.certificate)
    assert expiry == own.expiry


def test_route_is_named_everywhere_also_after_a_reload_and_an_upgrade(service, net):
    port = Shared(service, net, {'s"sh': {"detect": "ssh"}}, **NEVER)
    daemon, client, undecided = port.daemon, port.connect(), port.connect()
    client.sendall(b"SSH-")
    undecided.sendall(b"SS")
    server = port.accept()[1]
    expect(server, b"SSH-")
    wait_until(lambda: sorted(states(daemon)) == ["handshaking", "open"], "both sessions")
    daemon.reload(port.endpoint)
    assert daemon.upgrade().moved == 2
    exchange(client, server)
    assert {each["route"] for each in daemon.control.sessions()} == {'s"sh', None}

    undecided.sendall(b"H-")
    assert port.accept()[0] == 's"sh'
    assert port.routes("sessions") == port.routes("sessions_total") == {'s"sh': 2, "default": 0}
    client.close()
    server.close()
    assert daemon.sessions(1)[0]["route"] == 's"sh'
    wait_until(lambda: port.routes("sessions")['s"sh'] == 1, "the session to end")
    metric = functools.partial(daemon.control.metrics(), endpoint="shared", route='s"sh')
    assert (metric("route_sessions"), metric("route_sessions_opened_total")) == (1, 2)
    assert ["shared", 's"sh', "tcp", "1", "2"] in [
        line.split()[:5] for line in output(run(daemon.control.path, "status")).splitlines()]


def test_routes_are_named_after_their_selectors(pool_arknetd, net, directory):
    office = directory / "office.txt"
    office.write_text("127.0.0.2\n")
    daemon = pool_arknetd({"name": "a", "listen": net.address(), "routes": [
        {**selectors, "forward": net.address()} for selectors in (
            {"alpn": "h2", "server_name": ["*.test", "b"]}, {"detect": "ssh"},
            {"detect": ["ssh", "http"]}, {"starts_with": "\n"},
            {"client": [{"file": str(office)}]})]})
    assert [each["name"] for each in daemon.control.endpoints()["a"]["routes"]] == [
        "*.test+h2", "ssh", "ssh#2", r"\x0a", str(office)]


def test_route_with_its_own_check_has_its_own_health(service, net, upstream):
    node, failing, address = upstream(), upstream(), net.address()

    def endpoint(name):
        return {"name": "db", "listen": address, "forward": node.name, "check": QUICK_CHECK,
                "routes": [{"name": name, "client": "127.0.0.2", "forward": node.name,
                            "check": {**QUICK_CHECK, "port": failing.address[1]},
                            "on_down": "close", "when_all_down": "refuse"}]}

    def listed(key):
        return {each["route"]: each[key] for each in daemon.control.endpoints()["db"]["upstreams"]}

    daemon = service(endpoint("old"))
    plain, routed = net.connect(address), net.connect(address, source="127.0.0.2")
    assert ask_name(plain) == ask_name(routed) == node.name
    daemon.upgrade()
    assert listed("sessions") == {"old": 1, None: 1}
    daemon.reload(endpoint("new"))
    assert ask_name(routed) == node.name

    routed = net.connect(address, source="127.0.0.2")
    assert ask_name(routed) == node.name
    failing.stop()
    assert receive_until_reset(routed) == b"" and net.is_refused(address, "127.0.0.2")
    assert ask_name(plain) == ask_name(net.connect(address)) == node.name
    assert listed("state") == {"new": "down", "old": "removed", None: "up"}
    assert daemon.control.metrics()("upstream_up", endpoint="db", route="new",
                                    upstream=node.name) == 0
    daemon.wait_for_log(f'endpoint "db", route "new": upstream {node.name} is down')

    daemon.control.ask("disable", endpoint="db", upstream=node.name)
    daemon.reload(endpoint("newer"))
    assert listed("state")["newer"] == listed("state")[None] == "disabled"


def test_address_that_leaves_forward_is_lost_though_a_route_has_it(pool_arknetd, net, upstream):
    old, new, address = upstream(), upstream(), net.address()

    def endpoint(node, **route):
        return {"name": "db", "listen": address, "forward": node.name, "on_down": "close",
                "routes": [{"client": "127.0.0.2", "forward": old.name, **route}]}

    daemon = pool_arknetd(endpoint(new))
    routed = net.connect(address, source="127.0.0.2")
    assert ask_name(routed) == old.name
    daemon.reload(endpoint(new, on_down=False))
    assert ask_name(routed) == old.name

    daemon.reload(endpoint(old, on_down=False))
    plain = net.connect(address)
    assert ask_name(plain) == old.name
    daemon.reload(endpoint(new, on_down=False))
    assert receive_until_reset(plain) == b""


def test_address_stays_disabled_whatever_its_route_is_called(service, net, upstream):
    node, address = upstream(), net.address()

    def endpoint(name):
        return {"name": "db", "listen": address, "routes": [
            {"name": name, "client": "127.0.0.1", "forward": node.name, "on_down": "keep"}]}

    def state(name):
        return {each["route"]: each["state"]
                for each in daemon.control.endpoints()["db"]["upstreams"]}[name]

    daemon = service(endpoint("a"))
    assert ask_name(net.connect(address)) == node.name
    daemon.control.ask("disable", endpoint="db", upstream=node.name)
    for name in "b", "a":
        daemon.reload(endpoint(name))
        assert state(name) == "disabled"
    daemon.configure(endpoint("c"))
    daemon.upgrade()
    assert state("c") == "disabled"


def test_one_address_of_a_name_stays_disabled_in_a_new_route(service, net, upstream, dns):
    first, address = upstream(), net.address()
    second = upstream(("127.0.0.2", first.address[1]))
    dns.set("db.test", "127.0.0.1", "127.0.0.2")

    def endpoint(name):
        return {"name": "db", "listen": address, "routes": [
            {"name": name, "client": "127.0.0.1", "forward": f"db.test:{first.address[1]}",
             "on_down": "keep"}]}

    daemon = service(endpoint("a"), settings=dns.settings)
    daemon.control.ask("disable", endpoint="db", upstream=first.name)
    daemon.reload(endpoint("b"), settings=dns.settings)
    assert {ask_name(net.connect(address)) for _ in range(4)} == {second.name}
    daemon.configure(endpoint("c"), settings=dns.settings)
    daemon.upgrade()
    assert {ask_name(net.connect(address)) for _ in range(4)} == {second.name}


def test_queued_client_is_not_passed_through_once_it_is_decrypted(pool_arknetd, net):
    address, plain, secure = net.address(), net.listen(), net.listen()
    endpoint = {"name": "web", "listen": address, "routes": [
        {"server_name": NAME, "tls": identity().files,
         "forward": [{"address": address_text(plain.getsockname()), "max_sessions": 1}]}]}
    daemon = pool_arknetd(endpoint)
    first = as_client(net.connect(address), name=NAME)
    server = net.accept(plain)
    queued = as_client(net.connect(address), name=NAME)
    wait_until(lambda: "queued" in states(daemon), "a client to wait")
    daemon.reload({**endpoint, "routes": [{"server_name": NAME, "forward": secure.getsockname()}]})
    first.socket.close()
    server.close()
    assert select.select([plain, secure], [], [], TIMEOUT_S)[0] == [plain]
    exchange(queued, net.accept(plain))


def test_new_route_sends_no_queued_client_to_a_namesake(pool_arknetd, net):
    address, first, second, third = net.address(), net.listen(), net.listen(), net.listen()
    routes = [{"client": ["127.0.0.9", f"127.0.0.{number}"],
               "forward": [{"address": address_text(listener.getsockname()), "max_sessions": 1}]}
              for number, listener in enumerate((first, second, third), 2)]
    endpoint = {"name": "db", "listen": address, "routes": routes}
    daemon = pool_arknetd(endpoint)
    for _ in range(2):
        net.connect(address, source="127.0.0.4")
    wait_until(lambda: "queued" in states(daemon), "a client to wait")
    daemon.reload({**endpoint, "routes": [{"client": "127.0.0.7", "forward": net.address()},
                                          *routes]})
    assert [each["queued"] for each in daemon.control.endpoints()["db"]["routes"]] == [0, 0, 0, 1]


def test_each_route_has_its_own_room_in_the_queue(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd({
        "name": "db", "listen": address, "forward": net.address(), "check": QUICK_CHECK,
        "when_all_down": "queue", "queue_size": 1,
        "routes": [{"client": "127.0.0.2", "forward": net.address(), "queue_size": 2}]})
    for source in "127.0.0.2", "127.0.0.2", None:
        net.connect(address, source=source)
    wait_until(lambda: [each["queued"] for each in daemon.control.endpoints()["db"]["routes"]]
               == [2, 1], "three clients to wait")
    assert net.is_refused(address) and net.is_refused(address, "127.0.0.2")


def test_first_datagram_chooses_for_the_flow(service, net, upstream):
    first, spare, office, tcp_only, address = *(upstream() for _ in range(4)), net.address()
    daemon = service({"name": "shared", "listen": address, "protocol": "both", "routes": [
        {"starts_with": "a", "forward": tcp_only.name, "send_proxy": "v1"},
        {"starts_with": "a", "forward": [first.name, {"address": spare.name, "backup": True}],
         "check": {**QUICK_CHECK, "protocol": "tcp"}},
        {"client": "127.0.0.2", "forward": office.name}]})
    client = net.udp_client(address)
    assert ask_name(client, b"a") == ask_name(client) == first.name
    assert ask_name(net.udp_client(address, "127.0.0.2")) == office.name
    net.udp_client(address).send(b"b")
    assert_refused(daemon, "shared", no_route=1)

    daemon.upgrade()
    assert ask_name(client) == first.name
    first.stop()
    daemon.wait_for_log(f"upstream {first.name} is down")
    assert ask_name(client) == spare.name


def test_replies_of_a_route_make_each_datagram_choose(pool_arknetd, net, upstream):
    queries, flows, collector, address = upstream(), upstream(), net.udp(), net.address()
    daemon = pool_arknetd({
        "name": "shared", "listen": address, "protocol": "udp", "replies": 1,
        "forward": queries.name,
        "routes": [{"starts_with": "<", "forward": collector.getsockname(), "replies": 0},
                   {"starts_with": "f", "forward": flows.name, "replies": False}]})
    client = net.udp_client(address)
    client.send(b"<1>")
    assert collector.recv(9) == b"<1>" and ask_name(client) == queries.name
    assert ask_name(client, b"f") == ask_name(client) == flows.name
    assert {each["route"]: each["upstream"] for each in daemon.sessions(2)} == {
        "<": address_text(collector.getsockname()), "default": queries.name}
