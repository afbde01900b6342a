"""Routing QUIC by its hello, and following it by its connection ids, with packets made by hand."""

import os
import struct

import pytest

from harness import quic
from harness.proxy import CLIENT, udp_header
from harness.quic_sites import Sites
from harness.reasons import assert_dropped, nonzero
from harness.traffic import send_run
from harness.waiting import wait_until

RESERVED, DRAFT_29, UNKNOWN = 0x1A2A3A4A, 0xFF00001D, 0x51303530
HELLOS_HELD = 1024
ONE_LANE = {"io": {"model": "single"}}


@pytest.fixture
def sites(pool_arknetd, net):
    return lambda **options: Sites(pool_arknetd, net, **options)


def dropped(rig):
    return nonzero(rig.daemon.control.endpoints()["quic"]["dropped"])


def first_packet(version, size=1200):
    return quic.long_header(quic.INITIAL, b"to-server", b"from", version).ljust(size, b"\0")


@pytest.mark.parametrize("version", [quic.V1, quic.V2])
def test_a_hello_is_held_until_whole_and_sent_on_as_it_came(sites, rng, version):
    rig = sites()
    for site, parts in ("a", 1), ("b", 2), ("a", 5), ("b", 19):
        first_id = os.urandom(rng.randint(8, 20))
        datagrams = quic.flight(f"{site.upper()}.test", first_id, parts, version)
        rng.shuffle(datagrams)
        early = quic.opaque(quic.ZERO_RTT, first_id, version=version)
        *ahead, last = datagrams
        client = rig.client()
        peer = rig.carry(client, site, early, *ahead, *ahead[:2], last + early, early, last)
        rig.answer(site, peer, client)
    assert [each["server_name"].lower() for each in rig.daemon.control.sessions()] == [
        "a.test", "b.test"] * 2
    assert not dropped(rig)


def test_a_hello_may_come_as_one_segmented_run_or_one_datagram(sites):
    rig = sites()
    datagrams = quic.flight("a.test", parts=3)
    send_run(rig.client(), datagrams)
    rig.expect("a", *datagrams)
    rig.carry(rig.client(), "b", b"".join(quic.flight("b.test", parts=3)[::-1]))


def test_the_protocol_and_the_client_select_too(sites):
    rig = sites(extra=[{"alpn": "doq"}, {"server_name": "a.test", "client": "127.0.0.7"}])
    rig.carry(rig.client(), "extra", *quic.flight(None, alpn=("h3", "doq")))
    rig.carry(rig.client("127.0.0.7"), "extra", *quic.flight("a.test"))
    rig.carry(rig.client(), "a", *quic.flight("a.test", alpn=("doq",)))
    rig.carry(rig.client(), "other", *quic.flight("c.test", parts=2))


def test_detect_waits_for_no_name_that_it_does_not_need(sites):
    rig = sites()
    rig.endpoint["routes"] = [{"detect": "quic", "forward": rig.upstream("a")}]
    rig.daemon.reload(rig.endpoint)
    rig.carry(rig.client(), "a", quic.flight("c.test", parts=2)[1])
    rig.carry(rig.client(), "a", first_packet(DRAFT_29))
    rig.carry(rig.client(), "other", quic.opaque(quic.INITIAL, os.urandom(8), size=1200))


def test_a_hello_that_cannot_be_read_has_no_name(sites):
    rig, first_id, hello = sites(), os.urandom(8), quic.client_hello("a.test")
    rig.carry(rig.client(), "other", quic.initial(first_id, quic.crypto(9, hello[9:])),
              quic.initial(first_id, quic.crypto(0, hello.replace(b"a.test", b"b.test")), 1))
    rig.carry(rig.client(), "other", quic.initial(os.urandom(8), quic.crypto(30000, b"x")))


def test_other_traffic_on_the_port_reaches_its_route(sites):
    rig = sites(extra=[{"starts_with_hex": "01000000"}])
    rtp, wireguard = b"\x80\x60\0\1" + bytes(1300), b"\1\0\0\0" + os.urandom(144)
    for datagram in b"", b"\xc0", rtp, first_packet(UNKNOWN), first_packet(RESERVED, 1199):
        rig.carry(rig.client(), "other", datagram)

    client, peer, server_id = rig.connect("a", id_size=4)
    rig.carry(client, "other", rtp)
    assert rig.carry(client, "a", quic.short(wireguard[1:5])) == peer
    rig.carry(rig.client(), "extra", wireguard)


