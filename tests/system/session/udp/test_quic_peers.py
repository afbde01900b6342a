"""HTTP/3 between real peers: ngtcp2's client and server, and Chromium."""

import base64
import hashlib
import os
import signal
import subprocess

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from harness.process import Process
from harness.reasons import nonzero
from harness.tls import identity
from harness.waiting import TIMEOUT_S, wait_until

BROWSER_TIMEOUT_S = 180


class Http3:
    """gtlsserver behind the route for `name`, in a namespace. `forward` leads nowhere."""

    def __init__(self, launcher, net, directory, name, options):
        self._net, self._directory = net, directory
        self.address, site = net.address(), net.address()
        self.own = identity(name)
        self.files = directory / "site"
        self.files.mkdir()
        self.server = Process([*net.command_prefix, "/usr/sbin/gtlsserver", "-q", "-d", self.files,
                               *options, site[0], str(site[1]), self.own.key, self.own.certificate])
        self.clients = []
        self.server.wait_for_listener("udp", site)
        self.daemon = launcher({
            "name": "h3", "listen": self.address, "protocol": "udp", "forward": net.address(),
            "routes": [{"server_name": name, "alpn": "h3", "forward": site}]}, net=net)

    def close(self):
        for process in self.server, *self.clients:
            process.kill()
            process.wait()

    def begin_download(self, *options, size=200_000):
        """Given an address, gtlsclient asks for the name localhost."""
        self._content = os.urandom(size)
        (self.files / "file").write_bytes(self._content)
        self.clients.append(Process(
            [*self._net.command_prefix, "gtlsclient", "-q", "--exit-on-all-streams-close",
             "--handshake-timeout=30s", f"--download={self._directory}", *options, self.address[0],
             str(self.address[1]), "https://localhost/file"], cwd=self._directory))
        return self.clients[-1]

    def finish_download(self):
        assert self.clients[-1].wait(TIMEOUT_S) == 0
        assert (self._directory / "file").read_bytes() == self._content

    def download(self, *options):
        self.begin_download(*options)
        self.finish_download()

    def names(self):
        return [session.get("server_name") for session in self.daemon.control.sessions()]


@pytest.fixture
def http3(service, private_net, directory):
    started = []

    def start(*options, name="localhost"):
        started.append(Http3(service, private_net, directory, name, options))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.mark.parametrize("options", [(), ("--validate-addr",)], ids=["plain", "retry"])
def test_a_download(http3, options):
    site = http3(*options)
    site.download()
    assert site.names() == ["localhost"]


def test_a_resumed_download_with_early_data(http3):
    site = http3()
    for _ in range(2):
        site.download("--session-file=session", "--tp-file=parameters")
    assert site.names() == ["localhost"] * 2


def test_a_client_of_another_version_comes_back_with_version_1(http3):
    site = http3()
    site.download("--version=0x1a2a3a4a", "--preferred-versions=v1")
    assert nonzero(site.daemon.control.endpoints()["h3"]["dropped"]).keys() == {"quic_version"}


def test_a_download_after_the_nat_has_changed_the_port(http3):
    site = http3()
    site.download("--nat-rebinding", "--change-local-addr=200ms", "--delay-stream=500ms")
    assert site.names() == ["localhost"] * 2


def test_an_upgrade_in_mid_download(http3):
    site, size = http3(), 3_000_000
    client = site.begin_download("--max-data=16K", "--max-window=16K", size=size)
    wait_until(lambda: any(each["bytes_out"] > 20_000 for each in site.daemon.control.sessions()),
               "the download to begin")
    client.send_signal(signal.SIGSTOP)
    assert site.daemon.upgrade().moved == 1
    assert site.daemon.control.sessions()[0]["bytes_out"] < size
    client.send_signal(signal.SIGCONT)
    site.finish_download()
    assert site.names() == ["localhost"]


def test_chromium_loads_a_page(http3, private_net, directory):
    site = http3(name="site.test")
    (site.files / "index.html").write_text("<p>over HTTP/3</p>")
    key = x509.load_der_x509_certificate(site.own.der).public_key().public_bytes(
        Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    origin = f"site.test:{site.address[1]}"
    page = subprocess.run(
        [*private_net.command_prefix, "chromium", "--headless", "--no-sandbox", "--disable-gpu",
         "--no-proxy-server", "--disable-background-networking",
         f"--user-data-dir={directory}/profile", f"--origin-to-force-quic-on={origin}",
         f"--host-resolver-rules=MAP site.test {site.address[0]}, MAP * ~NOTFOUND",
         "--ignore-certificate-errors-spki-list="
         + base64.b64encode(hashlib.sha256(key).digest()).decode(),
         "--dump-dom", f"https://{origin}/index.html"],
        env={**os.environ, "HOME": str(directory)}, capture_output=True, text=True,
        timeout=BROWSER_TIMEOUT_S)
    assert "<p>over HTTP/3</p>" in page.stdout, page.stderr
    assert set(site.names()) == {"site.test"}
