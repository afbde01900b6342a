"""OpenSSL's own client and server, curl and HAProxy on the other end."""

import contextlib
import os
import socket
import subprocess
import tempfile

import pytest

from harness.daemon import forward
from harness.network import IPV4, address_text
from harness.process import Process
from harness.proxy import TRUSTED, header
from harness.streams import MIB, background, exchange, expect, expect_end, transfer
from harness.tls import (NAME, TlsEcho, TlsRelay, as_client, as_server, authority, identity,
                         trusting)
from harness.waiting import TIMEOUT_S, wait_until

each_version = pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])


class Openssl(Process):
    """What is sent to `console` is its input."""

    def __init__(self, *arguments):
        self.console, inner = socket.socketpair()
        self.console.settimeout(TIMEOUT_S)
        self._output = tempfile.TemporaryFile()
        self._seen = 0
        with inner:
            super().__init__(["stdbuf", "-oL", "openssl", *arguments, "-verify_return_error",
                              "-CAfile", authority().certificate],
                             stdin=inner, stdout=self._output, stderr=self._output)

    def close(self):
        self.kill()
        self.wait()
        self.console.close()
        with self._output:
            print(self._unseen().decode(errors="replace"))

    def wait_for(self, text):
        wait_until(lambda: text in self._unseen(), text)
        self._seen += self._unseen().index(text) + len(text)

    def exchange(self, other):
        transfer(self.console, other, b"marco\n")
        other.sendall(b"polo\n")
        self.wait_for(b"polo\n")

    def update_keys(self, other):
        """Its own, and then those of both ends. `-msg` shows that the daemon answers."""
        for command in b"k\n", b"K\n":
            self.exchange(other)
            self.console.sendall(command)
            self.wait_for(b">>> TLS 1.3, Handshake [length 0005], KeyUpdate")
        transfer(self.console, other, b"marco\n")
        other.sendall(b"polo\n")
        self.wait_for(b"<<< TLS 1.3, Handshake [length 0005], KeyUpdate")
        self.wait_for(b"polo\n")

    def _unseen(self):
        return os.pread(self._output.fileno(), MIB, self._seen)


@pytest.fixture
def openssl():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(contextlib.closing(Openssl(*arguments)))


def cert_options(own):
    return "-cert", own.certificate, "-cert_chain", own.certificate, "-key", own.key


@pytest.fixture
def s_client(openssl):
    return lambda address, *options: openssl(
        "s_client", "-connect", address_text(address), "-servername", NAME,
        "-verify_hostname", NAME, *options)


@pytest.fixture
def s_server(openssl, pool_arknetd, net):
    """Returns the server, which demands a certificate, and a client that is forwarded to it."""
    def start(*options):
        front, back = net.address(), net.address()
        server = openssl("s_server", "-accept", address_text(back), "-Verify", "2",
                         *cert_options(identity()), *options)
        server.wait_for_listener("tcp", back)
        pool_arknetd(forward(front, back, upstream_tls=trusting(**identity("client.test").files)))
        client = net.connect(front)
        server.wait_for(b"CIPHER is")
        return server, client

    return start


@each_version
def test_s_client_with_a_certificate_and_alpn(pool_arknetd, net, s_client, version):
    relay = TlsRelay(pool_arknetd, net, "client", tls={
        **identity(kind="rsa").files, "client_ca": authority().certificate, "alpn": ["h2"]})
    client = s_client(relay.address, version, "-alpn", "h2", *cert_options(identity("client.test")))
    client.wait_for(b"ALPN protocol: h2")
    server = net.accept(relay.upstream)
    client.exchange(server)
    client.console.shutdown(socket.SHUT_WR)
    expect_end(server)


def test_s_client_updates_keys(pool_arknetd, net, s_client):
    relay = TlsRelay(pool_arknetd, net, "client")
    s_client(relay.address, "-tls1_3", "-msg").update_keys(net.accept(relay.upstream))


def test_s_client_cannot_renegotiate(pool_arknetd, net, s_client):
    client = s_client(TlsEcho(pool_arknetd, net).address, "-tls1_2")
    client.console.sendall(b"R\n")
    client.wait_for(b"no renegotiation")


@each_version
def test_s_server(s_server, version):
    server, client = s_server(version)
    server.exchange(client)
    client.shutdown(socket.SHUT_WR)
    server.wait_for(b"DONE")
    expect_end(client)


def test_s_server_updates_keys(s_server):
    server, client = s_server("-tls1_3", "-msg")
    server.update_keys(client)


def test_s_server_cannot_renegotiate(s_server):
    server, _ = s_server("-tls1_2", "-msg")
    server.console.sendall(b"r\n")
    server.wait_for(b"warning no_renegotiation")


@pytest.mark.parametrize("terminating", [True, False])
@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_curl_downloads_through_a_route(pool_arknetd, net, rng, version, terminating):
    address, listener, body = net.address(), net.listen(), rng.randbytes(2 * MIB)
    pool_arknetd({"listen": address, **({"tls": identity().files} if terminating else {}),
                  "routes": [{"server_name": NAME, "forward": listener.getsockname()}]})

    def serve():
        server = net.accept(listener) if terminating else as_server(net.accept(listener))
        expect(server, b"GET /file HTTP/1.1\r\n")
        server.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + body)
        server.shutdown(socket.SHUT_WR)

    serving = background(serve)
    fetched = subprocess.run(
        ["curl", "-qsS", "--noproxy", "*", "--cacert", authority().certificate, "--tls-max",
         version, "--resolve", f"{NAME}:{address[1]}:{IPV4}", f"https://{NAME}:{address[1]}/file"],
        stdout=subprocess.PIPE, check=True, timeout=TIMEOUT_S).stdout
    serving.result()
    assert fetched == body


def assert_relays_for(client, sock, address, server, rng):
    expect(server, header("v1", sock.getsockname(), address))
    exchange(client, server)
    transfer(client, server, rng.randbytes(MIB))
    transfer(server, client, rng.randbytes(MIB))


def test_haproxy_in_front(pool_arknetd, net, haproxy, directory, rng):  # noqa: F811
    front, ca = net.address(), authority().certificate
    relay = TlsRelay(pool_arknetd, net, "client", tls={**identity().files, "client_ca": ca},
                     accept_proxy=TRUSTED, send_proxy="v1")
    haproxy(front, f"bind {address_text(front)}",
            f"server arknetd {address_text(relay.address)} send-proxy-v2 ssl verify required "
            f"ca-file {ca} sni str({NAME}) crt {identity('client.test').bundle(directory / 'pem')}")
    client = net.connect(front)
    assert_relays_for(client, client, front, net.accept(relay.upstream), rng)


def test_haproxy_behind(pool_arknetd, net, haproxy, directory, rng):  # noqa: F811
    front, middle, listener = net.address(), net.address(), net.listen()
    haproxy(middle, f"bind {address_text(middle)} accept-proxy ssl strict-sni verify required "
            f"ca-file {authority().certificate} crt {identity().bundle(directory / 'pem')}",
            f"server test {address_text(listener.getsockname())} send-proxy")
    pool_arknetd(forward(front, middle, tls=identity().files, send_proxy="v2",
                         upstream_tls=trusting(server_name=NAME, **identity("client.test").files)))
    client = as_client(net.connect(front))
    assert_relays_for(client, client.socket, front, net.accept(listener), rng)