def test_versions_are_negotiated(sites):
    rig = sites(fallback=False)
    offer = b"\xc0\0\0\0\0\4from\x09to-server" + struct.pack("!II", quic.V1, quic.V2)
    client = rig.client()
    for ignored in first_packet(0), first_packet(RESERVED, 1199):
        client.send(ignored)
    for version in RESERVED, DRAFT_29, UNKNOWN:
        client.send(first_packet(version))
        assert client.recv(2048) == offer
    rig.connect("a", client)
    assert dropped(rig)["quic_version"] == 3


def test_a_wildcard_negotiates_from_the_address_that_was_asked(pool_arknetd, private_net):
    port = private_net.ports.take()
    pool_arknetd({"listen": ("0.0.0.0", port), "protocol": "udp", "routes": [
        {"server_name": "a.test", "forward": private_net.address()}]}, net=private_net)
    client = private_net.udp_client(("127.0.0.5", port))
    client.send(first_packet(RESERVED))
    assert client.recv(2048).startswith(b"\xc0\0\0\0\0")


def test_retry_and_negotiation_by_the_upstream_stay_in_the_session(sites):
    rig, retry_id = sites(), os.urandom(12)
    client = rig.client()
    peer = rig.carry(client, "a", *quic.flight("a.test", version=quic.V2))
    rig.answer("a", peer, client, b"\xc0\0\0\0\0\0\x08original\0\0\0\1")
    assert rig.carry(client, "a", *quic.flight("a.test", parts=2)) == peer
    rig.answer("a", peer, client, quic.opaque(quic.RETRY, b"", retry_id))
    assert rig.carry(client, "a", quic.flight("a.test", retry_id, parts=2)[0]) == peer


@pytest.mark.threads
def test_a_new_address_keeps_the_upstream_and_leaves_the_old_its_replies(arknetd, net):
    rig = Sites(arknetd, net, reuseport=True)
    rig.endpoint["routes"][0]["forward"] = [rig.upstream("a"), rig.upstream("extra")]
    rig.daemon.reload(rig.endpoint)
    old, old_peer, server_id = rig.connect("a", id_size=20)
    changed_id = os.urandom(20)
    send_run(old, run := [quic.short(server_id), quic.short(changed_id)])
    assert rig.expect("a", *run) == old_peer
    rig.daemon.reload(rig.endpoint)

    for known_id in [server_id, changed_id] * 4:
        new = rig.client("127.0.0.9")
        new_peer = rig.carry(new, "a", quic.short(known_id), quic.short(known_id))
        assert new_peer != old_peer
        rig.answer("a", old_peer, old)
        rig.answer("a", new_peer, new, b"\x40for the new one")
    assert {each["server_name"] for each in rig.daemon.control.sessions()} == {"a.test"}
    rig.carry(rig.client(), "other", quic.short(os.urandom(20)))


def test_new_addresses_keep_to_the_limit_of_the_upstream(sites):
    rig = sites()
    rig.endpoint["routes"][0]["forward"] = [{"address": rig.upstream("a"), "max_sessions": 2}]
    rig.daemon.reload(rig.endpoint)
    _, _, server_id = rig.connect("a")
    rig.carry(rig.client(), "a", quic.short(server_id))
    rig.client().send(quic.short(server_id))
    rig.settle()
    assert dropped(rig) == {"refused": 1}


def test_ids_last_as_long_as_any_session_of_their_connection(sites):
    rig = sites()
    _, _, server_id = rig.connect("a")
    rig.carry(rig.client(), "a", quic.short(server_id))
    rig.daemon.control.ask("kill", id=rig.daemon.control.sessions()[0]["id"])
    rig.carry(rig.client(), "a", quic.short(server_id))
    rig.daemon.control.ask("kill", endpoint="quic")
    rig.carry(rig.client(), "other", quic.short(server_id))
    assert {each["server_name"] for each in rig.daemon.sessions(3)} == {"a.test"}


def test_only_the_newest_ids_are_kept(sites):
    rig = sites()
    client, _, _ = rig.connect("a")
    ids = [os.urandom(8) for _ in range(9)]
    rig.carry(client, "a", *map(quic.short, ids))
    rig.carry(rig.client(), "other", quic.short(ids[0]))
    rig.carry(rig.client(), "a", quic.short(ids[1]))


