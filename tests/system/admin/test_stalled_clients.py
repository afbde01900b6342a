"""/healthz and the status answer whatever other clients do, and long replies stay whole."""

import http.client
import json
import re

import pytest

from harness import ctl
from harness.control import read_reply
from harness.daemon import echo, forward
from harness.metrics import Metrics, fetch
from harness.network import IPV4
from harness.streams import background, is_readable
from harness.traffic import ping

HTTP = IPV4, 9707
SCRAPE = b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n"
NAMES = [f"e{number}" for number in range(600)]


def endpoints(names):
    return [forward((IPV4, 10000 + int(name[1:])), (IPV4, 7), name=name) for name in names]


def begin_scrape(net):
    sock = net.connect(HTTP, receive_buffer=65536)
    sock.sendall(SCRAPE)
    response = http.client.HTTPResponse(sock)
    response.begin()
    return response


@pytest.mark.threads
def test_replies_are_written_as_they_are_read_and_survive_reloads(arknetd, private_net):
    daemon = arknetd(*endpoints(NAMES), settings={"metrics": HTTP}, net=private_net)
    with (begin_scrape(private_net) as scrape, daemon.control.send("metrics") as metrics,
          daemon.control.send("status") as status):
        assert is_readable(metrics, timeout_s=30) and is_readable(status, timeout_s=30)
        kept = NAMES[:-2] + NAMES[-1:]
        for _ in range(2):
            daemon.reload(*endpoints(["e999", *reversed(kept)]))
        daemon.control.ask("disable", endpoint=kept[-1], upstream="127.0.0.1:7")

        # All at once, since a reply that is left unread for long is dropped.
        replies = [background(read_reply, each) for each in (metrics, status)]
        for text in scrape.read().decode(), replies[0].result()[1]:
            assert Metrics(text)("upstream_disabled", endpoint=kept[-1]) == 1
            assert re.findall(r'upstream_up{endpoint="(\w+)"', text) == kept
        listed = json.loads(replies[1].result()[1])["endpoints"]
    assert [endpoint["name"] for endpoint in listed] == kept
    assert listed[-1]["upstreams"][0]["state"] == "disabled"


def test_arknetctl_joins_the_frames_of_a_long_reply(pool_arknetd, private_net):
    daemon = pool_arknetd(*endpoints(NAMES), net=private_net)
    status = json.loads(ctl.output(ctl.run(daemon.control.path, "status", "--json")))
    assert [endpoint["name"] for endpoint in status["endpoints"]] == NAMES


def test_scraper_that_reads_outlasts_newer_clients_that_stall(pool_arknetd, private_net):
    daemon = pool_arknetd(*endpoints(NAMES), settings={"metrics": HTTP}, net=private_net,
                          descriptor_limit=(1024, 1024))
    with begin_scrape(private_net) as reader:
        stalled = [begin_scrape(private_net) for _ in range(15)]
        text = reader.read(500_000)
        assert fetch(private_net.connect(HTTP), "/healthz").status == 200
        assert Metrics((text + reader.read()).decode())("upstream_up") == len(NAMES)
    daemon.wait_for_log("metrics: dropped the longest stalled of 16 clients")
    for response in stalled:
        response.close()


def test_metrics_server_takes_nothing_from_the_descriptor_reserve(arknetd, net):
    def reserve(**settings):
        daemon = arknetd(echo(net.address()), settings=settings, descriptor_limit=(128, 128))
        return 128 - len(daemon.descriptors()) - daemon.control.status()["descriptors"]["left"]

    assert reserve(metrics=net.address()) == reserve() == 8


@pytest.mark.threads
def test_both_answer_with_no_descriptors_left_and_silent_clients(arknetd, net):
    address, metrics = net.address(), net.address()
    daemon = arknetd(echo(address), settings={"metrics": metrics}, descriptor_limit=(128, 128))
    for _ in range(daemon.control.status()["descriptors"]["left"]):
        ping(net.connect(address))
    for _ in range(40):
        net.connect(metrics)
        net.connect(daemon.control.path)
    assert fetch(net.connect(metrics), "/healthz").status == 200
    assert daemon.control.status()["descriptors"]["left"] == 0
    daemon.wait_for_log("control: dropped the longest stalled of 2 clients")
    assert "cannot take clients" not in daemon.log()
