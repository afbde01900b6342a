"""min_version and ciphers, towards clients, upstreams and checks."""

import contextlib
import ssl

import pytest

from harness.config_check import assert_refused, endpoints, run_check
from harness.daemon import forward
from harness.tls import (VERSIONS, TlsEcho, as_server, client_context, identity, server_context,
                         trusting)

AES128, AES256, CHACHA = ("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384",
                          "TLS_CHACHA20_POLY1305_SHA256")
OLD128, OLD256 = "ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-ECDSA-AES256-GCM-SHA384"

# The keys, and what is agreed with a peer of TLS 1.2 and with one of TLS 1.3.
CASES = [
    ({"min_version": "1.2"}, [OLD256, AES256]),
    ({"min_version": "1.3"}, [None, AES256]),
    ({"ciphers": "ECDHE+AES128+AESGCM"}, [OLD128, AES256]),
    ({"ciphers": f"{AES128}, {OLD128}"}, [OLD128, AES128]),
    ({"ciphers": CHACHA}, [None, CHACHA]),
    ({"ciphers": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"}, [OLD128, AES256]),
    ({"ciphers": f"!{AES256}:-{CHACHA}:!AES256:!CHACHA20"}, [OLD128, AES128]),
    ({"ciphers": f"DEFAULT:!{AES256}:!{CHACHA}:!{AES128}"}, [OLD256, None]),
]


def agreed(handshake):
    with contextlib.suppress(ssl.SSLError, ConnectionError):
        return handshake().tls.cipher()[0]
    return None


@pytest.mark.parametrize("keys, wanted", CASES)
def test_towards_clients(pool_arknetd, net, keys, wanted):
    server = TlsEcho(pool_arknetd, net, {**identity().files, **keys})
    assert [agreed(lambda: server.connect(client_context(each))) for each in VERSIONS] == wanted


@pytest.mark.parametrize("keys, wanted", [CASES[1], CASES[3]])
def test_towards_upstreams_and_checks(pool_arknetd, net, keys, wanted):
    address, upstream, checked = net.address(), net.listen(), net.listen()
    pool_arknetd(forward(address, upstream.getsockname(), upstream_tls=trusting(**keys)),
                 forward(net.address(), checked.getsockname(),
                         check={"interval": "100ms", "timeout": "20s", "tls": trusting(**keys)}))
    for version, cipher in zip(VERSIONS, wanted):
        net.connect(address)
        for listener in upstream, checked:
            assert agreed(
                lambda: as_server(net.accept(listener), server_context(version))) == cipher


def test_dhe_cipher_works(pool_arknetd, net):
    cipher, context = "DHE-RSA-AES128-GCM-SHA256", client_context("TLSv1.2")
    if cipher not in (each["name"] for each in context.get_ciphers()):
        pytest.skip("this build of OpenSSL has no DHE ciphers")
    server = TlsEcho(pool_arknetd, net, {**identity(kind="rsa").files, "ciphers": cipher})
    assert agreed(lambda: server.connect(context)) == cipher


def test_no_list_lets_an_upstream_do_without_a_certificate(pool_arknetd, net):
    address, upstream, context = net.address(), net.listen(), server_context("TLSv1.2")
    context.set_ciphers("aNULL:@SECLEVEL=0")
    pool_arknetd(forward(address, upstream.getsockname(),
                         upstream_tls=trusting(ciphers="ALL:@SECLEVEL=0")))
    net.connect(address)
    assert agreed(lambda: as_server(net.accept(upstream), context)) is None


@pytest.fixture
def check(directory):
    def run(keys):
        (directory / "a.conf").write_text(
            endpoints('listen = "127.0.0.1:7"; forward = "db:8"; upstream_tls = { %s };' % keys))
        return run_check(directory / "a.conf")
    return run


@pytest.mark.parametrize("keys, words", [
    ("min_version = 1.3;", "in quotes"),
    ('min_version = "1.1";', "1.2"),
    ('ciphers = " : ";', "OpenSSL's list"),
    ('ciphers = "TLS_AES_256";', 'unknown suite "TLS_AES_256"'),
    ('ciphers = "HIGH:!HIGH";', "selects no cipher of TLS 1.2"),
    (f'ciphers = "{OLD128}"; min_version = "1.3";', "names only ciphers of TLS 1.2"),
    (f'ciphers = "{AES128}"; min_version = "1.2";', "names no cipher of TLS 1.2"),
    (f'ciphers = "{AES128}:!{AES128}";', "leaves no suite of TLS 1.3"),
])
def test_mistakes(check, directory, keys, words):
    assert_refused(check(keys), directory / "a.conf:2", words)


def test_misspelt_cipher_gets_a_warning(check):
    result = check(f'ciphers = "{OLD128}:ECDHE-RSA-AES265:!RC2";')
    [line] = result.stderr.splitlines()
    assert result.returncode == 0 and '"ECDHE-RSA-AES265" selects no cipher' in line
