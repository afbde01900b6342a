"""A reload is all or nothing, and sessions and counters live through it."""

import contextlib
import fcntl
import os
import re
import signal
import termios

import pytest

from harness.control import read_reply
from harness.daemon import echo, forward
from harness.network import UNIX, address_text
from harness.streams import exchange, expect_end, is_readable, unacknowledged
from harness.tls import TlsEcho
from harness.traffic import BOTH, assert_closed, assert_echoes, assert_forwards, ping
from harness.waiting import wait_until

pytestmark = pytest.mark.threads

FAILED = "reload failed, nothing changed:"


@contextlib.contextmanager
def held_reload(daemon):
    """Start a reload of the file as it is now, which goes on reading until this ends.

    Gives the connection on which the reply will come.
    """
    text = daemon.config_path.read_bytes()
    daemon.config_path.unlink()
    os.mkfifo(daemon.config_path)
    with daemon.config_path.open("r+b", buffering=0) as pipe:
        pipe.write(text)
        asking = daemon.control.send("reload")
        wait_until(lambda: not any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))),
                   "the daemon to read the pipe")
        daemon.config_path.unlink()
        daemon.config_path.write_bytes(text)
        yield asking


def test_handshakes_go_on_while_a_reload_reads_its_files(pool_arknetd, net):
    server = TlsEcho(pool_arknetd, net, settings={"io": {**pool_arknetd.io, "workers": 1}})
    with held_reload(server.daemon) as asking:
        ping(server.connect())
        assert not is_readable(asking)
    with asking:
        assert read_reply(asking)[0] == "ok"


def test_sighup_reloads_and_logs_the_result(arknetd, net):
    first, second = net.address(), net.address()
    daemon = arknetd(echo(first))
    daemon.configure(echo(first), echo(second, protocol=BOTH))
    daemon.send_signal(signal.SIGHUP)
    daemon.wait_for_log("reloaded: endpoints 2$")
    assert_echoes(net, second)

    daemon.configure(echo(first, colour=1), echo(second, idle_timeout="soon"))
    daemon.send_signal(signal.SIGHUP)
    daemon.wait_for_log(rf"{FAILED}\n.*arknetd.conf:\d+: .*colour.*\n.*conf:\d+: .*idle_timeout")
    assert_echoes(net, second)
    assert "RELOADING=1" not in daemon.states()


def test_results_are_counted(pool_arknetd, net):
    endpoint = echo(net.address())
    daemon = pool_arknetd(endpoint)

    def assert_counted(succeeded, failed, last_failed):
        assert daemon.control.status()["reloads"] == {
            "succeeded": succeeded, "failed": failed, "last_failed": last_failed}
        metrics = daemon.control.metrics()
        assert metrics.by("result", "reloads_total") == {"success": succeeded, "failure": failed}
        assert metrics("last_reload_successful") == (not last_failed)

    assert_counted(0, 0, False)
    assert "no endpoints" in daemon.refused_reload()
    assert_counted(0, 1, True)
    assert re.fullmatch(r".+\n", daemon.reload(endpoint))
    assert_counted(1, 1, False)


def test_fifty_reloads_keep_fifty_sessions_and_their_counters(arknetd, net):
    address, upstream = net.address(), net.listen()
    endpoint = forward(address, upstream.getsockname(), name="db")
    daemon = arknetd(endpoint)
    sessions = []
    for number in range(50):
        sessions.append((net.connect(address), net.accept(upstream)))
        exchange(*sessions[-1])
        daemon.reload({**endpoint, "idle_timeout": 100 + number})
    for session in sessions:
        exchange(*session)
    assert daemon.control.status()["pid"] == daemon.pid
    counted = daemon.control.endpoints()["db"]
    assert [counted[key] for key in ("sessions", "sessions_total", "bytes_in", "bytes_out")] == [
        50, 50, 100 * len("question"), 100 * len("answer")]


def test_open_sessions_keep_their_upstream(arknetd, net):
    address, old, new = net.address(), net.address(), net.address()
    listener, datagrams = net.listen(old), net.udp(old)
    daemon = arknetd(forward(address, old, protocol=BOTH))
    session, flow = (net.connect(address), net.accept(listener)), net.udp_client(address)
    flow.send(b"before")
    source = datagrams.recvfrom(16)[1]

    daemon.reload(forward(address, new, protocol=BOTH))
    assert_forwards(net, address, net.listen(new), net.udp(new))
    daemon.reload(echo(address, protocol=BOTH))
    assert_echoes(net, address)
    exchange(*session)
    flow.send(b"after")
    assert datagrams.recvfrom(16) == (b"after", source)


