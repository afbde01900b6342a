"""Upgrades that succeed: the sessions, sockets and numbers that the successor takes over."""

import itertools
import os
import shutil
import signal
import socket

import pytest

from harness.admission import AdmissionEcho
from harness.balancer import Balancer
from harness.daemon import MODELS, SANITIZER, echo, forward
from harness.dns import SERVFAIL
from harness.metrics import fetch
from harness.network import IPV4, IPV6, SMALL_BUFFER, UNIX
from harness.proxy import CLIENT, TRUSTED, udp_header
from harness.relay import TcpRelay, UdpRelay
from harness.session_mix import SessionMix
from harness.streams import (KIB, background, exchange, expect_end, fill, receive_until_reset,
                             reset, transfer)
from harness.tls import NAME, as_client, as_server
from harness.traffic import BOTH, assert_closed, assert_echoes, assert_forwards, ping
from harness.upgrade import UPGRADED, stable_fields
from harness.upstreams import ask_name
from harness.waiting import Stopwatch, ticks, wait_until

pytestmark = pytest.mark.threads

# Every change from one model to another, and to itself, ending where it began.
MODEL_ORDER = ["pool", "single", "single", "shared", "shared", "single", "pool", "shared", "pool"]


def test_upgrades_in_a_row_lose_nothing_and_leak_nothing(service, net, rng):
    mix = SessionMix(service, net, rng)
    daemon, rounds = mix.daemon, 18 if SANITIZER else 100
    with mix.under_load() as advance:
        for model in itertools.islice(itertools.cycle(MODEL_ORDER), rounds):
            old = daemon.upgrade(*mix.endpoints, settings={"io": MODELS[model]})
            assert old.moved >= mix.count and old.kept == 0
            advance()
            assert daemon.control.status()["model"] == model
            daemon.wait_until_holding(mix.sockets)
        spliced = daemon.count("splice")
        wait_until(lambda: daemon.count("splice") > spliced, "the last process to splice")
    mix.finish_all()
    assert daemon.control.status()["upgrades"] == {"succeeded": rounds, "failed": 0}
    closed = daemon.control.metrics().by("reason", "sessions_closed_total")
    assert {reason for reason, count in closed.items() if count} == {"finished"}


def test_each_process_has_as_many_descriptors_as_the_first(service, net):
    address = net.address()
    daemon = service(echo(address, protocol=BOTH), settings={"metrics": net.address()})
    clients = [ping(net.client(protocol, address)) for protocol in BOTH * 150]
    count = len(daemon.descriptors())

    def reserved():
        budget = daemon.control.status()["descriptors"]
        return budget["capacity"] - budget["left"]

    before = reserved()
    for _ in range(3):
        assert daemon.upgrade().moved == len(clients)
        wait_until(lambda: len(daemon.descriptors()) == count, f"{count} descriptors")
        assert reserved() == before
    for client in clients:
        ping(client)


def test_traffic_without_pipes_goes_through_reloads_and_upgrades(service, net, rng):
    mix = SessionMix(service, net, rng, faults=["pipe_size"])
    with mix.under_load() as advance:
        for number in range(10):
            mix.daemon.reload(*mix.endpoints)
            advance()
            if number % 3 == 1:
                mix.daemon.upgrade()
    mix.finish_all()
    assert mix.daemon.count("splice") == 0
    assert mix.daemon.control.status()["reloads"]["succeeded"] == 10


def test_signal_starts_what_is_installed_now(service, net, directory):
    address = net.address()
    daemon = service(echo(address), environment={"MARK": "kept"})
    client = ping(net.connect(address))
    arguments = daemon.proc("cmdline").read_bytes()
    newer = shutil.copy(os.environ["ARKNETD"], directory / "newer")
    daemon.install(newer)
    daemon.send_signal(signal.SIGUSR2)
    old = daemon.follow(daemon.wait_for_log(UPGRADED.pattern)[0])
    assert (old.moved, old.kept) == (1, 0)
    assert daemon.proc("exe").samefile(newer)
    assert daemon.proc("cmdline").read_bytes() == arguments
    assert b"MARK=kept" in daemon.proc("environ").read_bytes().split(b"\0")
    assert daemon.control.status()["pid"] == daemon.pid
    ping(client)


