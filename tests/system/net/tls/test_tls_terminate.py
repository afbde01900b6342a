"""Serving TLS to clients."""

import functools
import re
import socket
import ssl
import time

import pytest

from harness.daemon import echo
from harness.network import UNIX
from harness.reasons import assert_ended
from harness.streams import receive_until_reset
from harness.tls import (NAME, VERSIONS, TlsEcho, as_client, authority, client_context, identity,
                         made_up_hello, real_hello, trusting, wait_for_failure)
from harness.traffic import ping
from harness.waiting import wait_until


@pytest.fixture
def tls_echo(pool_arknetd, net):
    return functools.partial(TlsEcho, pool_arknetd, net)


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


def handshakes(daemon):
    return daemon.control.metrics().by("kind", "tls_handshakes_total", endpoint="tls")


def expiries(daemon, endpoint="tls"):
    return daemon.control.metrics().by("certificate", "certificate_expiry_time_seconds",
                                       endpoint=endpoint)


def assert_rejected(server, net, context, alert, reason):
    """In TLS 1.3 a client learns of it only when it reads."""
    sock = net.connect(server.address)
    address = sock.getsockname()
    with pytest.raises(ssl.SSLError, match=alert):
        as_client(sock, context).recv(1)
    wait_for_failure(server.daemon, "client", address, reason)
    assert_ended(server.daemon, "tls", tls_failed=1)


@pytest.mark.parametrize("kind", ["rsa", "p256"])
def test_client_that_knows_only_the_root_is_served(tls_echo, version, kind):
    own = identity(kind=kind)
    server = tls_echo(own.files)
    client = ping(server.connect(client_context(version)))
    assert client.tls.version() == version and client.is_from(own)
    assert handshakes(server.daemon) == {"full": 1, "resumed": 0}


def test_unix_listener_terminates(pool_arknetd, net):
    address = net.address(UNIX)
    pool_arknetd(echo(address, tls=identity().files))
    ping(as_client(net.connect(address)))


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
def test_older_version_is_rejected(tls_echo, net):
    context = client_context("TLSv1.1")
    context.set_ciphers("DEFAULT@SECLEVEL=0")
    assert_rejected(tls_echo(), net, context, "PROTOCOL_VERSION", "unsupported protocol")


def test_certificate_is_chosen_by_name(tls_echo, version):
    default, wild = identity(), identity("*.shop.test")
    exact = identity("other.test", "WWW.shop.test", kind="rsa")
    late = identity("www.shop.test", "*.shop.test", "late.test")
    server = tls_echo([each.files for each in (default, wild, exact, late)])
    for name, wanted in {
        "www.shop.test": exact, "wWw.SHOP.test": exact, "other.test": exact, "late.test": late,
        "img.shop.test": wild, "IMG.Shop.test": wild, "a.b.shop.test": default,
        "shop.test": default, "myshop.test": default, None: default,
    }.items():
        assert ping(server.connect(client_context(version), name)).is_from(wanted), name


def test_alpn_follows_the_order_of_the_endpoint(tls_echo, net, version):
    server = tls_echo({**identity().files, "alpn": ["h2", "http/1.1"]})
    for offer, wanted in (["http/1.1", "h2"], "h2"), (["x", "http/1.1"], "http/1.1"), (None, None):
        client = ping(server.connect(client_context(version, alpn=offer)))
        assert client.tls.selected_alpn_protocol() == wanted
    assert_rejected(server, net, client_context(version, alpn=["h", "h2c"]),
                    "(?i)no.application.protocol", "no application protocol")


def test_alpn_belongs_to_the_certificate_chosen(tls_echo):
    server = tls_echo([identity().files, {**identity("h2.test").files, "alpn": ["h2"]}])
    for name, wanted in (NAME, None), ("h2.test", "h2"):
        client = ping(server.connect(client_context(alpn=["h2"]), name))
        assert client.tls.selected_alpn_protocol() == wanted


@pytest.mark.parametrize("version, tickets",
                         [("TLSv1.2", False), ("TLSv1.2", True), ("TLSv1.3", True)])
def test_session_resumes_on_any_lane_until_a_reload(arknetd, net, version, tickets):
    server, context = TlsEcho(arknetd, net), client_context(version)
    if not tickets:
        context.options |= ssl.OP_NO_TICKET
    first = ping(server.connect(context))
    session = first.tls.session
    assert session.has_ticket == tickets
    first.shutdown(socket.SHUT_WR)
    assert_ended(server.daemon, "tls", finished=1)
    for _ in range(4):
        assert ping(server.connect(context, session=session)).tls.session_reused
    server.daemon.reload(server.endpoint)
    assert not ping(server.connect(context, session=session)).tls.session_reused
    assert handshakes(server.daemon) == {"full": 2, "resumed": 4}


def test_resumption_never_crosses_certificates(tls_echo, version):
    other, context = identity("other.test"), client_context(version)
    server = tls_echo([identity().files, other.files])
    session = ping(server.connect(context)).tls.session
    client = ping(server.connect(context, "other.test", session))
    assert not client.tls.session_reused and client.is_from(other)
    assert ping(server.connect(context, "other.test", client.tls.session)).tls.session_reused


def guarded(own):
    return {**own.files, "client_ca": authority().certificate}


