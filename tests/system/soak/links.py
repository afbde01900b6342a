"""What lies between the test's sockets and the daemon."""

import subprocess

import pytest

from harness.network import IPV4
from harness.waiting import TIMEOUT_S

LOSS_PERCENT = 2
MTU = 576

# Classic BPF: load a random word; pass the packet if it is above the threshold, or else drop it.
DROP_AT_RANDOM = f"4,32 0 0 4294963256,37 0 1 {2 ** 32 * LOSS_PERCENT // 100},6 0 0 0,6 0 0 2"
WAYS_TO_LOSE = (
    f"qdisc add dev wire root netem loss {LOSS_PERCENT}%",
    f'qdisc add dev wire ingress\nfilter add dev wire ingress bpf da bytecode "{DROP_AT_RANDOM}"',
)


class Loopback:
    """`net` makes the test's sockets, at `test_host`. `command_prefix` places the daemon.

    Some clients come from `other_host`. A `privileged` daemon uses `offload` and `transparent`.
    """

    test_host = daemon_host = IPV4
    other_host = "127.0.0.2"
    privileged = False
    command_prefix = ()
    lossy = False
    largest_stream = 4 << 20
    largest_datagram = 65507

    def __init__(self, net):
        self.net = net


class PrivilegedLoopback(Loopback):
    """The loopback of a `Machine`, where the daemon may attach its eBPF program."""

    privileged = True

    def __init__(self, net):
        super().__init__(net)
        self.command_prefix = net.command_prefix
        # If the daemon had to add it, the kernel could drop a reset, which nobody sends again.
        net.run("tc", "qdisc", "add", "dev", "lo", "clsact")


class LossyLink:
    """The same for a veth pair, from a `PrivateNetwork` to a namespace of the daemon's own."""

    test_host, daemon_host, other_host = "10.0.0.1", "10.0.0.2", "10.0.0.3"
    privileged = False
    lossy = True
    largest_stream = 64 << 10
    largest_datagram = 4 * MTU

    def __init__(self, net):
        self.net = net
        self._helper = subprocess.Popen(
            [*net.command_prefix, "unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._helper.stdout.readline(), "no second network namespace"
        self.command_prefix = ("nsenter", f"--target={self._helper.pid}", "--user", "--net",
                               "--preserve-credentials")

    def close(self):
        self._helper.communicate(timeout=TIMEOUT_S)

    def connect(self):
        self._run(self.net, "ip",
                  f"link add name wire type veth peer name wire netns {self._helper.pid}")
        for end, host in (self.net, self.test_host), (self, self.daemon_host):
            # Unsegmented, a whole burst would cross, or be lost, as one packet.
            self._run(end, "ip", f"address add {host}/24 dev wire\n"
                                 f"link set wire mtu {MTU} gso_max_segs 1 up")
            self._run(end, "/sbin/tc", *WAYS_TO_LOSE)
        self._run(self.net, "ip", f"address add {self.other_host}/24 dev wire")

    @staticmethod
    def _run(end, tool, *alternatives):
        """Skips the test if the kernel takes none of them."""
        for commands in alternatives:
            done = subprocess.run([*end.command_prefix, tool, "-batch", "-"], input=commands,
                                  text=True, capture_output=True, timeout=TIMEOUT_S)
            if done.returncode == 0:
                return
        pytest.skip(f"no lossy link: {tool}: {done.stderr.strip()}")