def test_refused_change_of_io_points_to_an_upgrade(service, net):
    endpoint = echo(net.address())
    daemon = service(endpoint)
    io = {"model": "pool", "lanes": 5}
    assert "arknetctl upgrade" in daemon.refused_reload(endpoint, settings={"io": io})
    daemon.upgrade()
    assert len(daemon.control.status()["lanes"]) == 5


def test_service_manager_follows_and_the_watchdog_is_fed(service, net):
    daemon = service(echo(net.address()), environment={"WATCHDOG_USEC": 60_000},
                     prefix=("sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh"))
    for _ in range(2):
        daemon.wait_for_state("WATCHDOG=1")
        old = daemon.upgrade()
        wait_until(lambda: daemon.states().count("WATCHDOG=1") >= 3, "the watchdog to be fed")
        said = daemon.all_states()
        change = said.index((old.pid, f"MAINPID={daemon.pid}"))
        assert daemon.pid not in dict(said[:change])
        assert old.pid not in dict(said[change + 1:])


def test_counters_ids_and_ages_go_on(service, net):
    address, upstream, metrics = (net.address() for _ in range(3))
    listener, datagrams = net.listen(upstream), net.udp(upstream)
    daemon = service(forward(address, upstream, name="db", protocol=BOTH, deny=["127.0.0.9"]),
                     settings={"metrics": metrics})
    for _ in range(3):
        assert_forwards(net, address, listener, datagrams)
    assert net.is_refused(address, source="127.0.0.9")
    daemon.control.ask("kill", id=1)
    daemon.control.ask("reload")
    wait_until(lambda: all(each["idle_ms"] > 300 for each in daemon.control.sessions()), "age")

    def totals(text):
        return [line for line in text.splitlines() if "upgrades" not in line and "lane" not in line
                and line.startswith("arknetd_")
                and any(part in line for part in ("_total", "_bucket", "_sum", "sessions"))]

    watch = Stopwatch()
    sessions, endpoints = daemon.control.sessions(), daemon.control.endpoints()
    before = daemon.control.metrics().text
    daemon.upgrade()
    assert daemon.control.endpoints() == endpoints
    assert totals(fetch(net.connect(metrics), "/metrics").text) == totals(before)
    assert daemon.control.metrics().by("result", "upgrades_total") == {"success": 1, "failure": 0}
    for was, now in zip(sessions, daemon.control.sessions(), strict=True):
        assert stable_fields(now) == stable_fields(was)
        for key in "age_ms", "idle_ms":
            assert -50 <= now[key] - was[key] <= watch.elapsed() * 1000 + 50
    assert_forwards(net, address, listener, datagrams)
    assert daemon.control.sessions()[-2]["id"] > sessions[-1]["id"]
    assert daemon.reasons() == ["killed"]


@pytest.mark.parametrize("protocol, key", [("tcp", "idle_timeout"), ("udp", "idle_timeout"),
                                           ("tcp", "half_close_timeout")])
def test_timer_runs_on_through_upgrades(service, net, protocol, key):
    address, upstream = net.address(), net.listen()
    daemon = service(forward(address, upstream.getsockname(), protocol=protocol, **{key: "800ms"}))
    net.udp(upstream.getsockname())
    watch = Stopwatch()
    client = net.client(protocol, address)
    client.send(b"last")
    if key == "half_close_timeout":
        client.shutdown(socket.SHUT_WR)
    daemon.control.wait_for_sessions(1)
    for _ in ticks(20, 0.15):
        daemon.upgrade()
        if not daemon.control.sessions():
            break
    assert watch.reached(0.8) and not daemon.control.sessions()
    assert daemon.reasons() == [key]


def test_moved_sessions_take_the_new_time_out(service, net, protocol):
    address = net.address()
    daemon = service(echo(address, protocol=protocol, idle_timeout="5m"))
    ping(net.client(protocol, address))
    daemon.upgrade(echo(address, protocol=protocol, idle_timeout="50ms"))
    assert daemon.reasons() == ["idle_timeout"]


def test_reset_that_waits_behind_held_bytes_stays_a_reset(service, net, rng):
    relay = TcpRelay(service, net, receive_buffer=SMALL_BUFFER)
    client, server = relay.connect()
    sent = fill(server, rng)
    reset(server)
    relay.daemon.upgrade()
    received = receive_until_reset(client)
    assert received and sent.startswith(received)
    assert relay.daemon.reasons() == ["upstream_reset"]


