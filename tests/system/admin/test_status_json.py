"""/status.json, and the fields of the status that the page depends on."""

import json

import pytest

from harness.daemon import echo, forward
from harness.metrics import fetch
from harness.network import address_text
from harness.streams import background
from harness.tls import identity
from harness.waiting import wait_until


def status(net, http):
    return json.loads(fetch(net.connect(http), "/status.json").text)


def reasons(daemon):
    return [(upstream["state"], upstream["reason"]) for endpoint in
            daemon.control.status()["endpoints"] for upstream in endpoint["upstreams"]]


def test_the_command_line_alone_serves_the_status_of_arknetctl(pool_arknetd, net):
    http = net.address()
    daemon = pool_arknetd(arguments=["--listen", address_text(net.address()), "--echo",
                                     "--metrics", address_text(http)])
    assert fetch(net.connect(http), "/healthz").status == 200
    assert "default-src 'none'" in fetch(net.connect(http), "/").getheader(
        "Content-Security-Policy")
    assert fetch(net.connect(http), "/status.json").getheader("Content-Type") == "application/json"
    assert status(net, http)["pid"] == daemon.pid


@pytest.mark.threads
def test_it_stays_whole_through_reloads(arknetd, net):
    http, address = net.address(), net.address()
    daemon = arknetd(echo(address), settings={"metrics": http})

    def reload():
        for n in range(20):
            daemon.reload(forward(address, ("127.0.0.1", 1 + n), name=f"e{n % 2}"))

    reloading = background(reload)
    while not reloading.done():
        assert len(status(net, http)["endpoints"]) <= 1
    reloading.result()
    served, asked = status(net, http), daemon.control.status()
    assert (served.keys(), served["endpoints"]) == (asked.keys(), asked["endpoints"])


def test_an_expired_certificate_is_listed_while_a_client_can_get_it(pool_arknetd, net):
    past = {"days": (-9, -2)}
    replaced = [identity("a.test", **past), identity("*.w.test", **past),
                identity("x.w.test", **past)]
    served = [identity("a.test"), identity("*.w.test"), identity("a.test", "b.test", **past),
              identity("a.test", kind="p384", **past)]
    daemon = pool_arknetd(
        echo(net.address(), name="a", tls=[each.files for each in replaced + served]))
    assert [each["path"] for each in daemon.control.endpoints()["a"]["certificates"]] == [
        each.certificate for each in served]


def test_certificates_are_listed_once(pool_arknetd, net):
    own, client = identity(days=(-1, 5)), identity(days=(-1, 9))
    daemon = pool_arknetd(*(
        forward(net.address(), net.address(), tls=own.files, upstream_tls=other.files)
        for other in (client, own)))
    first, second = ({"path": each.certificate, "expires": each.expiry} for each in (own, client))
    assert [each["certificates"] for each in daemon.control.status()["endpoints"]] == [
        [first, second], [first]]


def test_why_a_session_failed_lasts_until_the_upstream_is_up(service, net):
    address, upstream = net.address(), net.address()
    daemon = service(forward(address, upstream))
    assert reasons(daemon) == [("up", None)]
    assert net.is_refused(address)
    assert reasons(daemon) == [("down", "Connection refused")]
    daemon.reload(forward(address, upstream))
    daemon.upgrade()
    assert reasons(daemon) == [("down", "Connection refused")]
    net.listen(upstream)
    net.connect(address)
    wait_until(lambda: reasons(daemon) == [("up", None)], "the upstream to be up")


def test_why_a_name_does_not_resolve(pool_arknetd, net, dns):
    daemon = pool_arknetd({"listen": net.address(),
                           "forward": ["absent.test:1", {"srv": "_a._tcp.absent.test"}]},
                          settings=dns.settings)
    of_srv = daemon.wait_for_log(r"srv \S+ does not resolve: (.*)\n")[1]
    of_name = daemon.wait_for_log(r"upstream \S+ does not resolve: (.*)\n")[1]
    assert reasons(daemon) == [("unresolved", of_name)]
    assert daemon.control.status()["endpoints"][0]["srv"] == [
        {"name": "_a._tcp.absent.test", "reason": of_srv}]
