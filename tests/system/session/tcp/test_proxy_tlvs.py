"""send_proxy_tlvs, byte by byte. net/test_proxy_peers.py has real peers."""

import pytest

from harness.config_check import (FORWARD, LISTEN, assert_accepted, assert_refused, endpoints,
                                  run_check)
from harness.daemon import forward
from harness.proxy import (LONGEST_HEADER, NAMELESS, NOOP_TLV, TRUSTED, header, tlv, udp_header,
                           with_tlvs)
from harness.streams import exchange, expect
from harness.tls import (NAME, VERSIONS, as_client, authority, client_context, identity,
                         made_up_hello)
from harness.waiting import wait_until

ALPN, AUTHORITY, CRC32C, UNIQUE_ID, SSL, SSL_VERSION, SSL_CN = 1, 2, 3, 5, 0x20, 0x21, 0x22
KEYS = {"send_proxy": "v2", "send_proxy_tlvs": True, "accept_proxy": TRUSTED}
HELLO, OWN_NAME = made_up_hello(NAME.encode()), tlv(AUTHORITY, NAME.encode())
LASTING = tlv(UNIQUE_ID, b"42") + tlv(0xEA, b"\1vpce-1") + tlv(0xE0, b"")
OUTER_NAME = tlv(AUTHORITY, b"outer.test")
OUTER_TLS = tlv(ALPN, b"outer") + tlv(SSL, b"\7\0\0\0\0" + tlv(SSL_CN, b"admin"))
INCOMING = with_tlvs(header("v2"), tlv(CRC32C, b"1234"), OUTER_NAME, OUTER_TLS,
                     tlv(NOOP_TLV, bytes(9)), LASTING)


@pytest.fixture
def start(pool_arknetd, net):
    """Returns the endpoint's address and its upstream."""
    def run(**keys):
        address, upstream = net.address(), net.listen()
        pool_arknetd(forward(address, upstream.getsockname(), **{**KEYS, **keys}))
        return address, upstream
    return run


def connect(net, address, sent):
    client = net.connect(address)
    client.sendall(sent)
    return client


@pytest.mark.parametrize("version", VERSIONS)
def test_terminated_session_replaces_what_came_in(start, net, version):
    address, upstream = start(tls={**identity().files, "alpn": ["h2", "x"],
                                   "client_ca": authority().certificate})
    context = client_context(version, identity("client.test", common_name="Zoë"), ["x", "h2"])
    session = None
    for flags in b"\7", b"\5":
        client = as_client(connect(net, address, INCOMING), context, session=session)
        server = net.accept(upstream)
        expect(server, with_tlvs(header("v2"), OWN_NAME, tlv(ALPN, b"h2"), tlv(
            SSL, flags + bytes(4) + tlv(SSL_VERSION, version.encode())
            + tlv(SSL_CN, "Zoë".encode())), LASTING))
        exchange(client, server)
        session = client.tls.session


@pytest.mark.parametrize("guarded", [False, True], ids=["no_certificate", "nul_in_the_name"])
def test_no_common_name_is_made_up_or_inherited(start, net, guarded):
    address, upstream = start(
        tls={**identity().files, **({"client_ca": authority().certificate} if guarded else {})})
    context = client_context("TLSv1.3", identity("client.test", common_name="admin\0x"))
    as_client(connect(net, address, INCOMING), context, name=None)
    fields = b"\7\0\0\0\0" if guarded else b"\1\0\0\0\1"
    expect(net.accept(upstream),
           with_tlvs(header("v2"), tlv(SSL, fields + tlv(SSL_VERSION, b"TLSv1.3")), LASTING))