def test_an_id_opens_no_door_that_the_rules_keep_shut(sites):
    rig = sites(deny="127.0.0.8")
    rig.endpoint["routes"][0]["client"] = "127.0.0.1"
    rig.daemon.reload(rig.endpoint)
    client, peer, server_id = rig.connect("a")
    half = quic.flight("a.test", parts=2)[0]
    for datagram in quic.short(server_id), half, first_packet(RESERVED):
        rig.client("127.0.0.8").send(datagram)
    assert_dropped(rig.daemon, "quic", refused=3)
    rig.carry(rig.client("127.0.0.9"), "other", quic.short(server_id), quic.short(server_id))
    assert rig.carry(client, "a", quic.short(server_id)) == peer
    rig.carry(rig.client(), "a", quic.short(server_id))


@pytest.mark.parametrize("id_size", [2, 8])
def test_connections_of_one_socket_are_told_apart(sites, id_size):
    rig = sites()
    client = rig.client()
    rig.carry(client, "other", b"an earlier user of the port")
    _, a_peer, a_id = rig.connect("a", client, id_size)
    _, b_peer, b_id = rig.connect("b", client, id_size)
    send_run(client, run := [quic.short(a_id), quic.short(b_id)] * 2)
    assert rig.expect("a", *run[::2]) == a_peer and rig.expect("b", *run[1::2]) == b_peer
    assert rig.carry(client, "b", quic.short(os.urandom(id_size))) == b_peer
    assert rig.carry(client, "a", *quic.flight("a.test")) == a_peer
    rig.daemon.control.ask("kill", upstream=rig.upstream("b"))
    assert rig.carry(client, "a", quic.short(a_id)) == a_peer


def test_one_address_has_only_so_many_sessions(sites):
    rig = sites()
    collector = rig.client()
    ids = [rig.connect("a")[2] for _ in range(17)]
    peers = [rig.carry(collector, "a", quic.short(each)) for each in ids]
    assert rig.daemon.reasons() == ["evicted"]
    assert [rig.carry(collector, "a", quic.short(each)) for each in ids[1:]] == peers[1:]


def test_a_server_may_use_no_ids(sites):
    rig = sites()
    client, _, _ = rig.connect("a", id_size=0)
    rig.carry(rig.client(), "other", quic.short(b""))
    rig.connect("b", client, id_size=0)


def test_a_connection_moves_within_its_route_when_its_upstream_is_down(sites):
    rig = sites()
    rig.endpoint["routes"][0]["forward"] = [rig.upstream("a"), rig.upstream("extra")]
    rig.daemon.reload(rig.endpoint)
    client, _, server_id = rig.connect("a")
    gone = rig.upstream("a")
    rig.sites["a"].close()
    client.send(quic.short(server_id))
    rig.daemon.wait_for_log(f"{gone}.* down")
    rig.carry(client, "extra", quic.short(server_id))
    rig.carry(rig.client(), "extra", quic.short(server_id))
    assert rig.daemon.reasons() == ["upstream_down"]


def test_proxy_headers_name_the_client_on_both_sides(sites):
    rig = sites(accept_proxy="127.0.0.1", send_proxy="v2")
    balancer, server_id = rig.client(), os.urandom(8)
    first, second = udp_header(), udp_header((CLIENT[0], CLIENT[1] + 1))
    peer = rig.carry(balancer, "a", *(first + each for each in quic.flight("a.test", parts=2)))
    rig.answer("a", peer, balancer, quic.opaque(quic.HANDSHAKE, b"", server_id))
    assert rig.carry(balancer, "a", second + quic.short(server_id)) != peer


def test_a_reload_that_removes_the_routes_leaves_the_sessions(sites):
    rig = sites()
    client, peer, server_id = rig.connect("a")
    del rig.endpoint["routes"]
    rig.daemon.reload(rig.endpoint)
    assert rig.carry(client, "a", quic.short(server_id)) == peer
    rig.carry(rig.client(), "other", quic.flight("a.test", parts=2)[0])


def test_partial_hellos_are_bounded_and_take_no_descriptor(sites):
    rig = sites()
    client, peer, server_id = rig.connect("a")
    flooder, oldest = rig.client(), quic.flight("a.test", parts=2)
    flooder.send(oldest[0])
    for number in range(HELLOS_HELD + 50):
        flooder.send(quic.opaque(quic.ZERO_RTT, os.urandom(8)))
        if number % 50 == 0:
            assert rig.carry(client, "a", quic.short(server_id)) == peer
    wait_until(lambda: dropped(rig).get("quic_incomplete", 0) >= 51, "the oldest to give way")
    assert rig.daemon.held("socket") == rig.daemon.control.status()["sessions"] == 1
    assert rig.carry(flooder, "a", oldest[1], oldest[0]) != peer
    assert_dropped(rig.daemon, "quic", quic_incomplete=HELLOS_HELD + 51)


