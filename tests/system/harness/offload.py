"""Machines joined by veth pairs, and flows through them. eBPF needs the real root."""

import contextlib
import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest

from .daemon import forward
from .network import PrivateNetwork
from .waiting import TIMEOUT_S, wait_until

PORT = 4000

# What the drop-in grants. The verifier is stricter with these than with all of root's.
CONFINED = ("setpriv", "--bounding-set=-all,+bpf,+net_admin")


def host(version, network, number):
    return f"10.9.{network}.{number}" if version == 4 else f"fd09:{network}::{number}"


class Machine(PrivateNetwork):
    UNSHARE = "-n"
    ENTER = ("--net",)

    def __init__(self, ports, directory):
        if os.geteuid() != 0 or Path("/proc/self/uid_map").read_text().split()[2] != "4294967295":
            pytest.skip("eBPF needs root, outside any user namespace")
        super().__init__(ports, directory)
        self.interfaces = []
        self.run("sysctl", "-q", "net.ipv6.conf.default.accept_dad=0")

    def run(self, *command):
        return subprocess.check_output([*self.command_prefix, *command], text=True,
                                       timeout=TIMEOUT_S)

    def join(self, other, network):
        """This machine is host 1 of the network and the other host 2. Both call it netN."""
        name = f"net{network}"
        self.ip(f"link add {name} type veth peer name {name} netns {other._helper.pid}")
        for number, machine in enumerate((self, other), 1):
            machine.interfaces.append(name)
            machine.ip(f"address add {host(4, network, number)}/24 dev {name}",
                       f"address add {host(6, network, number)}/64 dev {name}",
                       f"link set {name} up")

    def route(self, network, via_network, via_number):
        self.ip(f"route replace {host(4, network, 0)}/24 via {host(4, via_network, via_number)}",
                f"route replace {host(6, network, 0)}/64 via {host(6, via_network, via_number)}")

    def compute_checksums(self):
        for name in self.interfaces:
            self.run("ethtool", "-K", name, "rx", "off", "tx", "off")

    def filters(self, interface):
        listed = json.loads(self.run("tc", "-json", "filter", "show", "dev", interface, "ingress"))
        return [each for each in listed if "options" in each]


class Site:
    """Clients on network 1, the forwarder, and servers on network 2."""

    def __init__(self, ports, directory):
        self._cleanup = contextlib.ExitStack()
        self._arguments = ports, directory
        self.machines = []

    def build(self):
        self.forwarder, self.clients, self.servers = (self.add_machine() for _ in range(3))
        self.forwarder.join(self.clients, 1)
        self.forwarder.join(self.servers, 2)
        return self

    def close(self):
        self._cleanup.close()

    def add_machine(self):
        machine = self._cleanup.enter_context(contextlib.closing(Machine(*self._arguments)))
        self.machines.append(machine)
        return machine

    def start(self, launcher, version=4, port=PORT, keys=None, **options):
        """A daemon with one endpoint, and a flow through it that has not begun."""
        address = host(version, 1, 1), port
        server = self.servers.udp((host(version, 2, 2), port))
        endpoint = offloading(address, server.getsockname()[:2], **(keys or {}))
        daemon = launcher(endpoint, **{"net": self.forwarder, "prefix": CONFINED, **options})
        daemon.endpoint = endpoint
        return daemon, self.flow(daemon, address, server)

    def flow(self, daemon, address, server):
        client = self.clients.udp_client(address, host(6 if ":" in address[0] else 4, 1, 2))
        return Flow(daemon, client, server)


def offloading(listen, upstream, **keys):
    return forward(listen, upstream, **{"name": "udp", "protocol": "udp", "offload": True, **keys})


def status(daemon):
    return daemon.control.endpoints()["udp"]


def reasons(daemon):
    return {reason: count for reason, count in status(daemon)["not_offloaded"].items() if count}


class Flow:
    def __init__(self, daemon, client, server):
        self.daemon, self.client, self.server = daemon, client, server
        self.sender = None  # as the server sees it
        self.trips = self.bytes = 0
        self._numbers = itertools.count()

    def round_trip(self, payload=None):
        payload = b"%d" % next(self._numbers) if payload is None else payload
        self.client.send(payload)
        received, sender = self.server.recvfrom(65536)
        assert received == payload and self.sender in (None, sender)
        self.sender = sender
        self.server.sendto(payload[::-1], sender)
        assert self.client.recv(65536) == payload[::-1]
        self.trips += 1
        self.bytes += len(payload)

    def carried(self):
        """How many of the two datagrams of a round trip the kernel carries."""
        before = status(self.daemon)["offloaded_datagrams"]
        self.round_trip()
        return status(self.daemon)["offloaded_datagrams"] - before

    def offload(self):
        wait_until(lambda: self.carried() == 2, "the kernel to carry the flow")
        return self

    def expect_in_user_space(self, reason):
        wait_until(lambda: self.round_trip() or reasons(self.daemon) == {reason: 1}, reason)
        assert self.carried() == 0