def test_open_sessions_keep_their_time_outs(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address))
    patient = ping(net.connect(address))
    daemon.reload(echo(address, idle_timeout="100ms"))
    ping(patient)
    expect_end(net.connect(address))
    ping(patient)
    assert daemon.reasons() == ["idle_timeout"]


def test_counters_and_the_session_cap_follow_the_name(arknetd, net):
    old, new = net.address(), net.address()
    daemon = arknetd(echo(old, name="a", max_sessions=2))
    ping(net.connect(old))
    daemon.reload(echo(new, name="a", max_sessions=2), echo(old, name="b"))
    ping(net.connect(new))
    assert net.is_refused(new)
    ping(net.connect(old))
    assert daemon.control.metrics().by("endpoint", "sessions_opened_total") == {"a": 2, "b": 1}


def test_lowered_cap_ends_no_session(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address))
    clients = [ping(net.connect(address)) for _ in range(3)]
    daemon.reload(echo(address, max_sessions=1))
    assert net.is_refused(address)
    for client in clients:
        ping(client)


def test_removed_endpoint_with_one_session_outlasts_further_reloads(arknetd, net):
    kept, address = echo(net.address(), name="kept"), net.address()
    daemon = arknetd(kept, echo(address, name="old"))
    client = ping(net.connect(address))
    for _ in range(2):
        daemon.reload(kept)
    assert daemon.control.endpoints()["old"]["sessions"] == 1
    ping(client)


def test_removed_endpoint_stays_until_its_sessions_end(arknetd, net):
    kept, address = echo(net.address(), name="kept"), net.address()
    daemon = arknetd(kept, echo(address, name="old", protocol=BOTH),
                     echo(net.address(), name="unused"))
    clients = ping(net.connect(address)), ping(net.udp_client(address))
    daemon.reload(kept)
    assert {name: (each["removed"], each["sessions"])
            for name, each in daemon.control.endpoints().items()} == {
                "kept": (False, 0), "old": (True, 2)}

    wait_until(lambda: not daemon.listeners("tcp", address[1]), "the listener to close")
    newcomer = net.udp_client(address)
    newcomer.send(b"too late")
    for client in clients:
        ping(client)
    assert not is_readable(newcomer)

    for session in daemon.control.sessions(endpoint="old"):
        daemon.control.ask("kill", id=session["id"])
    wait_until(lambda: list(daemon.control.endpoints()) == ["kept"], "the endpoint to go")
    assert_closed(daemon, net, address)


def test_endpoint_that_comes_back_finds_its_sessions(arknetd, net):
    kept, address = echo(net.address()), net.address()
    endpoint = echo(address, name="back", protocol=BOTH, max_sessions=4)
    daemon = arknetd(kept, endpoint)
    clients = ping(net.connect(address)), ping(net.udp_client(address))
    daemon.reload(kept)
    daemon.reload(kept, endpoint)
    assert_echoes(net, address)
    for client in clients:
        ping(client)
    assert net.is_refused(address)
    counted = daemon.control.endpoints()["back"]
    assert (counted["removed"], counted["sessions"], counted["sessions_total"]) == (False, 4, 4)


@pytest.mark.parametrize("change, key", [
    ({"model": "pool"}, "io.model"), ({"lanes": 4}, "io.lanes"), ({"threads": 1}, "io.threads"),
    ({"workers": 77}, "io.workers")])
def test_change_of_io_is_refused_by_name(pool_arknetd, net, change, key):
    address, added = net.address(), net.address()
    io = {"model": "shared", "lanes": 3, "threads": 2}
    daemon = pool_arknetd(echo(address), settings={"io": io})
    changed = {"lanes": 3, **change} if "model" in change else {**io, **change}
    assert key in daemon.refused_reload(echo(added), settings={"io": changed})
    ping(net.connect(address))
    assert_closed(daemon, net, added)