def test_one_hello_holds_only_so_many_datagrams(sites):
    rig = sites()
    first, last = quic.flight("a.test", parts=2)
    client = rig.client()
    for datagram in [first] * 40 + [last]:
        client.send(datagram)
    rig.expect("a", *[first] * 32, last)
    assert_dropped(rig.daemon, "quic", quic_incomplete=8)


def test_the_bytes_of_partial_hellos_are_bounded(sites):
    rig = sites()
    client, _, server_id = rig.connect("a")
    sent = []

    def flood():
        for _ in range(8):
            sent.append(client.send(quic.opaque(quic.ZERO_RTT, os.urandom(8), size=60000)))
            rig.carry(client, "a", quic.short(server_id))
        return dropped(rig).get("quic_incomplete")

    wait_until(flood, "the oldest to give way")
    assert len(sent) - sum(dropped(rig).values()) <= (8 << 20) // 60000


def test_a_flood_of_initials_is_not_all_decrypted(sites):
    rig = sites(fallback=False)
    client, peer, server_id = rig.connect("a")
    flooder = rig.client()
    forged = [quic.opaque(quic.INITIAL, os.urandom(8)) for _ in range(64)]

    def flood():
        with rig.daemon.frozen():
            for _ in range(60):
                send_run(flooder, forged)
            client.send(datagram := quic.short(server_id))
        assert rig.expect("a", datagram) == peer
        return dropped(rig).get("quic_rate")

    wait_until(flood, "Initials over the rate")


def beside_another_endpoint(rig, net):
    """Returns a client of a second endpoint with the same routes."""
    address = net.address()
    rig.daemon.reload(rig.endpoint, {**rig.endpoint, "name": "second", "listen": address},
                      settings=ONE_LANE)
    return net.udp_client(address)


@pytest.mark.parametrize("size", [40, 60000])
def test_a_flood_drops_no_hello_of_another_endpoint(sites, net, size):
    rig = sites(settings=ONE_LANE)
    neighbour, datagrams = beside_another_endpoint(rig, net), quic.flight("a.test", parts=2)
    client, _, server_id = rig.connect("a")
    neighbour.send(datagrams[0])

    def flood():
        for _ in range(12):
            for _ in range(1 + 4000 // size):
                client.send(quic.opaque(quic.ZERO_RTT, os.urandom(8), size=size))
            rig.carry(client, "a", quic.short(server_id))
        return dropped(rig).get("quic_incomplete", 0) > 20

    wait_until(flood, "the oldest to give way")
    neighbour.send(datagrams[1])
    rig.expect("a", *datagrams)


def test_a_flood_leaves_another_endpoint_its_decryptions(sites, net):
    rig = sites(fallback=False, settings=ONE_LANE)
    neighbour = beside_another_endpoint(rig, net)
    (client, _, server_id), flooder = rig.connect("a"), rig.client()
    forged = [quic.opaque(quic.INITIAL, os.urandom(8)) for _ in range(64)]

    def flood():
        [hello] = quic.flight("b.test")
        with rig.daemon.frozen():
            for _ in range(60):
                send_run(flooder, forged)
            client.send(datagram := quic.short(server_id))
        rig.expect("a", datagram)
        rig.carry(neighbour, "b", hello)
        return dropped(rig).get("quic_rate")

    wait_until(flood, "Initials over the rate")
    for _ in range(4):
        flood()


def test_a_hello_waits_for_the_first_check_of_its_route(sites, net):
    rig, health, first_id = sites(), net.listen(), os.urandom(8)
    rig.endpoint["routes"][0]["check"] = {"port": health.getsockname()[1], "protocol": "tcp",
                                          "expect": "fine", "timeout": "30s"}
    rig.daemon.reload(rig.endpoint)
    probe, client, datagrams = net.accept(health), rig.client(), quic.flight("a.test", first_id, 3)
    datagrams.append(quic.opaque(quic.ZERO_RTT, first_id))
    for datagram in datagrams:
        client.send(datagram)
    rig.settle()
    assert [each["upstream"] for each in rig.daemon.control.sessions()] == [
        rig.upstream("b")]
    probe.sendall(b"fine")
    rig.expect("a", *datagrams)
