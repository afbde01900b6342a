"""`offload` under the real unit, with the drop-in and without it."""

import shutil
import socket

from harness.waiting import wait_until


def test_the_drop_in_grants_what_offload_needs(service, container):
    def round_trip():
        client.send(b"ping")
        server.sendto(*server.recvfrom(16))
        assert client.recv(16) == b"ping"
        return service.status()["endpoints"][0]

    with container.socket(socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 7008))
        service.configure('listen = "127.0.0.1:7"; protocol = "udp"; forward = "127.0.0.1:7008"; '
                          "offload = true;")
        service.systemctl("restart")
        client = service.connect(7, socket.SOCK_DGRAM)
        wait_until(lambda: round_trip()["not_offloaded"]["unavailable"], "the reason")
        assert service.journal().count("offload.conf") == 1

        directory = container.path("/etc/systemd/system/arknetd.service.d")
        directory.mkdir()
        shutil.copy(container.path("/usr/share/doc/arknetd/examples/offload.conf"), directory)
        container.run("systemctl", "daemon-reload")
        service.systemctl("restart")
        wait_until(lambda: round_trip()["offloaded_datagrams"], "the kernel to carry the flow")

        container.run("arknetctl", "upgrade")
        before = round_trip()["offloaded_datagrams"]
        wait_until(lambda: round_trip()["offloaded_datagrams"] > before, "the same once more")
        assert service.status()["endpoints"][0]["sessions_total"] == 1
