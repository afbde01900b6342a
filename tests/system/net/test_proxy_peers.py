"""HAProxy and nginx read the headers that arknetd writes, and the other way round."""

import re
import subprocess

import pytest

from harness.daemon import forward
from harness.network import IPV4, IPV6, address_text
from harness.proxy import TRUSTED, header, tlv, with_tlvs
from harness.streams import exchange, expect, receive_all
from harness.tls import NAME, as_client, authority, client_context, identity, real_hello

TLVS = {"send_proxy": "v2", "send_proxy_tlvs": True}
HOSTS = {IPV4: "127.0.0.7", IPV6: IPV6}


@pytest.fixture
def nginx(peer, directory):
    def start(address, server):
        peer(["/usr/sbin/nginx", "-e", "stderr", "-c"], f"""
            load_module /usr/lib/nginx/modules/ngx_stream_module.so;
            daemon off;
            master_process off;
            pid {directory}/nginx.pid;
            events {{ }}
            stream {{ server {{ {server} }} }}""", address)

    return start


@pytest.fixture
def fronts(net):
    """Where clients connect. The IPv4 address comes last, so it is the last to be bound."""
    return [net.address(IPV6), net.address(IPV4)]


def assert_clients_are_named(net, fronts, listener):
    for front in fronts:
        client = net.connect(front, source=HOSTS[front[0]])
        client.sendall(b"early")
        server = net.accept(listener)
        expect(server, header("v1", client.getsockname(), front) + b"early")
        exchange(client, server)


def start_behind(arknetd, net):
    """Returns the address of an endpoint that takes headers, and its upstream."""
    middle, listener = net.address(), net.listen()
    arknetd(forward(middle, listener.getsockname(), accept_proxy=TRUSTED, send_proxy="v1"))
    return address_text(middle), listener


def start_in_front(arknetd, net, fronts, version):
    """Returns the address to which the endpoints send headers."""
    middle = net.address()
    arknetd(*(forward(front, middle, send_proxy=version) for front in fronts))
    return middle


@pytest.mark.parametrize("option", ["send-proxy", "send-proxy-v2",
                                    "send-proxy-v2 proxy-v2-options crc32c,unique-id"])
def test_haproxy_in_front(arknetd, net, haproxy, fronts, option):
    middle, listener = start_behind(arknetd, net)
    haproxy(fronts[-1], *(f"bind {front[0]}:{front[1]}" for front in fronts),
            "unique-id-format %ci", f"server arknetd {middle} {option}")
    assert_clients_are_named(net, fronts, listener)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_haproxy_behind(arknetd, net, haproxy, fronts, version):
    middle, listener = start_in_front(arknetd, net, fronts, version), net.listen()
    haproxy(middle, f"bind {address_text(middle)} accept-proxy",
            f"server test {address_text(listener.getsockname())} send-proxy")
    assert_clients_are_named(net, fronts, listener)


def test_nginx_in_front(arknetd, net, nginx, fronts):
    middle, listener = start_behind(arknetd, net)
    listens = "".join(f"listen {address_text(front)}; " for front in fronts)
    nginx(fronts[-1], f"{listens} proxy_pass {middle}; proxy_protocol on;")
    assert_clients_are_named(net, fronts, listener)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_nginx_behind(arknetd, net, nginx, fronts, version):
    middle = start_in_front(arknetd, net, fronts, version)
    nginx(middle, f'listen {address_text(middle)} proxy_protocol; return "$proxy_protocol_addr '
          '$proxy_protocol_port $proxy_protocol_server_addr $proxy_protocol_server_port";')
    for front in fronts:
        client = net.connect(front, source=HOSTS[front[0]])
        assert receive_all(client).decode().split() == [
            str(part) for part in (*client.getsockname()[:2], *front)]


def terminated_client(arknetd, net, upstream):
    """A client with a certificate, of an endpoint that sends every TLV that it can make."""
    front = net.address()
    arknetd(forward(front, upstream, **TLVS, tls={
        **identity().files, "alpn": "h2", "client_ca": authority().certificate}))
    context = client_context(own=identity("client.test", common_name="alice"), alpn=["h2"])
    return as_client(net.connect(front), context)


