"""arknetctl block, unblock and blocks."""

import json
import re
import shlex

import pytest

from harness.admission import AdmissionEcho
from harness.control import read_reply
from harness.ctl import output, run
from harness.daemon import echo, forward
from harness.network import IPV6, UNIX
from harness.proxy import TRUSTED
from harness.reasons import assert_ended, assert_refused
from harness.recipes import recipe
from harness.streams import receive_until_reset, transfer
from harness.tls import as_client, identity
from harness.traffic import ping
from harness.waiting import Stopwatch, wait_until

BAD, GOOD = "127.7.0.1", "127.8.0.1"
HOUR_MS = 3600000


def ctl(daemon, *arguments):
    return output(run(daemon.control.path, *arguments))


def blocks(daemon):
    return {block["source"]: block for block in json.loads(daemon.control.ask("blocks"))["blocks"]}


@pytest.mark.threads
def test_a_block_ends_and_refuses_one_source_on_every_endpoint(arknetd, net):
    first, second, upstream = net.address(), net.address(), net.listen()
    daemon = arknetd(echo(first, name="echo", protocol="both"),
                     forward(second, upstream.getsockname(), name="relay"))
    good, bad = ([net.client(protocol, first, source) for protocol in ("tcp", "udp")]
                 for source in (GOOD, BAD))
    for client in good + bad:
        ping(client)
    relayed, server = net.connect(second, source=BAD), net.accept(upstream)
    transfer(relayed, server, b"x")

    assert ctl(daemon, "block", "127.7.0.0/16") == "blocked 127.7.0.0/16 for 1h; ended 3 sessions\n"
    for sock in bad[0], relayed, server:
        assert receive_until_reset(sock) == b""
    assert net.is_refused(second, source=BAD)
    bad[1].send(b"refused")
    assert_ended(daemon, "echo", blocked=2)
    assert_refused(daemon, "echo", blocked=1)
    assert_refused(daemon, "relay", blocked=1)
    assert re.fullmatch(r"SOURCE +AGE +LEFT +REFUSED\n127.7.0.0/16 +\w+ +(59m\d+s|1h00m) +2\n",
                        ctl(daemon, "blocks"))
    assert ctl(daemon, "--list", "unblock") == "127.7.0.0/16\n"
    for client in good:
        ping(client)
    assert ctl(daemon, "unblock", "127.7.0.0/16") == "unblocked 127.7.0.0/16\n"
    ping(bad[1])
    assert ctl(daemon, "blocks", "--json") == '{"blocks":[]}\n'


@pytest.mark.parametrize("source, inside, outside", [
    ("127.9.9.9", "127.9.9.9", "127.9.9.8"), ("::ffff:127.9.8.0/119", "127.9.9.255", "127.9.10.0"),
    ("FD00:0:0:8::/61", "fd00:0:0:f::1", "fd00:0:0:10::"), ("::/0", "fd00::1", "127.9.9.9"),
    ("127.0.0.0/16", "127.0.0.2", "127.1.0.0")])
def test_the_client_that_a_header_names(pool_arknetd, net, protocol, source, inside, outside):
    server = AdmissionEcho(pool_arknetd, net, accept_proxy=TRUSTED)
    assert server.try_open_as(protocol, inside) and server.try_open_as(protocol, outside)
    assert json.loads(ctl(server.daemon, "block", source, "--json"))["ended"] == 1
    assert server.try_open_as(protocol, outside) and not server.try_open_as(protocol, inside)


@pytest.mark.parametrize("host, source", [(UNIX, "unix"), (IPV6, "::1")])
def test_other_families(pool_arknetd, net, host, source):
    address = net.address(host)
    daemon = pool_arknetd(echo(address))
    ping(net.connect(address))
    assert json.loads(ctl(daemon, "block", source, "--for", "2m", "--json")) == {
        "source": source, "left_ms": 120000, "ended": 1}
    net.is_refused(address)
    wait_until(lambda: blocks(daemon)[source]["refused"] == 1, "the refusal")


