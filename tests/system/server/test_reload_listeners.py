"""What a reload does to sockets: keeps, adds, moves and closes them, or leaves all as they were."""

import os
import subprocess

import pytest

from harness.daemon import SANITIZER, echo, forward
from harness.network import IPV4, IPV6, UNIX, address_text
from harness.streams import background, exchange, is_readable
from harness.traffic import (BOTH, Churn, assert_closed, assert_echoes, assert_forwards, ping,
                             port_range)
from harness.waiting import wait_until

pytestmark = pytest.mark.threads

OTHER_IPV4 = "127.0.0.2"
PORT = 7007


def footprint(daemon):
    """The daemon's very sockets, and its own count of descriptors."""
    budget = daemon.control.status()["descriptors"]
    return daemon.socket_identities(), budget


def wait_for_footprint(daemon, before):
    wait_until(lambda: footprint(daemon) == before, "the sockets to be as they were")


@pytest.mark.parametrize("reuseport", [False, True])
def test_unchanged_addresses_keep_their_sockets(arknetd, net, reuseport):
    address, path = net.address(), net.address(UNIX)
    daemon = arknetd(echo(address, protocol=BOTH, reuseport=reuseport), echo(path),
                     settings={"metrics": net.address()})
    before = footprint(daemon)
    daemon.reload(echo(path, name="a"), echo(address, name="b", reuseport=reuseport),
                  echo(address, name="c", protocol="udp", reuseport=reuseport))
    assert footprint(daemon) == before
    assert_echoes(net, address)
    ping(net.connect(path))
    assert sorted(each["endpoint"] for each in daemon.control.sessions()) == ["a", "b", "c"]


@pytest.mark.parametrize("reuseport", [False, True])
def test_no_connection_fails_during_reloads(arknetd, net, reuseport):
    address = net.address()
    daemon = arknetd(echo(address, name="busy", reuseport=reuseport), settings={"log": {}})
    with Churn(net, address) as churn:
        for number in range(20):
            busy = echo(address, name="busy", reuseport=reuseport, idle_timeout=100 + number)
            daemon.reload(busy, echo(net.address(), protocol=BOTH))
            daemon.refused_reload(busy, echo(net.listen().getsockname()))
            churn.advance()
    daemon.control.wait_for_sessions(0)
    counted = daemon.control.endpoints()["busy"]
    assert counted["sessions_total"] == counted["closed"]["finished"] == len(churn.completed)


@pytest.mark.parametrize("reuseport", [False, True])
def test_numbered_datagrams_show_no_gap_and_one_source(arknetd, net, reuseport):
    address, upstream = net.address(), net.address()
    listener, datagrams = net.listen(upstream), net.udp(upstream)
    endpoint = forward(address, upstream, protocol=BOTH, reuseport=reuseport)
    daemon = arknetd(endpoint)
    session, flow = (net.connect(address), net.accept(listener)), net.udp_client(address)
    reloads = background(lambda: [daemon.reload({**endpoint, "name": f"v{n}"}) for n in range(10)])
    sources, sent = set(), 0
    while not reloads.done() or not sent:
        burst = [b"%d" % number for number in range(sent, sent + 20)]
        sent += len(burst)
        for data in burst:
            flow.send(data)
        for data in burst:
            received, source = datagrams.recvfrom(16)
            assert received == data
            sources.add(source)
            datagrams.sendto(data, source)
        assert [flow.recv(16) for _ in burst] == burst
        exchange(*session)
    assert len(reloads.result()) == 10 and len(sources) == 1


