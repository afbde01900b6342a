"""HAProxy and nginx read the headers that arknetd writes, and the other way round."""

import pytest

from harness.daemon import forward
from harness.network import IPV4, IPV6, address_text
from harness.proxy import TRUSTED, header
from harness.streams import exchange, expect, receive_all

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
