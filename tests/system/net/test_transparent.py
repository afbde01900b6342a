"""`transparent`, with a client, a gateway and an upstream, and the routing example as shipped."""

import contextlib
import subprocess
from types import SimpleNamespace

import pytest

from harness.config_check import FORWARD, LISTEN, assert_refused, endpoints, run_check
from harness.daemon import forward
from harness.dns import NameServer
from harness.gateway import (CLIENTS, FAMILIES, GATEWAY, UPSTREAMS, Conversation, host, link,
                             open_server, run_routing_unit)
from harness.network import IPV4, IPV6, UNIX, PrivateNetwork, address_text
from harness.proxy import header
from harness.recipes import recipe, serve
from harness.streams import is_readable
from harness.waiting import wait_until

PROTOCOLS = ["tcp", "udp"]
NO_CAPABILITIES = ("setpriv", "--bounding-set=-all")
ONLY_NET_RAW = ("setpriv", "--bounding-set=-all,+net_raw")
DROP_IN = "transparent needs the capability CAP_NET_RAW; copy the drop-in transparent.conf"
PORT = 5000


def front(family):
    return host(family, CLIENTS, GATEWAY), PORT


def back(family, number=10):
    return host(family, UPSTREAMS, number), PORT


def endpoint(upstreams=(back(4), back(6)), **keys):
    return {"name": "e", "listen": f"*:{PORT}", "protocol": "both", "transparent": True,
            "forward": list(map(address_text, upstreams)), **keys}


@pytest.fixture
def site(private_net, ports, directory):
    with (contextlib.closing(PrivateNetwork(ports, directory, private_net)) as clients,
          contextlib.closing(PrivateNetwork(ports, directory, private_net)) as upstreams):
        link(private_net, clients, CLIENTS, "front")
        link(private_net, upstreams, UPSTREAMS, "back")
        run_routing_unit(private_net)

        def client(protocol, family, number=10):
            return clients.client(protocol, front(family), host(family, CLIENTS, number))

        yield SimpleNamespace(clients=clients, gateway=private_net, upstreams=upstreams,
                              client=client)


def test_the_upstream_sees_the_client_also_after_an_upgrade(service, site):
    daemon = service(endpoint(), net=site.gateway, prefix=ONLY_NET_RAW)
    servers = {(protocol, family): open_server(site.upstreams, protocol, back(family))
               for protocol in PROTOCOLS for family in FAMILIES}
    open_ones = []
    for number in 10, 11:
        for (protocol, family), server in servers.items():
            open_ones.append(Conversation(site.client(protocol, family, number), site.upstreams,
                                          server))
            assert open_ones[-1].seen == host(family, CLIENTS, number)
        assert daemon.upgrade().moved == len(open_ones)
        for conversation in open_ones:
            conversation.go_on(bytes(range(250)) * 16)  # a datagram of three fragments
    assert "this machine's address" not in daemon.log()


def test_the_upstream_sees_the_client_of_a_proxy_header(pool_arknetd, site):
    pool_arknetd(endpoint(accept_proxy="10.77.1.10"), net=site.gateway)
    for protocol in PROTOCOLS:
        for family in FAMILIES:
            server = open_server(site.upstreams, protocol, back(family))
            named, own = host(family, 9, 9), host(family, UPSTREAMS, GATEWAY)
            # No answer could come back to the last three.
            for client, seen in ((named, named), (IPV4 if family == 4 else IPV6, own),
                                 ("224.0.0.1" if family == 4 else "fe80::1", own),
                                 (back(family)[0], own)):
                prefix = header("v2", (client, 1234), front(family), protocol)
                assert Conversation(site.client(protocol, 4), site.upstreams, server,
                                    prefix).seen == seen


@pytest.mark.parametrize("replies", [0, 1])
def test_each_datagram_has_the_address_of_its_own_client(pool_arknetd, site, replies):
    pool_arknetd(endpoint(replies=replies), net=site.gateway)
    for family in FAMILIES:
        server = site.upstreams.udp(back(family))
        for number in 10, 11, 10, 11:
            client = site.client("udp", family, number)
            client.send(b"?")
            peer = server.recvfrom(10)[1]
            assert peer[0] == host(family, CLIENTS, number)
            if replies:
                server.sendto(b"!", peer)
                assert client.recv(10) == b"!"


