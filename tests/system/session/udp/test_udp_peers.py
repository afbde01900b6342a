"""DNS and syslog, with Debian's own clients and servers."""

import contextlib
import re
import subprocess

import pytest

from harness.balancer import Balancer
from harness.process import Process
from harness.traffic import BOTH
from harness.waiting import TIMEOUT_S, wait_until

QUERIES, IN_FLIGHT = 3000, 50
ZONE = """$ORIGIN db.test.
@ 60 SOA ns hostmaster 1 60 60 60 60
@ 60 A 127.0.0.99
"""


@pytest.fixture
def start(private_net, directory):
    """Start a server in the private network, and wait until it has bound the address."""
    def run(address, *arguments):
        server = Process([*private_net.command_prefix, *arguments], cwd=directory,
                         stdin=subprocess.DEVNULL)
        stack.callback(server.exit_status)
        stack.callback(server.terminate)
        server.wait_for_listener("udp", address)
        return server

    with contextlib.ExitStack() as stack:
        yield run


@pytest.fixture
def name_servers(private_net, directory, start):
    """NSD and Unbound, by address."""
    first, second = private_net.address(), private_net.address()
    (directory / "zone").write_text(ZONE)
    (directory / "nsd.conf").write_text(f"""
        server:
          ip-address: {first[0]}@{first[1]}
          username: ""
          zonesdir: "{directory}"
          xfrdir: "{directory}"
          database: ""
          pidfile: ""
          xfrdfile: ""
          zonelistfile: ""
          rrl-ratelimit: 0
        remote-control:
          control-enable: no
        zone:
          name: db.test
          zonefile: zone
        """)
    (directory / "unbound.conf").write_text(f"""
        server:
          interface: {second[0]}@{second[1]}
          username: ""
          chroot: ""
          directory: "{directory}"
          pidfile: ""
          use-syslog: no
          local-zone: "." refuse
          local-data: "db.test. A 127.0.0.99"
        """)
    return {first: start(first, "/usr/sbin/nsd", "-d", "-c", "nsd.conf"),
            second: start(second, "/usr/sbin/unbound", "-d", "-c", directory / "unbound.conf")}


def test_dnsperf_is_served_while_a_name_server_stops(pool_arknetd, private_net, directory,
                                                     name_servers, protocol):
    """Only the queries that the server takes with it are lost."""
    db = Balancer(pool_arknetd, private_net, list(name_servers), BOTH, replies=1)
    stopping, staying = name_servers
    (directory / "queries").write_text("db.test A\n")
    dnsperf = Process(
        [*private_net.command_prefix, "dnsperf", "-m", protocol, "-s", db.address[0], "-p",
         str(db.address[1]), "-d", directory / "queries", "-n", str(QUERIES), "-c", "4", "-q",
         str(IN_FLIGHT), "-Q", "2000", "-t", "2"], stdout=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: db.daemon.control.endpoints()["db"]["bytes_out"] > 10000, "answers")
        assert db.status(stopping)["sessions_total"] and db.status(staying)["sessions_total"]
        name_servers[stopping].terminate()
        report = dnsperf.communicate(timeout=TIMEOUT_S)[0]
    finally:
        dnsperf.kill()
        dnsperf.wait()
    assert int(re.search(r"NOERROR (\d+)", report)[1]) >= QUERIES - IN_FLIGHT, report
    assert db.state(stopping) == "down"


def test_logger_is_spread_over_three_collectors(pool_arknetd, private_net, directory, start):
    logs = {private_net.address(): directory / f"{number}.log" for number in range(3)}
    for address, log in logs.items():
        log.with_suffix(".conf").write_text(
            f'module(load="imudp")\ninput(type="imudp" address="{address[0]}" port="{address[1]}" '
            f'rcvbufSize="200k")\n'
            f'if $syslogtag contains "app" then action(type="omfile" file="{log}")')
        log.touch()
        start(address, "/usr/sbin/rsyslogd", "-n", "-i", "NONE", "-f", log.with_suffix(".conf"))
    db = Balancer(pool_arknetd, private_net, list(logs), "udp", replies=0)

    def collected():
        return [re.findall(r"line (\d+)", log.read_text()) for log in logs.values()]

    for first in range(0, 900, 150):
        subprocess.run([*private_net.command_prefix, "logger", "--udp", "--tag", "app", "--server",
                        db.address[0], "--port", str(db.address[1])], check=True, text=True,
                       input="".join(f"line {number}\n" for number in range(first, first + 150)))
        wait_until(lambda: sum(map(len, collected())) == first + 150, "the lines")
    assert [len(each) for each in collected()] == [300] * 3
    assert sorted(map(int, sum(collected(), []))) == list(range(900))
