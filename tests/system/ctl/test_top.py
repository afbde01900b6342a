"""arknetctl top, piped and on a terminal."""

import contextlib
import fcntl
import json
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time
import unicodedata
from types import SimpleNamespace

import pytest

from harness.control import Control, read_reply
from harness.ctl import BUILD, output, run
from harness.daemon import echo, forward
from harness.manuals import names
from harness.network import UNIX, address_text
from harness.streams import MIB, background, transfer
from harness.traffic import ping
from harness.waiting import TIMEOUT_S, Stopwatch, wait_until

LEFT_SCREEN = "\x1b[?7h\x1b[?25h\x1b[?1049l"


def width(text):
    return sum(1 + (unicodedata.east_asian_width(each) == "W") for each in text)


class Terminal:
    """arknetctl top on a pty, as the foreground job."""

    def __init__(self, path, rows, columns):
        self.master, self.slave = os.openpty()
        self.modes = termios.tcgetattr(self.slave)
        self._written = b""
        self.resize(rows, columns)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", BUILD / "arknetctl", "-s", path, "top"], stdin=self.slave,
            stdout=self.slave, stderr=self.slave, env={**os.environ, "TERM": "xterm"})

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def written(self):
        while select.select([self.master], [], [], 0)[0]:
            self._written += os.read(self.master, 1 << 16)
        return self._written.decode(errors="replace")

    def lines(self):
        """Of the last screen that was drawn to its end."""
        screens = re.findall(r"\x1b\[1;1H(.*?)\x1b\[J", self.written())
        text = re.sub(r"\x1b\[(7?m|K)", "", screens[-1] if screens else "")
        lines = re.split(r"\x1b\[\d+;1H", text)
        assert "\x1b" not in "".join(lines)
        return lines

    def wait_for(self, pattern):
        wait_until(lambda: re.search(pattern, "\n".join(self.lines())), pattern)
        return self.lines()

    def is_restored(self):
        return self.written().endswith(LEFT_SCREEN) and termios.tcgetattr(self.slave) == self.modes


@pytest.fixture
def terminal():
    with contextlib.ExitStack() as stack:
        yield lambda daemon, rows=24, columns=80: stack.enter_context(
            contextlib.closing(Terminal(daemon.control.path, rows, columns)))


def picture_during(daemon, act):
    picture = background(run, daemon.control.path, "top", "--json")
    while not picture.done():
        act()
        time.sleep(0.01)
    return json.loads(output(picture.result()))


@pytest.mark.threads
def test_rates_show_each_kind_of_busy_source(arknetd, net):
    address, one_way, sink = net.address(), net.address(), net.udp()
    daemon = arknetd(echo(address, name="echo", deny=["127.5.0.4"]),
                     forward(one_way, sink.getsockname(), name="udp", protocol="udp", replies=0))
    earlier, steady = (net.connect(address, source=f"127.5.0.{host}") for host in (1, 2))
    for client in earlier, steady:
        transfer(client, client, bytes(8 * MIB))
    sender = net.udp_client(one_way, "127.5.0.5")

    def act():
        transfer(steady, steady, bytes(1000))
        with net.connect(address, source="127.5.0.3") as brief:
            transfer(brief, brief, bytes(100))
        assert net.is_refused(address, source="127.5.0.4")
        sender.send(bytes(10))

    picture = picture_during(daemon, act)
    idle, heavy, brief, denied, sending = sorted(picture["sources"], key=lambda row: row["source"])
    rounds = brief["new_per_s"]
    assert 0 < rounds <= 101
    assert idle == {"source": "127.5.0.1", "blocked": False, "sessions": 1, "new_per_s": 0,
                    "refused_per_s": 0, "bytes_in_per_s": 0, "bytes_out_per_s": 0}
    for measured in (heavy["bytes_in_per_s"] / 1000, heavy["bytes_out_per_s"] / 1000,
                     brief["bytes_in_per_s"] / 100, denied["refused_per_s"], sending["new_per_s"],
                     picture["endpoints"][0]["new_per_s"], picture["upstreams"][0]["new_per_s"]):
        assert measured == pytest.approx(rounds, rel=0.5, abs=3)
    assert picture["sources"][0] == heavy
    assert names("arknetctl", "Top fields") == sorted(
        {f"{key}[].{field}" for key in ("endpoints", "upstreams", "sources")
         for field in picture.pop(key)[0]} | set(picture))


