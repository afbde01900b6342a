"""The status page, in a real browser."""

import contextlib
import re
import signal

import pytest

from harness.browser import Browser
from harness.daemon import SANITIZER, echo, forward
from harness.dns import NameServer
from harness.network import address_text
from harness.tls import identity
from harness.traffic import ping
from harness.waiting import wait_until

pytestmark = pytest.mark.skipif(bool(SANITIZER), reason="test_status_json.py has the daemon's part")

HTTP = "127.0.0.1", 9707
URL = f"http://{address_text(HTTP)}/"
MARKUP = "<img src=x onerror=alert(1)>&amp;"
FITS = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture
def browser(private_net, tmp_path):
    with contextlib.closing(Browser(private_net, tmp_path)) as started:
        yield started
        assert not started.seen("Runtime.exceptionThrown")
        assert not [each for each in started.seen("Log.entryAdded")
                    if each["entry"]["source"] == "security"]
        assert all(each["request"]["url"].startswith((URL, "data:"))
                   for each in started.seen("Network.requestWillBeSent"))


@pytest.fixture
def start(pool_arknetd, private_net):
    return lambda *endpoints: pool_arknetd(*endpoints, settings={"metrics": HTTP}, net=private_net)


def test_what_is_wrong_comes_first_and_names_stay_text(start, private_net, browser):
    net = private_net
    dead, alive, passive = net.address(), net.listen().getsockname(), net.address()
    daemon = start(
        echo(net.address(), name="__proto__"),
        echo(net.address(), name="soon", tls=identity(days=(-1, 3.5)).files),
        {"name": "half", "listen": net.address(), "forward": [alive, dead], "check": {}},
        echo(net.address(), name="late", tls=identity(days=(-9, -2.5)).files),
        forward(passive, dead, name=MARKUP))
    assert net.is_refused(passive)
    browser.open(URL, width=360)
    browser.wait_for("#problems", "5 problems")

    assert browser.texts("h3") == ["late", MARKUP, "soon", "half", "__proto__"]
    refused = f"Upstream {address_text(dead)} is down: Connection refused."
    assert [re.sub(r"/\S+", "FILE", text) for text in browser.texts("#problems li")] == [
        "criticallate: Certificate FILE expired 2 days ago.",
        f"critical{MARKUP}: No upstream is up.", f"warning{MARKUP}: {refused}",
        "warningsoon: Certificate FILE expires in 3 days.", f"warninghalf: {refused}"]
    assert browser.evaluate("document.images.length") == 0
    assert browser.evaluate(FITS)

    daemon.refused_reload({"listen": "nowhere"})
    browser.wait_for("#problems li", "The last reload failed")
    browser.click("#problems li:nth-child(3) a")
    wait_until(lambda: browser.texts("h3") == [MARKUP], "the link to filter")


def test_rates_and_a_daemon_that_goes_and_comes_back(start, private_net, browser):
    address = private_net.address()
    daemon = start(echo(address, name="a"))
    browser.open(URL)
    browser.wait_for("#problems", "No problems")
    client = private_net.connect(address)

    def shows_traffic():
        ping(client)
        sessions, _, bits, *_ = browser.texts("article strong")
        return sessions == "1" and re.fullmatch(r"[1-9].*bit/s", bits)

    wait_until(shows_traffic, "a rate")
    assert browser.evaluate("document.querySelectorAll('article polyline').length") >= 3
    assert not browser.texts("#unreachable")

    daemon.stop()
    browser.wait_for("#unreachable", "out of reach")
    assert browser.texts(".stale h3") == ["a"]
    start(echo(address, name="a"))
    wait_until(lambda: not browser.texts("#unreachable"), "the daemon to be reached")
    assert not any(text.startswith("-") for text in browser.texts("strong"))


def test_a_queue_and_a_daemon_that_hangs(start, private_net, browser):
    address, upstream = private_net.address(), private_net.listen().getsockname()
    daemon = start({"name": "a", "listen": address, "queue_timeout": "1h",
                    "forward": [{"address": upstream, "max_sessions": 1}]})
    private_net.connect(address)
    private_net.connect(address)
    browser.open(URL)
    browser.wait_for("#problems", "The queue holds 1 client;")
    assert "1/1" in browser.texts("td")
    daemon.send_signal(signal.SIGSTOP)
    try:
        browser.wait_for("#unreachable", "out of reach")
    finally:
        daemon.send_signal(signal.SIGCONT)


def test_routes(pool_arknetd, private_net, browser):
    net = private_net
    alive, dead = net.listen().getsockname(), net.address()
    with contextlib.closing(NameServer(net)) as dns:
        dns.set("app.test", alive[0])
        dns.set_srv("_app._tcp.test", (0, 1, alive[1], "app.test"))
        pool_arknetd({"name": "a", "listen": net.address(), "check": {}, "routes": [
            {"name": "found", "server_name": "a.test", "forward": [{"srv": "_app._tcp.test"}]},
            {"name": "half", "server_name": "b.test", "forward": [alive, dead]},
            {"name": "own", "server_name": "c.test", "forward": [alive],
             "check": {"port": dead[1]}},
        ]}, settings={"metrics": HTTP, **dns.settings}, net=net)
        browser.open(URL, width=360)
        wait_until(lambda: browser.texts("table:first-of-type .badge") == [
            "0 of 1 up", "1 of 2 up", "1 of 1 up"], "the state of each route")
    assert browser.texts("#problems li")[0] == "criticala: No upstream of route own is up."
    assert browser.evaluate(FITS)


def test_ten_thousand_endpoints(start, browser):
    many = [f"127.0.0.1:{port}" for port in range(1, 31)]
    start(*(echo((f"127.1.{n // 250}.{n % 250 + 1}", 7), name=f"e{n}") for n in range(9999)),
          {"name": "wide", "listen": "127.0.0.1:80", "forward": many})
    browser.open(URL)
    browser.wait_for("#shown", "1–20 of 10,000")
    assert int(re.search(r"every (\d+) seconds", browser.texts("footer")[0])[1]) > 10

    browser.click("#next")
    assert browser.texts("h3") == [f"e{n}" for n in range(20, 40)]
    browser.type("#filter", "E999")
    assert browser.texts("h3") == ["e999", *(f"e{n}" for n in range(9990, 9999))]
    browser.type("#filter", "127.0.0.1:30")
    assert (browser.texts("h3"), len(browser.texts("td:first-child"))) == (["wide"], 8)
    browser.click("article button")
    assert browser.texts("td:first-child") == many
    browser.type("#filter", "absent")
    assert browser.texts("#shown") == ["No endpoint matches"]