def test_checks_beside_a_reuseport_endpoint_take_no_connection(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd(echo(address, reuseport=True), settings={"log": {}})
    with Churn(net, address, threads=1) as churn:
        churn.advance()
        for _ in range(20 if SANITIZER else 200):
            subprocess.run([os.environ["ARKNETD"], "--check", "-c", daemon.config_path],
                           check=True, stdout=subprocess.DEVNULL)
    assert daemon.control.metrics()("sessions_opened_total") == len(churn.completed)


@pytest.mark.parametrize("obstacle", ["tcp", "udp", "unix", "metrics", "control"])
def test_address_that_cannot_be_bound_leaves_nothing_behind(arknetd, net, obstacle):
    address, added = net.address(), net.address()
    old_path, *new_paths = (net.address(UNIX) for _ in range(4))
    daemon = arknetd(echo(address, name="a", protocol=BOTH), echo(old_path, name="b"))
    before = footprint(daemon)

    taken = net.address(UNIX if obstacle in ("unix", "control") else IPV4)
    blocker = net.udp(taken) if obstacle == "udp" else net.listen(taken)
    endpoints = [forward(address, net.address()), echo(added, protocol=BOTH, reuseport=True),
                 echo(new_paths[0])]
    settings = {"metrics": address_text(new_paths[1]), "control": new_paths[2], "log": {}}
    if obstacle in settings:
        settings[obstacle] = taken
    else:
        endpoints.append(echo(taken, protocol="udp" if obstacle == "udp" else "tcp"))

    reasons = daemon.refused_reload(*endpoints, settings=settings)
    assert address_text(taken).removeprefix("unix:") in reasons
    wait_for_footprint(daemon, before)
    assert not any(map(os.path.exists, new_paths))
    assert list(daemon.control.endpoints()) == ["a", "b"]
    assert_echoes(net, address)
    ping(net.connect(old_path)).close()
    assert daemon.reasons() == ["finished"]

    blocker.close()
    daemon.reload(*endpoints, settings=settings)
    assert_echoes(net, added)


def test_more_listeners_than_descriptors_is_refused(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address), descriptor_limit=(64, 64))
    before = footprint(daemon)
    reasons = daemon.refused_reload(echo(port_range(net.ports.take(80), 80)))
    assert "descriptor" in reasons or "open files" in reasons
    wait_for_footprint(daemon, before)
    ping(net.connect(address))


def test_changes_and_their_undoing_leak_no_descriptor(arknetd, net):
    kept = echo(net.address(), protocol=BOTH)
    daemon = arknetd(kept, settings={"metrics": net.address()})

    def counts():
        return daemon.control.status()["descriptors"], len(daemon.descriptors())

    before = counts()
    for _ in range(10):
        address = net.address()
        daemon.reload(kept, echo(address, protocol=BOTH, reuseport=True, idle_timeout="20ms"),
                      echo(net.address(UNIX)), settings={"metrics": net.address()})
        ping(net.udp_client(address))
        daemon.reload(kept)
    wait_until(lambda: counts() == before, "the descriptors to return")
    assert len(daemon.control.endpoints()) == 1


def test_unix_listener_takes_its_file_along(arknetd, net):
    old, new = net.address(UNIX), net.address(UNIX)
    daemon = arknetd(echo(old))
    client = ping(net.connect(old))
    for gone, present in (old, new), (new, old):
        daemon.reload(echo(present))
        wait_until(lambda: not os.path.exists(gone), "the file to go")
        ping(net.connect(present))
        ping(client)


def test_listener_removed_and_added_at_once_serves(arknetd, net):
    kept, address, path = echo(net.address()), net.address(), net.address(UNIX)
    daemon = arknetd(kept)
    for _ in range(10):
        daemon.reload(kept, echo(address, protocol=BOTH), echo(path))
        assert_echoes(net, address)
        ping(net.connect(path))
        daemon.reload(kept)


def test_shifted_range_maps_its_kept_ports_anew(arknetd, net):
    first, target = net.ports.take(4), net.ports.take(3)
    daemon = arknetd(forward(port_range(first, 3), port_range(target, 3), protocol=BOTH))
    daemon.reload(forward(port_range(first + 1, 3), port_range(target, 3), protocol=BOTH))
    assert_closed(daemon, net, (IPV4, first))
    for offset in range(3):
        upstream = IPV4, target + offset
        assert_forwards(net, (IPV4, first + 1 + offset), net.listen(upstream), net.udp(upstream))


@pytest.mark.parametrize("reuseport", [False, True])
def test_switching_reuseport_on_a_bound_address_is_refused(arknetd, net, reuseport):
    address, other = net.address(), net.address()
    daemon = arknetd(echo(address, protocol=BOTH, reuseport=reuseport))
    reasons = daemon.refused_reload(echo(address, protocol=BOTH, reuseport=not reuseport))
    assert "reuseport" in reasons and address_text(address) in reasons
    assert_echoes(net, address)
    daemon.reload(echo(other, protocol=BOTH, reuseport=not reuseport))
    assert_echoes(net, other)
    assert daemon.listeners("tcp", other[1]) == (1 if reuseport else arknetd.io.get("lanes", 2) - 1)


