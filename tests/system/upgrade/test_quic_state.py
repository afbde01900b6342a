"""QUIC sessions, their ids and the datagrams that are held live through an upgrade."""

import os
import signal

from harness import quic
from harness.quic_sites import Sites
from harness.upgrade import failure, stable_fields
from harness.waiting import wait_until


def test_sessions_keep_their_names_and_ids(service, net):
    rig = Sites(service, net, reuseport=True)
    client, a_peer, a_id = rig.connect("a")
    _, b_peer, b_id = rig.connect("b", client, id_size=5)
    moved = rig.client()
    moved_peer = rig.carry(moved, "a", quic.short(a_id))
    before = sorted(map(stable_fields, rig.daemon.control.sessions()), key=str)

    for _ in range(2):
        assert rig.daemon.upgrade().moved == 3
    assert sorted(map(stable_fields, rig.daemon.control.sessions()), key=str) == before
    assert rig.carry(client, "a", quic.short(a_id)) == a_peer
    assert rig.carry(client, "b", quic.short(b_id), quic.short(os.urandom(5))) == b_peer
    changed = os.urandom(8)
    assert rig.carry(moved, "a", quic.short(a_id), quic.short(changed)) == moved_peer
    rig.answer("a", moved_peer, moved)
    for site, known_id in ("a", a_id), ("a", changed), ("b", b_id):
        rig.carry(rig.client(), site, quic.short(known_id))


def test_a_partial_hello_is_finished_by_whichever_process_goes_on(service, net):
    rig = Sites(service, net)
    client, datagrams = rig.client(), quic.flight("a.test", parts=3)
    client.send(datagrams[0])
    rig.settle()
    request, successor = rig.daemon.upgrade_until("commit")
    os.kill(successor, signal.SIGKILL)
    failure(request)
    client.send(datagrams[1])
    rig.settle()
    assert rig.daemon.upgrade().kept == 0
    client.send(datagrams[2])
    rig.expect("a", *datagrams)


def test_datagrams_that_wait_for_a_first_check_move(service, net):
    site, health, address = net.udp(net.address()), net.listen(), net.address()
    daemon = service.spawn({
        "listen": address, "protocol": "udp", "forward": site.getsockname(),
        "check": {"port": health.getsockname()[1], "protocol": "tcp", "expect": "fine",
                  "timeout": "30s"}})
    net.accept(health)
    daemon.wait_until_ready()
    client, datagrams = net.udp_client(address), [b"one", b"", b"three"]
    for datagram in datagrams:
        client.send(datagram)
    wait_until(lambda: not daemon.queued_udp_bytes(address[1]), "the datagrams to be read")
    assert daemon.upgrade().kept == 0
    net.accept(health).sendall(b"fine")
    assert [site.recv(16) for _ in datagrams] == datagrams