def test_passed_through_tls_moves(service, net):
    address, upstream = net.address(), net.listen()
    daemon = service({"listen": address,
                      "routes": [{"server_name": NAME, "forward": upstream.getsockname()}]})
    serving = background(lambda: as_server(net.accept(upstream)))
    client = as_client(net.connect(address))
    assert daemon.upgrade().moved == 1
    exchange(client, serving.result())


def test_health_and_disabling_carry_over(service, net, upstream):
    good, disabled, sick = upstream(), upstream(), upstream()
    sick.answering = False
    check = {"interval": "20ms", "timeout": "300ms", "rise": 1, "fall": 1, "send": "ping",
             "expect": IPV4}
    db = Balancer(service, net, [good, disabled, sick], check=check)
    db.disable(disabled)
    db.wait_for(sick, state="down")
    client = db.client()
    assert ask_name(client) == good.name
    before = db.status(good)
    db.daemon.upgrade()
    assert [db.state(each) for each in (sick, disabled)] == ["down", "disabled"]
    assert db.status(good)["sessions"] == before["sessions"] == 1
    assert db.distribution(4) == {good.name: 4}
    sick.answering = True
    db.wait_for(sick, state="up")


def test_failed_checks_in_a_row_are_counted_across_an_upgrade(service, net):
    server = net.listen()
    db = Balancer(service, net, [server.getsockname()],
                  check={"interval": "20ms", "timeout": "5m", "fall": 2, "expect": "ok"})
    net.accept(server).send(b"ok")
    net.accept(server).close()
    with net.accept(server):
        db.wait_for(server.getsockname(), failures=1, state="up")
        db.daemon.upgrade()
    net.accept(server).close()
    db.wait_for(server.getsockname(), failures=2, state="down")


def test_name_keeps_its_addresses_while_dns_fails(service, net, dns, upstream):
    server = upstream()
    target = "db.test", server.address[1]
    dns.set(target[0], IPV4)
    db = Balancer(service, net, [target], settings=dns.settings)
    assert db.reach() == server.name
    dns.fail(target[0], SERVFAIL)
    db.daemon.upgrade()
    assert db.addresses(target) == {server.name: True}
    assert db.reach() == server.name


@pytest.mark.parametrize("cap", ["max_sessions", "max_sessions_per_source"])
def test_moved_sessions_count_towards_caps(service, net, protocol, cap):
    target = AdmissionEcho(service, net, **{cap: 2})
    assert target.try_open(protocol) and target.try_open(protocol)
    target.daemon.upgrade()
    assert not target.try_open(protocol)
    if cap == "max_sessions_per_source":
        assert target.try_open(protocol, "127.0.0.2")
    target.daemon.control.ask("kill", id=target.daemon.control.sessions()[0]["id"])
    assert target.try_open(protocol)


def test_proxy_flows_keep_their_clients_and_headers(service, net):
    relay = UdpRelay(service, net, accept_proxy=TRUSTED, send_proxy="v2")
    peer = relay.client()

    def sources():
        for port in 1, 2:
            datagram = udp_header((CLIENT[0], CLIENT[1] + port)) + b"ping"
            peer.send(datagram)
            received, source = relay.upstream.recvfrom(KIB)
            assert received == datagram
            relay.upstream.sendto(b"pong", source)
            assert peer.recv(KIB) == b"pong"
            yield source

    before = list(sources())
    assert relay.daemon.upgrade().moved == 2
    assert list(sources()) == before


def test_flow_on_a_wildcard_is_answered_from_its_own_address(service, private_net):
    net, upstream = private_net, private_net.udp()
    daemon = service(forward(("0.0.0.0", "7000-7001"), upstream.getsockname(), protocol="udp"),
                     net=net)
    client = net.udp_client(("127.0.0.2", 7001))
    client.send(b"ping")
    source = upstream.recvfrom(KIB)[1]
    daemon.upgrade()
    upstream.sendto(b"pong", source)
    assert client.recv(KIB) == b"pong"


