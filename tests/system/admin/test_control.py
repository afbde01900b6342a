"""The control socket: its file, its answers, and clients that misuse it."""

import contextlib
import json
import os
import re
import resource
import socket
import stat

import pytest

from harness.control import Control, read_reply, request_line
from harness.daemon import SANITIZER, echo, forward
from harness.network import SMALL_BUFFER, UNIX, address_text
from harness.streams import (exchange, expect_end, fill, is_readable, pending_error, receive_all,
                             receive_until_reset, reset, transfer)
from harness.traffic import BOTH, Churn, assert_echoes, ping
from harness.waiting import Stopwatch, wait_until

MOST_CLIENTS = 16
LONGEST_REQUEST = 4096


def only_session(daemon, state):
    def found():
        return [session for session in daemon.control.sessions() if session["state"] == state]

    [session] = wait_until(found, f"a session that is {state}")
    return session


def open_flows(net, address, count):
    """Open UDP echo sessions, which cost neither side a descriptor."""
    port = net.ports.take()
    for number in range(count):
        with net.udp((f"127.1.{number // 250}.{1 + number % 250}", port)) as client:
            client.connect(address)
            ping(client)


def test_file_is_for_user_and_group_and_goes_at_exit(pool_arknetd, net):
    for umask in "000", "077":
        net.command_prefix = "sh", "-c", f'umask {umask}; exec "$@"', "sh"
        daemon = pool_arknetd(echo(net.address()), net=net)
        status = os.stat(daemon.control.path)
        assert (status.st_mode, status.st_uid, status.st_gid) == (
            stat.S_IFSOCK | 0o660, os.geteuid(), os.getegid())
        daemon.stop()
        assert not os.path.exists(daemon.control.path)


def test_there_is_none_when_turned_off_or_without_a_runtime_directory(pool_arknetd, net):
    for options in {"settings": {"control": False}}, {"environment": {"RUNTIME_DIRECTORY": ""}}:
        daemon = pool_arknetd(echo(net.address()), **options)
        assert len(daemon.descriptors("socket")) == 1


def test_stale_file_is_replaced(pool_arknetd, net):
    path = net.address(UNIX)
    net.listen(path).close()
    daemon = pool_arknetd(echo(net.address()), settings={"control": path})
    assert Control(path).status()["pid"] == daemon.pid


def test_live_socket_is_left_to_its_owner(pool_arknetd, net):
    first = pool_arknetd(echo(net.address()))
    second = pool_arknetd.spawn(echo(net.address()), settings={"control": first.control.path})
    second.expect_exit(1)
    assert first.control.path in second.log() and "READY=1" not in second.states()
    assert first.control.status()["pid"] == first.pid


def test_file_that_is_no_socket_is_left_alone(pool_arknetd, net, directory):
    path = directory / "precious"
    path.write_text("contents")
    pool_arknetd.spawn(echo(net.address()), settings={"control": str(path)}).expect_exit(1)
    assert path.read_text() == "contents"


@pytest.mark.threads
def test_reload_moves_and_removes_it_and_still_answers(arknetd, net):
    endpoint = echo(net.address())
    daemon = arknetd(endpoint)
    daemon.reload(endpoint, settings={"control": "moved.sock"})
    moved = Control(daemon.config_path.with_name("moved.sock"))
    assert moved.status()["pid"] == daemon.pid
    assert not os.path.exists(daemon.control.path)
    daemon.configure(endpoint, settings={"control": False})
    moved.ask("reload")
    assert not os.path.exists(moved.path)