def test_client_with_a_certificate_is_served_and_resumes(tls_echo, version):
    server = tls_echo(guarded(identity()))
    context = client_context(version, identity("client.test"))
    session = ping(server.connect(context)).tls.session
    assert ping(server.connect(context, session=session)).tls.session_reused


@pytest.mark.parametrize("options, alert, reason", [
    (None, "CERTIFICATE_REQUIRED|HANDSHAKE_FAILURE", "peer did not return a certificate"),
    ({"issuer": "stranger"}, "UNKNOWN_CA",
     "certificate verify failed: unable to get local issuer certificate"),
    ({"days": (-2, -1)}, "CERTIFICATE_EXPIRED",
     "certificate verify failed: certificate has expired"),
], ids=["none", "stranger", "expired"])
def test_client_without_a_good_certificate_is_rejected(tls_echo, net, version, options, alert,
                                                       reason):
    own = options and identity("client.test", **options)
    assert_rejected(tls_echo(guarded(identity())), net, client_context(version, own), alert, reason)


def test_certificates_of_one_endpoint_must_share_their_client_ca(arknetd, net):
    daemon = arknetd.spawn(echo(net.address(),
                                tls=[identity().files, guarded(identity("guarded.test"))]))
    daemon.expect_exit(78)
    assert "client_ca differs from the first certificate's" in daemon.log()


def test_client_cannot_resume_once_its_certificate_has_expired(tls_echo, version):
    server = tls_echo(guarded(identity()))
    expires = time.time() + 3
    context = client_context(version, identity(f"brief-{version}.test", days=(-1, 3 / 86400)))
    session = ping(server.connect(context)).tls.session
    wait_until(lambda: time.time() > expires + 1.5, "the certificate to expire")
    with pytest.raises(ConnectionError):
        ping(server.connect(context, session=session))
    server.daemon.wait_for_log("certificate of the resumed session has expired")


@pytest.mark.parametrize("sent", [b"GET / HTTP/1.1\r\n\r\n", made_up_hello(b"a.test", 21000)],
                         ids=["http", "oversize"])
def test_what_is_no_usable_hello_fails_alone(tls_echo, net, sent):
    server = tls_echo()
    client = net.connect(server.address)
    address = client.getsockname()
    client.sendall(sent)
    assert sent not in receive_until_reset(client)
    wait_for_failure(server.daemon, "client", address, ".+")
    assert_ended(server.daemon, "tls", tls_failed=1)
    ping(server.connect())


@pytest.mark.parametrize("size", [40, None], ids=["in_the_hello", "after_the_hello"])
def test_client_that_leaves_in_the_handshake_has_failed(tls_echo, net, size):
    server = tls_echo()
    client = net.connect(server.address)
    client.sendall(real_hello()[:size])
    client.shutdown(socket.SHUT_WR)
    assert_ended(server.daemon, "tls", tls_failed=1)
    assert server.daemon.control.metrics()("tls_handshakes_in_progress") == 0


def test_reload_takes_renewed_files_while_sessions_carry_on(arknetd, net, directory):
    old, new = identity(), identity(days=(-1, 90))
    path = old.bundle(directory / "bundle.pem")
    server = TlsEcho(arknetd, net, {"certificate": path})
    clients = [ping(server.connect(client_context(version))) for version in VERSIONS]
    new.bundle(directory / "bundle.pem")
    assert server.connect().is_from(old) and expiries(server.daemon) == {path: old.expiry}

    server.daemon.control.ask("reload")
    assert server.connect().is_from(new) and expiries(server.daemon) == {path: new.expiry}
    server.daemon.reload(echo(server.address, name="tls"))
    ping(net.connect(server.address))
    for client in clients:
        ping(client)


def test_failed_reload_keeps_the_certificate(tls_echo):
    server = tls_echo()
    wrong_key = identity("other.test").key
    assert wrong_key in server.daemon.refused_reload(
        {**server.endpoint, "tls": {**identity().files, "key": wrong_key}})
    assert ping(server.connect()).is_from(identity())


def test_expired_certificate_is_served_with_a_warning_at_start_and_reload(tls_echo):
    expired = identity(days=(-2, -1))
    server = tls_echo(expired.files)
    warning = rf"{re.escape(expired.certificate)}.*expired"
    server.daemon.wait_for_log(warning)
    server.daemon.control.ask("reload")
    server.daemon.wait_for_log(rf"{warning}(?s:.*){warning}")
    with pytest.raises(ssl.SSLCertVerificationError, match="has expired"):
        server.connect()


def test_every_certificate_has_its_expiry_in_the_metrics(pool_arknetd, net):
    first, second, offered = (identity(days=(-1, days)) for days in (10, 20, 40000))
    daemon = pool_arknetd(
        {"name": "tls", "listen": net.address(), "forward": net.address(),
         "tls": [first.files, second.files, first.files], "upstream_tls": trusting(**first.files)},
        {"name": "out", "listen": net.address(), "forward": net.address(),
         "upstream_tls": trusting(**offered.files)})
    assert expiries(daemon) == {each.certificate: each.expiry for each in (first, second)}
    assert expiries(daemon, "out") == {offered.certificate: offered.expiry}
    assert daemon.control.metrics().by("endpoint", "tls_handshakes_total") == {"tls": 0}
