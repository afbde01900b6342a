"""`source_interface`. Two machines have the same addresses, and only the interface tells which."""

import contextlib
import subprocess

import pytest

from harness.daemon import forward
from harness.gateway import FAMILIES, UPSTREAMS, Conversation, host, link, open_server
from harness.network import PrivateNetwork
from harness.streams import is_readable
from harness.waiting import wait_until

NO_CAPABILITIES = ("setpriv", "--bounding-set=-all")
MISSING = "lacks the interface to send through"


def upstream(family):
    return host(family, UPSTREAMS, 10), 5000


@pytest.fixture
def machine(private_net, ports, directory):
    """Makes a machine that is not linked yet."""
    with contextlib.ExitStack() as cleanup:
        yield lambda: cleanup.enter_context(
            contextlib.closing(PrivateNetwork(ports, directory, private_net)))


def health(daemon, name):
    [only] = daemon.control.endpoints()[name]["upstreams"]
    return only["state"], only["failures"]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kind_of_socket_goes_through_the_interface(pool_arknetd, private_net, machine,
                                                         family):
    usual, chosen = machine(), machine()
    link(private_net, usual, UPSTREAMS, "usual")
    link(private_net, chosen, UPSTREAMS, "chosen")
    # With so few ports, sockets often draw a port again.
    private_net.set_local_ports(40000, 40063)
    kinds = {"flow": {}, "exchange": {"replies": 1}, "one-way": {"replies": 0},
             "plain": {"replies": 1, "source_interface": False},
             "tcp": {"check": {"port": 6000, "protocol": "tcp"}},
             "udp": {"check": {"port": 6000, "protocol": "udp", "send": "?", "expect": ""}}}
    listen = {name: private_net.address() for name in kinds}
    streams, datagrams = chosen.listen(upstream(family)), chosen.udp(upstream(family))
    checked = [open_server(chosen, protocol, (upstream(family)[0], 6000))
               for protocol in ("tcp", "udp")]
    usual_datagrams = usual.udp(upstream(family))
    pool_arknetd(*(forward(listen[name], upstream(family), name=name, protocol="both",
                           **{"source_interface": "chosen", **keys})
                   for name, keys in kinds.items()),
                 net=private_net, prefix=NO_CAPABILITIES, settings={"io": {"model": "single"}})

    wait_until(lambda: all(map(is_readable, checked)), "both checks")
    Conversation(private_net.connect(listen["flow"]), chosen, streams)
    Conversation(private_net.udp_client(listen["flow"]), chosen, datagrams)
    private_net.udp_client(listen["one-way"]).send(b"once")
    assert datagrams.recv(10) == b"once"
    # These share one pool of sockets.
    bound, plain = (private_net.udp_client(listen[name]) for name in ("exchange", "plain"))
    for _ in range(100):
        Conversation(bound, chosen, datagrams)
        Conversation(plain, usual, usual_datagrams)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_interface_that_comes_late_and_is_made_again(service, private_net, machine, family):
    far = machine()
    anywhere = ("0.0.0.0" if family == 4 else "::", 5000)
    streams, datagrams = far.listen(anywhere), far.udp(anywhere)
    far.listen((anywhere[0], 6000))
    listen, checked = private_net.address(), private_net.address()
    daemon = service(
        forward(listen, upstream(family), name="e", protocol="both", source_interface="late"),
        forward(checked, upstream(family), name="c", source_interface="late",
                check={"port": 6000, "interval": "100ms", "timeout": "5s"}),
        net=private_net, prefix=NO_CAPABILITIES)
    client = private_net.udp_client(listen)

    def gets_through():
        client.send(b"?")
        return is_readable(datagrams, 0.05)

    for _ in range(2):
        client.send(b"?")
        assert private_net.is_refused(listen)
        daemon.wait_for_log(MISSING)
        link(private_net, far, UPSTREAMS, "late")
        Conversation(private_net.connect(listen), far, streams)
        wait_until(gets_through, "the flow to use the new interface")
        assert health(daemon, "e") == ("up", 0)
        wait_until(lambda: health(daemon, "c")[0] == "up", "the check to pass")
        daemon.upgrade()
        private_net.ip("link delete late")
        while is_readable(datagrams):
            datagrams.recv(10)


def test_a_connect_that_loses_its_interface_is_not_blamed(pool_arknetd, private_net, machine):
    far = machine()
    link(private_net, far, UPSTREAMS, "brief")
    listen = private_net.address()
    daemon = pool_arknetd(forward(listen, far.black_hole(upstream(4)), name="e",
                                  source_interface="brief", connect_timeout="1s"), net=private_net)
    private_net.connect(listen)
    daemon.wait_until_holding(2)
    private_net.ip("link delete brief")
    daemon.wait_for_log(MISSING)
    assert health(daemon, "e") == ("up", 0)


def test_a_vrf(pool_arknetd, private_net, machine):
    try:
        private_net.ip("link add blue type vrf table 10", "link set blue up")
    except subprocess.CalledProcessError:
        pytest.skip("this kernel has no VRFs")
    far = machine()
    link(private_net, far, UPSTREAMS, "member")
    private_net.ip("link set member master blue")
    listen = private_net.address()
    pool_arknetd(forward(listen, upstream(4), protocol="both", source_interface="blue",
                         source="10.77.2.1"), net=private_net)
    for protocol in "tcp", "udp":
        server = open_server(far, protocol, upstream(4))
        assert Conversation(private_net.client(protocol, listen), far, server).seen == "10.77.2.1"
