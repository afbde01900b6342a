"""Offloaded sessions are counted, ended and handed over like any others."""

import resource
import signal
from functools import partial

import pytest

from harness import ctl, quic
from harness.config_check import FORWARD, LISTEN, assert_refused, endpoints, run_check
from harness.gateway import run_routing_unit
from harness.network import address_text
from harness.offload import CONFINED, PORT, Flow, host, offloading, reasons, status
from harness.quic_sites import Sites
from harness.waiting import Stopwatch, ticks, wait_until

ADDRESS = host(4, 1, 1), PORT


def expect_no_forwarding(site, flow):
    """A late reply reaches the forwarder's own stack, which has no socket for it."""
    def undeliverable():
        return site.forwarder.counter("Udp", "NoPorts")

    before = undeliverable()
    flow.server.sendto(b"late", flow.sender)
    wait_until(lambda: undeliverable() > before, "the reply to find no socket")


@pytest.mark.threads
def test_everything_counts_offloaded_traffic(site, arknetd):
    daemon, flow = site.start(arknetd)
    flow.round_trip()
    assert reasons(daemon) == {"new": 1}
    flow.offload()
    flow.round_trip(b"x" * 1000)
    wait_until(lambda: daemon.control.status()["endpoints"][0]["bytes_out"] == flow.bytes,
               "the status to catch up by itself")

    flow.round_trip()
    [listed] = daemon.control.sessions()
    assert (listed["state"], listed["bytes_in"], listed["bytes_out"]) == (
        "offloaded", flow.bytes, flow.bytes)
    counted = status(daemon)
    assert (counted["datagrams_in"], counted["datagrams_out"]) == (flow.trips, flow.trips)
    metrics = daemon.control.ask("metrics")
    assert 'arknetd_offloaded_sessions{endpoint="udp"} 1\n' in metrics
    assert f'datagrams_total{{endpoint="udp",direction="in"}} {flow.trips}\n' in metrics
    table = " ".join(ctl.output(ctl.run(daemon.control.path, "status")).split())
    assert f"OFFLOADED-DATAGRAMS udp 1 {counted['offloaded_datagrams']}" in table

    flow.round_trip()
    daemon.control.ask("kill", id=listed["id"])
    [logged] = daemon.sessions(1)
    assert (logged["reason"], logged["bytes_in"], logged["bytes_out"]) == (
        "killed", str(flow.bytes), str(flow.bytes))
    assert status(daemon)["offloaded"] == 0
    expect_no_forwarding(site, flow)


def test_a_block_ends_an_offloaded_session(site, pool_arknetd):
    daemon, flow = site.start(pool_arknetd)
    flow.offload()
    ctl.output(ctl.run(daemon.control.path, "block", host(4, 1, 2)))
    flow.client.send(b"blocked")
    wait_until(lambda: status(daemon)["dropped"]["refused"] == 1, "the datagram to be refused")
    expect_no_forwarding(site, flow)


def test_traffic_in_the_kernel_holds_off_the_idle_timeout(site, pool_arknetd):
    daemon, flow = site.start(pool_arknetd, keys={"idle_timeout": "1500ms"})
    flow.offload()
    for _ in ticks(2):
        silence = Stopwatch()
        flow.round_trip()
    assert daemon.reasons() == ["idle_timeout"] and silence.reached(1.5)
    expect_no_forwarding(site, flow)


def test_eviction_spares_a_session_that_is_busy_in_the_kernel(site, pool_arknetd):
    site.forwarder.set_local_ports(40000, 40063)
    daemon, busy = site.start(pool_arknetd)
    quiet = site.flow(daemon, ADDRESS, busy.server)
    quiet.offload()
    busy.offload()
    for _ in ticks(1.2):
        busy.round_trip()
    for _ in range(150):
        site.flow(daemon, ADDRESS, busy.server).round_trip()
        busy.round_trip()
    assert status(daemon)["closed"]["evicted"] > 0
    assert busy.carried() == 2


