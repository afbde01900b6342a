"""log.format = "json"."""

import datetime
import fcntl
import json
import os
import re

import pytest

from harness.daemon import echo, forward
from harness.network import UNIX, address_text
from harness.recipes import listen_address, recipe, serve
from harness.streams import background, expect, transfer
from harness.tls import made_up_hello

JSON = {"log": {"format": "json", "sessions": True, "level": "debug"}}
PRIORITIES = {"error": "<3>", "warning": "<4>", "info": "<6>", "debug": "<7>"}


def objects(text, journal=False):
    """Every line must be one."""
    found = []
    for line in text.split("\n")[:-1]:
        found.append(json.loads(line[3 if journal else 0:]))
        assert list(found[-1])[:3] == ["time", "level", "message"]
        assert line.startswith(PRIORITIES[found[-1]["level"]] if journal else "{")
        assert re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{3}Z", found[-1]["time"])
        age = datetime.datetime.now().timestamp() - datetime.datetime.fromisoformat(
            found[-1]["time"]).timestamp()
        assert -60 < age < 600
    return found


def levels_of(lines, words):
    return [line["level"] for line in lines if words in line["message"]]


@pytest.mark.parametrize("journal", [False, True])
def test_every_line_from_the_first_to_the_last(service, net, journal):
    address = net.address()
    endpoint = forward(address, net.address(), connect_timeout=5000)
    daemon = service(endpoint, settings=JSON, journal=journal, environment={"TZ": "XYZ-9"})
    assert net.is_refused(address)
    daemon.refused_reload({**endpoint, "bogus": 1})
    daemon.upgrade(endpoint)
    daemon.stop()
    lines = objects(daemon.log(), journal)
    assert levels_of(lines, "seconds") == ["warning"] * 2
    assert levels_of(lines, "bogus") == ["error"]
    assert levels_of(lines, "is ready") == levels_of(lines, "stopped") == ["info"] * 2
    assert levels_of(lines, 'control: {"command": "upgrade"}') == ["debug"]


@pytest.mark.parametrize("journal", [False, True])
def test_mistakes_in_the_file_at_the_start(pool_arknetd, net, journal):
    daemon = pool_arknetd.spawn(echo(net.address(), bogus=1), settings={"first": 1, **JSON},
                                journal=journal)
    daemon.expect_exit(78)
    lines = objects(daemon.log(), journal)
    assert levels_of(lines, '"first"') == levels_of(lines, '"bogus"') == ["error"]


def test_a_session_has_typed_fields_whatever_its_names(pool_arknetd, net):
    address, path, name = net.address(), net.address(UNIX) + ' "x', 'a "b" \\ é'
    upstream, hello = net.listen(path), made_up_hello(b'"\\\x1b\n\xff.test')
    daemon = pool_arknetd({"name": name, "listen": address, "routes": [
        {"server_name": "other.example", "forward": address_text(net.address())}],
        "forward": f"unix:{path}"}, settings=JSON)
    with net.connect(address) as client:
        source = address_text(client.getsockname())
        client.sendall(hello)
        with net.accept(upstream) as server:
            expect(server, hello)
    daemon.wait_for_log('"message":"session"')
    [line] = [line for line in objects(daemon.log()) if line["message"] == "session"]
    assert isinstance(line.pop("duration_ms"), int) and line.pop("time")
    assert line == {
        "level": "info", "message": "session", "id": 1, "endpoint": name, "protocol": "tcp",
        "client": source, "upstream": f"unix:{path}", "bytes_in": len(hello), "bytes_out": 0,
        "reason": "finished", "route": "default", "server_name": r'"\\x1b\x0a\xff.test'}


@pytest.mark.parametrize("filler", [b'"', b"\\", b"\xff", b"\x1b", "€".encode()])
def test_a_long_message_is_shortened_inside_its_string(pool_arknetd, net, filler):
    daemon = pool_arknetd(echo(net.address()), settings=JSON)
    with daemon.control.connect() as client:
        client.sendall(filler * 1300 * (3 // len(filler)) + b"\n")
        assert client.recv(5) == b"error"
    daemon.stop()
    [message] = [line["message"] for line in objects(daemon.log()) if line["level"] == "debug"]
    assert 300 < len(message) < 2048


def test_a_reload_changes_the_format(pool_arknetd, net):
    endpoint = echo(net.address())
    daemon = pool_arknetd(endpoint)
    daemon.reload(endpoint, settings={"log": {"format": "json"}})
    daemon.reload(endpoint)
    daemon.stop()
    in_json, in_text = [line for line in daemon.log().splitlines() if "reloaded" in line]
    assert json.loads(in_json)["message"] == in_text.removeprefix("arknetd: ") != in_text


def test_the_report_of_lost_lines(pool_arknetd, net):
    read_end, write_end = os.pipe()
    with open(read_end, encoding="utf-8") as reader:
        with open(write_end, "wb") as stderr:
            fcntl.fcntl(stderr, fcntl.F_SETPIPE_SZ, 4096)
            daemon = pool_arknetd(echo(net.address()), settings=JSON, stderr=write_end)
        for _ in range(1300):
            daemon.control.refusal('"' * 1900)
        text = background(reader.read)
        daemon.stop()
        assert levels_of(objects(text.result()), "log lines were lost")[0] == "warning"


def test_the_recipe(pool_arknetd, private_net, directory):
    text = recipe("recipes.md", "Log in JSON")
    daemon = serve(pool_arknetd, private_net, directory, text)
    with private_net.connect(listen_address(text)) as client:
        transfer(client, client, b"ping")
    daemon.wait_for_log('"message":"session"')
    example = json.loads(recipe("recipes.md", "Log in JSON", "json"))
    line = objects(daemon.log())[-1]
    assert list(line) == list(example)
    assert list(map(type, line.values())) == list(map(type, example.values()))
