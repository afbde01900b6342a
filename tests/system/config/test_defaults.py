"""The key defaults."""

import re

import pytest

from harness.config_check import (FORWARD, LISTEN, assert_accepted, assert_refused,
                                  endpoints, run_check)
from harness.daemon import SANITIZER, echo, forward
from harness.streams import exchange, transfer
from harness.tls import as_client, identity
from harness.waiting import wait_until

ECHO = LISTEN + "echo = true; "
UDP = FORWARD + 'protocol = "udp"; '
TO_UNIX = LISTEN + 'forward = "unix:/run/a"; '
ON_UNIX = 'listen = "unix:/run/a"; echo = true; '
TLS = 'tls = { certificate = "a.pem"; }; '
OTHER = "127.0.0.2"


@pytest.fixture
def check(directory):
    """The defaults are on line 2 of a.conf. The endpoints begin on line 2 of sub/b.conf."""
    identity().bundle(directory / "a.pem")
    (directory / "sub").mkdir()

    def run(defaults, *bodies):
        (directory / "sub/b.conf").write_text(endpoints(*bodies))
        (directory / "a.conf").write_text('include = "sub/b.conf";\ndefaults = { %s };' % defaults)
        return run_check("a.conf", cwd=directory)
    return run


@pytest.mark.parametrize("defaults, body", [
    (TLS, ECHO),
    (TLS + 'upstream_tls = true; send_proxy = "v1";', UDP),
    ('check = {}; balance = "source-hash"; upstream_tls = true; source = "::1"; queue_size = 1;',
     ECHO),
    ("keep_tos = true; replies = 1; datagram_rate_per_source = 5; detect_timeout = 2;", FORWARD),
    ('check = { interval = "1s"; };', UDP),
    ('check = { port = 8; }; source = "127.0.0.1";', TO_UNIX),
    ('source = "::1";', FORWARD),
    ('protocol = "both"; reuseport = true; keep_tos = true;', ON_UNIX),
    ('protocol = "both";', TO_UNIX),
    ('protocol = "both";', ECHO + TLS.replace("a.pem", "../a.pem")),
    ('forward = "127.0.0.1:8"; routes = { alpn = "h2"; forward = "127.0.0.1:9"; };', ECHO),
    ('forward = "127.0.0.1:8";', LISTEN),
    ("offload = true;", UDP + 'send_proxy = "v2";'),
    ('send_proxy = "v2";', UDP + "offload = true;"),
    ("echo = true;", FORWARD),
    ("echo = true;", LISTEN),
    ('handshake_timeout = "1s";',
     LISTEN + 'detect_timeout = "2s"; routes = { detect = "ssh"; forward = "127.0.0.1:9"; };'),
    (TLS + 'allow = "::1"; max_sessions = 1; idle_timeout = 1;',
     ECHO + 'protocol = "both"; tls = false; allow = false; max_sessions = false;'
     'idle_timeout = false;'),
])
def test_a_default_fits_or_is_skipped(check, defaults, body):
    assert_accepted(check(defaults, body), 1)


@pytest.mark.parametrize("defaults, words", [
    ('name = "a";', "defaults.name: no two endpoints"),
    ('listen = "*:9";', "defaults.listen: no two endpoints"),
    ("idle_timout = 1;", 'did you mean "idle_timeout"?'),
    ('allow = "10.0.0.1/8";', "defaults.allow"),
    ('forward = "nowhere";', "defaults.forward"),
    ('tls = { certificate = "b.pem"; };', "cannot read"),
    ('check = { protocol = "udp"; http = "/"; };', "works over tcp only"),
    ('routes = ({ server_name = "a.test"; forward = "a:1"; },'
     '{ server_name = "a.test"; forward = "a:2"; });', "list it once"),
])
def test_a_mistake_is_reported_once_where_it_stands(check, defaults, words):
    bodies = [f'listen = "127.0.0.1:{port}"; echo = true;' for port in (7, 8, 9)]
    assert_refused(check(defaults, *bodies), "a.conf:2", words)


def test_a_warning_is_given_once(check):
    result = check("idle_timeout = 5000;", ECHO, 'listen = "*:9"; echo = true;')
    assert result.returncode == 0
    assert re.fullmatch(r".*a.conf:2: defaults.idle_timeout: the unit is seconds.*\n",
                        result.stderr)


