"""When descriptors or local ports run short, old UDP sessions give way."""

import socket

import pytest

from harness.daemon import echo, forward
from harness.network import IPV4
from harness.reasons import assert_refused, nonzero
from harness.streams import KIB, exchange
from harness.traffic import BOTH, ping, send_run
from harness.waiting import ticks

pytestmark = pytest.mark.threads

ROOM = 160


class Crowd:
    """A daemon with room for about ROOM flows, and clients with an address each."""

    def __init__(self, arknetd, net, shortage, names=("flooded", "other"), spread=(), **keys):
        self._net = net
        self._hosts = (f"127.1.{high}.{low}" for high in range(256) for low in range(1, 255))
        self._port = net.ports.take()
        server = net.address()
        self.upstream, self.listener = net.udp(server), net.listen(server)
        self.addresses = {name: net.address() for name in names}
        if shortage != "descriptors":
            net.set_local_ports(1100, 1100 + ROOM * (2 if shortage == "taken" else 1) - 1)
        if shortage == "taken":
            for port in range(1100, 1100 + 2 * ROOM, 2):
                net.udp(("0.0.0.0", port))
        self.daemon = arknetd(
            *(forward(address, server, name=name, protocol=BOTH, reuseport=name in spread, **keys)
              for name, address in self.addresses.items()), net=net,
            descriptor_limit=(ROOM + 40,) * 2 if shortage == "descriptors" else None)

    def client(self, name="flooded"):
        client = self._net.udp((next(self._hosts), self._port))
        client.connect(self.addresses[name])
        return client

    def ask(self, client):
        """Returns the address of its session, at the upstream."""
        client.send(b"query")
        return self.upstream.recvfrom(KIB)[1]

    def answer(self, client, session):
        self.upstream.sendto(b"answer", session)
        assert client.recv(KIB) == b"answer"
        return session

    def round_trip(self, client):
        return self.answer(client, self.ask(client))

    def flood(self, count, name="flooded", answered=True):
        for _ in range(count):
            with self.client(name) as client:
                (self.round_trip if answered else self.ask)(client)

    def status(self, name="flooded"):
        return self.daemon.control.endpoints()[name]


@pytest.mark.parametrize("shortage, answered", [("descriptors", True), ("ports", False),
                                                ("taken", True)])
def test_flood_is_served_and_evicts_nothing_but_itself(arknetd, private_net, shortage, answered):
    crowd = Crowd(arknetd, private_net, shortage)
    steady = {each: crowd.round_trip(each) for each in (crowd.client(), crowd.client("other"))}
    for client in steady:
        crowd.round_trip(client)
    odd_one = crowd.client()
    odd_session = crowd.ask(odd_one) if answered else crowd.round_trip(odd_one)
    crowd.flood(5, "other")
    crowd.flood(3 * ROOM, answered=answered)

    for client, session in steady.items():
        assert crowd.round_trip(client) == session
    flooded, other = crowd.status(), crowd.status("other")
    assert flooded["closed"]["evicted"] >= 2 * ROOM and not nonzero(flooded["refused"])
    assert other["sessions"] == 6 and flooded["upstreams"][0]["failures"] == 0
    assert crowd.daemon.log().count("set replies = 1") == 1
    if answered:
        crowd.answer(odd_one, odd_session)
    assert private_net.udp().getsockname()[1], "other programs get a port too"


