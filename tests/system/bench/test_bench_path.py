"""arknet-bench on paths that the kernel spoils, in a namespace."""

import json
import os
import re
import shlex
import socket
import subprocess
from pathlib import Path

import pytest

from harness.daemon import SANITIZER_OPTIONS, echo
from harness.network import IPV4, IPV6, UDP_SEGMENT, address_text
from harness.recipes import recipe, serve
from harness.streams import background
from harness.waiting import TIMEOUT_S

PROGRAM = Path(os.environ["ARKNETD"]).with_name("arknet-bench")
UDP_GRO = 104


def inside(net, *command, **options):
    return subprocess.run([*net.command_prefix, *command], capture_output=True, text=True,
                          timeout=2 * TIMEOUT_S, env={**os.environ, **SANITIZER_OPTIONS}, **options)


def measure(net, arguments, address):
    result = inside(net, PROGRAM, "udp", address_text(address), "--json", *arguments.split())
    return json.loads(result.stdout)["targets"][0]


def drop(net, port, percent, hook="input"):
    """Returns a function that gives the share that the rule has dropped, in percent."""
    inside(net, "/usr/sbin/nft", "-f", "-", check=True, input=f"""
        table inet lossy {{
            chain path {{
                type filter hook {hook} priority 0;
                udp dport {port} counter numgen random mod 100 < {percent} counter drop
            }}
        }}""")

    def dropped_percent():
        rules = inside(net, "/usr/sbin/nft", "list", "ruleset", check=True).stdout
        seen, dropped = map(int, re.findall(r"packets (\d+)", rules))
        return 100 * dropped / seen

    return dropped_percent


@pytest.mark.parametrize("percent, hook, arguments", [
    (1, "input", "-c 10 -r 4000"), (5, "input", "-c 1 -r 2000"), (20, "input", "-c 4 -r 2000"),
    (5, "output", "-c 1 -r 2000")])
def test_the_loss_is_what_nftables_dropped(pool_arknetd, private_net, percent, hook, arguments):
    address = private_net.address()
    pool_arknetd(echo(address, protocol="udp"), net=private_net)
    dropped_percent = drop(private_net, address[1], percent, hook)
    target = measure(private_net, f"{arguments} -n 2000 --timeout 2s", address)
    assert (target["completed"] + target["lost"], target["errors"]) == (2000, 0)
    assert target["lost"] > 0
    assert target["loss_percent"] == pytest.approx(dropped_percent(), abs=0.5)


@pytest.mark.parametrize("host, largest", [(IPV4, 1372), (IPV6, 1352)])
@pytest.mark.parametrize("burst", ["", "-d 4 --segment"])
def test_dont_fragment_finds_the_mtu(pool_arknetd, private_net, host, largest, burst):
    address = private_net.address(host)
    private_net.ip("link set lo mtu 1400")
    pool_arknetd(echo(address, protocol="udp"), net=private_net)

    def error(arguments):
        return measure(private_net, f"-c 1 -n 8 {burst} {arguments}", address)["error"]

    assert error(f"-s {largest + 1}") is None
    assert error(f"-s {largest} --dont-fragment") is None
    assert error(f"-s {largest + 1} --dont-fragment") == (
        f"the path's MTU is 1400 bytes; lower --size to {largest}")


@pytest.mark.parametrize("option, coalesced", [("", False), ("--segment", True)])
def test_the_echo_coalesces_only_with_segment(private_net, option, coalesced):
    target, upstream = private_net.udp(), private_net.address()
    running = background(measure, private_net, f"-c 1 -n 1 --timeout 20s {option} "
                         f"--echo {address_text(upstream)}", target.getsockname())
    warm_up = target.recvfrom(64)

    probe = private_net.udp_client(upstream)
    probe.setsockopt(socket.IPPROTO_UDP, UDP_GRO, 1)
    probe.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 100)
    probe.send(bytes(400))
    assert len(probe.recv(400)) == (400 if coalesced else 100)

    target.sendto(*warm_up)
    target.sendto(*target.recvfrom(64))
    assert running.result()["completed"] == 1


def test_the_recipe(pool_arknetd, private_net, directory):
    heading = "Measure loss and jitter on a path"
    private_net.ip("address add 192.0.2.1/32 dev lo", "address add 198.51.100.7/32 dev lo",
                   "route replace table local local 192.0.2.1 dev lo src 198.51.100.7")
    serve(pool_arknetd, private_net, directory, recipe("recipes.md", heading))
    dropped_percent = drop(private_net, 7007, 5)
    _, *arguments = shlex.split(recipe("recipes.md", heading, "sh"))
    result = inside(private_net, PROGRAM, *arguments, "--count", "1000", check=True)
    assert "FROM_S" in result.stdout
    assert float(re.search(r"lost \((.*)%\)", result.stdout)[1]) == pytest.approx(
        dropped_percent(), abs=0.5)
