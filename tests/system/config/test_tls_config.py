"""What arknetd makes of certificates, keys and routes in its configuration."""

import contextlib
import ctypes
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from harness.daemon import forward
from harness.tls import VERSIONS, Identity, TlsEcho, authority, client_context, identity
from harness.config_check import assert_accepted, assert_refused, endpoints, run_check

ECHO = "echo = true; "
FORWARD = 'forward = "db:8"; '
TLS = 'tls = { certificate = "crt"; key = "key"; %s };'
ROUTE = 'routes = ({ server_name = %s; forward = "db:9"; });'


def openssl(directory, arguments):
    subprocess.run(["openssl", *arguments.split()], cwd=directory, check=True, capture_output=True)


@pytest.fixture
def check(directory):
    """Checks one endpoint that has the files crt and key beside it, from another directory."""
    shutil.copy(identity().certificate, directory / "crt")
    shutil.copy(identity().key, directory / "key")

    def run(keys=ECHO + TLS % "", **options):
        (directory / "a.conf").write_text(endpoints('listen = "127.0.0.1:7"; ' + keys))
        return run_check(directory / "a.conf", cwd="/", **options)
    return run


@pytest.fixture
def refused(check, directory):
    return lambda words, *keys: assert_refused(check(*keys), directory / "a.conf:2", words)


@pytest.mark.parametrize("keys", [
    ECHO + TLS % 'client_ca = "crt"; alpn = ["h2", "http/1.1"];',
    FORWARD + "upstream_tls = {};",
    FORWARD + 'upstream_tls = false; protocol = "udp";',
    FORWARD + 'upstream_tls = { ca = "crt"; certificate = "crt"; key = "key"; };',
    'forward = "unix:a"; upstream_tls = { ca = "crt"; server_name = "::1"; };',
    ROUTE % '["a.test", "*.a.test", "_b.Test.", "xn--caf-dma.test"]' + "check = {};",
])
def test_accepted(check, keys):
    assert_accepted(check(keys), 1)


@pytest.mark.parametrize("keys, words", [
    (ECHO + "tls = true;", "tls: found true; write a group"),
    (ECHO + "tls = [];", "empty list"),
    (ECHO + "tls = {};", "no certificate"),
    (ECHO + 'tls = { cert = "crt"; };', "certificate"),
    (ECHO + 'tls = ({ certificate = ""; });', "tls.certificate: found the string"),
    (ECHO + 'tls = { certificate = "crt"; };', "holds no private key; set key"),
    (ECHO + 'tls = { certificate = "key"; };', "holds no certificate"),
    (ECHO + 'tls = { certificate = "crt"; key = "-----BEGIN a"; };', "found PEM text"),
    (ECHO + "tls = (%s);" % ("{}," * 10001), "at most 10000"),
    (ECHO + 'certificate = "crt";', "put it in tls"),
    (ECHO + TLS % 'ca = "crt";', "client_ca"),
    (ECHO + TLS % 'client_ca = "key";', "tls.client_ca: "),
    (ECHO + TLS % "alpn = [];", "empty list"),
    (ECHO + TLS % 'alpn = "";', "use 1 to 255"),
    (ECHO + TLS % f'alpn = "{"a" * 256}";', "use 1 to 255"),
    (ECHO + TLS % 'alpn = "h2,http/1.1";', '["h2", "http/1.1"]'),
    (ECHO + TLS % ("alpn = [%s];" % ('"a",' * 33)), "at most 32"),
    (ECHO + TLS % "" + 'protocol = "both";', "tcp only"),
    (ECHO + "upstream_tls = true;", "no use with echo"),
    (ECHO + ROUTE % '"a"', "routes: cannot go with echo"),
    (FORWARD + 'upstream_tls = "yes";', "write true, or a group"),
    (FORWARD + 'upstream_tls = true; protocol = "udp";', "tcp only"),
    (FORWARD + 'upstream_tls = { key = "key"; };', "add certificate"),
    (FORWARD + 'upstream_tls = { ca = "none"; };', "upstream_tls.ca: cannot read"),
    (FORWARD + 'upstream_tls = { server_name = ""; };', "not a host name"),
    (FORWARD + 'upstream_tls = { server_name = "*.test"; };', "not a host name"),
    ('forward = "unix:a"; upstream_tls = true;', "add server_name"),
    ("routes = [];", "empty list"),
    ('routes = "a";', "write a route"),
    ('routes = { server_name = "a"; };', "no forward"),
    ('routes = { forward = "db:8"; };', "no server_name"),
    ('routes = { server_name = "a"; forward = "127.0.0.1:7"; };', "would loop"),
    ('routes = ({ server_name = "a"; forward = "db"; });', "routes.forward: "),
    ("routes = (%s);" % ("{}," * 50001), "at most 50000"),
    (ROUTE % "[]", "empty list"),
    (ROUTE % '"*"', "a forward of its own"),
    (ROUTE % '"a*.test"', "whole first label"),
    (ROUTE % '".test"', "whole first label"),
    (ROUTE % '"*."', "not a host name"),
    (ROUTE % '"a.test:443"', "no port"),
    (ROUTE % '"127.0.0.1"', "never send an IP address"),
    (ROUTE % '"café.test"', "xn--"),
    (ROUTE % f'"{"a." * 127}a"', "too long"),
    (ROUTE % f'"*.{"a." * 126}a"', "too long"),
], ids=lambda value: value[-40:])
def test_refused(refused, keys, words):
    refused(words, keys)


