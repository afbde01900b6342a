"""`freebind`: listening on an address that comes and goes, as keepalived's does."""

import pytest

from harness.daemon import echo
from harness.recipes import recipe, serve
from harness.streams import transfer

HOSTS = {"10.77.0.100": "127.0.0.1", "fd77::100": "::1"}  # and where their clients are


def assert_served_once_it_is_here(net, address):
    net.ip(f"address add {address[0]} dev lo" + " nodad" * (":" in address[0]))
    for protocol in "tcp", "udp":
        with net.client(protocol, address, HOSTS[address[0]]) as client:
            transfer(client, client, b"hello")
    net.ip(f"address delete {address[0]}/{128 if ':' in address[0] else 32} dev lo")


@pytest.mark.parametrize("host", HOSTS)
def test_an_address_that_comes_and_goes_through_reloads_and_upgrades(service, private_net, host):
    other, address = echo(private_net.address()), (host, 7)
    free = echo(address, protocol="both", freebind=True)
    bound = {**free, "freebind": False}
    daemon = service(other, net=private_net)

    assert "set freebind = true" in daemon.refused_reload(other, bound)
    for change in daemon.reload, daemon.upgrade:
        for endpoint in free, bound:
            change(other, endpoint)
            assert_served_once_it_is_here(private_net, address)


def test_new_lanes_of_an_upgrade_listen_on_the_absent_address(service, private_net):
    endpoint = echo(("10.77.0.100", 7), reuseport=True, freebind=True)
    daemon = service(endpoint, net=private_net)
    before = len(daemon.descriptors("socket"))
    daemon.upgrade(endpoint, settings={"io": {"model": "pool", "lanes": 5}})
    daemon.control.settle()
    assert len(daemon.descriptors("socket")) >= before + 2


def test_the_recipe(pool_arknetd, private_net, directory):
    private_net.ip("address add 10.77.0.21/32 dev lo")
    server = private_net.listen(("10.77.0.21", 5432))
    serve(pool_arknetd, private_net, directory,
          recipe("recipes.md", "Listen on a keepalived address"))
    private_net.ip("address add 10.77.0.100/32 dev lo")
    transfer(private_net.connect(("10.77.0.100", 5432)), private_net.accept(server), b"hello")