@pytest.mark.threads
def test_status_describes_the_daemon(arknetd, net):
    address, path, upstream = net.address(), net.address(UNIX), net.listen()
    since_start = Stopwatch()
    daemon = arknetd({"name": "db", "listen": [address, address_text(path)],
                      "forward": upstream.getsockname()},
                     echo(address, name="probe", protocol="udp"))
    left = daemon.control.status()["descriptors"]["left"]
    exchange(net.connect(address), net.accept(upstream))
    daemon.control.settle()

    status = daemon.control.status()
    assert re.fullmatch(r"\d+\.\d+\.\d+", status["version"])
    assert 0 <= status["uptime_ms"] <= since_start.elapsed() * 1000 + 50
    assert {"pid": daemon.pid, "state": "running", "config": str(daemon.config_path),
            "model": arknetd.io["model"], "sessions": 1,
            "threads": daemon.thread_names().count("arknetd-io")}.items() <= status.items()
    assert status["descriptors"]["left"] == left - 2 < status["descriptors"]["capacity"]
    assert [lane["lane"] for lane in status["lanes"]] == list(range(arknetd.io.get("lanes", 1)))
    assert sum(lane["sessions"] for lane in status["lanes"]) == 1

    db, probe = status["endpoints"]
    assert {"name": "db", "removed": False, "listen": [address_text(address), address_text(path)],
            "protocols": ["tcp"], "echo": False, "sessions": 1, "sessions_total": 1,
            "bytes_in": 8, "bytes_out": 6}.items() <= db.items()
    assert [each["address"] for each in db["upstreams"]] == [address_text(upstream.getsockname())]
    assert {"name": "probe", "protocols": ["udp"], "echo": True, "upstreams": [],
            "balance": None, "sessions": 0}.items() <= probe.items()
    for key, reasons in {
        "closed": "finished client_reset upstream_reset connect_failed connect_timeout "
                  "idle_timeout half_close_timeout stopped killed no_resources loop "
                  "no_upstream upstream_down bad_header handshake_timeout refused "
                  "tls_failed upstream_tls_failed no_route",
        "refused": "max_sessions descriptors memory denied untrusted source_sessions source_rate "
                   "no_upstream handshakes",
        "dropped": "refused ignored truncated send_failed overflow rate bad_header",
    }.items():
        assert dict.fromkeys(reasons.split(), 0).items() <= probe[key].items()


@pytest.mark.threads
def test_it_answers_during_a_drain_and_a_kill_can_end_that(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address), settings={"drain_timeout": "5m"})
    client = ping(net.connect(address))
    daemon.begin_stop()
    assert daemon.control.status()["state"] == "draining"
    daemon.control.ask("kill", id=only_session(daemon, "open")["id"])
    receive_until_reset(client)
    daemon.expect_exit()


def test_sessions_show_their_peers_and_bytes(arknetd, net):
    address, path = net.address(), net.address(UNIX)
    upstream, unix_upstream = net.listen(), net.listen(net.address(UNIX))
    daemon = arknetd(forward(address, upstream.getsockname(), name="db"),
                     forward(path, unix_upstream.getsockname(), name="local"),
                     echo(address, name="probe", protocol="udp"))
    assert daemon.control.sessions() == []
    since_first = Stopwatch()
    client = net.connect(address)
    exchange(client, net.accept(upstream))
    exchange(net.connect(path), net.accept(unix_upstream))
    flow = ping(net.udp_client(address))

    sessions = daemon.control.sessions()
    keys = "endpoint", "protocol", "state", "client", "upstream", "bytes_in", "bytes_out"
    assert [[session[key] for key in keys] for session in sessions] == [
        ["db", "tcp", "open", address_text(client.getsockname()),
         address_text(upstream.getsockname()), 8, 6],
        ["local", "tcp", "open", "unix", "unix", 8, 6],
        ["probe", "udp", "open", address_text(flow.getsockname()), None, 4, 4]]
    for session in sessions:
        assert 0 <= session["idle_ms"] <= session["age_ms"] <= since_first.elapsed() * 1000 + 50
        assert session["lane"] in range(arknetd.io.get("lanes", 1))
    assert [each["id"] for each in daemon.control.sessions(endpoint="local")] == [sessions[1]["id"]]
    assert "absent" in daemon.control.refusal("sessions", endpoint="absent")