def test_reuseport_groups_keep_their_flows_at_any_lane_count(service, net):
    relay = UdpRelay(service, net, reuseport=True)
    daemon, port = relay.daemon, relay.address[1]
    endpoints = [forward(relay.address, relay.upstream.getsockname(), protocol="udp",
                         reuseport=True), echo(relay.address, name="stream", reuseport=True)]
    daemon.reload(*endpoints)
    flows = [relay.client() for _ in range(20)]
    sources = list(map(relay.round_trip, flows))
    first = daemon.listeners("udp", port)
    assert first == daemon.listeners("tcp", port) > 1
    for io in {"model": "pool", "lanes": 5}, MODELS["single"], MODELS["shared"]:
        daemon.upgrade(*endpoints, settings={"io": io})
        assert list(map(relay.round_trip, flows)) == sources
        assert (daemon.listeners("udp", port), daemon.listeners("tcp", port)) == (first, first + 2)
        for _ in range(20):
            ping(net.connect(relay.address)).close()


@pytest.mark.parametrize("listen, upstream", [(UNIX, IPV6), (IPV6, UNIX)])
def test_unix_files_stay_until_the_last_process_stops(service, net, listen, upstream):
    relay = TcpRelay(service, net, listen, upstream)
    pair = relay.connect()
    paths = [relay.daemon.control.path, *([relay.address] if listen == UNIX else [])]
    inodes = [os.stat(path).st_ino for path in paths]
    for _ in range(2):
        relay.daemon.upgrade()
    assert [os.stat(path).st_ino for path in paths] == inodes
    transfer(*pair, bytes(200 * KIB))
    exchange(*relay.connect())
    relay.daemon.stop()
    assert not any(map(os.path.exists, paths))


def test_sockets_from_the_service_manager_keep_their_names(service, net):
    web, spare = net.address(), net.address(UNIX)
    sockets = [("web", net.listen(web)), ("web", net.udp(web)), ("spare", net.listen(spare))]
    endpoint = echo("systemd:web", protocol=BOTH)
    daemon = service(endpoint, sockets=sockets)
    for _, sock in sockets:
        sock.close()
    for _ in range(2):
        daemon.upgrade()
        assert_echoes(net, web)
    daemon.reload(endpoint, echo("systemd:spare"))
    ping(net.connect(spare))
    daemon.stop()
    assert os.path.exists(spare)


def test_sessions_outlive_the_removal_of_their_endpoint(service, net):
    gone, added, path = net.address(), net.address(), net.address(UNIX)
    daemon = service(echo(gone, name="gone", protocol=BOTH), echo(path))
    clients = [ping(net.client(protocol, gone)) for protocol in BOTH]
    for _ in range(2):
        assert daemon.upgrade(echo(added, protocol=BOTH)).moved >= 2
        for client in clients:
            ping(client)
        assert daemon.control.endpoints()["gone"]["removed"]
        assert not os.path.exists(path)
    assert_echoes(net, added)
    for session in daemon.control.sessions(endpoint="gone"):
        daemon.control.ask("kill", id=session["id"])
    assert_closed(daemon, net, gone)
    assert "gone" not in daemon.control.endpoints()


def test_sessions_keep_their_kind_when_the_endpoint_changes(service, net):
    address, upstream = net.address(), net.address()
    listener, datagrams = net.listen(upstream), net.udp(upstream)
    echoing = echo(address, name="db", protocol=BOTH)
    daemon = service(echoing)
    echoed = [ping(net.client(protocol, address)) for protocol in BOTH]
    daemon.upgrade(forward(address, upstream, name="db", protocol=BOTH))
    client, server = net.connect(address), net.accept(listener)
    assert_forwards(net, address, listener, datagrams)
    for _ in range(2):
        for each in echoed:
            ping(each)
        exchange(client, server)
        daemon.upgrade(echoing)
    assert_echoes(net, address)
    assert daemon.control.endpoints()["db"]["sessions"] == 7
    client.close()
    expect_end(server)


def test_udp_addresses_of_one_port_stay_spread_over_the_lanes(service, net):
    port = net.ports.take()
    addresses = [(f"127.0.0.{number}", port) for number in range(1, 5)]
    daemon = service(*(echo(each, protocol="udp") for each in addresses))
    for address in addresses:
        ping(net.udp_client(address))
    daemon.upgrade()
    assert sorted(each["lane"] for each in daemon.control.sessions()) == [1, 1, 2, 2]