def test_ten_thousand_routes(check):
    routes = (f'{{ server_name = "n{n}.test"; forward = "n{n}:8"; }},' for n in range(10000))
    assert_accepted(check(f"routes = ({''.join(routes)});"), 1)


def test_one_file_from_windows_with_the_key_first(check, directory):
    parts = (Path(path).read_text() for path in (identity().key, identity().certificate))
    (directory / "both").write_text("".join("\ufeff" + part for part in parts), newline="\r\n")
    assert_accepted(check(ECHO + 'tls = { certificate = "both"; };'), 1)


@contextlib.contextmanager
def counting_opens(path):
    """Gives a function that counts. Closes are watched too, or inotify would merge the opens."""
    opened, closed = 0x20, 0x10
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb") as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(path), opened | closed) > 0
        yield lambda: [mask for _, mask, _, _ in struct.iter_unpack("4I", events.read())
                       ].count(opened)


def naming_everywhere(directory, *names):
    """Checks an endpoint for each name, which all five keys for files have as their value."""
    (directory / "a.conf").write_text(endpoints(*(
        f'listen = "*:{port}"; {FORWARD} tls = {{ certificate = "{name}"; client_ca = "{name}"; }};'
        f'upstream_tls = {{ ca = "{name}"; certificate = "{name}"; key = "{name}"; }};'
        for port, name in enumerate(names, 1))))
    return run_check(directory / "a.conf")


def test_a_file_is_read_once_by_any_name(directory):
    identity().bundle(directory / "pem")
    (directory / "link").symlink_to("pem")
    with counting_opens(directory / "pem") as count:
        assert_accepted(naming_everywhere(directory, "pem", "pem", "link"), 3)
        assert count() == 1


@pytest.mark.parametrize("text, words", [
    ("", "holds no "),
    ("-----BEGIN CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----\n", "is damaged"),
    (" " * (5 << 20), "is too large"),
], ids=["empty", "damaged", "large"])
def test_a_bad_file_is_read_once_and_reported_at_each_key(directory, text, words):
    (directory / "pem").write_text(text)
    with counting_opens(directory / "pem") as count:
        lines = naming_everywhere(directory, "pem", "pem").stderr.splitlines()
        assert count() == 1
    assert [line.split(":")[1] for line in lines] == ["2"] * 5 + ["3"] * 5
    assert all(words in line for line in lines)


@pytest.mark.parametrize("file, entry, target, warns", [
    ("absent", "5ed36f99.0", "absent", True),
    ("key", "unhashed.pem", "crt", True),
    ("crt", "5ed36f99.0", "absent", False),
    ("absent", "5ed36f99.0", "crt", False),
])
def test_a_system_without_cas_gets_one_warning(check, directory, file, entry, target, warns):
    (directory / entry).symlink_to(target)
    system = {"SSL_CERT_FILE": directory / file, "SSL_CERT_DIR": f"{directory}/absent:{directory}"}
    assert_accepted(check(FORWARD + 'upstream_tls = { ca = "crt"; };', environment=system), 1)

    (directory / "a.conf").write_text(endpoints(
        *(f'listen = "*:{port}"; {FORWARD} upstream_tls = true;' for port in (1, 2))))
    result = run_check(directory / "a.conf", system)
    if warns:
        [line] = result.stderr.splitlines()
        assert result.returncode == 0 and line.startswith(f"warning: {directory}/a.conf:2: ")
        assert "ca-certificates package" in line and 'ca = "FILE"' in line
    else:
        assert_accepted(result, 2)


