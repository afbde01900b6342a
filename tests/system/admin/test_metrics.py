"""The counters are exact, and give each end and each loss its reason."""

import re
import socket
import subprocess
import time

from harness.daemon import echo, forward
from harness.network import IPV4, IPV6, UDP_SEGMENT
from harness.reasons import assert_dropped, assert_ended, assert_refused, nonzero
from harness.streams import KIB, MIB, exchange, is_readable, reset, transfer
from harness.traffic import BOTH, assert_echoes, ping
from harness.waiting import TIMEOUT_S, Stopwatch, wait_until

HOSTILE_NAMES = ['quote"d', "back\\slash\\", "\\n", 'a",protocol="x"} 1 #', "%s%n", "café ☃",
                 '"' * 128, "<script>"]


def test_process_and_lanes(arknetd, net):
    address, before = net.address(), time.time()
    daemon = arknetd(echo(address))
    for _ in range(6):
        ping(net.connect(address))
    status, metrics = daemon.control.status(), daemon.control.metrics()
    assert metrics.by("version", "build_info") == {status["version"]: 1}
    assert before - 1 <= metrics("start_time_seconds") <= time.time()
    assert metrics("draining") == 0
    for key in "capacity", "left":
        assert metrics(f"descriptors_{key}") == status["descriptors"][key]
    lanes = metrics.by("lane", "lane_sessions")
    assert lanes == {str(lane["lane"]): lane["sessions"] for lane in status["lanes"]}
    assert sum(lanes.values()) == 6
    assert metrics.by("lane", "lane_busy_seconds_total").keys() == lanes.keys()


def test_busy_time_grows_with_work_and_leaves_out_waiting(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address))
    client = net.connect(address)

    def busy():
        return daemon.control.metrics()("lane_busy_seconds_total")

    before = busy()
    wait_until(lambda: transfer(client, client, bytes(MIB)) or busy() > before, "busy time")
    before, resting = busy(), Stopwatch()
    assert not is_readable(client, timeout_s=0.3)
    assert 0 <= busy() - before < resting.elapsed() * 0.9


def test_tcp_bytes_are_counted_while_open_and_kept_after(tcp_relay, rng):
    relay = tcp_relay(name="db")
    sizes = {"in": rng.randint(MIB, 2 * MIB), "out": rng.randint(1, MIB)}
    sessions = [relay.connect(warm=False) for _ in range(3)]
    for client, server in sessions:
        transfer(client, server, bytes(sizes["in"]))
        transfer(server, client, bytes(sizes["out"]))

    def assert_counted(still_open):
        metrics, labels = relay.daemon.control.metrics(), {"endpoint": "db", "protocol": "tcp"}
        assert metrics.by("direction", "bytes_total", **labels) == {
            direction: 3 * size for direction, size in sizes.items()}
        assert metrics("sessions_opened_total", **labels) == 3
        assert metrics.by("protocol", "sessions") == {"tcp": still_open}

    assert_counted(still_open=3)
    for client, server in sessions:
        client.close()
        server.close()
    assert_ended(relay.daemon, "db", finished=3)
    assert_counted(still_open=0)


def test_datagrams_are_counted_one_by_one_even_when_sent_together(udp_relay):
    relay = udp_relay(name="dns")
    client = relay.client()
    for size in 0, 1, 9000:
        relay.round_trip(client, bytes(size))
    client.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 100)
    client.send(bytes(950))
    assert sum(len(relay.upstream.recv(KIB)) for _ in range(10)) == 950

    metrics, counted = relay.daemon.control.metrics(), relay.daemon.control.endpoints()["dns"]
    for unit, wanted in {"datagrams": {"in": 13, "out": 3},
                         "bytes": {"in": 9951, "out": 9001}}.items():
        assert metrics.by("direction", f"{unit}_total", endpoint="dns") == wanted
        assert {direction: counted[f"{unit}_{direction}"] for direction in wanted} == wanted
    assert metrics.by("protocol", "sessions") == {"udp": 1}


def test_echo_counts_both_directions(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, protocol=BOTH, reuseport=True))
    for _ in range(10):
        assert_echoes(net, address)
    metrics = daemon.control.metrics()
    for protocol in BOTH:
        assert metrics.by("direction", "bytes_total", protocol=protocol) == {"in": 40, "out": 40}
    assert metrics.by("direction", "datagrams_total") == {"in": 10, "out": 10}


def test_each_end_has_its_reason(arknetd, net):
    upstream = net.listen()
    target = upstream.getsockname()
    endpoints = {
        "client_reset": (target, {}), "upstream_reset": (target, {}), "killed": (target, {}),
        "half_close_timeout": (target, {"half_close_timeout": "20ms"}),
        "idle_timeout": (target, {"idle_timeout": "20ms"}),
        "connect_failed": (net.address(), {}),
        "connect_timeout": (net.black_hole(), {"connect_timeout": "20ms"}),
    }
    addresses = {name: net.address() for name in endpoints}
    daemon = arknetd(*(forward(addresses[name], to, name=name, **keys)
                       for name, (to, keys) in endpoints.items()))

    def session(name):
        sockets = net.connect(addresses[name]), net.accept(upstream)
        exchange(*sockets)
        return sockets

    session("killed")
    daemon.control.ask("kill", id=daemon.control.sessions()[0]["id"])
    reset(session("client_reset")[0])
    reset(session("upstream_reset")[1])
    session("half_close_timeout")[0].shutdown(socket.SHUT_WR)
    net.connect(addresses["idle_timeout"])
    assert net.is_refused(addresses["connect_failed"])
    assert net.is_refused(addresses["connect_timeout"])
    for name in endpoints:
        assert_ended(daemon, name, **{name: 1})


