"""How names are looked up: the machine's files, slow servers, and many names at once.

The daemon runs in a private network, with the test's files mounted over those in /etc.
"""

import contextlib
import resource
import subprocess

import pytest

from harness.dns import A, AAAA, NXDOMAIN, SERVFAIL, NameServer, encode_record
from harness.network import IPV4, IPV6, address_text
from harness.waiting import wait_until

FIRST, SECOND, THIRD = "127.0.0.11", "127.0.0.12", "127.0.0.13"
PORT = 7007
HOUR_S = 3600
WINDOW = 64
FILES = {"hosts": "", "resolv.conf": "search .", "nsswitch.conf": "hosts: files dns"}


class Machine:
    """Its `dns` is at the address that an empty resolv.conf stands for."""

    def __init__(self, arknetd, net, directory):
        self._arknetd, self.net, self._directory = arknetd, net, directory
        self.dns = NameServer(net, (IPV4, 53))
        self.daemon = None
        for name, text in FILES.items():
            self.write(name, text)

    def close(self):
        self.dns.close()

    def write(self, name, *lines):
        (self._directory / name).write_text("\n".join(lines))

    def start(self, *groups, settings=None):
        """Each group is the name, or the list of names, that one endpoint forwards to."""
        mounts = "".join(f"mount --bind {self._directory / name} /etc/{name} && " for name in FILES)
        self.daemon = self._arknetd(
            *self._endpoints(groups), net=self.net, settings=settings,
            prefix=("unshare", "--mount", "sh", "-c", mounts + 'exec "$@"', "sh"),
            environment={"LOCALDOMAIN": None, "RES_OPTIONS": None})

    def reload(self, *groups):
        self.daemon.reload(*self._endpoints(groups))

    def addresses(self):
        return {upstream["address"]: {each["address"] for each in upstream["addresses"]}
                for endpoint in self.daemon.control.endpoints().values()
                for upstream in endpoint["upstreams"]}

    def wait_for(self, wanted):
        """`wanted` has the hosts of each name."""
        wanted = {f"{name}:{PORT}": {address_text((host, PORT)) for host in hosts}
                  for name, hosts in wanted.items()}
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.addresses().items() >= wanted.items(), "the addresses")
        assert self.addresses().items() >= wanted.items()

    @staticmethod
    def _endpoints(groups):
        for number, names in enumerate(groups):
            names = [names] if isinstance(names, str) else names
            yield {"name": f"e{number}", "listen": (IPV4, 10000 + number),
                   "forward": [(name, PORT) for name in names]}


@pytest.fixture
def machine(pool_arknetd, private_net, directory):
    with contextlib.closing(Machine(pool_arknetd, private_net, directory)) as made:
        yield made


def test_name_has_the_addresses_of_its_own_lines_in_the_hosts_file(machine):
    machine.write("hosts", f"{FIRST} db1 db", f"{SECOND}\tDB2 db # db1", "nonsense db1",
                  f"#{THIRD} db1", f"{IPV6} db2\r", "0.0.0.0 blocked")
    machine.dns.set("blocked", THIRD)
    wanted = {"db1": [FIRST], "db2": [SECOND, IPV6], "db": [FIRST, SECOND], "blocked": [],
              "localhost": [IPV4, IPV6], "app.localhost.": [IPV4, IPV6]}
    machine.start(*wanted)
    machine.wait_for(wanted)
    assert machine.dns.names_asked() == []


