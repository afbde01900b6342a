"""The service under a real systemd."""

import re
import socket

import pytest

from harness.streams import exchange, expect, transfer
from harness.waiting import ticks, wait_until
from service import ECHO, ECHO_PORT

CAP_NET_BIND_SERVICE = 1 << 10


def test_it_runs_confined_and_can_still_bind_a_low_port(service, container):
    service.configure('listen = "127.0.0.1:7"; protocol = ["tcp", "udp"]; echo = true;')
    service.systemctl("restart")
    transfer(client := service.connect(7), client, bytes(range(256)) * 4096)

    process = container.path(f"/proc/{service.show('MainPID')}")
    status = dict(re.findall(r"^(\w+):\s+(\S+)", (process / "status").read_text(), re.M))
    assert status["Uid"] == container.run("id", "-u", "arknetd").strip() != "0"
    assert int(status["CapEff"], 16) == int(status["CapBnd"], 16) == CAP_NET_BIND_SERVICE
    assert status["NoNewPrivs"] == "1"
    assert service.status()["descriptors"]["capacity"] > 4096


def test_only_root_and_the_group_may_control_it(service, container):
    nobody = ("setpriv", "--reuid=nobody", "--regid=nogroup")
    refusal = container.run(*nobody, "--clear-groups", "arknetctl", "status", status=1)
    assert "permission" in refusal.lower()
    assert "echo" in container.run(*nobody, "--groups=arknetd", "arknetctl", "status")


@pytest.mark.parametrize("command", ["arknetctl", "/usr/sbin/arknetctl"])
def test_a_member_of_the_group_runs_arknetctl_from_a_login_shell(service, container, command):
    assert "echo" in container.run("setpriv", "--reuid=nobody", "--regid=nogroup",
                                   "--groups=arknetd", "sh", "-lc", f"{command} status")


def test_a_reload_turns_echo_into_forwarding_and_keeps_open_sessions(service):
    pid = service.show("MainPID")
    transfer(old := service.connect(), old, b"before")
    service.wait_for("StatusText", "Serving 1 endpoint")
    wait_until(lambda: "1 session" in service.show("StatusText"), "the session to be counted")

    listener, address = service.upstream()
    service.configure(f'name = "echo"; listen = "127.0.0.1:7007"; forward = "{address}";')
    service.systemctl("reload")
    exchange(service.connect(), service.accept(listener))
    transfer(old, old, b"after")
    assert service.show("MainPID") == pid


def test_a_failing_reload_gives_the_reason_and_changes_nothing(service):
    pid = service.show("MainPID")
    transfer(old := service.connect(), old, b"before")
    service.configure('listen = "127.0.0.1:7008"; foward = "127.0.0.1:7009";')
    service.systemctl("reload", status=1)
    wait_until(lambda: 'unknown key "foward"' in service.systemctl("status", "--full"),
               "the reason to show in systemctl status")

    assert (service.show("ActiveState"), service.show("MainPID")) == ("active", pid)
    transfer(old, old, b"after")
    transfer(new := service.connect(), new, b"new")


def test_a_bad_file_fails_the_start_and_is_not_tried_again(service):
    service.configure('listen = "127.0.0.1:7007";')
    service.systemctl("restart", status=1)
    # With a restart to come, the state would be "activating".
    assert service.show("ActiveState") == "failed"
    assert service.show("ExecMainStatus") == "78"
    assert service.show("NRestarts") == "0"


def test_it_starts_once_a_port_that_was_held_is_free(service, container):
    service.systemctl("stop")
    with container.socket(socket.SOCK_STREAM) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", ECHO_PORT))
        holder.listen()
        service.systemctl("start", "--no-block")
        for _ in ticks(10):
            assert service.show("ActiveState") != "active"
    service.wait_for("ActiveState", "active")
    transfer(client := service.connect(), client, b"at last")


def test_a_waiting_client_does_not_start_a_bad_file_for_ever(service, container):
    service.use_example_socket()
    service.configure('listen = "systemd:echo";')
    # Too slow for systemd's default limit on a socket, which is 20 starts in 2 s.
    service.override("ExecStartPre=/bin/sleep 0.11")
    service.connect()
    wait_until(lambda: container.run("systemctl", "is-active", "arknetd.socket", status=None)
               == "failed\n", "the socket to give up")
    service.wait_for("ActiveState", "failed")


def test_the_sandbox_shows_the_range_of_local_ports(service, container):
    ports = "/proc/sys/net/ipv4/ip_local_port_range"
    assert container.run("nsenter", "--mount", f"--target={service.show('MainPID')}",
                         "cat", ports) == container.run("cat", ports)


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "udp"])
def test_the_example_socket_unit_starts_it_for_a_client(service, kind):
    service.use_example_socket()
    for message in (b"first start", b"second start"):
        assert service.show("ActiveState") == "inactive"
        with service.connect(kind=kind) as client:
            client.send(message)
            expect(client, message)
        service.wait_for("ActiveState", "active")
        service.systemctl("reload")
        service.systemctl("stop")
        assert service.show("Result") == "success"


def test_a_stop_drains_for_longer_than_systemd_would_wait(service):
    service.configure(ECHO, settings='drain_timeout = "5m";')
    service.override("TimeoutStopSec=2s", "WatchdogSec=2s")
    service.systemctl("restart")
    transfer(client := service.connect(), client, b"before")

    service.systemctl("stop", "--no-block")
    service.wait_for("StatusText", "Draining: 1 session")
    with pytest.raises(ConnectionRefusedError):
        service.connect()
    for _ in ticks(3):
        transfer(client, client, b"draining")
    assert service.show("ActiveState") == "deactivating"

    client.close()
    service.wait_for("ActiveState", "inactive")
    assert service.show("Result") == "success"


def test_the_watchdog_spares_a_live_daemon_and_replaces_a_frozen_one(service):
    assert service.show("WatchdogUSec") == "30s"
    service.override("WatchdogSec=2s", "LimitCORE=0")
    service.systemctl("restart")
    pid = service.show("MainPID")
    client = service.connect()
    for _ in ticks(3):
        transfer(client, client, b"alive")

    service.systemctl("kill", "--signal=STOP")
    service.wait_for("NRestarts", "1")
    service.wait_for("ActiveState", "active")
    assert "Watchdog timeout" in service.journal()
    assert service.show("MainPID") != pid
    transfer(client := service.connect(), client, b"again")