@pytest.mark.parametrize("failure", ["icmp", "check", "removal", "drain"])
def test_a_session_leaves_an_upstream_that_fails(site, pool_arknetd, failure):
    site.servers.ip("address add 10.9.2.3/24 dev net2")
    first, second = (site.servers.udp((host(4, 2, number), PORT)) for number in (2, 3))
    health, _ = (site.servers.listen((host(4, 2, number), 80)) for number in (2, 3))
    names = [address_text(each.getsockname()) for each in (first, second)]
    endpoint = {**offloading(ADDRESS, first.getsockname()),
                "forward": [names[0], {"address": names[1], "backup": True}]}
    if failure == "check":
        endpoint["check"] = {"port": 80, "protocol": "tcp", "interval": "100ms", "timeout": "5s"}
    daemon = pool_arknetd(endpoint, net=site.forwarder, prefix=CONFINED)
    wait_until(lambda: {each["state"] for each in status(daemon)["upstreams"]} == {"up"}, "checks")
    flow = site.flow(daemon, ADDRESS, first).offload()

    if failure == "icmp":
        first.close()
    elif failure == "check":
        health.close()
    elif failure == "removal":
        daemon.reload({**endpoint, "forward": names[1]})
    else:
        ctl.output(ctl.run(daemon.control.path, "drain", "udp", names[0]))
    wait_until(lambda: flow.client.send(b"x") and status(daemon)["upstreams"][failure != "removal"][
        "sessions"], "the flow to move")
    assert daemon.reasons() == ["upstream_down"] and second.recv(16) == b"x"


def test_a_routed_session_keeps_its_route_when_its_upstream_fails(site, pool_arknetd):
    first, second, other = (site.servers.udp((host(4, 2, 2), PORT + number)) for number in range(3))
    routes = [{"starts_with": "hello", "forward": [
        first.getsockname(), {"address": second.getsockname(), "backup": True}]}]
    daemon = pool_arknetd(offloading(ADDRESS, other.getsockname(), routes=routes),
                          net=site.forwarder, prefix=CONFINED)
    flow = site.flow(daemon, ADDRESS, first)
    flow.round_trip(b"hello")
    flow.offload()
    first.close()
    wait_until(lambda: flow.client.send(b"x") and status(daemon)["closed"]["upstream_down"],
               "the flow to move")
    assert second.recv(16) == b"x"


def test_quic_is_routed_in_user_space_even_from_the_port_of_an_offloaded_flow(site, pool_arknetd):
    named = site.servers.udp((host(4, 2, 2), 443))
    daemon, flow = site.start(pool_arknetd, keys={
        "routes": [{"server_name": "a.test", "forward": named.getsockname()}]})
    flow.offload()
    [initial] = quic.flight("a.test")
    flow.client.send(initial)
    received, sender = named.recvfrom(2000)
    assert received == initial

    def both_are_in_user_space():
        named.sendto(quic.opaque(quic.HANDSHAKE, b"", b"serverid"), sender)
        flow.client.recv(2000)
        flow.client.send(packet := quic.short(b"serverid"))
        assert named.recv(2000) == packet
        return reasons(daemon) == {"quic": 2}

    wait_until(lambda: status(daemon)["offloaded"] == 0, "the flow to be taken back")
    wait_until(both_are_in_user_space, "the reason")


def test_a_quic_session_gives_its_reason_from_the_start(private_net, pool_arknetd):
    rig = Sites(partial(pool_arknetd, net=private_net), private_net, offload=True, name="udp")
    rig.carry(rig.client(), "a", *quic.flight("a.test"))
    assert reasons(rig.daemon) == {"quic": 1}
    rig.daemon.control.ask("kill", endpoint="udp")
    assert reasons(rig.daemon) == {}


def test_a_reload_keeps_sessions_and_turns_offload_on_and_off(site, pool_arknetd):
    daemon, flow = site.start(pool_arknetd, keys={"offload": False})
    flow.round_trip()
    assert (flow.carried(), reasons(daemon), site.forwarder.filters("net1")) == (0, {}, [])
    daemon.reload({**daemon.endpoint, "offload": True})
    flow.offload()
    daemon.reload({**daemon.endpoint, "offload": True, "idle_timeout": "1h"})
    assert flow.carried() == 2
    daemon.reload(daemon.endpoint)
    wait_until(lambda: status(daemon)["offloaded"] == 0, "the flow to be taken back")
    assert flow.carried() == 0


def test_a_session_from_before_the_key_keeps_its_rate_limit(site, pool_arknetd):
    daemon, flow = site.start(pool_arknetd,
                              keys={"offload": False, "datagram_rate_per_source": 100000})
    flow.round_trip()
    daemon.reload(offloading(ADDRESS, flow.server.getsockname()))
    flow.expect_in_user_space("settings")


