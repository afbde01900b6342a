"""What --check says about the selectors and the settings of routes."""

import pytest

from harness.config_check import LISTEN, assert_accepted, assert_refused, run_check
from harness.tls import identity

TLS = "tls = {{ certificate = \"{0.certificate}\"; key = \"{0.key}\"; }};"
BOTH = 'protocol = "both";'


@pytest.fixture
def check(directory):
    """The endpoint's own keys are on line 1, and each route has a line of its own after that."""
    def run(keys, routes):
        lines = "".join(f'{{ {route} forward = "db:9"; }},\n' for route in routes)
        text = f"endpoints = {{ {LISTEN} {keys} routes = (\n{lines}); }};"
        run.path.write_text(text.replace("TLS", TLS.format(identity())))
        return run_check(run.path)

    run.path = directory / "routes.conf"
    return run


@pytest.mark.parametrize("keys, routes", [
    ("", ['server_name = "a"; alpn = "h2";', 'server_name = "a";']),
    ("", ['server_name = "*.a";', 'server_name = "b.a";']),
    ("", ['detect = "tls";', 'server_name = "a";']),
    ("", ['client = "127.0.0.0/24";', 'client = "127.0.0.0/8";', 'detect = "ssh";']),
    ("", ['starts_with = "ab";', 'starts_with = "a";']),
    ('accept_proxy = "127.0.0.1";', ['client = "2001:db8::/32";']),
    ('deny = "10.1.0.0/16";', ['client = ["::1", "10.0.0.0/8"];']),
    ("", ['detect = "ssh";', 'detect = ["ssh", "http"];']),
    ("", ['starts_with = "GET ";', 'detect = "http";']),
    ("", ['starts_with_hex = ["00", "01 02"]; starts_with = "a";']),
    ("TLS", ['detect = "ssh"; tls = false;']),
    (BOTH, ['server_name = "a"; TLS', 'server_name = "a";']),
    (BOTH + "TLS", ['server_name = "a";', 'detect = "quic"; tls = false;']),
    (BOTH + 'check = { dns = "a"; };', ['detect = "ssh"; check = {};']),
    ('source = "::1"; send_proxy = "v1"; check = {};',
     ['alpn = "h2"; source = false; send_proxy = false; check = false; balance = false;']),
])
def test_accepted(check, keys, routes):
    assert_accepted(check(keys, routes), 1)


@pytest.mark.parametrize("keys, routes, words", [
    ("", ['detect = ["ssh", "http"];', 'detect = "ssh";'], "line 2 comes first"),
    ("", ['detect = "ssh";', 'detect = "http";', 'detect = ["http", "ssh"];'], "line 2 comes"),
    ("", ['client = "127.0.0.0/8";', 'client = "127.0.0.9"; alpn = "h2";'], "line 2 comes first"),
    ("", ['client = "0.0.0.0/0";', 'detect = "ssh";'], "line 2 comes first"),
    ("", ['starts_with = "a";', 'starts_with_hex = "6162";'], "line 2 comes first"),
    ("", ['detect = "tls";', 'alpn = "h2";'], "line 2 comes first"),
    ("", ['detect = "ssh";', 'starts_with = "SSH-2";'], "line 2 comes first"),
    ("", ['server_name = "a";', 'server_name = ["b", "A."]; alpn = "h2";'], "never match a: "),
    ("", ['detect = "ssh"; server_name = "a";'], "no client can fit"),
    ("", ['detect = "silent"; starts_with = "a";'], "no client can fit"),
    ("", ['detect = "quic";'], "QUIC needs udp"),
    (BOTH, ['detect = "quic"; TLS'], "turn off its tls"),
    ("TLS", ['starts_with = "GET ";'], "tls = false"),
    ("", ['client = "2001:db8::/32";'], "no address of their family"),
    ('deny = "10.0.0.0/8";', ['client = "10.1.0.0/16";'], "denies its clients"),
    ('protocol = "udp";', ['detect = "ssh";'], "only tcp"),
    ('protocol = "udp";', ['server_name = "a"; TLS'], "only tcp"),
    ('protocol = "udp"; replies = 1;', ['server_name = "a";'], "replies = false"),
])
def test_route_that_can_never_match(check, keys, routes, words):
    result = check(keys, routes)
    [line] = result.stderr.splitlines()
    assert result.returncode == 0 and f"{check.path}:{len(routes) + 1}: " in line
    assert "can never match" in line and words in line


@pytest.mark.parametrize("keys, routes, line, words", [
    ("", ['detect = "shh";'], 2, 'did you mean "ssh"'),
    ("", ['starts_with = "";'], 2, "empty"),
    ("", ['starts_with = "%s";' % ("a" * 256)], 2, "1 to 255 bytes"),
    ("", ['starts_with_hex = "1";'], 2, "not hexadecimal"),
    ("", ['alpn = "h2,http/1.1";'], 2, "a list of them"),
    ("", ["alpn = [];"], 2, "at least one value"),
    ("", ['client = "a";'], 2, "not an IP address"),
    ("", ['balance = "source-hash";'], 2, "no server_name, alpn, client, detect or starts_with"),
    ("", ['alpn = "h2"; idle_timeout = 1;'], 2, "put it in an endpoint"),
    ("", ['alpn = "h2"; balanse = 1;'], 2, 'did you mean "balance"'),
    ("", ['alpn = "h2"; replies = 1;'], 2, "no use without udp"),
    ("", ['alpn = "h2"; name = "a";', 'alpn = "h3"; name = "a";'], 3, "an earlier route"),
    ("", ['server_name = "a";', 'server_name = ["b", "a"];'], 3, "on line 2 already"),
    ("TLS", ['detect = "ssh";'], 2, "tls = false"),
    (BOTH + "TLS", ['server_name = "a";'], 1, "tcp only"),
    (BOTH, ['client = "::1"; check = { expect = ""; };'], 2, "a datagram to send"),
    ('detect_timeout = "10s";', ['detect = "silent";'], 1, "handshake_timeout"),
])
def test_refused(check, keys, routes, line, words):
    assert_refused(check(keys, routes), f"{check.path}:{line}", words)


def test_many_routes_with_different_selectors_in_turn(check):
    """--check looks each route up as a connection does, and its CPU time is capped."""
    routes = [route for n in range(15000) for route in (
        f'server_name = "{n}.test";', f'client = "10.0.{n // 256}.{n % 256}"; detect = "ssh";')]
    assert_accepted(check("", routes), 1)