@pytest.mark.parametrize("sources, nameservers, both, dns_only", [
    ("files mdns4_minimal [NOTFOUND=return] dns", False, FIRST, [THIRD]),
    ("resolve [!UNAVAIL=return] files", False, FIRST, [THIRD]),
    ("dns files", False, SECOND, [THIRD]),
    ("files # dns", False, FIRST, []),
    ("files", True, FIRST, [THIRD]),
])
def test_sources_are_asked_in_the_order_of_nsswitch(machine, sources, nameservers, both, dns_only):
    machine.write("nsswitch.conf", "networks: dns", f"hosts: {sources}")
    machine.write("hosts", f"{FIRST} both.test file.test")
    machine.dns.set("both.test", SECOND)
    machine.dns.set("dns.test", THIRD)
    wanted = {"both.test": [both], "file.test": [FIRST], "dns.test": dns_only}
    machine.start(*wanted, settings=machine.dns.settings if nameservers else None)
    machine.wait_for(wanted)


def test_changed_files_are_followed_without_a_reload(machine):
    machine.dns.set("one.test", FIRST)
    machine.dns.set("two.test", FIRST)
    machine.start("one.test", "two.test")
    machine.wait_for({"one.test": [FIRST], "two.test": [FIRST]})
    with contextlib.closing(NameServer(machine.net, (IPV6, 53))) as other:
        other.set("two.test", THIRD)
        machine.write("hosts", f"{SECOND} one.test")
        machine.write("resolv.conf", f"nameserver {IPV6}", "search .")
        machine.wait_for({"one.test": [SECOND], "two.test": [THIRD]})


@pytest.mark.parametrize("name, tried", [
    ("db.eu", [*(f"db.eu.d{number}.test" for number in range(8)), "db.eu"]),
    ("db.eu.test", ["db.eu.test", *(f"db.eu.test.d{number}.test" for number in range(8))]),
    ("db.", ["db"]),
])
def test_search_follows_resolv_conf(machine, name, tried):
    machine.write("resolv.conf", "search old.test", "options ndots:2",
                  "search " + " ".join(f"d{number}.test" for number in range(8)))
    machine.start(name)
    machine.daemon.wait_for_log("does not resolve: it has no address")
    assert machine.dns.names_asked() == tried


def test_only_a_denial_moves_a_name_to_a_later_source(machine):
    machine.write("resolv.conf", "search a.test b.test")
    machine.write("nsswitch.conf", "hosts: dns files")
    machine.write("hosts", f"{THIRD} db")
    machine.dns.set("db.a.test", FIRST, ttl=HOUR_S)
    machine.dns.set("db.b.test", SECOND, ttl=HOUR_S)
    machine.start("db")
    machine.wait_for({"db": [FIRST]})

    machine.dns.fail("db.a.test", SERVFAIL)
    machine.reload("db")
    machine.daemon.wait_for_log("does not resolve: .*; keeping its last addresses")
    machine.wait_for({"db": [FIRST]})
    for name, host in ("db.a.test", SECOND), ("db.b.test", THIRD):
        machine.dns.fail(name, NXDOMAIN)
        machine.reload("db")
        machine.wait_for({"db": [host]})


@pytest.mark.parametrize("step", [1, -1])
def test_aliases_are_followed_in_any_order_and_other_names_ignored(machine, step):
    stray = encode_record("other.test", A, HOUR_S, bytes([127, 0, 0, 99]))
    machine.dns.edit = lambda records: [*records, stray][::step]
    machine.dns.alias("db.test", "middle.test", HOUR_S)
    machine.dns.alias("middle.test", "last.test", HOUR_S)
    machine.dns.set("last.test", FIRST, SECOND, IPV6)
    machine.start("db.test")
    machine.wait_for({"db.test": [FIRST, SECOND, IPV6]})


def test_each_new_cause_of_failure_is_logged(machine):
    machine.start("db.test")
    machine.daemon.wait_for_log("does not resolve: it has no address")
    machine.dns.fail("db.test", SERVFAIL)
    machine.reload("db.test")
    machine.daemon.wait_for_log("does not resolve: DNS server returned general failure")