@pytest.mark.parametrize("hosts, reuseport", [
    ((IPV4, "*", IPV4), False), ((IPV4, "*", IPV4), True), (("*", IPV4, "*"), False),
], ids=["narrow", "narrow-reuseport", "wide"])
def test_listener_moves_between_loopback_and_wildcard(arknetd, private_net, hosts, reuseport):
    net, address, upstream = private_net, (IPV4, PORT), (IPV4, PORT + 1)
    listener, datagrams = net.listen(upstream), net.udp(upstream)
    first, *later = (forward((host, PORT), upstream, name="a", protocol=BOTH, reuseport=reuseport)
                     for host in hosts)
    daemon = arknetd(first, net=net)
    session, sources = (net.connect(address), net.accept(listener)), {}
    for flow in [net.udp_client(address) for _ in range(12)]:
        flow.send(b"before")
        sources[flow] = datagrams.recvfrom(16)[1]

    for host, endpoint in zip(hosts[1:], later):
        daemon.reload(endpoint)
        exchange(*session)
        for flow, source in sources.items():
            flow.send(b"after")
            assert datagrams.recvfrom(16) == (b"after", source)
            datagrams.sendto(b"back", source)
            assert flow.recv(16) == b"back"

        for served in (IPV4, OTHER_IPV4, IPV6) if host == "*" else (IPV4,):
            assert_forwards(net, (served, PORT), listener, datagrams)
        if host != "*":
            with pytest.raises(ConnectionRefusedError):
                net.connect((OTHER_IPV4, PORT))
            net.udp_client((OTHER_IPV4, PORT)).send(b"unserved")
            assert not is_readable(datagrams, timeout_s=0.05)


def test_udp_reuseport_leaves_the_wildcard_only_if_no_flow_can_change_lanes(arknetd, private_net):
    wide, narrow = (echo((host, PORT), protocol="udp", reuseport=True) for host in ("*", IPV4))
    daemon = arknetd(wide, net=private_net)
    flows = [ping(private_net.udp_client((IPV4, PORT))) for _ in range(12)]
    if arknetd.io["model"] == "single":
        daemon.reload(narrow)
    else:
        assert "reuseport" in daemon.refused_reload(narrow)
    for flow in flows:
        ping(flow)
    assert len(daemon.control.sessions()) == len(flows)


def test_datagram_sent_while_an_address_was_unserved_stays_lost(arknetd, net):
    address = net.address()
    kept, endpoint = echo(net.address()), echo(address, protocol="udp", reuseport=True)
    daemon = arknetd(kept, endpoint)
    flow = ping(net.udp_client(address))
    daemon.reload(kept)
    strays = [net.udp_client(address) for _ in range(12)]
    for stray in strays:
        stray.send(b"unserved")
    ping(flow)
    daemon.reload(kept, endpoint)
    for client in flow, *strays:
        ping(client)


@pytest.mark.parametrize("old, new", [(IPV4, "*"), ("*", IPV4)])
def test_move_that_fails_later_is_undone(arknetd, private_net, old, new):
    daemon = arknetd(echo((old, PORT), protocol=BOTH), net=private_net)
    flow = ping(private_net.udp_client((IPV4, PORT)))
    taken = private_net.listen((IPV4, PORT + 1)).getsockname()
    daemon.refused_reload(echo((new, PORT), protocol=BOTH), echo(taken))
    ping(flow)
    assert_echoes(private_net, (IPV4, PORT))
    wait_until(lambda: daemon.listeners("tcp", PORT) == daemon.listeners("udp", PORT) == 1,
               "one listener for each protocol")
    assert (private_net.socket(flow.family).connect_ex((OTHER_IPV4, PORT)) == 0) == (old == "*")


@pytest.mark.parametrize("protocol", BOTH)
def test_moved_listener_shares_its_port_with_no_other_daemon(arknetd, private_net, protocol):
    daemon = arknetd(echo((IPV4, PORT), protocol=protocol), net=private_net)
    daemon.reload(echo(("*", PORT), protocol=protocol))
    for reuseport in False, True:
        arknetd.spawn(echo(("0.0.0.0", PORT), protocol=protocol, reuseport=reuseport),
                      net=private_net).expect_exit(1)