def test_traffic_resets_the_idle_time_and_not_the_age(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd(echo(address))
    client = ping(net.connect(address))
    wait_until(lambda: only_session(daemon, "open")["idle_ms"] >= 100, "the session to idle")
    ping(client)
    session = only_session(daemon, "open")
    assert session["age_ms"] - session["idle_ms"] >= 100


@pytest.mark.threads
def test_thousands_of_sessions_are_listed_while_others_come_and_go(arknetd, net):
    count = min(1000 if SANITIZER else 4500, resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 4)
    address, busy = net.address(), net.address()
    daemon = arknetd(echo(address, name="steady", protocol=BOTH, reuseport=True),
                     echo(busy, name="busy"), settings={"log": {}})
    open_flows(net, address, 2 * count - 200)
    for _ in range(200):
        ping(net.connect(address))
    with Churn(net, busy) as churn, daemon.control.send("sessions") as slow:
        for _ in range(3):
            sessions = daemon.control.sessions()
            ids = [session["id"] for session in sessions]
            assert ids == sorted(set(ids))
            assert sum(session["endpoint"] == "steady" for session in sessions) == 2 * count
            daemon.control.send("sessions").close()
            churn.advance()
        assert len(json.loads(read_reply(slow)[1])["sessions"]) >= 2 * count
    with daemon.control.send("sessions") as unread:
        assert is_readable(unread, timeout_s=30)
        daemon.stop()


@pytest.mark.threads
def test_kill_resets_both_sides_and_spares_the_rest(tcp_relay):
    relay = tcp_relay()
    killed, spared = relay.connect(), relay.connect()
    number = relay.daemon.control.sessions()[0]["id"]
    assert re.fullmatch(rf".*\b{number}\b.*\n", relay.daemon.control.ask("kill", id=number))
    assert [receive_until_reset(sock) for sock in killed] == [b""] * 2
    exchange(*spared)
    assert relay.daemon.reasons() == ["killed"]
    assert str(number) in relay.daemon.control.refusal("kill", id=number)


def test_kill_while_connecting(arknetd, net):
    address = net.address()
    daemon = arknetd(forward(address, net.black_hole(), connect_timeout="5m"))
    client = net.connect(address)
    daemon.control.ask("kill", id=only_session(daemon, "connecting")["id"])
    assert receive_until_reset(client) == b""
    assert daemon.reasons() == ["killed"]
    daemon.wait_until_holding(sockets=0)


def test_kill_when_half_closed(tcp_relay):
    relay = tcp_relay()
    client, server = relay.connect()
    client.shutdown(socket.SHUT_WR)
    expect_end(server)
    relay.daemon.control.ask("kill", id=only_session(relay.daemon, "half_closed")["id"])
    assert receive_until_reset(client) == b""
    wait_until(lambda: pending_error(server), "the reset")
    assert relay.daemon.reasons() == ["killed"]


def test_kill_when_failing(tcp_relay, rng):
    relay = tcp_relay(receive_buffer=SMALL_BUFFER)
    client, server = relay.connect()
    fill(server, rng)
    reset(server)
    relay.daemon.control.ask("kill", id=only_session(relay.daemon, "failing")["id"])
    receive_until_reset(client)
    assert relay.daemon.reasons() == ["killed"]


@pytest.mark.threads
def test_killed_udp_client_gets_a_new_session(udp_relay):
    relay = udp_relay()
    client = relay.client()
    relay.round_trip(client)
    number = only_session(relay.daemon, "open")["id"]
    relay.daemon.control.ask("kill", id=number)
    assert relay.daemon.reasons() == ["killed"]
    relay.daemon.wait_until_holding(sockets=0)
    relay.round_trip(client)
    assert only_session(relay.daemon, "open")["id"] > number


def test_silly_requests_get_an_error_and_do_nothing(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd(echo(address, name="a"))
    client = ping(net.connect(address))
    number = only_session(daemon, "open")["id"]
    for request in [
        b"\n", b"status\n", b"GET / HTTP/1.0\r\n\r\n", b"\xff\0\x1b[2J\n", b"[]\n", b"{}\n",
        b"null\n", b"[" * 4000 + b"\n", b'{"command":"status"\n', b'{"command":"status"} x\n',
        *map(request_line, [7, None, "", "dance", "status\0", "kill", "%n%s\x1b[2J", "é" * 600]),
        *(request_line("kill", id=wrong)
          for wrong in [str(number), number + 0.5, -number, 0, None, number + (1 << 32), 1 << 64]),
        *(request_line("sessions", endpoint=wrong) for wrong in [7, "", "a\0", "\x1b[2J"]),
    ]:
        with daemon.control.connect() as sock:
            sock.sendall(request)
            verdict, body = read_reply(sock)
        assert verdict == "error" and body.endswith("\n"), request
    ping(client)


def test_request_may_be_as_long_as_the_limit_and_no_longer(pool_arknetd, net):
    daemon = pool_arknetd(echo(net.address()))
    for length, verdict in (LONGEST_REQUEST, b"ok "), (LONGEST_REQUEST + 2, b"error "):
        with daemon.control.connect() as sock:
            sock.sendall(request_line("status").rjust(length))
            assert sock.recv(16).startswith(verdict)
    with daemon.control.connect() as sock, pytest.raises(ConnectionError):
        sock.sendall(bytes(16 << 20))
    daemon.wait_until_holding(sockets=0)


def test_request_may_come_in_pieces_and_end_with_a_half_close(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address))
    client = net.connect(address)
    with daemon.control.connect() as sock:
        for byte in request_line("status"):
            transfer(client, client, b"ping")
            sock.send(bytes([byte]))
        sock.shutdown(socket.SHUT_WR)
        assert read_reply(sock)[0] == "ok"


def test_clients_that_leave_early_leave_nothing(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, protocol=BOTH))
    for request in b"", b'{"comm', *map(request_line, ["status", "metrics", "reload"]):
        for _ in range(MOST_CLIENTS - 2):
            with daemon.control.connect() as sock, contextlib.suppress(BrokenPipeError):
                sock.sendall(request)
        assert daemon.control.status()["pid"] == daemon.pid
        daemon.wait_until_holding(sockets=0)
    assert_echoes(net, address)