@pytest.mark.parametrize("replies", [0, 1])
def test_exchanges_and_one_way_datagrams(pool_arknetd, net, replies):
    address, upstream = net.address(), net.udp()
    daemon = pool_arknetd(forward(address, upstream.getsockname(), name="udp", protocol="udp",
                                  replies=replies, idle_timeout="1m"))
    bad = net.udp_client(address, BAD)
    bad.send(b"before")
    assert upstream.recv(16) == b"before"
    assert json.loads(ctl(daemon, "block", BAD, "--json"))["ended"] == replies
    bad.send(b"after")
    assert_refused(daemon, "udp", blocked=1)
    net.udp_client(address, GOOD).send(b"good")
    assert upstream.recv(16) == b"good"


def test_queued_and_handshaking_clients(pool_arknetd, net):
    capped, secure, upstream = net.address(), net.address(), net.listen()
    daemon = pool_arknetd(
        {"listen": capped, "forward": [{"address": upstream.getsockname(), "max_sessions": 1}]},
        echo(secure, tls=identity().files))
    transfer(net.connect(capped, source=GOOD), net.accept(upstream), b"x")
    waiting = [net.connect(address, source=BAD) for address in (capped, secure)]
    wait_until(lambda: sorted(each["state"] for each in daemon.control.sessions())
               == ["handshaking", "open", "queued"], "both to wait")
    assert "ended 2 sessions" in ctl(daemon, "block", BAD)
    assert list(map(receive_until_reset, waiting)) == [b"", b""]


@pytest.mark.threads
def test_a_connection_on_its_way_to_another_lane(pool_arknetd, net):
    """The second UDP socket is on the lane that the second connection is handed to."""
    first, second, address = net.address(), net.address(), net.address()
    daemon = pool_arknetd(echo(first, protocol="udp"), echo(second, protocol="udp"),
                          echo(address, name="tcp"), faults=["stall"])
    flow = ping(net.udp_client(second))
    good = [ping(net.connect(address, source=GOOD)), ping(net.udp_client(first))]
    stalls = daemon.count("stall")
    with daemon.stalling():
        flow.send(b"stuck")
        wait_until(lambda: daemon.count("stall") > stalls, "the lane to be stuck")
        bad = net.connect(address, source=BAD)
        wait_until(lambda: daemon.control.status()["lanes"][2]["sessions"] == 2, "the hand-over")
        blocking = daemon.control.send("block", source=BAD)
        wait_until(lambda: blocks(daemon), "the block")
    assert read_reply(blocking)[0] == "ok"
    assert receive_until_reset(bad) == b""
    assert_ended(daemon, "tcp", blocked=1)
    for client in good:
        ping(client)


def test_a_block_expires_and_blocking_again_sets_its_time(pool_arknetd, net):
    server = AdmissionEcho(pool_arknetd, net)
    ctl(server.daemon, "block", BAD)
    assert not server.try_open("tcp", BAD)
    watch = Stopwatch()
    ctl(server.daemon, "block", BAD, "--for", "300ms")
    server.daemon.wait_for_log(f"the block of {BAD} has expired")
    assert watch.reached(0.3) and not blocks(server.daemon) and server.try_open("tcp", BAD)


def test_blocks_last_through_reloads_and_upgrades_and_reach_predecessors(service, net):
    address = net.address()
    endpoint = echo(address, tls=identity().files)
    daemon = service(endpoint)
    ctl(daemon, "block", BAD)
    assert net.is_refused(address, source=BAD)
    kept, ended = (as_client(net.connect(address, source=host)) for host in (GOOD, "127.9.0.1"))
    ping(kept)
    ping(ended)
    daemon.reload(endpoint)
    before = blocks(daemon)[BAD]
    assert daemon.upgrade().kept == 2
    ctl(daemon, "block", "fd00::/8", "--for", "1s")
    daemon.upgrade()
    assert net.is_refused(address, source=BAD)
    after = blocks(daemon)[BAD]
    assert after["refused"] == 2 and after["age_ms"] >= before["age_ms"]
    assert HOUR_MS - 120000 < after["left_ms"] <= before["left_ms"] + 5

    ctl(daemon, "block", "127.9.0.1")
    daemon.wait_for_log(r"client=127\.9\.0\.1:.* reason=blocked")
    ping(kept)
    wait_until(lambda: list(blocks(daemon)) == [BAD, "127.9.0.1"], "the short block to expire")