def test_missing_file_changes_nothing(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd(echo(address))
    daemon.config_path.unlink()
    assert "No such file" in daemon.control.refusal("reload")
    ping(net.connect(address))


def test_command_line_form_has_nothing_to_reload(pool_arknetd, net):
    address = net.address()
    daemon = pool_arknetd(arguments=["--listen", address_text(address), "--echo"])
    daemon.send_signal(signal.SIGHUP)
    daemon.wait_for_log(FAILED)
    assert "file" in daemon.control.refusal("reload")
    assert daemon.control.status()["config"] is None
    ping(net.connect(address))


def test_includes_are_looked_for_again(pool_arknetd, net):
    endpoint, added = echo(net.address()), net.address()
    daemon = pool_arknetd(endpoint, settings={"include": "*.more"})
    daemon.config_path.with_name("a.more").write_text(
        f'endpoints = ({{ listen = "{address_text(added)}"; echo = true; }});')
    daemon.reload(endpoint)
    ping(net.connect(added))


def test_reload_during_a_drain_is_refused(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address), settings={"drain_timeout": "5m"})
    with ping(net.connect(address)) as client:
        daemon.begin_stop()
        assert re.search("drain|stop", daemon.refused_reload(echo(address)))
        assert_closed(daemon, net, address)
        ping(client)
    daemon.expect_exit()


def test_log_settings_and_drain_timeout_apply_at_once(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address), settings={"log": {"level": "error"}, "drain_timeout": "5m"})
    ping(net.connect(address))
    daemon.reload(echo(address), settings={"log": {"sessions": True}, "drain_timeout": "1ms"})
    daemon.wait_for_log("reloaded: ")
    daemon.stop()
    assert daemon.reasons() == ["stopped"]


def test_slow_file_stalls_neither_traffic_nor_control(arknetd, net):
    address, added = net.address(), net.address()
    daemon = arknetd(echo(address, protocol=BOTH))
    daemon.configure(echo(address, protocol=BOTH), echo(added))
    with held_reload(daemon) as asking:
        assert_echoes(net, address)
        assert len(daemon.control.endpoints()) == 1
        assert not is_readable(asking)
    with asking:
        assert read_reply(asking)[0] == "ok"
    ping(net.connect(added))


def test_reloads_asked_for_during_another_run_after_it(arknetd, net):
    daemon = arknetd(echo(net.address(), name="first"))
    daemon.configure(echo(net.address(), name="second"))
    with held_reload(daemon) as first:
        daemon.configure(echo(net.address(), name="third"))
        later = [daemon.control.send("reload") for _ in range(5)]
        assert list(daemon.control.endpoints()) == ["first"]
    for asking in *later, first:
        with asking:
            assert read_reply(asking)[0] == "ok"
        assert list(daemon.control.endpoints()) == ["third"]


def test_waiting_reloads_and_a_busy_worker_leave_room_for_the_status(arknetd, net):
    daemon = arknetd(echo(net.address()), settings={"io": {**arknetd.io, "workers": 1}})
    with held_reload(daemon) as first:
        waiting = [first, *(daemon.control.send("reload") for _ in range(11))]
        wait_until(lambda: not any(map(unacknowledged, waiting)), "the requests to be read")
        assert "try again" in daemon.control.refusal("reload")
        daemon.wait_for_log("control: refused a command: too many")
        assert daemon.control.status()["reloads"]["succeeded"] == 0
    for asking in waiting:
        with asking:
            assert read_reply(asking)[0] == "ok"


def test_sighup_during_a_reload_is_not_lost(arknetd, net):
    daemon = arknetd(echo(net.address()))
    with held_reload(daemon) as asking:
        asking.close()
        daemon.configure(echo(net.address()), echo(net.address()))
        daemon.send_signal(signal.SIGHUP)
        assert len(daemon.control.endpoints()) == 1
    daemon.wait_for_log(r"reloaded: endpoints 1\n(.*\n)*.*reloaded: endpoints 2$")


@pytest.mark.parametrize("draining", [False, True], ids=["idle", "draining"])
def test_stop_during_a_reload_wins(arknetd, net, draining):
    address, added = net.address(), net.address(UNIX)
    daemon = arknetd(echo(address), settings={"drain_timeout": "5m"})
    client = ping(net.connect(address))
    daemon.configure(echo(address), echo(added))
    with held_reload(daemon) as first:
        second = daemon.control.send("reload")
        if not draining:
            client.close()
        daemon.begin_stop()
    with first, second, client:
        if draining:
            assert [read_reply(asking)[0] for asking in (first, second)] == ["error"] * 2
            assert_closed(daemon, net, address)
            ping(client)
    daemon.expect_exit()
    assert "reloaded: " not in daemon.log()
    assert not os.path.exists(added)


def test_storm_of_signals_ends_at_the_last_file(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address, protocol=BOTH))
    client = ping(net.connect(address))
    for number in range(50):
        daemon.configure(echo(address, name=f"v{number}", protocol=BOTH[:1 + number % 2]))
        daemon.send_signal(signal.SIGHUP)
        ping(client)
    wait_until(lambda: "v49" in daemon.control.endpoints(), "the last file")
    assert_echoes(net, address)