@pytest.mark.parametrize("names", [["flooded"], ["flooded", "other"]])
def test_flows_give_way_to_a_burst_of_tcp_clients(arknetd, private_net, names):
    crowd = Crowd(arknetd, private_net, "descriptors", names)
    crowd.flood(2 * ROOM)
    with crowd.daemon.frozen():
        clients = [private_net.connect(crowd.addresses[names[-1]]) for _ in range(ROOM // 4)]
    for client in clients:
        client.send(b"hello")
    for _ in clients:
        assert private_net.accept(crowd.listener).recv(KIB) == b"hello"


def test_endpoint_that_holds_the_most_gives_way_to_another(arknetd, private_net):
    crowd = Crowd(arknetd, private_net, "ports")
    crowd.flood(ROOM)
    crowd.flood(ROOM // 4, "other")
    assert crowd.status("other")["sessions"] == ROOM // 4


def test_flows_in_use_are_kept_also_when_they_hold_most_ports(pool_arknetd, private_net):
    crowd, steady = Crowd(pool_arknetd, private_net, "ports"), {}
    for _ in range(ROOM * 7 // 8):
        client = crowd.client()
        steady[client] = crowd.round_trip(client)
        crowd.round_trip(client)
    for _ in ticks(1.1, 0.2):
        pass
    # Each has now been sending for more than a second, however long the flood takes.
    for client in steady:
        crowd.round_trip(client)
    crowd.flood(2 * ROOM)
    assert all(crowd.round_trip(client) == session for client, session in steady.items())


def test_max_sessions_refuses_and_evicts_nothing(pool_arknetd, private_net):
    crowd = Crowd(pool_arknetd, private_net, "ports", max_sessions=3)
    crowd.flood(3)
    crowd.client().send(b"one too many")
    assert_refused(crowd.daemon, "flooded", max_sessions=1)
    assert crowd.status()["sessions"] == 3


def test_echo_flows_give_way_too(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd(echo(address, protocol="udp"), descriptor_limit=(100, 100))
    for host in range(1, 200):
        ping(net.udp_client(address, f"127.1.0.{host}")).close()
    assert daemon.reasons()[0] == "evicted"


def test_without_ports_clients_are_refused_and_the_kernel_is_not_asked(pool_arknetd, private_net):
    crowd = Crowd(pool_arknetd, private_net, "taken")
    for port in range(1101, 1100 + 2 * ROOM, 2):
        private_net.udp(("0.0.0.0", port))
    with crowd.daemon.frozen():
        for _ in range(20):
            crowd.client().send(b"query")
    assert_refused(crowd.daemon, "flooded", ports=19)
    assert nonzero(crowd.status()["closed"]) == {"connect_failed": 1}
    assert crowd.status()["upstreams"][0]["state"] == "up"


def test_each_source_brings_its_own_ports(pool_arknetd, private_net, protocol):
    sources = ["127.0.0.11", "127.0.0.12", "127.0.0.13"]
    crowd = Crowd(pool_arknetd, private_net, "ports", source=[*sources, "::1"])
    if protocol == "udp":
        seen = [crowd.round_trip(crowd.client()) for _ in range(2 * ROOM)]
    else:
        seen = []
        for number in range(2 * ROOM):
            client = private_net.socket(socket.AF_INET)
            client.bind((IPV4, 2000 + number))
            client.connect(crowd.addresses["flooded"])
            server = private_net.accept(crowd.listener)
            exchange(client, server)
            seen.append(server.getpeername())
    assert len(set(seen)) == crowd.status()["sessions"] == 2 * ROOM
    assert {host for host, _ in seen} == set(sources)


def test_source_of_the_other_family_brings_no_ports(pool_arknetd, private_net):
    crowd = Crowd(pool_arknetd, private_net, "ports", source=["127.0.0.11", "::1"])
    for _ in range(ROOM + 1):
        crowd.flood(1)
        private_net.udp(("0.0.0.0", 0)).close()


def test_flows_whose_only_datagram_was_over_the_rate_give_way(pool_arknetd, private_net):
    crowd = Crowd(pool_arknetd, private_net, "ports", datagram_rate_per_source=1)
    with crowd.daemon.frozen():
        for port in range(2000, 2000 + ROOM):
            private_net.udp(("127.2.0.1", port)).sendto(b"query", crowd.addresses["flooded"])
    crowd.upstream.recv(KIB)
    crowd.flood(ROOM // 4, "other")
    assert crowd.status("other")["sessions"] == ROOM // 4 and not nonzero(crowd.status()["refused"])


def test_two_queries_sent_together_are_one_shot(pool_arknetd, private_net):
    crowd = Crowd(pool_arknetd, private_net, "descriptors")
    for _ in range(3 * ROOM):
        with crowd.client() as client:
            for session in [crowd.ask(client), crowd.ask(client)]:
                crowd.answer(client, session)
    assert not nonzero(crowd.status()["refused"])


def test_old_pairs_of_queries_go_before_queries_in_flight(pool_arknetd, private_net):
    crowd = Crowd(pool_arknetd, private_net, "ports")
    for _ in range(ROOM * 3 // 4):
        client = crowd.client()
        crowd.round_trip(client)
        crowd.round_trip(client)
    for _ in ticks(1.1, 0.2):
        pass
    waiting = {client: crowd.ask(client) for client in (crowd.client() for _ in range(ROOM // 3))}
    for client, session in waiting.items():
        crowd.answer(client, session)


def test_endpoint_holds_what_it_has_on_all_lanes(arknetd, private_net):
    crowd = Crowd(arknetd, private_net, "ports", spread=["flooded"])
    crowd.flood(ROOM * 3 // 8, "other")
    crowd.flood(ROOM)
    assert crowd.status("other")["sessions"] == ROOM * 3 // 8


def test_floods_at_many_endpoints_keep_no_tcp_client_out(pool_arknetd, private_net):
    crowd = Crowd(pool_arknetd, private_net, "descriptors", list("abcdef"))
    for name in list(crowd.addresses) * (ROOM // 3):
        crowd.flood(1, name)
    for address in crowd.addresses.values():
        exchange(private_net.connect(address), private_net.accept(crowd.listener))


def test_queries_in_flight_keep_their_ports(pool_arknetd, private_net):
    crowd = Crowd(pool_arknetd, private_net, "ports", replies=1)
    first = crowd.client()
    with crowd.daemon.frozen():
        first.send(b"query")
        for _ in range(ROOM // 50 + 1):
            send_run(crowd.client(), [b"query"] * 50)
    crowd.daemon.wait_for_log("out of local ports")
    crowd.answer(first, crowd.upstream.recvfrom(KIB)[1])


def test_half_of_the_last_ports_stay_free(pool_arknetd, private_net):
    """The kernel's search for a port takes the longer, the fewer are free."""
    private_net.set_local_ports(1100, 1739)
    crowd = Crowd(pool_arknetd, private_net, "descriptors")
    for port in range(1140, 1740):
        private_net.udp(("0.0.0.0", port))
    crowd.flood(80)
    assert crowd.status()["sessions"] <= 20
