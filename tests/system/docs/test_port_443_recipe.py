"""The recipe that shares port 443, with curl, ngtcp2 and OpenSSH, through an upgrade."""

import contextlib
import os
import select
import signal
import subprocess

import pytest

from harness.gateway import run_routing_unit
from harness.network import IPV4, PrivateNetwork
from harness.process import Process
from harness.proxy import SIGNATURE
from harness.recipes import recipe, serve
from harness.streams import background, exchange, receive
from harness.tls import as_client, as_server, authority, client_context, identity, server_context
from harness.waiting import TIMEOUT_S, wait_until

SITE, APP = "www.example.com", "app.example.org"
SITE_ADDRESS, SSH_ADDRESS = ("192.0.2.10", 443), ("192.0.2.22", 22)
GATEWAY, CLIENT = "198.51.100.1", "198.51.100.7"
ACME = "acme-tls/1"


class Machine:
    """Runs programs in a namespace, where they see hosts and users of the test's own."""

    def __init__(self, net, directory, cleanup):
        self.net, self.directory, self._cleanup = net, directory, cleanup
        (directory / "hosts").write_text(f"{GATEWAY} {SITE} {APP}\n")
        (directory / "passwd").write_text(
            "".join(f"{name}:x:{uid}:{uid}::{directory}:/bin/sh\n"
                    for name, uid in (("root", 0), ("guest", 1000))))

    def start(self, *command, **options):
        script = 'mount --bind hosts /etc/hosts && mount --bind passwd /etc/passwd && exec "$@"'
        process = Process(
            [*self.net.command_prefix, "unshare", "--mount", "sh", "-c", script, "sh", *command],
            cwd=self.directory, **{"stdin": subprocess.DEVNULL, **options})
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def wait_for_listener(self, protocol, address):
        command = [*self.net.command_prefix, "ss", "-Hln", f"--{protocol}", f"sport {address[1]}"]
        wait_until(lambda: subprocess.check_output(command), f"a listener at {address}")

    def run(self, *command):
        assert self.start(*command).wait(TIMEOUT_S) == 0


@pytest.fixture
def machines(private_net, directory):
    """That of the clients and that of the servers. `private_net` is the gateway between them."""
    def attach(name, gateway, *hosts):
        net = PrivateNetwork(private_net.ports, directory, beside=private_net)
        cleanup.callback(net.close)
        private_net.ip(f"link add {name} type veth peer name {name} netns {net.pid}",
                       f"address add {gateway}/24 dev {name}", f"link set {name} up")
        net.ip(*(f"address add {host}/24 dev {name}" for host in hosts), f"link set {name} up",
               f"route add default via {gateway}")
        return Machine(net, directory, cleanup)

    run_routing_unit(private_net)
    with contextlib.ExitStack() as cleanup:
        yield (attach("wan", GATEWAY, CLIENT),
               attach("lan", "192.0.2.1", SITE_ADDRESS[0], SSH_ADDRESS[0]))


# Each of these yields once, in the middle of its session.

def curl(machine, name, listener, open_stream):
    body = os.urandom(20_000)
    client = machine.start("curl", "-q", "-sS", "--noproxy", "*", "--cacert",
                           authority().certificate, "-o", name, f"https://{name}/")
    connection = machine.net.accept(listener)
    server = open_stream(connection)
    assert server.recv(4096).startswith(b"GET / HTTP/1.1\r\n")
    server.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body) + body[:999])
    yield
    server.sendall(body[999:])
    assert client.wait(TIMEOUT_S) == 0
    connection.close()
    assert (machine.directory / name).read_bytes() == body


def without_proxy_header(server):
    assert receive(server, 28).startswith(SIGNATURE)
    return server


def challenge(machine, listener, name):
    own = identity(name, "challenge.test")
    context = server_context(own=own)
    context.set_alpn_protocols([ACME])
    accepted = background(lambda: as_server(machine.net.accept(listener), context))
    client = as_client(machine.net.connect((GATEWAY, 443)), client_context(alpn=[ACME]), name)
    assert client.is_from(own) and client.tls.selected_alpn_protocol() == ACME
    yield
    exchange(client, accepted.result())


def http3(machine, behind, daemon):
    """The window is so small that the download is far from over when the client is halted."""
    site, body = machine.directory / "site", os.urandom(3_000_000)
    site.mkdir()
    (site / "file").write_bytes(body)
    behind.start("/usr/sbin/gtlsserver", "-q", "-d", site, *map(str, SITE_ADDRESS),
                 identity(SITE).key, identity(SITE).certificate)
    behind.wait_for_listener("udp", SITE_ADDRESS)
    client = machine.start("gtlsclient", "-q", "--exit-on-all-streams-close", "--download=.",
                           "--handshake-timeout=30s", "--max-data=16K", "--max-window=16K",
                           SITE, "443", f"https://{SITE}/file")
    wait_until(lambda: any(each["protocol"] == "udp" and each["bytes_out"] > 20_000
                           for each in daemon.control.sessions()), "the download to begin")
    client.send_signal(signal.SIGSTOP)
    yield
    client.send_signal(signal.SIGCONT)
    assert client.wait(TIMEOUT_S) == 0
    assert (machine.directory / "file").read_bytes() == body


def login(machine, behind):
    """An sshd that is not root needs no user and no directory for its privilege separation."""
    directory = machine.directory
    for name in "host", "guest":
        machine.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name)
    (directory / "known").write_text(f"[{SITE}]:443 " + (directory / "host.pub").read_text())
    (directory / "sshd.conf").write_text(f"""
        ListenAddress {SSH_ADDRESS[0]}:{SSH_ADDRESS[1]}
        HostKey {directory}/host
        AuthorizedKeysFile {directory}/guest.pub
        PasswordAuthentication no
        StrictModes no
        PidFile none""")
    behind.run("sh", "-c", "echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start")
    behind.start("unshare", "--map-user=1000", "--map-group=1000", "/usr/sbin/sshd", "-De", "-f",
                 directory / "sshd.conf")
    behind.wait_for_listener("tcp", SSH_ADDRESS)
    client = machine.start("ssh", "-F", "none", "-p", "443", "-i", "guest", "-oBatchMode=yes",
                           "-oIdentityAgent=none", "-oUserKnownHostsFile=known", f"guest@{SITE}",
                           "echo $USER $SSH_CLIENT; cat", stdin=subprocess.PIPE,
                           stdout=subprocess.PIPE, bufsize=0)
    assert select.select([client.stdout], [], [], TIMEOUT_S)[0]
    assert client.stdout.readline().decode().split()[:2] == ["guest", CLIENT]
    yield
    assert client.communicate(b"still here", TIMEOUT_S)[0] == b"still here"
    assert client.returncode == 0


def test_every_service_carries_on_through_an_upgrade(service, private_net, machines, directory):
    machine, behind = machines
    identity(APP).bundle(directory / "app.pem")
    daemon = serve(service, private_net, directory, recipe("recipes.md", "Share port 443"))
    acme = private_net.listen((IPV4, 10443))
    sessions = [
        curl(machine, SITE, behind.net.listen(SITE_ADDRESS),
             lambda server: as_server(server, server_context(own=identity(SITE)))),
        curl(machine, APP, private_net.listen((IPV4, 8080)), without_proxy_header),
        challenge(machine, acme, APP), challenge(machine, acme, "new.example.net"),
        login(machine, behind), http3(machine, behind, daemon)]
    for session in sessions:
        next(session)

    old = daemon.upgrade()
    assert (old.moved, old.kept) == (5, 1)
    for session in sessions:
        next(session, None)
    old.expect_exit()