def test_the_busiest_stand_out_among_more_sources_than_are_kept(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd(echo(address, protocol="udp", idle_timeout="10m"), settings={"log": {}})
    capacity = daemon.control.status()["descriptors"]["left"]
    for number in range(min(12000, capacity - 100)):
        host = "127.6.0.1" if number % 200 == 0 else f"127.5.{number // 250}.{number % 250 + 1}"
        with net.udp_client(address, host) as client:
            ping(client)
    sources = json.loads(daemon.control.ask("sources"))["sources"]
    assert len(sources) == 50 and sources[0]["source"] == "127.6.0.1"
    assert sources[0]["sessions"] > len(daemon.control.sessions(client="127.6.0.1")) / 2


def test_piped_it_prints_one_plain_table(pool_arknetd, net):
    address, upstream = net.address(), net.listen()
    daemon = pool_arknetd(forward(address, upstream.getsockname(), name="db"))
    transfer(net.connect(address, source="127.5.0.1"), net.accept(upstream), b"x")
    daemon.control.settle()
    table = output(run(daemon.control.path, "top", "--timeout", "5"))
    assert [" ".join(line.split()) for line in table.splitlines()] == [
        "KIND NAME ENDPOINT ROUTE STATE SESSIONS NEW/S REFUSED/S IN/S OUT/S",
        "endpoint db - - - 1 0 0 0 B 0 B",
        "upstream {}:{} db - up 1 0 - - -".format(*upstream.getsockname()),
        "source 127.5.0.1 - - - 1 0 0 0 B 0 B"]


def test_routes_that_share_an_address_keep_their_own_rates(pool_arknetd, net):
    address, upstream = net.address(), net.listen()
    target = address_text(upstream.getsockname())
    daemon = pool_arknetd({"listen": address, "routes": [
        {"client": "127.5.0.1", "forward": target, "send_proxy": "v1"},
        {"client": "127.5.0.2", "forward": target, "send_proxy": "v2"}]})
    for _ in range(3):
        net.connect(address, source="127.5.0.1")
        net.accept(upstream)
    used, unused = json.loads(output(run(daemon.control.path, "top", "--json")))["upstreams"]
    assert used["route"] != unused["route"]
    assert [(row["sessions"], row["new_per_s"]) for row in (used, unused)] == [(3, 0), (0, 0)]


def test_four_may_watch_at_once(pool_arknetd, net):
    daemon = pool_arknetd(echo(net.address()))
    watch = Stopwatch()
    requests = [daemon.control.send("sources") for _ in range(5)]
    sent_together = watch.elapsed() < 0.5
    verdicts = []
    for request in requests:
        with request:
            verdicts.append(read_reply(request)[0])
    assert verdicts == ["ok"] * 4 + ["error"] or not sent_together


def test_it_fits_the_terminal_and_follows_a_resize(pool_arknetd, net, terminal):
    address = net.address()
    daemon = pool_arknetd(
        echo(address, name="日本語%s" * 5),
        *(forward(net.address(), net.address()) for _ in range(30)))
    for host in range(1, 31):
        ping(net.connect(address, source=f"127.5.0.{host}"))
    screen = terminal(daemon)
    text = "\n".join(screen.wait_for(r"SOURCE \(7 of 30\) .* REFUSED/S"))
    assert "日本語%s日本語%s日本語%~" in text
    for rows, columns in (60, 150), (9, 40), (3, 10), (1, 2), (24, 80):
        screen.resize(rows, columns)
        wait_until(lambda: list(map(width, screen.lines())) == [columns - 1] * rows,
                   f"a screen of {rows} by {columns}")


def test_hostile_names_stay_text(net, terminal):
    path, name = net.address(UNIX), "\x1b[2J\n\u202e"
    listener = net.listen(path)
    screen = terminal(SimpleNamespace(control=Control(path)), columns=150)
    for uptime_ms in 1000, 1500, 2000:
        body = json.dumps({
            "pid": 2, "uptime_ms": uptime_ms, "sources": [{"source": name}],
            "endpoints": [{"name": name, "upstreams": [{"address": name, "state": "\x1b"}]}]})
        with net.accept(listener) as asking:
            asking.recv(4096)
            asking.sendall(f"ok {len(body)}\n{body}".encode())
    assert "".join(screen.wait_for("SOURCE")).count(r"\x1b[2J\x0a\xe2\x80\xae") == 4


@pytest.mark.parametrize("how", [b"q", b"\x03", signal.SIGTERM])
def test_it_restores_the_terminal_even_while_the_daemon_is_silent(pool_arknetd, net, terminal, how):
    daemon = pool_arknetd(echo(net.address()))
    screen = terminal(daemon)
    screen.wait_for("q quits")
    assert not termios.tcgetattr(screen.slave)[3] & termios.ECHO
    daemon.send_signal(signal.SIGSTOP)
    try:
        if isinstance(how, bytes):
            os.write(screen.master, how)
        else:
            screen.process.send_signal(how)
        assert screen.process.wait(TIMEOUT_S) == 0
    finally:
        daemon.send_signal(signal.SIGCONT)
    wait_until(screen.is_restored, "the terminal to be as before")


def test_it_can_be_suspended(pool_arknetd, net, terminal):
    screen = terminal(pool_arknetd(echo(net.address())))
    screen.wait_for("q quits")
    os.write(screen.master, b"\x1a")
    os.waitid(os.P_PID, screen.process.pid, os.WSTOPPED)
    wait_until(screen.is_restored, "the terminal to be as before")
    screen.process.send_signal(signal.SIGCONT)
    wait_until(lambda: screen.written().endswith("\x1b[J"), "the next screen")


def test_it_outlasts_an_upgrade_and_a_restart(service, net, terminal):
    daemon = service(echo(net.address()))
    screen = terminal(daemon)
    screen.wait_for(f"pid {daemon.pid},")
    daemon.upgrade()
    screen.wait_for(f"pid {daemon.pid},")
    daemon.stop()
    assert len(screen.wait_for("does not exist")) == 1
    assert run(daemon.control.path, "top").returncode == 1
    again = service(echo(net.address()), settings={"control": daemon.control.path})
    screen.wait_for(f"pid {again.pid},")
