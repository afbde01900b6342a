"""A gateway between two other machines. Each is a namespace, and their addresses exist only there.

The clients are in 10.77.1.0/24 and fd77:1::/64, and the upstreams in 10.77.2.0/24 and fd77:2::/64.
The gateway is host 1 of both, and forwards nothing.
"""

import os
import re
import shlex
import socket
import subprocess
from pathlib import Path

from .waiting import TIMEOUT_S

CLIENTS, UPSTREAMS = 1, 2
GATEWAY = 1
FAMILIES = [4, 6]
EXAMPLES = Path(__file__).resolve().parents[3] / "systemd"


def host(family, network, number):
    return f"10.77.{network}.{number}" if family == 4 else f"fd77:{network}::{number}"


def run(machine, *command, **options):
    environment = {**os.environ, "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    subprocess.run([*machine.command_prefix, *command], env=environment, text=True, check=True,
                   timeout=TIMEOUT_S, **options)


def addresses(interface, network, *numbers):
    return [f"address add {host(family, network, number)}/{length} dev {interface}"
            for number in numbers for family, length in ((4, "24"), (6, "64 nodad"))]


def link(gateway, machine, network, interface):
    """The machine gets hosts 10 and 11 of the network, on an interface of the same name."""
    for end in gateway, machine:
        run(end, "tee", "/proc/sys/net/ipv6/conf/default/accept_dad", input="0",
            stdout=subprocess.DEVNULL)
    run(gateway, "ip", "-batch", "-", input="\n".join([
        f"link add {interface} type veth peer name {interface} netns {machine.pid}",
        f"link set {interface} address 02:00:00:00:00:0{network} up",
        *addresses(interface, network, GATEWAY)]))
    machine.ip(f"link set {interface} up", *addresses(interface, network, 10, 11),
               *(f"route add default via {host(family, network, GATEWAY)}" for family in FAMILIES))


def run_routing_unit(gateway, examples=EXAMPLES, key="ExecStart"):
    """Runs these commands of arknetd-transparent.service, which is in the directory `examples`."""
    unit = (examples / "arknetd-transparent.service").read_text()
    for command in re.findall(rf"(?m)^{key}=-?(.*)", unit):
        run(gateway, *shlex.split(command.replace("/etc/arknetd", str(examples))))


def open_server(machine, protocol, address):
    return machine.listen(address) if protocol == "tcp" else machine.udp(address)


class Conversation:
    """A client whose first bytes have reached a server, which saw them come from `seen`."""

    def __init__(self, client, machine, server, header=b""):
        self._client = client
        self._header = header if client.type == socket.SOCK_DGRAM else b""
        client.send(header + b"first")
        self._server = server if client.type == socket.SOCK_DGRAM else machine.accept(server)
        data, peer = self._server.recvfrom(100)
        assert data == b"first"
        self.seen = (peer or self._server.getpeername())[0]
        self._answer(b"welcome", peer)

    def go_on(self, data=b"more"):
        self._client.sendall(self._header + data)
        received, peer = self._receive(self._server, len(data))
        assert received == data
        self._answer(data, peer)

    def _answer(self, data, peer):
        if peer:
            self._server.sendto(data, peer)
        else:
            self._server.sendall(data)
        assert self._receive(self._client, len(data))[0] == data

    @staticmethod
    def _receive(sock, size):
        data, peer = sock.recvfrom(size)
        while not peer and len(data) < size and (more := sock.recv(size - len(data))):
            data += more
        return data, peer
