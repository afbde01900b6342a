"""Speaking TLS to upstreams."""

import contextlib
import ssl

import pytest

from harness.balancer import Balancer, entry
from harness.daemon import forward
from harness.network import IPV4, IPV6, UNIX
from harness.proxy import NAMELESS
from harness.reasons import assert_ended
from harness.streams import KIB, exchange, expect, is_readable, receive_until_reset
from harness.tls import (NAME, VERSIONS, Identity, TlsRelay, as_client, as_server, authority,
                         identity, server_context, states, trusting, wait_for_failure)
from harness.waiting import Stopwatch

CHECK = {"interval": "20ms", "timeout": "5m", "rise": 1, "fall": 1}


@pytest.fixture
def originate(pool_arknetd, net, dns):
    """Start an endpoint and a session. Returns the daemon, the client and the upstream's socket.

    The upstream listens on `host`, and is configured under `name` if there is one.
    """
    def start(upstream_tls, host=IPV4, name=None, environment=None, **keys):
        address, target = net.address(), net.address(host)
        listener = net.listen(target)
        if name:
            dns.set(name.rstrip("."), host)
            target = name, target[1]
        daemon = pool_arknetd(
            forward(address, target, name="tls", upstream_tls=upstream_tls, **keys),
            settings=dns.settings, environment=environment)
        return daemon, net.connect(address), net.accept(listener)

    return start


def assert_distrusted(daemon, client, sock, own, reason):
    address = sock.getsockname()
    client.sendall(b"secret")
    with pytest.raises(ssl.SSLError, match="ALERT"):
        as_server(sock, server_context(own=own))
    assert receive_until_reset(client) == b""
    wait_for_failure(daemon, "upstream", address, f"certificate verify failed: {reason}")
    assert_ended(daemon, "tls", upstream_tls_failed=1)


@pytest.mark.parametrize("host, name, keys, certified, sent", [
    (IPV4, None, {}, IPV4, None),
    (IPV6, None, {}, IPV6, None),
    (IPV4, NAME, {}, NAME, NAME),
    (IPV4, f"{NAME}.", {}, NAME, NAME),
    (IPV4, "db.shop.test", {}, "*.shop.test", "db.shop.test"),
    (IPV4, "db.shop.test", {"server_name": NAME}, NAME, NAME),
    (IPV4, None, {"server_name": "127.0.0.9"}, "127.0.0.9", None),
    (UNIX, None, {"server_name": NAME}, NAME, NAME),
])
def test_name_that_is_verified_and_sent(originate, host, name, keys, certified, sent):
    _, client, sock = originate(trusting(**keys), host, name)
    context = server_context(own=identity(certified))
    exchange(client, as_server(sock, context))
    assert context.names == [sent]


@pytest.mark.parametrize("make, keys, reason", [
    (lambda: identity("other.test", IPV4), {"server_name": NAME}, "hostname mismatch"),
    (lambda: identity("*.shop.test"), {"server_name": "a.b.shop.test"}, "hostname mismatch"),
    (lambda: identity(NAME, "127.0.0.9"), {}, "IP address mismatch"),
    (lambda: identity(days=(-2, -1)), {}, "certificate has expired"),
    (lambda: identity(days=(1, 2)), {}, "certificate is not yet valid"),
    (lambda: identity(issuer="stranger"), {}, "unable to get local issuer certificate"),
    (lambda: Identity([IPV4]), {}, "self-signed certificate"),
    (lambda: Identity([IPV4], identity("other.test")), {}, "invalid CA certificate"),
], ids=["name", "depth", "address", "expired", "early", "stranger", "self_signed", "not_a_ca"])
def test_failed_verification_is_explained(originate, make, keys, reason):
    assert_distrusted(*originate(trusting(**keys)), make(), reason)


def test_address_does_not_stand_in_for_the_host_name(originate):
    daemon, _, sock = originate(trusting(), name="db.shop.test")
    with pytest.raises(ssl.SSLError, match="ALERT"):
        as_server(sock)
    daemon.wait_for_log("TLS with upstream .* failed: certificate verify failed: hostname mismatch")


@pytest.mark.parametrize("defaults", [True, {}])
def test_system_cas_are_the_default(originate, defaults):
    _, client, sock = originate(defaults, environment={"SSL_CERT_FILE": authority().certificate})
    exchange(client, as_server(sock))
    assert_distrusted(*originate(defaults), identity(), "unable to get local issuer certificate")


def test_ca_replaces_those_of_the_system(originate):
    session = originate(trusting(),
                        environment={"SSL_CERT_FILE": authority("stranger").certificate})
    assert_distrusted(*session, identity(issuer="stranger"),
                      "unable to get local issuer certificate")


@pytest.mark.parametrize("version", VERSIONS)
def test_client_certificate_is_offered_with_its_chain(originate, version):
    own, context = identity("client.test"), server_context(version)
    context.verify_mode = ssl.CERT_REQUIRED
    _, client, sock = originate(trusting(**own.files))
    server = as_server(sock, context)
    exchange(client, server)
    assert server.is_from(own) and server.tls.version() == version


