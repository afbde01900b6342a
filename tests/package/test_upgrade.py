"""Installing a newer package over the service, under a real systemd."""

import re
import shutil
import socket
from pathlib import Path

import pytest

from container import run
from harness.release import last_release
from harness.streams import exchange, transfer
from harness.tls import as_client, identity
from harness.waiting import ticks, wait_until
from service import ECHO

STILL_OLD = "THE OLD VERSION IS STILL RUNNING"
TLS_PORT = 7443
TLS = f'listen = "127.0.0.1:{TLS_PORT}"; echo = true; tls = {{ certificate = "/etc/tls.pem"; }};'


def unpack(deb, tree, version_suffix):
    run("dpkg-deb", "--raw-extract", deb, tree)
    control = tree / "DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", rf"\g<0>{version_suffix}", control.read_text()))


def pack(tree, path):
    run("dpkg-deb", "-Znone", "--root-owner-group", "--build", tree, path)


@pytest.fixture(scope="module")
def newer(deb, tmp_path_factory):
    """The same files under a higher version, where the container can see them."""
    unpack(deb, tree := tmp_path_factory.mktemp("newer") / "tree", "+1")
    pack(tree, path := deb.with_name("newer.deb"))
    yield path
    path.unlink()


@pytest.fixture
def older(deb):
    """The package of the last release, where the container can see it."""
    shutil.copy(last_release("arknetd.deb"), path := deb.with_name("older.deb"))
    yield path
    path.unlink()


@pytest.fixture
def upgrade(container, newer):
    """Installs the newer package, which must succeed, and returns what that printed."""
    return lambda: container.run("dpkg", "--install", container.inside(newer))


def processes(container):
    found = container.run("pgrep", "--exact", "arknetd", "--runstates", "DRST", status=None)
    return set(found.split())


def runs_the_installed_file(service):
    program = service.container.path(f"/proc/{service.show('MainPID')}/exe")
    return program.readlink() == Path("/usr/sbin/arknetd")


def echo_clients(service):
    clients = [service.connect(), service.connect(kind=socket.SOCK_DGRAM)]
    check(clients)
    return clients


def check(clients):
    for client in clients:
        transfer(client, client, b"still here")


def serve_tls(service, *endpoints, settings=""):
    """Restart with a TLS endpoint beside these, and return a client of it."""
    identity().bundle(service.container.path("/etc/tls.pem"))
    service.configure(TLS, *endpoints, settings=settings)
    service.systemctl("restart")
    check([client := as_client(service.connect(TLS_PORT))])
    return client


def test_sessions_outlive_the_upgrade_and_systemd_follows(service, container, newer):
    listener, address = service.upstream()
    low = f'listen = "127.0.0.1:7"; forward = "{address}";'
    tls = serve_tls(service, ECHO, low)
    clients = echo_clients(service)
    exchange(*(forwarded := (service.connect(7), service.accept(listener))))
    old, invocation = service.show("MainPID"), service.show("InvocationID")

    said = container.install(newer)
    report = re.search(r"arknetd: upgraded .* pid (\d+): moved 3 sessions .*; 1 stay", said)
    assert report and STILL_OLD not in said, said
    service.wait_for("MainPID", new := report[1])
    assert runs_the_installed_file(service)
    assert processes(container) == {old, new}
    assert [each["pid"] for each in service.status()["predecessors"]] == [int(old)]
    check([*clients, tls])
    exchange(*forwarded)

    # Only a successor that kept the capability can bind another low port.
    service.configure(TLS, ECHO, low, 'listen = "127.0.0.1:9"; echo = true;')
    service.systemctl("reload")
    check([service.connect(9), as_client(fresh := service.connect(TLS_PORT)), tls])
    fresh.close()

    tls.socket.close()
    wait_until(lambda: processes(container) == {new}, "the old process to exit")
    check(clients)
    assert (service.show("MainPID"), service.show("InvocationID")) == (new, invocation)
    assert service.show("ActiveState") == "active"


