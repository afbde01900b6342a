"""An endpoint with several upstreams, and what the daemon says about them."""

import collections

from .network import address_text
from .upstreams import Upstream, ask_name
from .waiting import wait_until

RETRY_S = 10


def name_of(upstream):
    return upstream.name if isinstance(upstream, Upstream) else address_text(upstream)


def entry(upstream, **keys):
    """An item of `forward` with a weight, or for a backup."""
    return {"address": name_of(upstream), **keys}


class Balancer:
    """The endpoint "db". An upstream is an `Upstream` or an address, or at first an `entry`.

    `keys` go to the endpoint, and `others` are further endpoints.
    """

    def __init__(self, arknetd, net, upstreams, protocol="tcp", settings=None, others=(), **keys):
        self._net = net
        self._protocol = protocol
        self._others = others
        self.address = net.address()
        self.daemon = arknetd(self._endpoint(upstreams, keys), *others, settings=settings, net=net)

    def reload(self, upstreams, settings=None, **keys):
        self.daemon.reload(self._endpoint(upstreams, keys), *self._others, settings=settings)

    def client(self, source=None):
        return self._net.client(self._protocol, self.address, source)

    def reach(self, source=None):
        """The name of the upstream that a new session reaches."""
        client = self.client(source)
        name = ask_name(client)
        # A datagram socket stays open, lest a later one get its port and with that its session.
        if self._protocol == "tcp":
            client.close()
        return name

    def distribution(self, sessions):
        return collections.Counter(self.reach() for _ in range(sessions))

    def status(self, upstream):
        listed = self.daemon.control.endpoints()["db"]["upstreams"]
        found, = (each for each in listed if each["address"] == name_of(upstream))
        return found

    def state(self, upstream):
        return self.status(upstream)["state"]

    def addresses(self, upstream):
        """Whether each of its addresses is up."""
        return {each["address"]: each["up"] for each in self.status(upstream)["addresses"]}

    def metric(self, name, upstream):
        return self.daemon.control.metrics()(f"upstream_{name}", endpoint="db",
                                             upstream=name_of(upstream))

    def wait_for(self, upstream, **wanted):
        wait_until(lambda: self.status(upstream).items() >= wanted.items(),
                   f"{name_of(upstream)} to have {wanted}")

    def changes(self, upstream, at_least=0):
        """What the log has said about it, such as "is up". The log lags behind the status."""
        start = f'endpoint "db": upstream {name_of(upstream)} '

        def logged():
            return [line.partition(start)[2] for line in self.daemon.log().splitlines()
                    if start in line]

        wait_until(lambda: len(logged()) >= at_least, f"{at_least} lines about {name_of(upstream)}")
        return logged()

    def assert_changes(self, upstream, *wanted):
        logged = self.changes(upstream, len(wanted))
        assert logged == list(wanted), logged

    def disable(self, upstream):
        return self.daemon.control.ask("disable", endpoint="db", upstream=name_of(upstream))

    def enable(self, upstream):
        return self.daemon.control.ask("enable", endpoint="db", upstream=name_of(upstream))

    def _endpoint(self, upstreams, keys):
        return {"name": "db", "listen": self.address, "protocol": self._protocol, **keys,
                "forward": [each if isinstance(each, dict) else name_of(each)
                            for each in upstreams]}