def haproxy_that_shows_tlvs(haproxy, net):
    """It puts what it has read into the unique id of a header of its own."""
    middle, listener = net.address(), net.listen()
    haproxy(middle, f"bind {address_text(middle)} accept-proxy",
            "unique-id-format %[fc_pp_authority]/%[fc_pp_unique_id]",
            f"server test {address_text(listener.getsockname())} send-proxy-v2 "
            "proxy-v2-options unique-id")
    return middle, listener


def test_haproxy_reads_the_tlvs_of_a_terminated_session(pool_arknetd, net, haproxy):
    middle, listener = haproxy_that_shows_tlvs(haproxy, net)
    client = terminated_client(pool_arknetd, net, middle)
    server, ends = net.accept(listener), (client.socket.getsockname(), client.socket.getpeername())
    expect(server, with_tlvs(header("v2", *ends), tlv(5, f"{NAME}/".encode())))
    exchange(client, server)


def test_tlvs_pass_from_one_haproxy_to_another(pool_arknetd, net, haproxy):
    """The second would refuse a checksum that was passed on."""
    back, listener = haproxy_that_shows_tlvs(haproxy, net)
    front, middle = net.address(), net.address()
    pool_arknetd(forward(middle, back, accept_proxy=TRUSTED, **TLVS))
    haproxy(front, f"bind {address_text(front)}", "unique-id-format first",
            f"server arknetd {address_text(middle)} send-proxy-v2 "
            "proxy-v2-options crc32c,unique-id")
    client = net.connect(front)
    client.sendall(real_hello())
    expect(net.accept(listener), with_tlvs(header("v2", client.getsockname(), front),
                                           tlv(5, f"{NAME}/first".encode())))


def test_tlvs_are_those_that_haproxy_makes(pool_arknetd, net, haproxy, directory):
    front, listener = net.address(), net.listen()
    upstream = listener.getsockname()
    haproxy(front, f"bind {address_text(front)} ssl alpn h2 verify required ca-file "
            f"{authority().certificate} crt {identity().bundle(directory / 'own.pem')}",
            f"server test {address_text(upstream)} send-proxy-v2-ssl-cn "
            "proxy-v2-options authority")
    context = client_context(own=identity("client.test", common_name="alice"), alpn=["h2"])
    as_client(net.connect(front), context)
    theirs = tlvs_from(net.accept(listener))
    terminated_client(pool_arknetd, net, upstream)
    assert tlvs_from(net.accept(listener)) == theirs and b"alice" in theirs[0x20]


def tlvs_from(server):
    """By type, of a header for IPv4."""
    rest, found = server.recv(4096)[28:], {}
    while rest:
        end = 3 + int.from_bytes(rest[1:3], "big")
        found[rest[0]], rest = rest[3:end], rest[end:]
    return found


def test_nginx_takes_a_header_with_tlvs(pool_arknetd, net, nginx):
    middle = net.address()
    nginx(middle, f'listen {address_text(middle)} proxy_protocol; return "$proxy_protocol_port";')
    client = terminated_client(pool_arknetd, net, middle)
    expect(client, str(client.socket.getsockname()[1]).encode())


def test_nginx_reads_the_tlvs(pool_arknetd, net, nginx):
    version = subprocess.check_output(["/usr/sbin/nginx", "-v"], stderr=subprocess.STDOUT)
    if [*map(int, re.findall(rb"\d+", version))] < [1, 23, 2]:
        pytest.skip("nginx has variables for TLVs from 1.23.2 on")
    middle = net.address()
    shown = " ".join(f"$proxy_protocol_tlv_{name}" for name in
                     ("authority", "alpn", "ssl_verify", "ssl_version", "ssl_cn"))
    nginx(middle, f'listen {address_text(middle)} proxy_protocol; return "{shown}";')
    expect(terminated_client(pool_arknetd, net, middle), f"{NAME} h2 0 TLSv1.3 alice".encode())