def test_many_one_way_clients_hold_few_sockets(pool_arknetd, site):
    daemon = pool_arknetd(endpoint(replies=0, accept_proxy="10.77.1.10"), net=site.gateway)
    server, proxy = site.upstreams.udp(back(4)), site.client("udp", 4)
    for first in range(0, 1000, 100):
        named = [host(4, 100 + first // 100, number) for number in range(100)]
        for client in named:
            proxy.send(header("v2", (client, 1234), front(4), "udp") + client.encode())
        for _ in named:
            data, peer = server.recvfrom(100)
            assert data.decode() == peer[0]
    assert daemon.held("socket") <= 512


def test_a_flow_outlasts_a_silent_upstream(pool_arknetd, site):
    """The review of an unanswered flow must not take the client's address for one that is lost."""
    daemon = pool_arknetd(endpoint([back(6), back(6, 11)]), net=site.gateway)
    server, client = site.upstreams.udp(("::", PORT)), site.client("udp", 6)
    peers = set()

    def is_old_enough():
        client.send(b"?")
        peers.add(server.recvfrom(10)[1])
        return len(peers) > 1 or any(each["age_ms"] > 1500 for each in daemon.control.sessions())

    wait_until(is_old_enough, "the flow to be reviewed")
    assert len(peers) == 1


def test_a_client_of_another_family_comes_from_the_machine(pool_arknetd, site):
    path = site.gateway.address(UNIX)
    daemon = pool_arknetd(endpoint([back(4)]),
                          endpoint([back(4)], name="u", protocol="tcp",
                                   listen=[address_text(path), "127.0.0.1:5001"]),
                          net=site.gateway)
    servers = {protocol: open_server(site.upstreams, protocol, back(4)) for protocol in PROTOCOLS}
    for protocol, server in servers.items():
        assert Conversation(site.client(protocol, 6), site.upstreams, server).seen == "10.77.2.1"
    local = Conversation(site.gateway.connect(path), site.upstreams, servers["tcp"])
    assert local.seen == "10.77.2.1"
    daemon.wait_for_log(r"sees this machine's address for client \[fd77:1::10\].*families differ")


def test_a_name_is_reached_in_the_family_of_the_client(pool_arknetd, site):
    with contextlib.closing(NameServer(site.gateway)) as dns:
        dns.set("db.test", back(4)[0], back(6)[0], ttl=60)
        pool_arknetd(endpoint(forward=f"db.test:{PORT}"), net=site.gateway, settings=dns.settings)
        for family in FAMILIES:
            servers = [open_server(site.upstreams, protocol, back(family))
                       for protocol in PROTOCOLS]
            for protocol, server in zip(PROTOCOLS, servers):
                seen = Conversation(site.client(protocol, family), site.upstreams, server).seen
                assert seen == host(family, CLIENTS, 10)


def test_upstreams_on_the_gateway_itself(pool_arknetd, site):
    path = site.gateway.address(UNIX)
    local = {4: (IPV4, 6000), 6: (IPV6, 6000)}
    pool_arknetd(endpoint(local.values()),
                 endpoint([path, back(4)], name="u", listen="10.77.1.1:5001", protocol="tcp"),
                 net=site.gateway)
    for protocol in PROTOCOLS:
        for family in FAMILIES:
            server = open_server(site.gateway, protocol, local[family])
            seen = Conversation(site.client(protocol, family), site.gateway, server).seen
            assert seen == host(family, CLIENTS, 10)
    server = site.gateway.listen(path)
    site.clients.connect(("10.77.1.1", 5001)).send(b"hello")
    assert site.gateway.accept(server).recv(10) == b"hello"


def test_a_route_is_transparent_and_its_check_comes_from_the_source(pool_arknetd, site):
    site.gateway.ip("address add 10.77.2.2/24 dev back")
    checked, chosen, other = map(site.upstreams.listen, [("10.77.2.10", 6000), back(4),
                                                         back(4, 11)])
    route = {"client": "10.77.1.10", "forward": address_text(back(4)), "transparent": True,
             "check": {"port": 6000}}
    pool_arknetd(forward(front(4), back(4, 11), source="10.77.2.2", routes=[route]),
                 net=site.gateway)
    probe, peer = checked.accept()
    probe.close()
    assert peer[0] == "10.77.2.2"
    assert Conversation(site.client("tcp", 4), site.upstreams, chosen).seen == "10.77.1.10"
    assert Conversation(site.client("tcp", 4, 11), site.upstreams, other).seen == "10.77.2.2"


def test_missing_routing_is_not_blamed_on_the_upstream_but_a_refusal_is(pool_arknetd, site):
    daemon = pool_arknetd(endpoint([back(4)], connect_timeout="200ms"), net=site.gateway)

    def health():
        [upstream] = daemon.control.endpoints()["e"]["upstreams"]
        return upstream["state"], upstream["failures"]

    run_routing_unit(site.gateway, key="ExecStopPost")
    assert "7707" not in subprocess.check_output([*site.gateway.command_prefix, "ip", "rule"],
                                                 text=True)
    with site.upstreams.listen(back(4)) as server:
        site.client("tcp", 4)
        assert daemon.reasons() == ["connect_timeout"] and not is_readable(server)
    daemon.wait_for_log("check the routing that transparent needs")
    assert health() == ("up", 0)

    run_routing_unit(site.gateway)
    site.client("udp", 4).send(b"?")
    wait_until(lambda: health() == ("down", 1), "the ICMP message to reach the flow")


def test_without_the_capability_nothing_changes(service, private_net):
    listen, server = private_net.address(), private_net.listen()
    plain = forward(listen, server.getsockname())
    route = {"client": IPV4, "forward": plain["forward"], "transparent": True}
    daemon = service(plain, net=private_net, prefix=NO_CAPABILITIES)
    conversation = Conversation(private_net.connect(listen), private_net, server)

    assert DROP_IN in daemon.refused_reload({**plain, "routes": [route]})
    assert DROP_IN in daemon.failed_upgrade()
    conversation.go_on()
    Conversation(private_net.connect(listen), private_net, server)

    other = service.spawn(forward(private_net.address(), listen, transparent=True),
                          net=private_net, prefix=NO_CAPABILITIES)
    other.expect_exit(1)
    assert DROP_IN in other.log()


@pytest.mark.parametrize("page, heading", [("transparent.md", "Configure the endpoint"),
                                           ("recipes.md", "Keep the client's address")])
def test_the_guide(pool_arknetd, site, directory, page, heading):
    serve(pool_arknetd, site.gateway, directory, recipe(page, heading))
    for family in FAMILIES:
        server = site.upstreams.listen((back(family)[0], 25))
        client = site.clients.connect((front(family)[0], 25), source=host(family, CLIENTS, 10))
        assert Conversation(client, site.upstreams, server).seen == host(family, CLIENTS, 10)


@pytest.mark.parametrize("body, words", [
    (LISTEN + "echo = true; transparent = true;", "no use with echo"),
    (LISTEN + 'forward = "unix:/run/a"; transparent = true;', "no use with a unix upstream"),
    ('listen = "unix:/run/a"; forward = "127.0.0.1:8"; transparent = true;', "has no address"),
    (LISTEN + 'echo = true; source_interface = "a";', "no use with echo"),
    (LISTEN + 'forward = "unix:/run/a"; source_interface = "a";', "no use with a unix upstream"),
    *((FORWARD + f'source_interface = "{name}";', "not the name of an interface")
      for name in ("", "eth0:1", "a b", "a" * 16, r"a\n")),
    ('listen = "systemd:a"; echo = true; freebind = true;', "FreeBind=yes"),
])
def test_a_key_that_cannot_work_is_refused(directory, body, words):
    (directory / "a.conf").write_text(endpoints(body))
    assert_refused(run_check("a.conf", cwd=directory), "a.conf:2", words)