@contextlib.contextmanager
def no_descriptors(machine):
    limits = resource.prlimit(machine.daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(machine.daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    yield "out of descriptors; raise the descriptor limit"
    resource.prlimit(machine.daemon.pid, resource.RLIMIT_NOFILE, limits)


@contextlib.contextmanager
def no_ports(machine):
    subprocess.run([*machine.net.command_prefix, "tee", "/proc/sys/net/ipv4/ip_local_port_range"],
                   input=b"40000 40000", stdout=subprocess.DEVNULL, check=True)
    with machine.net.udp((IPV4, 40000)):
        yield "out of local ports; widen net.ipv4.ip_local_port_range"


@pytest.mark.parametrize("shortage", [no_descriptors, no_ports])
def test_local_shortage_is_named_and_takes_no_address_away(machine, shortage):
    machine.write("nsswitch.conf", "hosts: dns files")
    machine.write("hosts", f"{THIRD} db.test")
    machine.dns.set("db.test", FIRST)
    machine.start("db.test")
    machine.wait_for({"db.test": [FIRST]})
    with shortage(machine) as cause:
        machine.daemon.wait_for_log(f"does not resolve: {cause}.*; keeping its last addresses")
        machine.dns.set("db.test", SECOND)
    machine.wait_for({"db.test": [SECOND]})
    assert THIRD not in machine.daemon.log()


def test_shortage_is_named_when_a_long_answer_needs_tcp(machine):
    machine.dns.set("db.test", *(f"127.0.1.{number}" for number in range(1, 100)))
    machine.dns.delays = {A: 2}
    machine.start("db.test")
    with no_descriptors(machine) as cause:
        machine.daemon.wait_for_log(f"does not resolve: {cause}")
    assert "no DNS server answers" not in machine.daemon.log()


def test_slow_names_resolve_beside_fast_ones_and_through_reloads(machine):
    machine.write("resolv.conf", "search .", "options timeout:10")
    machine.dns.delays = {"slow.test": 1.5, "slower.test": 3.6}
    names = [*(f"fast{number}.test" for number in range(8)), *machine.dns.delays]
    for name in names:
        machine.dns.set(name, FIRST, ttl=HOUR_S)
    machine.start(*names[:8])

    def is_resolved_after_a_reload():
        machine.reload(*names)
        return all(machine.addresses().values())

    wait_until(is_resolved_after_a_reload, "every name")
    assert "does not resolve" not in machine.daemon.log()


def test_silence_is_a_failure_after_the_time_that_resolv_conf_gives(machine):
    machine.write("resolv.conf", "search .", "options timeout:1 attempts:1")
    machine.dns.delays = {"db.test": 3}
    machine.dns.set("db.test", FIRST)
    machine.start("db.test")
    machine.daemon.wait_for_log("does not resolve: no DNS server answers")


def test_silent_family_does_not_hold_up_the_other(machine):
    machine.write("resolv.conf", "search .", "options timeout:30 attempts:5")
    machine.dns.delays = {AAAA: HOUR_S}
    machine.dns.set("db.test", FIRST)
    machine.start("db.test")
    machine.wait_for({"db.test": [FIRST]})


def test_many_names_resolve_at_the_first_query(machine):
    names = [f"n{number}.test" for number in range(1024)]
    for name in names:
        machine.dns.set(name, FIRST, ttl=HOUR_S)
    machine.start(*(names[first::4] for first in range(4)))
    machine.wait_for({name: [FIRST] for name in names})
    assert machine.net.counter("Udp", "RcvbufErrors") == 0


def test_silent_names_of_one_endpoint_hold_up_no_other(machine):
    silent = [f"n{number}.test" for number in range(4 * WINDOW)]
    machine.dns.delays = dict.fromkeys(silent, HOUR_S)
    machine.dns.set("db.test", FIRST)
    machine.start(silent, "db.test", silent)
    machine.wait_for({"db.test": [FIRST]})
    wait_until(lambda: len(machine.dns.names_asked()) > len(silent), "every name to be asked")
    assert machine.dns.names_asked().index("db.test") < 2 * WINDOW