@pytest.mark.parametrize("version", VERSIONS)
def test_upstream_that_wants_a_certificate_resets_the_client_and_is_quoted(originate, version):
    context = server_context(version)
    context.verify_mode = ssl.CERT_REQUIRED
    daemon, client, sock = originate(trusting())
    with pytest.raises(ssl.SSLError), context.wrap_socket(sock, server_side=True):
        pass
    assert receive_until_reset(client) == b""
    daemon.wait_for_log("TLS with .*upstream.* failed: .*(certificate required|handshake failure)")


def test_upstream_that_speaks_no_tls_has_failed(originate):
    daemon, client, sock = originate(trusting())
    sock.sendall(b"220 ready\r\n")
    assert receive_until_reset(client) == b""
    wait_for_failure(daemon, "upstream", sock.getsockname(), "wrong version number")
    assert_ended(daemon, "tls", upstream_tls_failed=1)


def test_silent_upstream_fails_after_handshake_timeout(originate):
    watch = Stopwatch()
    daemon, client, _ = originate(trusting(), handshake_timeout="200ms", connect_timeout="5m")
    assert receive_until_reset(client) == b"" and watch.reached(0.2)
    assert_ended(daemon, "tls", upstream_tls_failed=1)


def test_slow_client_does_not_shorten_the_upstreams_handshake_timeout(pool_arknetd, net):
    relay = TlsRelay(pool_arknetd, net, "both", handshake_timeout="2s")
    sock = net.connect(relay.address)
    assert not is_readable(sock, timeout_s=0.3)
    watch = Stopwatch()
    as_client(sock)
    assert relay.daemon.reasons() == ["upstream_tls_failed"] and watch.reached(2)


def test_session_is_connecting_until_the_handshake_is_done(originate):
    daemon, client, sock = originate(trusting())
    assert states(daemon) == ["connecting"]
    exchange(client, as_server(sock))
    assert states(daemon) == ["open"]


def test_failed_handshake_marks_the_upstream_down_and_tries_the_next(balancer, net):
    bad, good = net.listen(), net.listen()
    db = balancer([bad.getsockname(), entry(good.getsockname(), backup=True)],
                  upstream_tls=trusting())
    client = db.client()
    client.sendall(b"early")
    with pytest.raises(ssl.SSLError):
        as_server(net.accept(bad), server_context(own=identity("other.test")))
    server = as_server(net.accept(good))
    expect(server, b"early")
    exchange(client, server)
    assert (db.state(bad.getsockname()), db.state(good.getsockname())) == ("down", "up")
    assert "is down: certificate verify failed" in db.changes(bad.getsockname(), 1)[0]


def test_reload_rereads_the_ca_while_sessions_carry_on(pool_arknetd, net, directory):
    path = directory / "ca.pem"
    path.symlink_to(authority().certificate)
    relay = TlsRelay(pool_arknetd, net, "upstream", upstream_tls={"ca": str(path)})
    session = relay.connect()
    path.unlink()
    path.symlink_to(authority("stranger").certificate)
    relay.daemon.control.ask("reload")
    exchange(net.connect(relay.address),
             as_server(net.accept(relay.upstream), server_context(own=identity(issuer="stranger"))))
    exchange(*session)


def test_check_verifies_the_upstream(balancer, net):
    listener = net.listen()
    address = listener.getsockname()
    db = balancer([address], upstream_tls=trusting(server_name=NAME), check=CHECK)
    for own, state in (identity("other.test"), "down"), (identity(), "up"):
        context = server_context("TLSv1.2", own)
        with contextlib.suppress(ssl.SSLError):
            as_server(net.accept(listener), context)
        db.wait_for(address, state=state)
        assert context.names == [NAME]
    assert "hostname mismatch" in db.changes(address, 2)[0]


def test_check_converses_inside_tls_after_the_proxy_header(pool_arknetd, net):
    listener, own, context = net.listen(), identity("client.test"), server_context()
    context.verify_mode = ssl.CERT_REQUIRED
    db = Balancer(pool_arknetd, net, [listener.getsockname()], upstream_tls=trusting(**own.files),
                  send_proxy="v2", check={**CHECK, "send": "ping", "expect": "pong"})
    for answer, state in (b"nope" * KIB, "down"), (b"pong", "up"):
        sock = net.accept(listener)
        expect(sock, NAMELESS["v2"])
        server = as_server(sock, context)
        expect(server, b"ping")
        server.socket.sendall(server.seal(answer, end=True))
        db.wait_for(listener.getsockname(), state=state)


def test_check_whose_handshake_hangs_fails_and_leaves_nothing(balancer, net):
    address = net.listen().getsockname()
    db = balancer([address], upstream_tls=trusting(), check={**CHECK, "timeout": "50ms"})
    db.wait_for(address, state="down")
    assert db.daemon.control.metrics()("tls_handshakes_in_progress") <= 1