def test_blocks_within_blocks(pool_arknetd, net):
    daemon = pool_arknetd(echo(net.address()))
    assert "there is no block of" in daemon.control.refusal("unblock", source=BAD)
    for source in "127.7.0.0/16", BAD:
        ctl(daemon, "block", source)
    assert json.loads(ctl(daemon, "unblock", BAD, "--json")) == {
        "source": BAD, "still_within": "127.7.0.0/16"}
    assert "only as a part of 127.7.0.0/16" in daemon.control.refusal("unblock", source=BAD)


def test_mistakes_block_nothing(pool_arknetd, net):
    daemon = pool_arknetd(echo(net.address()))
    for line, status, words in [
            ("block", 2, "block needs SOURCE"), (f"block {BAD}:80", 1, "takes no port"),
            ("block 127.7.0.1/16", 1, "bits are set"), ("block host\x1b", 1, r'"host\x1b"'),
            (f"block {BAD} --for soon", 2, '"soon" is not a DURATION'),
            (f"block {BAD} --for 0", 1, "1ms to 365d"), (f"block {BAD} --for 366d", 1, "use deny"),
            (f"unblock {BAD} --for 1m", 2, "does not take --for")]:
        result = run(daemon.control.path, *line.split())
        assert result.returncode == status and words in result.stderr, result
    assert "cannot last" in daemon.control.refusal("block", source=BAD, **{"for": 5})
    assert "must name" in daemon.control.refusal("block", source=5)
    assert not blocks(daemon)


def test_the_number_of_blocks_is_bounded(service, net):
    daemon = service(echo(net.address()),
                     settings={"io": {"model": "single"}, "log": {"level": "error"}})
    for number in range(10000):
        daemon.control.ask("block", source=f"fd00::{number:x}")
    daemon.upgrade()
    assert "10000 blocks already" in daemon.control.refusal("block", source=BAD)
    daemon.control.ask("block", source="fd00::1")
    daemon.control.ask("unblock", source="fd00::2")
    daemon.control.ask("block", source=BAD)
    assert len(blocks(daemon)) == 10000


def test_the_recipe(pool_arknetd, private_net):
    lines = recipe("recipes.md", "Stop an abusive client", "sh").splitlines()
    top, block, listing, unblock = (shlex.split(line, comments=True)[1:] for line in lines)
    source = block[1]
    private_net.ip(f"address add {source}/32 dev lo")
    server = AdmissionEcho(pool_arknetd, private_net)
    assert server.try_open("tcp", source) and source in ctl(server.daemon, *top)
    assert "ended 1 session" in ctl(server.daemon, *block)
    assert source in ctl(server.daemon, *listing) and not server.try_open("tcp", source)
    ctl(server.daemon, *unblock)
    assert server.try_open("tcp", source)


def test_a_block_that_overtakes_a_connection_on_its_way_to_a_lane(pool_arknetd, net):
    """The second UDP socket is on the lane to which the accepting lane hands connections."""
    address = net.address()
    daemon = pool_arknetd(echo(net.address(), protocol="udp"), echo(address, protocol="both"),
                          faults=["stall"])
    flow = ping(net.udp_client(address))
    assert daemon.control.sessions()[0]["lane"] == 2
    stalls = daemon.count("stall")
    with daemon.stalling():
        flow.send(b"stuck")
        wait_until(lambda: daemon.count("stall") > stalls, "the lane to be stuck")
        clients = [net.connect(address, source=BAD) for _ in range(20)]
        wait_until(lambda: daemon.control.status()["sessions"] == 21, "all to be admitted")
        request = daemon.control.send("block", source=BAD)
        wait_until(lambda: blocks(daemon), "the block")
    with request:
        assert read_reply(request)[0] == "ok"
    for client in clients:
        assert receive_until_reset(client) == b""
    assert daemon.reasons(20) == ["blocked"] * 20