def test_sessions_ended_by_a_drain_are_counted(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, name="a", protocol=BOTH, idle_timeout="5m"),
                     settings={"drain_timeout": "5m"})
    with ping(net.connect(address)):
        ping(net.udp_client(address))
        daemon.begin_stop()
        assert_ended(daemon, "a", stopped=1)
        assert daemon.control.metrics()("draining") == 1
    daemon.expect_exit()


def test_loops_and_ignored_datagrams_are_counted(arknetd, private_net):
    private_net.ip("address add 10.9.0.1/32 dev lo")
    daemon = arknetd(forward(("0.0.0.0", 7007), ("10.9.0.1", 7007), name="circle"),
                     echo((IPV4, 7008), name="probe", protocol="udp"), net=private_net)
    assert private_net.is_refused(("10.9.0.1", 7007))
    private_net.udp((IPV4, 7)).sendto(b"again", (IPV4, 7008))
    assert_ended(daemon, "circle", loop=1)
    assert_dropped(daemon, "probe", ignored=1)


def test_refusals_are_counted(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, name="a", protocol=BOTH, max_sessions=1))
    ping(net.connect(address))
    assert net.is_refused(address) and net.is_refused(address)
    net.udp_client(address).send(b"excess")
    assert_refused(daemon, "a", max_sessions=3)
    assert_dropped(daemon, "a", refused=1)
    metrics = daemon.control.metrics()
    assert metrics.by("protocol", "sessions_refused_total") == {"tcp": 2, "udp": 1}
    assert metrics("sessions_opened_total") == 1


def test_datagram_too_large_for_the_upstream_is_counted(udp_relay):
    relay = udp_relay(listen=IPV6, name="a")
    client = relay.client()
    client.send(bytes(65520))
    relay.round_trip(client)
    assert_dropped(relay.daemon, "a", send_failed=1)


def test_every_datagram_of_an_overflow_is_accounted_for(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, name="a", protocol="udp"))
    client, sent = net.udp_client(address), 600
    with daemon.frozen():
        for _ in range(sent):
            client.send(bytes(60 * KIB))

    # The kernel tells of an overflow along with the next datagram that it queues.
    wait_until(lambda: daemon.queued_udp_bytes(address[1]) == 0, "the daemon to catch up")
    ping(net.udp_client(address))

    def accounted():
        counted = daemon.control.endpoints()["a"]
        return counted["datagrams_in"] + counted["dropped"]["overflow"] == sent + 1

    wait_until(accounted, "arrivals and overflows to add up")
    overflow = daemon.control.metrics()("datagrams_dropped_total", reason="overflow")
    assert 0 < overflow < sent
    daemon.reload(echo(net.address(), name="a", protocol="udp"))
    assert daemon.control.metrics()("datagrams_dropped_total", reason="overflow") == overflow


def test_connect_time_is_a_histogram_of_tcp_forwarding(arknetd, net):
    address, probe, upstream = net.address(), net.address(), net.listen()
    daemon = arknetd(forward(address, upstream.getsockname(), name="db"), echo(probe))
    since_first = Stopwatch()
    for _ in range(5):
        exchange(net.connect(address), net.accept(upstream))
    ping(net.connect(probe))
    metrics = daemon.control.metrics()
    assert metrics.by("endpoint", "connect_seconds_count") == {"db": 5}
    assert 0 < metrics("connect_seconds_sum") <= since_first.elapsed()
    buckets = metrics.by("le", "connect_seconds_bucket")
    counts = [buckets[bound] for bound in sorted(buckets, key=float)]
    assert counts == sorted(counts) and counts[-2] == buckets["+Inf"] == 5


def test_protocol_that_is_no_longer_served_keeps_its_counts(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, name="a"))
    ping(net.connect(address))
    daemon.reload(echo(address, name="a", protocol="udp"))
    assert daemon.control.metrics().by("protocol", "sessions_opened_total") == {"tcp": 1, "udp": 0}


def test_any_name_stays_a_label_and_promtool_agrees(pool_arknetd, net):
    addresses = {name: net.address() for name in HOSTILE_NAMES}
    daemon = pool_arknetd(
        *(echo(address, name=name, protocol=BOTH) for name, address in addresses.items()),
        forward(net.address(), net.address(), name="db", protocol=BOTH))
    for name, address in addresses.items():
        assert_echoes(net, address)
        assert [each["endpoint"] for each in daemon.control.sessions(endpoint=name)] == [name] * 2
    assert list(daemon.control.endpoints()) == [*HOSTILE_NAMES, "db"]
    metrics = daemon.control.metrics()
    assert nonzero(metrics.by("endpoint", "sessions")) == dict.fromkeys(HOSTILE_NAMES, 2)

    checked = subprocess.run(["promtool", "check", "metrics"], input=metrics.text, encoding="utf-8",
                             capture_output=True, timeout=TIMEOUT_S)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    families = re.findall(r"(?m)^# TYPE (\w+) ", metrics.text)
    assert families == re.findall(r"(?m)^# HELP (\w+) ", metrics.text)
