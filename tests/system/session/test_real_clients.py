"""Programs that people really put on either side."""

import json
import os
import shutil
import subprocess

import pytest

from harness.daemon import forward
from harness.network import IPV4, address_text
from harness.process import Process
from harness.streams import MIB, background
from harness.waiting import TIMEOUT_S


def run(*command, stdin=b""):
    return subprocess.run(list(map(str, command)), input=stdin, stdout=subprocess.PIPE, check=True,
                          timeout=TIMEOUT_S).stdout


@pytest.fixture
def behind_arknetd(arknetd, net, directory):
    """Start a server, with {port} in its arguments filled in, and return the port to reach it."""
    servers = []

    def start(program, *arguments):
        front, back = net.address(), net.address()
        path = shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin")
        assert path, f"{program} is not installed"
        servers.append(Process([path, *(part.format(port=back[1]) for part in arguments)],
                               cwd=directory, stdin=subprocess.DEVNULL))
        servers[-1].wait_for_listener("tcp", back)
        arknetd(forward(front, back, protocol=["tcp", "udp"]))
        return front[1]

    yield start
    for server in servers:
        server.kill()
        server.wait()


def test_curl_downloads_a_body_that_ends_with_the_connection(tcp_relay, net, rng):
    relay, body = tcp_relay(), rng.randbytes(4 * MIB)

    def serve():
        with net.accept(relay.upstream) as server, server.makefile("rb") as request:
            while request.readline().strip():
                pass
            server.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    serving = background(serve)
    intact = run("curl", "--disable", "--silent", "--show-error", "--noproxy", "*",
                 f"http://{address_text(relay.address)}/") == body
    serving.result()
    assert intact


@pytest.mark.parametrize("direction", [[], ["--reverse"]], ids=["up", "down"])
def test_iperf3_streams(behind_arknetd, data_path, direction):
    port = behind_arknetd("iperf3", "--server", "--bind", IPV4, "--port", "{port}")
    report = json.loads(run("iperf3", "--client", IPV4, "--port", port, "--json", "--parallel", 2,
                            "--bytes", "32M", *direction))
    assert "error" not in report
    assert report["end"]["sum_received"]["bytes"] > 0


def test_iperf3_datagrams(behind_arknetd):
    port = behind_arknetd("iperf3", "--server", "--bind", IPV4, "--port", "{port}")
    report = json.loads(run("iperf3", "--client", IPV4, "--port", port, "--json", "--udp",
                            "--length", 1000, "--blockcount", 50, "--bitrate", "4M"))
    assert report["end"]["sum"]["packets"] >= 50
    assert report["end"]["sum"]["lost_packets"] == 0


def test_redis_stores_and_returns_a_large_value(behind_arknetd, data_path, rng):
    port = behind_arknetd("redis-server", "--bind", IPV4, "--port", "{port}", "--save", "")
    cli = "redis-cli", "-h", IPV4, "-p", port, "--raw"
    value = rng.randbytes(MIB)
    assert run(*cli, "-x", "set", "key", stdin=value) == b"OK\n"
    intact = run(*cli, "get", "key") == value + b"\n"
    assert intact
    assert b"errors: 0, replies: 1000" in run(*cli, "--pipe", stdin=b"incr count\r\n" * 1000)


def test_dig_asks_dnsmasq_over_udp_and_tcp(behind_arknetd):
    port = behind_arknetd("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv",
                          "--no-hosts", "--bind-interfaces", f"--listen-address={IPV4}",
                          "--port={port}", "--host-record=host.test,127.0.0.9")
    for transport in "+notcp", "+tcp":
        assert run("dig", "-r", f"@{IPV4}", "-p", port, "+short", transport,
                   "host.test") == b"127.0.0.9\n"
