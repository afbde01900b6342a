"""The recipes for failover, run from the text of their pages. patroni/ has a real cluster."""

import contextlib
import http.server
import re
import select
import socket
import subprocess

import pytest

from harness.process import Process
from harness.recipes import claim_addresses, endpoint, listen_address, recipe, serve
from harness.streams import background, expect, is_readable, receive_until_reset
from harness.waiting import TIMEOUT_S, wait_until


@pytest.fixture
def cleanup(private_net):
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def program(private_net, directory, cleanup):
    """Starts a server in the namespace, on a configuration, and waits until it listens."""
    def start(command, text, address):
        path = directory / f"{address[0]}.conf"
        path.write_text(text)
        process = Process([*private_net.command_prefix, *command, path], cwd=directory,
                          stdin=subprocess.DEVNULL)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        wait_until(lambda: accepts(private_net, address), f"a listener at {address}")

    return start


def accepts(net, address):
    with net.socket(socket.AF_INET) as probe:
        return probe.connect_ex(address) == 0


def wait_for_states(daemon, *states):
    wait_until(lambda: tuple(each["state"] for each in endpoint(daemon)["upstreams"]) == states,
               f"the upstreams to be {states}")


def queued_client(daemon, net, address):
    client = net.connect(address)
    wait_until(lambda: endpoint(daemon)["queue"]["depth"] == 1, "the client to be queued")
    return client


class PatroniAnswer(http.server.BaseHTTPRequestHandler):
    """As Patroni's: HTTP/1.0, with a body that ends when the connection does."""

    BY_ROLE = {
        "primary": (200, b'{"state": "running", "xlog": {"location": 1}}'),
        "promoting": (200, b'{"state": "running", "xlog": {"received_location": 1}}'),
        "replica": (503, b'{"state": "running", "xlog": {"received_location": 1}}'),
    }

    def do_GET(self):
        status, body = self.BY_ROLE[self.server.role]
        self.send_response(status if self.path == "/primary" else 404)
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()


class PatroniNode:
    """Answers the checks. The test accepts the sessions by itself, from `database`."""

    def __init__(self, net, address, role, cleanup):
        self.role = role
        self.database = net.listen(address)
        self._api = net.listen((address[0], 8008))
        self._stop, self._stopper = socket.socketpair()
        self._serving = background(self._serve)
        cleanup.callback(self.die)

    def die(self):
        self._stopper.close()
        self._serving.result()
        self.database.close()

    def _serve(self):
        with self._api, self._stop:
            while self._stop not in select.select([self._stop, self._api], [], [])[0]:
                connection, peer = self._api.accept()
                with connection:
                    PatroniAnswer(connection, peer, self)


def test_patroni_through_a_switchover_and_a_crash(pool_arknetd, private_net, directory, cleanup):
    net, text = private_net, recipe("databases.md", "PostgreSQL with Patroni")
    address = listen_address(text)
    first, second = (PatroniNode(net, upstream, role, cleanup) for upstream, role
                     in zip(claim_addresses(net, text), ["primary", "replica"]))
    daemon = serve(pool_arknetd, net, directory, text)

    def session_on(node, client):
        server = net.accept(node.database)
        server.send(b"ready")
        expect(client, b"ready")
        return client

    old = [session_on(first, net.connect(address)) for _ in range(2)]
    first.role = "replica"
    for client in old:
        receive_until_reset(client)
    waiting = queued_client(daemon, net, address)
    assert all("503" in each["check_failure"] for each in endpoint(daemon)["upstreams"])
    second.role = "promoting"
    wait_until(lambda: "body" in str(endpoint(daemon)["upstreams"][1]["check_failure"]),
               "a check during the promotion")
    assert not is_readable(second.database)
    second.role = "primary"
    session_on(second, waiting)

    # This client comes before a check can have noticed.
    second.die()
    waiting = queued_client(daemon, net, address)
    assert not is_readable(first.database)
    first.role = "primary"
    session_on(first, waiting)


def test_redis_through_a_promotion(pool_arknetd, private_net, directory, program):
    net, text = private_net, recipe("databases.md", "Redis with a password")
    address, password = listen_address(text), re.search(r"AUTH ([\w-]+)", text)[1]
    first, second = claim_addresses(net, text)
    for (host, port), role in (first, ""), (second, "replicaof {} {}".format(*first)):
        program(["redis-server"], f'bind {host}\nport {port}\nsave ""\ndbfilename {host}.rdb\n'
                f"requirepass {password}\nmasterauth {password}\n{role}\n", (host, port))
    daemon = serve(pool_arknetd, net, directory, text)

    def command(client, line):
        """Succeeds only with +OK. A replica answers a write with -READONLY."""
        client.sendall(f"AUTH {password}\r\n{line}\r\n".encode())
        expect(client, b"+OK\r\n+OK\r\n")
        return client

    old = [command(net.connect(address), "SET key before") for _ in range(2)]
    wait_for_states(daemon, "up", "down")
    command(net.connect(first), "REPLICAOF {} {}".format(*second))
    for client in old:
        receive_until_reset(client)
    waiting = queued_client(daemon, net, address)
    shown = daemon.control.ask("status") + daemon.control.ask("metrics")
    command(net.connect(second), "REPLICAOF NO ONE")
    command(waiting, "SET key after")
    wait_for_states(daemon, "down", "up")
    assert password not in shown + daemon.log()


def test_a_resolver_that_refuses_gets_no_query(pool_arknetd, private_net, directory, program):
    text = recipe("recipes.md", "Leave out a resolver that refuses")
    for (host, port), access in zip(claim_addresses(private_net, text), ["refuse", "allow"]):
        program(["/usr/sbin/unbound", "-d", "-c"], f"""
            server:
                interface: {host}@{port}
                access-control: 192.0.2.0/24 {access}
                local-zone: "." static
                local-data: "example.com. A 192.0.2.80"
                username: ""
                chroot: ""
                pidfile: ""
                use-syslog: no
            """, (host, port))
    daemon = serve(pool_arknetd, private_net, directory, text)

    queries = ["example.com", "+notcp"] * 4 + ["example.com", "+tcp"] * 4
    answers = subprocess.check_output(
        [*private_net.command_prefix, "dig", "-r", "+short", f"@{listen_address(text)[0]}",
         *queries], text=True, timeout=TIMEOUT_S)
    assert answers.split() == ["192.0.2.80"] * 8
    wait_for_states(daemon, "down", "up")
    refusing = endpoint(daemon)["upstreams"][0]
    assert "REFUSED" in refusing["check_failure"] and refusing["sessions_total"] == 0
