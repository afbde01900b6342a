"""Two nodes behind keepalived, run from the unchanged files in conf/examples.

Each node is a network namespace with a /run of its own. A third holds the bridge that joins them,
the clients and the upstreams. The files' addresses exist only in there.
"""

import contextlib
import re
import select
import shlex
import socket
import subprocess
from pathlib import Path

import pytest

from harness.process import Process
from harness.streams import background, receive_all
from harness.waiting import TIMEOUT_S, wait_until

EXAMPLES = Path(__file__).resolve().parents[3] / "conf/examples"
SERVICE = ("10.77.0.100", 53)
NODES = ["10.77.0.11", "10.77.0.12"]
UPSTREAMS = ["10.77.0.21", "10.77.0.22", "10.77.0.23"]
CLIENTS = [f"10.77.0.{number}" for number in range(150, 180)]


class Node:
    """A machine on the bridge, which lasts as long as `cleanup`."""

    def __init__(self, lan, host, cleanup):
        self._helpers = []
        self._cleanup = cleanup
        helper = cleanup.enter_context(subprocess.Popen(
            [*lan.command_prefix, "unshare", "--net", "--mount",
             "sh", "-c", "mount -t tmpfs run /run && echo && exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert helper.stdout.readline(), "the node got no namespace"
        self.command_prefix = ("nsenter", f"--target={helper.pid}", "--user", "--net", "--mount",
                               "--preserve-credentials")
        self.port = f"node{helper.pid}"
        lan.ip(f"link add {self.port} type veth peer name eth0 netns {helper.pid}",
               f"link set {self.port} master lan up")
        self.ip("link set lo up", f"address add {host}/24 dev eth0", "link set eth0 up")

    def ip(self, *commands):
        return subprocess.check_output([*self.command_prefix, "ip", "-batch", "-"], text=True,
                                       input="\n".join(commands), timeout=TIMEOUT_S)

    def start(self, launcher):
        self.daemon = launcher(arguments=["-c", EXAMPLES / "node.conf"], net=self)
        unit = (EXAMPLES / "arknetd-track.service").read_text()
        script, *commands = shlex.split(re.search(r"(?m)^ExecStart=(.*)", unit)[1])
        self._spawn(EXAMPLES / Path(script).name, *commands)
        self._spawn("/usr/sbin/keepalived", "--dont-fork", "--log-console", "--no-syslog",
                    "--use-file", EXAMPLES / "keepalived.conf")

    def begin_stop(self):
        """Each helper takes a second to stop, so all are told before any is waited for."""
        for helper in self._helpers:
            helper.terminate()

    def _spawn(self, *command):
        self._helpers.append(Process([*self.command_prefix, *command], stdin=subprocess.DEVNULL))
        self._cleanup.callback(self._helpers[-1].exit_status)

    def has_the_address(self):
        return bool(self.ip(f"address show dev eth0 to {SERVICE[0]}"))

    def hardware_address(self):
        return self.ip("link show eth0").split("link/ether ")[1].split()[0]

    def sessions_total(self):
        return self.daemon.control.endpoints()["dns"]["sessions_total"]


def serve(sockets, stop):
    """Answers with the upstream's own address, and the check with NOERROR."""
    while stop not in (ready := select.select([stop, *sockets], [], [])[0]):
        for sock in ready:
            name = sock.getsockname()[0].encode()
            if sock.type == socket.SOCK_DGRAM:
                query, peer = sock.recvfrom(512)
                sock.sendto(name if query == b"?" else query[:2] + b"\x81" + query[3:], peer)
            else:
                with sock.accept()[0] as connection:
                    connection.sendall(name)


@pytest.fixture
def lan(private_net):
    private_net.ip("link add lan address 02:00:00:00:00:01 type bridge", "link set lan up",
                   *(f"address add {host}/24 dev lan" for host in UPSTREAMS + CLIENTS))
    sockets = [bind((host, 53)) for host in UPSTREAMS
               for bind in (private_net.listen, private_net.udp)]
    stop, stopper = socket.socketpair()
    with stop:
        with stopper:
            serving = background(serve, sockets, stop)
            yield private_net
        serving.result()


@pytest.fixture
def pair(lan, pool_arknetd):
    """The node that has the service address, and the other."""
    with contextlib.ExitStack() as cleanup, contextlib.ExitStack() as signals:
        nodes = [Node(lan, host, cleanup) for host in NODES]
        for node in nodes:
            signals.callback(node.begin_stop)
            node.start(pool_arknetd)
        wait_until(lambda: sum(node.has_the_address() for node in nodes) == 1, "an election")
        yield sorted(nodes, key=Node.has_the_address, reverse=True)


def upstreams_reached(lan):
    """For each client, the upstreams that a new TCP session and a new UDP session reach."""
    reached = {}
    for client in CLIENTS:
        with lan.socket(socket.AF_INET) as stream:
            stream.bind((client, 0))
            stream.connect(SERVICE)
            over_tcp = receive_all(stream).decode()
        datagrams = lan.udp((client, 0))
        datagrams.connect(SERVICE)
        datagrams.send(b"?")
        reached[client] = over_tcp, datagrams.recv(512).decode()
    return reached


def neighbour(lan):
    """What the clients' ARP table says of the service address."""
    return subprocess.check_output([*lan.command_prefix, "ip", "neighbour", "show", SERVICE[0]],
                                   text=True, timeout=TIMEOUT_S)


def stop_the_daemon(lan, node):
    """The open session keeps it draining, so it is the 503 that keepalived acts on."""
    sessions = node.sessions_total()
    lan.connect(SERVICE)
    wait_until(lambda: node.sessions_total() > sessions, "the session")
    node.daemon.begin_stop()
    wait_until(lambda: not node.has_the_address(), "the node to give up the address")
    assert node.daemon.poll() is None


def take_the_link_down(lan, node):
    """The node's link stays up, so it sends no farewell and the other must miss its adverts."""
    lan.ip(f"link set {node.port} nomaster")


@pytest.mark.parametrize("fail", [stop_the_daemon, take_the_link_down])
def test_the_other_node_gives_each_client_the_same_upstream(lan, pair, fail):
    active, standby = pair
    before = upstreams_reached(lan)
    assert set(before.values()) == {(host, host) for host in UPSTREAMS}
    assert (active.sessions_total(), standby.sessions_total()) == (2 * len(CLIENTS), 0)

    fail(lan, active)
    hardware_address = standby.hardware_address()
    wait_until(lambda: hardware_address in neighbour(lan), "the other node's announcement")

    assert upstreams_reached(lan) == before
    assert standby.sessions_total() == 2 * len(CLIENTS)