def test_what_is_passed_on(start, net):
    address, upstream = start()
    plain = header("v2")
    full = with_tlvs(plain, tlv(0xE1, bytes(LONGEST_HEADER - len(plain) - 3)))
    for sent, data, wanted in [
        (INCOMING, HELLO, with_tlvs(plain, OWN_NAME, OUTER_TLS, LASTING)),
        (INCOMING, b"GET /", with_tlvs(plain, OUTER_NAME, OUTER_TLS, LASTING)),
        (header("v1"), HELLO, with_tlvs(plain, OWN_NAME)),
        (with_tlvs(plain, LASTING, tlv(0xE1, b"cut")[:-1]), b"x", with_tlvs(plain, LASTING)),
        (full, b"x", full),
        (full, HELLO, with_tlvs(plain, OWN_NAME)),
    ]:
        connect(net, address, sent + data)
        expect(net.accept(upstream), wanted + data)
    client = connect(net, address, with_tlvs(NAMELESS["v2"], LASTING) + b"x")
    expect(net.accept(upstream), header("v2", client.getsockname(), address) + b"x")


def test_server_that_speaks_first_is_reached_after_detect_timeout(start, net):
    address, upstream = start(detect_timeout="50ms", handshake_timeout="10m")
    client = connect(net, address, with_tlvs(header("v2"), LASTING))
    server = net.accept(upstream)
    expect(server, with_tlvs(header("v2"), LASTING))
    exchange(client, server)


def test_routes_inherit_the_key_and_wait_for_the_whole_hello(pool_arknetd, net):
    address, named, bare, plain = net.address(), net.listen(), net.listen(), net.listen()
    daemon = pool_arknetd({"listen": address, **KEYS, "routes": [
        {"detect": "tls", "forward": named.getsockname()},
        {"starts_with": "a", "forward": bare.getsockname(), "send_proxy": False},
        {"starts_with": "b", "forward": plain.getsockname(), "send_proxy_tlvs": False}]})
    client = connect(net, address, header("v2") + HELLO[:20])
    wait_until(lambda: any(each["route"] for each in daemon.control.sessions()), "the route")
    client.sendall(HELLO[20:])
    expect(net.accept(named), with_tlvs(header("v2"), OWN_NAME) + HELLO)
    connect(net, address, INCOMING + b"a")
    expect(net.accept(bare), b"a")
    connect(net, address, INCOMING + b"b")
    expect(net.accept(plain), header("v2") + b"b")


def test_datagrams_carry_none(pool_arknetd, net):
    address, upstream = net.address(), net.udp()
    pool_arknetd(forward(address, upstream.getsockname(), protocol="both", **KEYS))
    net.udp_client(address).send(with_tlvs(udp_header(), LASTING) + b"x")
    assert upstream.recv(999) == udp_header() + b"x"


def test_tlvs_live_through_upgrades_during_the_set_up(service, net):
    address, upstream = net.address(), net.listen()
    daemon = service(forward(address, upstream.getsockname(), handshake_timeout="10m", **KEYS))
    client = connect(net, address, INCOMING + HELLO[:20])
    wait_until(lambda: "127.9.9.9" in str(daemon.control.sessions()), "the header to be read")
    assert [daemon.upgrade().moved for _ in range(2)] == [1, 1]
    client.sendall(HELLO[20:])
    expect(net.accept(upstream), with_tlvs(header("v2"), OWN_NAME, OUTER_TLS, LASTING) + HELLO)


@pytest.mark.parametrize("keys, words", [
    (FORWARD, 'add send_proxy = "v2"'),
    (FORWARD + 'send_proxy = "v1";', 'add send_proxy = "v2"'),
    (FORWARD + 'send_proxy = "v2"; protocol = "udp";', "datagrams carry no TLVs"),
    (LISTEN + "echo = true;", "has no use with echo"),
    (FORWARD + 'routes = { alpn = "a"; forward = "db:1"; send_proxy = "v2"; };', None),
    (FORWARD + 'send_proxy = "v2"; routes = { alpn = "a"; forward = "db:1"; send_proxy = false; '
     "send_proxy_tlvs = true; };", 'add send_proxy = "v2"'),
])
def test_key_must_have_a_use(directory, keys, words):
    path = directory / "a.conf"
    path.write_text(endpoints(keys + "send_proxy_tlvs = true;"))
    if words:
        assert_refused(run_check(path), f"{path}:2", words)
    else:
        assert_accepted(run_check(path), 1)
