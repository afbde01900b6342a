"""Installing, reinstalling and removing the package on a running system."""

import re
import socket

import pytest

from harness.streams import transfer
from service import UNIT


def test_installing_starts_a_service_that_echoes(service):
    assert service.show("ActiveState") == "active"
    assert service.systemctl("is-enabled") == "enabled"
    transfer(tcp := service.connect(), tcp, b"stream")
    transfer(udp := service.connect(kind=socket.SOCK_DGRAM), udp, b"datagram")
    assert service.status()["pid"] == int(service.show("MainPID"))
    assert service.container.run("systemd-analyze", "verify", "--man=no", UNIT) == ""


def test_the_autopkgtests_pass(service, container, deb):
    [source] = deb.parent.glob("arknetd-*/")
    # This is a container, but the null runner of Debian 13 does not say so.
    report = container.run("autopkgtest", "--ignore-restrictions=isolation-container",
                           "--no-built-binaries", f"{container.inside(source)}/", "--", "null")
    assert set(re.findall(r"^(\w+) +PASS$", report, re.M)) == {"echo", "reload"}


def test_installing_after_a_removal_starts_it_with_the_edited_file(service, container, deb):
    service.configure('listen = "127.0.0.1:7008"; echo = true;')
    container.run("apt-get", "remove", "--yes", "arknetd")
    container.install(deb)
    transfer(client := service.connect(7008), client, b"edited")


def test_removing_keeps_the_file_and_purging_leaves_nothing(service, container):
    container.run("apt-get", "remove", "--yes", "arknetd")
    with pytest.raises(ConnectionRefusedError):
        service.connect()
    assert service.conf.exists()

    container.run("apt-get", "purge", "--yes", "arknetd")
    assert service.show("LoadState") == "not-found"
    assert container.run("find", "/etc", "/run", "/usr", "/var/lib", "-name", "*arknet*") == ""