def test_oldest_client_makes_way_for_a_new_one(arknetd, net):
    daemon = arknetd(echo(net.address()))
    silent = [net.connect(daemon.control.path) for _ in range(MOST_CLIENTS)]
    assert daemon.control.status()["pid"] == daemon.pid
    assert [is_readable(sock) for sock in silent] == [True] + [False] * (MOST_CLIENTS - 1)
    daemon.stop()


def test_request_that_trickles_is_cut_off(pool_arknetd, net):
    daemon = pool_arknetd(echo(net.address()))
    since_connect = Stopwatch()
    sock = net.connect(daemon.control.path)
    with contextlib.suppress(ConnectionError):
        while not is_readable(sock, timeout_s=0.7):
            assert not since_connect.reached(30)
            sock.send(b" ")
        assert not receive_all(sock).startswith(b"ok")
    assert since_connect.reached(5)
    daemon.wait_for_log("control: dropped a client that was too slow to send its request")


def test_it_answers_when_sessions_have_taken_every_descriptor(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address), descriptor_limit=(64, 64))
    for _ in range(daemon.control.status()["descriptors"]["left"]):
        ping(net.connect(address))
    assert net.is_refused(address)
    assert daemon.control.status()["descriptors"]["left"] == 0
    assert daemon.control.metrics()("sessions_refused_total", reason="descriptors") == 1
    daemon.reload(echo(address))
