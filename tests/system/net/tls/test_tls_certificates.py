"""Which of several certificates for one name a client gets."""

import functools
import ssl
import subprocess
import time

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import load_pem_x509_certificate

from harness.network import IPV4, address_text
from harness.tls import NAME, VERSIONS, Identity, TlsEcho, authority, client_context, identity
from harness.traffic import ping
from harness.waiting import TIMEOUT_S, wait_until

RSA, ECDSA = "rsa_pss_rsae_sha256", "ecdsa_secp256r1_sha256"
EXPIRED, FUTURE = (-2, -1), (1, 2)


@pytest.fixture
def serve(pool_arknetd, net):
    return lambda *owns: TlsEcho(pool_arknetd, net, [own.files for own in owns])


def shown(server, name=NAME, *options, version="TLSv1.3", signatures=None):
    """The certificate that OpenSSL's client gets, as DER, or None if the handshake fails."""
    result = subprocess.run(
        ["openssl", "s_client", "-connect", address_text(server.address), "-no-CAfile", *options,
         "-tls1_" + version[-1], *(["-servername", name] if name else ["-noservername"]),
         *(["-sigalgs", signatures] if signatures else [])],
        stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S)
    if result.returncode == 0:
        return load_pem_x509_certificate(result.stdout).public_bytes(Encoding.DER)
    return None


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("step", [1, -1], ids=["ecdsa_first", "rsa_first"])
def test_each_client_gets_a_kind_of_key_that_it_can_use(serve, version, step):
    pair = [identity(), identity(kind="rsa")]
    ask = functools.partial(shown, serve(*pair[::step]), version=version)
    for name in NAME, None:
        assert [ask(name, signatures=each) for each in (ECDSA, RSA)] == [own.der for own in pair]
    assert ask("unknown.test") == pair[::step][0].der
    assert ask(signatures="ed25519") is None


def test_ciphers_curves_and_a_second_hello_count_too(serve):
    p384, p256, rsa = identity(kind="p384"), identity(), identity(kind="rsa")
    server = serve(p384, p256, rsa)
    assert shown(server, NAME, "-cipher", "aRSA", version="TLSv1.2") == rsa.der
    assert shown(server, NAME, "-groups", "P-256", version="TLSv1.2") == p256.der
    assert shown(server, signatures=ECDSA) == p256.der
    assert shown(server, NAME, "-groups", "sect571r1:ffdhe2048:X25519", signatures=RSA) == rsa.der


def test_wildcards_and_overlapping_names(serve):
    stranger, first = identity("x.test", kind="rsa"), identity("a.test", "b.test")
    rsa = identity("b.test", "c.test", "*.shop.test", kind="rsa")
    wild, exact = identity("*.shop.test"), identity("www.shop.test")
    server = serve(first, stranger, wild, exact, rsa)
    for name, signatures, wanted in [
        ("b.test", RSA, rsa), ("b.test", ECDSA, first), ("a.test", RSA, None),
        ("c.test", ECDSA, None), ("img.shop.test", RSA, rsa), ("img.shop.test", None, wild),
        ("www.shop.test", RSA, rsa), ("www.shop.test", None, exact), (None, RSA, rsa),
    ]:
        assert shown(server, name, signatures=signatures) == (wanted and wanted.der), name


def test_certificates_for_an_address_alone_belong_together(serve):
    rsa = identity(IPV4, kind="rsa")
    assert shown(serve(identity(IPV4), rsa), None, signatures=RSA) == rsa.der


def test_second_choice_resumes_and_counts_as_one_handshake(serve):
    rsa, context = identity(kind="rsa"), client_context("TLSv1.2")
    context.set_ciphers("aRSA")
    context.set_alpn_protocols(["x" * 250] * 70)  # so that the hello takes two reads
    server = serve(identity(), rsa)
    first = ping(server.connect(context))
    assert first.is_from(rsa)
    assert ping(server.connect(context, session=first.tls.session)).tls.session_reused
    counts = server.daemon.control.metrics().by("kind", "tls_handshakes_total", endpoint="tls")
    assert counts == {"full": 1, "resumed": 1} and "failed" not in server.daemon.log()


@pytest.mark.parametrize("days", [EXPIRED, FUTURE])
def test_valid_certificate_goes_first(serve, days):
    valid, wild = identity(), identity("*.shop.test")
    server = serve(identity(days=days), identity("www.shop.test", days=days), wild, valid)
    for name, wanted in (NAME, valid), (None, valid), ("www.shop.test", wild):
        assert server.connect(name=name).is_from(wanted), name


def test_expired_certificate_is_the_last_resort(serve):
    expired, valid = identity(days=EXPIRED), identity(kind="rsa")
    lone = identity("lone.test", days=EXPIRED)
    server = serve(expired, valid, lone)
    assert shown(server) == valid.der
    assert shown(server, signatures=ECDSA) == expired.der
    assert shown(server, "lone.test") == lone.der


def test_choice_follows_the_clock_without_a_reload(serve):
    context, change = client_context(), 4 / 86400
    context.verify_mode = ssl.CERT_NONE
    began = time.time()
    old, new = (Identity([NAME], authority(), days=days) for days in ((-1, change), (change, 9)))
    server = serve(old, new)
    assert server.connect(context).is_from(old) or time.time() > began + 3
    wait_until(lambda: time.time() > old.expiry + 1, "the certificate to expire")
    assert server.connect(context).is_from(new)