@pytest.mark.parametrize("body, words", [
    (FORWARD + "keep_tos = true;", "has no use without udp"),
    (FORWARD + 'balance = "fast";', "balance"),
    (FORWARD + "deny = false;", "deny: found false"),
])
def test_the_mistakes_of_an_endpoint_stay_its_own(check, directory, body, words):
    assert_refused(check('replies = 1; allow = "::1"; check = {};', body),
                   f"{directory}/sub/b.conf:2", words)


def test_tcp_is_not_left_in_the_clear_in_silence(check):
    assert_refused(check(TLS, ECHO + 'protocol = "both";'), "a.conf:2", "tls = false;")
    for body in TO_UNIX, FORWARD + 'protocol = "both";':
        result = check("upstream_tls = true;", body)
        assert result.returncode == 0
        assert re.fullmatch(r".*b.conf:2: .*default upstream_tls does not fit.*\n", result.stderr)


def test_tcp_does_not_lose_its_proxy_header_in_silence(check):
    """An upstream that expects a header would believe one that the client has written."""
    result = check('send_proxy = "v1";', FORWARD + 'protocol = "both";')
    assert result.returncode == 0 and "default send_proxy does not fit" in result.stderr


def test_a_guard_does_not_give_way_in_silence(check, directory):
    body = UDP + "offload = true;"
    assert_refused(check('accept_proxy = "::1";', body), f"{directory}/sub/b.conf:2",
                   "accept_proxy")
    result = check('bandwidth = "1MB/s";', body)
    assert result.returncode == 0 and "default bandwidth does not fit" in result.stderr


def test_a_loop_is_reported_at_the_default(check):
    assert_refused(check('forward = "127.0.0.1:7";', LISTEN), "a.conf:2", "would loop")


def test_defaults_take_effect_and_give_way(pool_arknetd, net):
    taking, own, off, server = net.address(), net.address(), net.address(), net.listen()
    points = [{"listen": taking}, echo(own, allow="127.0.0.1"),
              forward(off, server.getsockname(), allow=False, send_proxy=False)]
    defaults = {"allow": OTHER, "forward": server.getsockname(), "send_proxy": "v1"}
    daemon = pool_arknetd(*points, settings={"defaults": defaults})

    assert net.is_refused(taking) and net.is_refused(own, source=OTHER)
    net.connect(taking, source=OTHER)
    assert net.accept(server).recv(100).startswith(f"PROXY TCP4 {OTHER} ".encode())
    client = net.connect(own)
    transfer(client, client, b"x")
    exchange(net.connect(off), net.accept(server))

    daemon.reload(*points, settings={"defaults": {**defaults, "allow": "127.0.0.1"}})
    assert net.is_refused(taking, source=OTHER)


def test_tls_is_kept_when_another_default_gives_way(pool_arknetd, net, directory):
    path = directory / "a.sock"
    pool_arknetd({"listen": f"unix:{path}", "echo": True},
                 settings={"defaults": {"protocol": "udp", "tls": identity().files}})
    client = as_client(net.connect(str(path)))
    transfer(client, client, b"x")


def test_a_cap_is_kept_when_what_it_conflicts_with_is_skipped(pool_arknetd, net):
    defaults = {"bandwidth_per_session": "1kbit/s", "replies": 1}
    address = net.address()
    daemon = pool_arknetd(echo(address, protocol="udp", name="a"), settings={"defaults": defaults})
    client = net.udp_client(address)
    for _ in range(100):
        client.send(bytes(1400))
    wait_until(lambda: any(daemon.control.endpoints()["a"]["dropped"].values()), "a drop")


def test_default_routes_and_their_certificates_outlast_reloads(pool_arknetd, net):
    server, addresses = net.listen(), [net.address(), net.address()]
    route = {"client": "127.0.0.1", "tls": identity().files, "forward": server.getsockname()}
    points = [{"listen": address} for address in addresses]
    daemon = pool_arknetd(*points, settings={"defaults": {"routes": [route]}})
    for address in addresses:
        client = as_client(net.connect(address))
        daemon.reload(*points)
        exchange(client, net.accept(server))


@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer's address space is not capped")
def test_ten_thousand_endpoints_hold_a_default_once(check):
    """A copy for each would take gigabytes, and run_check caps the memory and the CPU time."""
    blocks = ", ".join(f'"10.{i >> 8}.{i & 255}.0/24"' for i in range(20000))
    certificates = '{ certificate = "a.pem"; },' * 20
    bodies = [f'listen = "127.0.0.1:{port}"; echo = true;' for port in range(10000, 20000)]
    assert_accepted(check(f"deny = [{blocks}]; tls = ({certificates}); check = {{}};", *bodies),
                    10000)
