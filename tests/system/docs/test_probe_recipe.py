"""The recipe for a load balancer whose health probes carry a PROXY header."""

import pytest

from harness.metrics import fetch
from harness.process import Process
from harness.proxy import NAMELESS, header
from harness.recipes import claim_addresses, recipe, serve
from harness.streams import reset
from harness.waiting import wait_until

BALANCER = "192.0.2.2"
WEB, PROBE = ("127.0.0.1", 443), ("127.0.0.1", 8081)
HEADERS = [*NAMELESS.values(), *(header(version, (BALANCER, 4000)) for version in ("v1", "v2"))]


@pytest.fixture
def daemon(pool_arknetd, private_net, directory):
    text = recipe("recipes.md", "Run behind a cloud load balancer")
    private_net.ip(f"address add {BALANCER}/32 dev lo")
    for upstream in claim_addresses(private_net, text):
        private_net.listen(upstream)
    started = serve(pool_arknetd, private_net, directory, text + 'drain_timeout = "1h";')
    started.first_lines = started.wait_for_log("(?s).*ready.*\n")[0]
    return started


def send(net, address, first):
    client = net.connect(address, source=BALANCER)
    client.sendall(first)
    return client


def wait_for_probes(daemon, count):
    wait_until(lambda: sum(daemon.control.endpoints()["probe"]["closed"].values()) >= count,
               f"{count} probes")


def test_every_kind_of_probe_passes_and_none_is_logged(daemon, private_net):
    net = private_net
    for first in HEADERS:
        assert fetch(send(net, PROBE, first), "/healthz").text == "ok\n"
    for first in *HEADERS, b"":
        send(net, PROBE, first).close()
        reset(send(net, PROBE, first))
    wait_for_probes(daemon, 3 * len(HEADERS) + 2)
    assert daemon.control.endpoints()["probe"]["upstreams"][0]["failures"] == 0

    client = send(net, WEB, header("v2", ("198.51.100.9", 4000)))
    wait_until(lambda: daemon.control.endpoints()["web"]["upstreams"][0]["sessions"], "the client")
    daemon.begin_stop()
    with pytest.raises(ConnectionRefusedError):
        wait_until(lambda: net.connect(PROBE, source=BALANCER).close(), "the port to close")
    reset(client)
    daemon.expect_exit()
    [session] = daemon.sessions(1)
    assert session["client"] == "198.51.100.9:4000"
    assert "warning" not in daemon.log() and '"probe"' not in daemon.log()


def test_the_checks_of_haproxy_pass(daemon, private_net, directory):
    server = f"127.0.0.1:443 send-proxy-v2 check port 8081 check-send-proxy source {BALANCER}"
    (directory / "haproxy.conf").write_text(f"""
        global
            maxconn 32
        defaults
            timeout client 30s
            timeout server 30s
            timeout connect 30s
            timeout check 30s
            default-server inter 50ms
        backend plain
            server node {server}
        backend web
            option httpchk GET /healthz
            server node {server}
        frontend report
            mode http
            bind 127.0.0.1:9000
            http-request return status 200 content-type text/plain lf-string %[nbsrv(web)]
        """.rstrip() + "\n")
    haproxy = Process([*private_net.command_prefix, "/usr/sbin/haproxy", "-db", "-f",
                       directory / "haproxy.conf"])
    try:
        wait_for_probes(daemon, 20)
        assert fetch(private_net.connect(("127.0.0.1", 9000)), "/").text == "1"
    finally:
        haproxy.kill()
        haproxy.wait()
    assert daemon.control.endpoints()["probe"]["bytes_out"] > 0
    assert daemon.log() == daemon.first_lines