def test_a_transparent_route_stays_in_user_space(site, pool_arknetd):
    site.servers.route(1, 2, 1)
    run_routing_unit(site.forwarder)
    route = {"client": host(4, 1, 2), "forward": f"{host(4, 2, 2)}:{PORT}", "transparent": True}
    _, flow = site.start(pool_arknetd, keys={"routes": [route]}, prefix=())
    flow.expect_in_user_space("settings")
    assert flow.sender[0] == host(4, 1, 2)


def test_sessions_live_through_upgrades(site, service):
    daemon, flow = site.start(service)
    flow.offload()
    daemon.install_script("exit 1")
    daemon.failed_upgrade()
    assert flow.carried() == 2
    daemon.install()

    request, successor = daemon.upgrade_until("commit")
    flow.client.send(b"waits")
    assert daemon.resume(request, successor).moved == 1
    assert flow.server.recvfrom(16) == (b"waits", flow.sender)
    flow.offload()
    counted = status(daemon)
    assert (counted["bytes_in"], counted["bytes_out"]) == (flow.bytes + 5, flow.bytes)
    assert counted["offloaded_datagrams"] >= 6
    assert len(site.forwarder.filters("net1")) == 1


@pytest.mark.parametrize("offload", [True, False])
def test_daemons_share_an_interface_and_leave_nothing_behind(site, pool_arknetd, offload):
    forwarder = site.forwarder
    forwarder.run("tc", "qdisc", "add", "dev", "net1", "clsact")
    forwarder.run(*"tc filter add dev net1 ingress pref 65520 bpf bytecode".split(), "1,6 0 0 0")
    foreign = forwarder.filters("net1")
    (killed, lost), (kept, flow) = (site.start(pool_arknetd, port=port) for port in (PORT, 4001))
    lost.offload()
    flow.offload()
    assert len(forwarder.filters("net1")) == 3

    killed.send_signal(signal.SIGKILL)
    killed.expect_exit(-signal.SIGKILL)
    wait_until(lambda: lost.server.sendto(b"x", lost.sender) and forwarder.counter(
        "Udp", "NoPorts"), "forwarding to end")
    following = pool_arknetd({**killed.endpoint, "offload": offload}, net=forwarder,
                             prefix=CONFINED)
    assert (len(forwarder.filters("net1")), len(forwarder.filters("net2"))) == (2, 1)
    following.stop()
    assert flow.carried() == 2

    kept.stop()
    assert (forwarder.filters("net1"), forwarder.filters("net2")) == (foreign, [])


def test_without_privileges_it_says_why_once_and_forwards(private_net, pool_arknetd):
    address, server = private_net.address(), private_net.udp()
    daemon = pool_arknetd(endpoint := offloading(address, server.getsockname()), net=private_net)
    daemon.reload(endpoint)
    Flow(daemon, private_net.udp_client(address), server).expect_in_user_space("unavailable")
    [line] = [line for line in daemon.log().splitlines() if "offload" in line]
    assert "CAP_BPF" in line and "user space" in line


def test_reload_tries_again_after_a_shortage(site, pool_arknetd):
    daemon, flow = site.start(pool_arknetd, keys={"offload": False})
    endpoint = {**daemon.endpoint, "offload": True}
    flow.round_trip()
    limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    # That is enough for a reload, and too little for the program and its maps.
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (len(daemon.descriptors()) + 5, limits[1]))
    daemon.reload(endpoint)
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
    daemon.wait_for_log("offload is unavailable")
    flow.expect_in_user_space("unavailable")
    daemon.reload(endpoint)
    flow.offload()


@pytest.mark.parametrize("keys, words", [
    (FORWARD, "has no use without udp"),
    (LISTEN + 'protocol = "udp"; echo = true;', "cannot go with echo"),
    *((f'{FORWARD} protocol = "udp"; {key} = {value};', f"cannot go with {key}")
      for key, value in [("replies", 0), ("send_proxy", '"v2"'), ("accept_proxy", '"127.0.0.1"'),
                         ("transparent", "true"),
                         ("datagram_rate_per_source", 5), ("bandwidth", '"1MB/s"'),
                         ("bandwidth_per_source", '"1MB/s"'),
                         ("bandwidth_per_session", '"1MB/s"')]),
])
def test_check_refuses_what_cannot_work(directory, keys, words):
    path = directory / "a.conf"
    path.write_text(endpoints(f"{keys} offload = true;"))
    assert_refused(run_check(path), f"{path}:2", words)
