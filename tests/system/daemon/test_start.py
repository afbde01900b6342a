"""Starting: readiness, threads, and the form with no file."""

import signal

import pytest

from harness.daemon import Launcher, echo
from harness.network import IPV4, UNIX, address_text
from harness.streams import exchange, transfer

pytestmark = pytest.mark.threads


def test_ready_comes_after_the_last_bind(arknetd, net):
    first = net.ports.take(100)
    daemon = arknetd.spawn(echo((IPV4, f"{first}-{first + 99}"), protocol=["tcp", "udp"]))
    daemon.wait_for_state("READY=1")
    with daemon.frozen():
        last = IPV4, first + 99
        clients = net.connect(last), net.udp_client(last)
        for client in clients:
            client.send(b"ping")
    assert [client.recv(16) for client in clients] == [b"ping"] * 2


def test_service_manager_that_has_gone_does_no_harm(arknetd, net):
    address = net.address()
    daemon = arknetd.spawn(echo(address), environment={"NOTIFY_SOCKET": net.address(UNIX)})
    daemon.wait_for_listener("tcp", address)
    client = net.connect(address)
    transfer(client, client, b"ping")


def test_model_decides_how_many_threads_run_the_lanes(arknetd, net):
    address = net.address()
    daemon = arknetd(echo(address), settings={"io": {**arknetd.io, "lanes": 5}})
    for client in [net.connect(address) for _ in range(10)]:
        transfer(client, client, b"ping")
    threads = {"single": 1, "shared": 2, "pool": 5}[arknetd.io["model"]]
    assert daemon.thread_names().count("arknetd-io") == threads


@pytest.fixture
def serve(directory):
    """Start a daemon from arguments alone, which leave no choice of model."""
    launcher = Launcher("pool", directory)
    yield lambda *arguments: launcher(arguments=arguments)
    launcher.close()


def test_tcp_echo_needs_no_file(serve, net):
    address = net.address()
    serve("--listen", address_text(address), "--echo")
    client = net.connect(address)
    transfer(client, client, b"ping")


def test_udp_echo_needs_no_file(serve, net):
    address = net.address()
    daemon = serve("--listen", address_text(address), "--echo", "--udp")
    client = net.udp_client(address)
    transfer(client, client, b"ping")
    assert daemon.listeners("tcp", address[1]) == 0


def test_tcp_forwarding_needs_no_file(serve, net):
    address, upstream = net.address(), net.listen()
    serve("--listen", address_text(address), "--forward", address_text(upstream.getsockname()))
    exchange(net.connect(address), net.accept(upstream))


def test_udp_forwarding_needs_no_file(serve, net):
    address, upstream = net.address(), net.udp()
    serve("--listen", address_text(address), "--forward", address_text(upstream.getsockname()),
          "--udp")
    client = net.udp_client(address)
    client.send(b"ping")
    upstream.sendto(*upstream.recvfrom(16))
    assert client.recv(16) == b"ping"


def test_stop_signal_that_is_pending_at_the_start_is_obeyed(arknetd, net):
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        daemon = arknetd.spawn(echo(net.address()))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    daemon.terminate()
    daemon.expect_exit()


def test_closed_standard_descriptors_do_no_harm(arknetd, net):
    address = net.address()
    net.command_prefix = "sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"
    arknetd(echo(address), net=net)
    client = net.connect(address)
    transfer(client, client, b"ping")