def test_the_last_release_upgrades_with_its_sessions_and_an_edited_file(service, container, deb,
                                                                        older):
    versions = [run("dpkg-deb", "--field", each, "Version").strip() for each in (older, deb)]
    container.run("dpkg", "--purge", "arknetd")
    container.install(older)
    assert not container.path("/usr/bin/arknetctl").exists()
    service.override("ExecReload=", "ExecReload=/usr/sbin/arknetctl reload")
    listener, address = service.upstream()
    endpoints = ECHO, f'listen = "127.0.0.1:7"; forward = "{address}";'
    tls = serve_tls(service, *endpoints)
    clients = echo_clients(service)
    exchange(*(forwarded := (service.connect(7), service.accept(listener))))
    edited, before = service.conf.read_text(), service.status()
    invocation = service.show("InvocationID")
    assert before["version"] == versions[0] != versions[1]

    # The shipped file has changed too, so dpkg asks which one to keep. Its default is the answer.
    said = container.install(deb, "--option=Dpkg::Options::=--force-confdef")
    report = re.search(r"upgraded to version (\S+), pid (\d+): moved 3 sessions .*; 1 stay", said)
    assert report and report[1] == versions[1], said
    assert service.conf.read_text() == edited
    service.wait_for("MainPID", new := report[2])
    assert runs_the_installed_file(service)
    assert service.status()["predecessors"] == [
        {"pid": before["pid"], "version": versions[0], "sessions": 1}]
    check([*clients, tls])
    exchange(*forwarded)

    # The override still finds arknetctl, and the new process knows the new keys.
    assert container.run("realpath", "/usr/sbin/arknetctl") == "/usr/bin/arknetctl\n"
    service.configure(TLS, *endpoints, 'listen = "127.0.0.1:9"; echo = true; bandwidth = "1MB/s";')
    service.systemctl("reload")
    check([*clients, tls, service.connect(9), as_client(service.connect(TLS_PORT))])

    tls.socket.close()
    wait_until(lambda: processes(container) == {new}, "the old process to exit")
    check(clients)
    exchange(*forwarded)
    assert service.show("InvocationID") == invocation


@pytest.mark.parametrize("last", ["moved", "left behind"])
def test_a_stop_afterwards_drains_both_processes(service, container, upgrade, last):
    tls = serve_tls(service, ECHO, settings='drain_timeout = "5m";')
    check([plain := service.connect()])
    upgrade()

    service.systemctl("stop", "--no-block")
    service.wait_for("StatusText", "Draining")
    check([plain, tls])
    (tls.socket if last == "moved" else plain).close()
    for _ in ticks(0.5):
        check([plain if last == "moved" else tls])
    assert service.show("ActiveState") == "deactivating"

    (plain if last == "moved" else tls.socket).close()
    service.wait_for("ActiveState", "inactive")
    assert service.show("Result") == "success"
    assert processes(container) == set()


def test_the_watchdog_and_restart_follow_the_successor(service, container, upgrade):
    service.override("WatchdogSec=2s", "LimitCORE=0", "RestartSec=0")
    tls = serve_tls(service, ECHO, settings='drain_timeout = "100ms";')
    clients = echo_clients(service)
    upgrade()
    for _ in ticks(2.5):
        check([*clients, tls])
    assert runs_the_installed_file(service)
    assert len(both := processes(container)) == 2

    # The old process is alive, and must not feed the watchdog in the successor's place.
    container.run("kill", "-STOP", service.show("MainPID"))
    service.wait_for("NRestarts", "1")
    service.wait_for("ActiveState", "active")
    assert "Watchdog timeout" in service.journal()
    assert not both & processes(container)
    echo_clients(service)


@pytest.mark.parametrize("settings", ["", "control = false;"], ids=["arknetctl", "signal"])
def test_a_broken_file_leaves_the_old_version_and_the_advice_works(service, container, upgrade,
                                                                   settings):
    service.configure(ECHO, settings=settings)
    service.systemctl("restart")
    clients, old = echo_clients(service), service.show("MainPID")

    service.configure('listen = "127.0.0.1:7008"; foward = "127.0.0.1:7009";')
    said = upgrade()
    assert STILL_OLD in said and 'unknown key "foward"' in said
    assert processes(container) == {service.show("MainPID")} == {old}
    check(clients)

    service.configure(ECHO, settings=settings)
    container.run(*re.search(r'run "(.*?)"', said)[1].split())
    wait_until(lambda: service.show("MainPID") != old, "the successor")
    assert runs_the_installed_file(service)
    check(clients)


def test_it_upgrades_a_daemon_whose_control_socket_is_elsewhere(service, upgrade):
    service.configure(ECHO, settings='control = "/run/arknetd/other.sock";')
    service.systemctl("restart")
    clients = echo_clients(service)
    said = upgrade()
    assert f"arknetd: upgraded to pid {service.show('MainPID')}\n" in said
    assert runs_the_installed_file(service)
    check(clients)


def test_it_leaves_alone_a_service_that_policy_guards_or_that_is_stopped(service, container,
                                                                         upgrade):
    clients, old = echo_clients(service), service.show("MainPID")
    policy = container.path("/usr/sbin/policy-rc.d")
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    try:
        said = upgrade()
    finally:
        policy.unlink()
    assert f"{STILL_OLD}, because /usr/sbin/policy-rc.d forbids" in said
    assert service.show("MainPID") == old and not runs_the_installed_file(service)
    check(clients)

    clients[0].close()
    service.systemctl("stop")
    assert "arknetd:" not in upgrade()
    assert service.show("ActiveState") == "inactive"


def test_sockets_from_systemd_pass_on_and_still_activate(service, upgrade):
    service.use_example_socket()
    clients = echo_clients(service)
    service.wait_for("ActiveState", "active")
    assert "moved 2 sessions" in upgrade()
    service.systemctl("reload")
    clients += echo_clients(service)
    check(clients)

    for client in clients:
        client.close()
    service.systemctl("stop")
    assert service.show("Result") == "success"
    echo_clients(service)