def test_a_system_without_cas_gets_the_warning_at_start(pool_arknetd, net, directory):
    daemon = pool_arknetd(forward(net.address(), net.address(), upstream_tls=True),
                          environment={"SSL_CERT_FILE": os.devnull, "SSL_CERT_DIR": directory})
    daemon.wait_for_log("ca-certificates")
    assert daemon.log().count("ca-certificates") == 1


def make_huge(path):
    path.touch()
    os.truncate(path, 1 << 32)


@pytest.mark.parametrize("name", ["crt", "key"])
@pytest.mark.parametrize("make, words", [
    (lambda path: None, "No such file"),
    (Path.mkdir, "it is a directory"),
    (os.mkfifo, "not a regular file"),
    (make_huge, "within 4 MiB"),
    (Path.touch, "holds no "),
])
def test_files_that_cannot_be_used(refused, directory, name, make, words):
    (directory / name).unlink()
    make(directory / name)
    refused(words)


@pytest.mark.parametrize("name", ["crt", "key"])
def test_a_cut_file(refused, directory, name):
    (directory / name).write_bytes((directory / name).read_bytes()[:-60])
    refused("is damaged")


@pytest.mark.parametrize("name, command, words", [
    ("crt", "x509 -in crt -outform der", "openssl x509 -inform der"),
    ("key", "pkey -in key -outform der", "openssl pkey -inform der"),
    ("crt", "pkcs12 -export -in crt -inkey key -passout pass:", "openssl pkcs12"),
    ("key", "pkey -in key -aes128 -passout pass:secret", "is encrypted"),
    ("key", "pkey -in key -aes128 -passout pass:secret -traditional", "is encrypted"),
    ("key", "genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256", "does not match"),
    ("key", "genpkey -algorithm ed25519", "does not match"),
    ("crt", "req -x509 -newkey rsa:512 -noenc -subj /CN=a -keyout key", "key too small"),
])
def test_files_of_the_wrong_kind(refused, directory, name, command, words):
    openssl(directory, f"{command} -out new")
    (directory / "new").replace(directory / name)
    refused(words)


@pytest.mark.parametrize("own, issuer, words", [
    ((-2, -1), (-2, 2), '" expired on 2'),
    ((1, 2), (-2, 2), '" is not valid before 2'),
    ((-2, 2), (-2, -1), "a certificate of the chain"),
])
def test_wrong_dates_are_a_warning(check, directory, own, issuer, words):
    Identity(["a"], Identity(issuer=authority(), days=issuer), days=own).bundle(directory / "a\n")
    result = check(ECHO + 'tls = { certificate = "a\\n"; };')
    [line] = result.stderr.splitlines()
    assert result.returncode == 0 and "OK" in result.stdout
    assert line.startswith(f"warning: {directory}/a.conf:2: ") and words in line


def test_the_common_name_stands_in_for_dns_names(pool_arknetd, net, directory):
    openssl(directory, "req -x509 -newkey ed25519 -noenc -subj /CN=Old.test -keyout key -out crt")
    old = {"certificate": str(directory / "crt"), "key": str(directory / "key")}
    context = client_context()
    context.load_verify_locations(old["certificate"])
    client = TlsEcho(pool_arknetd, net, [identity().files, old]).connect(context, "old.test")
    assert client.tls.getpeercert()["subject"] == ((("commonName", "Old.test"),),)


@pytest.mark.parametrize("version", VERSIONS)
def test_client_ca_may_be_an_intermediate_among_many(pool_arknetd, net, directory, version):
    """Their names together are too long for any handshake message."""
    subject = f"/OU={'a' * 60}" * 50
    openssl(directory, f"req -x509 -newkey ed25519 -noenc -subj {subject} -keyout key -out crt")
    issuer = Identity(issuer=authority("stranger"))
    (directory / "ca").write_text(
        (directory / "crt").read_text() * 30 + "\ufeff" + Path(issuer.certificate).read_text())
    served = TlsEcho(pool_arknetd, net, {**identity().files, "client_ca": str(directory / "ca")})
    client = served.connect(client_context(version, Identity(["client"], issuer)))
    client.sendall(b"x")
    assert client.recv(1) == b"x"
