"""Names and paths stay text on their whole way to the log, arknetctl, JSON and metrics."""

import json
import os
import re

import pytest

from harness.daemon import echo
from harness.metrics import Metrics
from harness.streams import receive_until_reset
from harness.tls import NAME, made_up_hello
from harness.traffic import ping
from harness.waiting import wait_until
from harness.ctl import output, run

CONTROLS = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\ufffd]|\nforged")

# Raw bytes, and how a person is shown them.
PIECES = {
    "controls": (b"\x1b[2J\r\nforged", r"\x1b[2J\x0d\x0aforged"),
    "not_utf8": (b"caf\xe9\xff", r"caf\xe9\xff"),
    "unicode": ("\x9b\u202e".encode(), r"\xc2\x9b\xe2\x80\xae"),
}
pieces = pytest.mark.parametrize("raw, shown", PIECES.values(), ids=PIECES)


def views(daemon):
    """Everything that the daemon shows, by command. No view holds a control character."""
    found = {command: output(run(daemon.control.path, *command.split())) for command in
             ("status", "sessions", "metrics", "status --json", "sessions --json")}
    found["log"] = daemon.log()
    for command, text in found.items():
        assert not CONTROLS.search(text), command
    assert json.loads(found["status --json"])["pid"] == daemon.pid
    assert Metrics(found["metrics"])("sessions") == len(
        json.loads(found["sessions --json"])["sessions"])
    return found


def escapes(raw):
    return "".join(f"\\x{byte:02x}" for byte in raw)


@pytest.mark.parametrize("name", ['a" reason=forged x="\\', "%s%n $(x) `x` '", "<3>日本"])
def test_an_endpoint_name(pool_arknetd, net, name):
    address = net.address()
    daemon = pool_arknetd(echo(address, name=name))
    with net.connect(address) as client:
        ping(client)
        found = views(daemon)
    assert name in found["status"] and name in found["sessions"]
    assert json.loads(found["sessions --json"])["sessions"][0]["endpoint"] == name
    assert Metrics(found["metrics"]).by("endpoint", "sessions") == {name: 1}
    assert daemon.sessions(1)[0]["endpoint"] == name


@pieces
def test_the_directory_of_the_file_and_its_sockets(pool_arknetd, net, directory, raw, shown):
    home = directory / os.fsdecode(raw)
    home.mkdir()
    (home / "a.conf").write_text(
        'log = { sessions = true; }; drain_timeout = "20ms"; endpoints = ('
        '{ name = "front"; listen = "unix:front"; forward = ["unix:absent", "unix:back"]; },'
        '{ name = "back"; listen = "unix:back"; echo = true; });')
    daemon = pool_arknetd(arguments=["-c", home / "a.conf"])
    with net.connect(str(home / "front")) as client:
        ping(client)
        found = views(daemon)
    assert f"{shown}/back" in found["status"]
    assert len(Metrics(found["metrics"]).by("upstream", "upstream_sessions")) == 2
    assert len(daemon.sessions(2)) == 2

    (home / "a.conf").write_text(f'metrics = "{escapes(raw)}";')
    problem = f'{shown}/a.conf:1: metrics: "{shown}"'
    result = run(daemon.control.path, "reload")
    assert result.returncode == 1 and not CONTROLS.search(result.stderr)
    assert problem in result.stderr
    wait_until(lambda: problem in views(daemon)["log"], "the problem in the log")


@pieces
def test_a_server_name(pool_arknetd, net, raw, shown):
    address = net.address()
    routes = [{"server_name": NAME, "forward": net.address()}]
    daemon = pool_arknetd({"listen": address, "routes": routes})
    client = net.connect(address)
    client.sendall(made_up_hello(raw))
    assert receive_until_reset(client) == b""
    daemon.wait_for_log(re.escape(f'"{shown}"'))
    assert [command for command, text in views(daemon).items() if shown in text] == ["log"]
