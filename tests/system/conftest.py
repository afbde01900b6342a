"""Fixtures of the system tests, which `./dev test` runs with these variables:

ARKNETD           the binary
ARKNET_BUILD      the build directory
ARKNET_SANITIZER  empty, "address" or "thread"
ARKNET_MATRIX     optional: "full" runs every case in every io model; see harness/matrix.py
ARKNET_SEED       optional: repeats the random data of a run that printed this seed
"""

import contextlib
import functools
import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import matrix
from harness.balancer import Balancer
from harness.daemon import Launcher
from harness.dns import NameServer
from harness.network import Network, Ports, PrivateNetwork
from harness.offload import Site
from harness.process import Process
from harness.relay import TcpRelay, UdpRelay
from harness.upgrade import Service, adopting_orphans
from harness.upstreams import Upstream


def pytest_configure(config):
    config.addinivalue_line("markers", "threads: the io model or a data race can change the result")


def pytest_generate_tests(metafunc):
    if "arknetd" in metafunc.fixturenames:
        metafunc.parametrize("arknetd", matrix.models_for(metafunc.definition), indirect=True)


def pytest_collection_modifyitems(items):
    items[:] = filter(matrix.is_wanted, items)


@pytest.fixture
def rng():
    seed = int(os.environ.get("ARKNET_SEED", random.getrandbits(32)))
    print(f"ARKNET_SEED={seed}")
    return random.Random(seed)


@pytest.fixture
def directory():
    """Unlike tmp_path, short enough to hold unix sockets."""
    with tempfile.TemporaryDirectory(prefix="arknet-") as path:
        yield Path(path)


@pytest.fixture(scope="session")
def ports():
    with contextlib.closing(Ports()) as block:
        yield block


@pytest.fixture
def net(ports, directory):
    with contextlib.closing(Network(ports, directory)) as network:
        yield network


@pytest.fixture
def private_net(ports, directory):
    with contextlib.closing(PrivateNetwork(ports, directory)) as network:
        yield network


@pytest.fixture
def site(ports, directory):
    """Three machines for tests of `offload`. It needs root."""
    with contextlib.closing(Site(ports, directory)) as empty:
        yield empty.build()


@pytest.fixture
def arknetd(request, directory):
    """Call it with endpoints to get a daemon that is ready. The matrix chooses its io models."""
    with contextlib.closing(Launcher(request.param, directory)) as launcher:
        yield launcher


@pytest.fixture
def pool_arknetd(directory):
    """Like `arknetd` in the default model alone, for what no model can affect."""
    with contextlib.closing(Launcher("pool", directory)) as launcher:
        yield launcher


@pytest.fixture
def service(directory):
    """Like `pool_arknetd`, for a daemon that is followed through upgrades."""
    with adopting_orphans(), contextlib.closing(Launcher("pool", directory, Service)) as launcher:
        yield launcher


@pytest.fixture(params=["copy", "splice"])
def data_path(request, arknetd):
    """Runs the test with and without pipes to be had, and checks that it went the way meant."""
    if request.param == "copy":
        arknetd.faults.append("pipe_size")
    yield request.param
    if arknetd.daemons:
        spliced = any(daemon.count("splice") for daemon in arknetd.daemons)
        assert spliced == (request.param == "splice")


@pytest.fixture
def tcp_relay(arknetd, data_path, net):
    return functools.partial(TcpRelay, arknetd, net)


@pytest.fixture
def udp_relay(arknetd, net):
    return functools.partial(UdpRelay, arknetd, net)


@pytest.fixture(params=["tcp", "udp"])
def protocol(request):
    return request.param


@pytest.fixture
def balancer(arknetd, net):
    return functools.partial(Balancer, arknetd, net)


@pytest.fixture
def upstream(net):
    """Call it, with an address or without, to start an `Upstream`."""
    with contextlib.ExitStack() as stack:
        yield lambda address=None: stack.enter_context(contextlib.closing(Upstream(net, address)))


@pytest.fixture
def dns(net):
    with contextlib.closing(NameServer(net)) as server:
        yield server


@pytest.fixture
def peer(directory):
    """Start a program on a configuration, and wait until it listens at an IPv4 address."""
    started = []

    def start(arguments, text, address):
        path = directory / "peer.conf"
        path.write_text(text)
        started.append(Process([*arguments, path], cwd=directory, stdin=subprocess.DEVNULL))
        started[-1].wait_for_listener("tcp", address)

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def haproxy(peer):
    def start(address, *lines):
        text = "\n".join(["global", "maxconn 32", "nbthread 1", "listen test", "timeout client 30s",
                          "timeout server 30s", "timeout connect 30s", *lines, ""])
        peer(["/usr/sbin/haproxy", "-db", "-f"], text, address)

    return start
