"""tls.crl, and revocation lists in the wrong place."""

import ssl
import subprocess
import time

import pytest

from harness.config_check import assert_accepted, assert_refused, run_check
from harness.daemon import echo, forward, write_config
from harness.tls import VERSIONS, Identity, TlsEcho, client_context, identity
from harness.traffic import ping
from harness.waiting import wait_until

ADDRESS = "127.0.0.1", 7


class Hierarchy:
    """A root, two CAs below it in a line, and two clients of the lower one."""

    def __init__(self, directory):
        self.root = Identity()
        self.upper = Identity(issuer=self.root)
        self.lower = Identity(issuer=self.upper)
        self.alice, self.bob = (Identity([name], self.lower) for name in ("a.test", "b.test"))
        self.ca, self.crl = directory / "ca.pem", directory / "crl.pem"
        self.keys = {**identity().files, "client_ca": str(self.ca), "crl": str(self.crl)}
        self.trust(self.root)
        self.publish()

    def trust(self, *cas):
        self.ca.write_text("".join(ssl.DER_cert_to_PEM_cert(each.der) for each in cas))

    def publish(self, *revoked, **days):
        """`days` are by the name of a CA, and None leaves its list out."""
        cas = {name: getattr(self, name) for name in ("root", "upper", "lower")}
        self.crl.write_bytes(b"".join(
            ca.revocation_list(*(each for each in revoked if each.issuer is ca),
                               days=days.get(name, (-1, 30)))
            for name, ca in cas.items() if days.get(name, True)))


@pytest.fixture
def pki(directory):
    return Hierarchy(directory)


@pytest.fixture
def check(directory):
    def run(endpoint):
        write_config(directory / "a.conf", {}, [endpoint])
        return run_check(directory / "a.conf")
    return run


def assert_turned_away(server, context, cause, session=None):
    start = len(server.daemon.log())
    with pytest.raises((ssl.SSLError, ConnectionError)):
        ping(server.connect(context, session=session))
    wait_until(lambda: f"certificate verify failed: {cause}" in server.daemon.log()[start:], cause)


def assert_warned(result, words):
    [line] = result.stderr.splitlines()
    assert result.returncode == 0 and words in line and "; " in line


@pytest.mark.parametrize("version", VERSIONS)
def test_reload_revokes_a_client_that_could_resume(pool_arknetd, net, pki, version):
    server = TlsEcho(pool_arknetd, net, pki.keys)
    alice = client_context(version, pki.alice)
    first = ping(server.connect(alice))
    assert ping(server.connect(alice, session=first.tls.session)).tls.session_reused
    pki.publish(pki.alice)
    server.daemon.control.ask("reload")
    assert_turned_away(server, alice, "certificate revoked", first.tls.session)
    ping(server.connect(client_context(version, pki.bob)))

    pki.crl.write_text("")
    assert "holds no revocation list" in server.daemon.control.refusal("reload")
    assert_turned_away(server, alice, "certificate revoked")
    ping(first)


@pytest.mark.parametrize("trusted, revoked, days, cause", [
    ("root", "upper", {}, "certificate revoked"),
    ("root", "lower", {}, "certificate revoked"),
    ("root upper lower", "upper", {}, "certificate revoked"),
    ("upper lower", "lower", {"root": None}, "certificate revoked"),
    ("lower", "alice", {"root": None, "upper": None}, "certificate revoked"),
    ("lower", "bob", {"root": None, "upper": None}, None),
    ("root upper lower", "bob", {}, None),
    ("root", "bob", {"lower": None}, "unable to get certificate CRL"),
    ("root", "bob", {"root": None}, "unable to get certificate CRL"),
    ("lower", "bob", {"lower": None}, "unable to get certificate CRL"),
    ("root", "bob", {"upper": (-2, -1)}, "CRL has expired"),
    ("root", "bob", {"lower": (1, 2)}, "CRL is not yet valid"),
])
def test_every_link_of_the_chain_is_checked(pool_arknetd, net, pki, trusted, revoked, days, cause):
    pki.trust(*(getattr(pki, name) for name in trusted.split()))
    pki.publish(getattr(pki, revoked), **days)
    server, alice = TlsEcho(pool_arknetd, net, pki.keys), client_context(own=pki.alice)
    if cause:
        assert_turned_away(server, alice, cause)
    else:
        ping(server.connect(alice))


def test_no_session_resumes_once_a_list_has_expired(pool_arknetd, net, pki):
    contexts = [client_context(version, pki.alice) for version in (*VERSIONS, VERSIONS[0])]
    contexts[-1].options |= ssl.OP_NO_TICKET
    server = TlsEcho(pool_arknetd, net, pki.keys)
    pki.publish(upper=(-1, 5 / 86400))
    expires = time.time() + 5
    server.daemon.control.ask("reload")
    sessions = [ping(server.connect(each)).tls.session for each in contexts]
    wait_until(lambda: time.time() > expires, "the list to expire")
    for context, session in zip(contexts, sessions):
        assert_turned_away(server, context, "CRL has expired", session)


def test_no_session_resumes_once_a_newer_list_has_begun(pool_arknetd, net, pki):
    server, alice = TlsEcho(pool_arknetd, net, pki.keys), client_context(own=pki.alice)
    pki.crl.write_bytes(pki.crl.read_bytes()
                        + pki.lower.revocation_list(pki.alice, days=(5 / 86400, 30)))
    begins = time.time() + 5
    server.daemon.control.ask("reload")
    session = ping(server.connect(alice)).tls.session
    wait_until(lambda: time.time() > begins, "the list to begin")
    assert_turned_away(server, alice, "certificate revoked", session)


def test_delta_list_does_not_stand_in_for_the_full_one(pool_arknetd, net, pki):
    pki.publish(pki.alice)
    server = TlsEcho(pool_arknetd, net, pki.keys)
    pki.crl.write_bytes(pki.crl.read_bytes()
                        + pki.lower.revocation_list(pki.bob, days=(-0.5, 1), is_delta=True))
    assert "is a delta list" in server.daemon.control.refusal("reload")
    assert_turned_away(server, client_context(own=pki.alice), "certificate revoked")


def test_route_that_leads_past_the_check_gets_a_warning(check, pki):
    def run(**keys):
        route = {"server_name": "b.test", "forward": ("db", 8), **keys}
        return check(forward(ADDRESS, ("db", 8), tls=pki.keys, routes=[route]))

    bare, unlisted = identity().files, {**identity().files, "client_ca": str(pki.ca)}
    tlvs = {"send_proxy": "v2", "send_proxy_tlvs": True}
    for tls in bare, False:
        assert_warned(run(tls=tls), '"b.test" reaches "db:8" without the client_ca of the route')
    assert_warned(run(tls=unlisted, **tlvs), "without the crl of the route")
    for keys in {"tls": pki.keys}, {"forward": ("db", 9)}, {"client": "127.0.0.1"}, tlvs:
        assert_accepted(run(**{"tls": bare, **keys}), 1)


def test_warnings_of_the_lists(check, pki):
    endpoint = echo(ADDRESS, tls=[pki.keys, pki.keys])
    assert_accepted(check(endpoint), 1)
    pki.publish(lower=(-2, -1))
    assert_warned(check(endpoint), f'{pki.lower.common_name} in "{pki.crl}" expired on')
    pki.crl.write_bytes(b"\xef\xbb\xbf" + (pki.crl.read_bytes() + pki.lower.revocation_list())
                        .replace(b"\n", b"\r\n"))
    assert_accepted(check(endpoint), 1)
    pki.crl.write_bytes(Identity(common_name=pki.root.common_name).revocation_list())
    assert_warned(check(endpoint), f"has no list signed by /CN={pki.root.common_name}")


def test_list_among_the_cas_is_not_ignored_in_silence(check, pki):
    pki.ca.write_bytes(pki.crl.read_bytes() + pki.ca.read_bytes())
    assert_warned(check(echo(ADDRESS, tls=pki.keys)), "is ignored; name its file in tls.crl")
    del pki.keys["crl"]
    assert_warned(check(echo(ADDRESS, tls=pki.keys)), "is ignored; name its file in tls.crl")
    assert_accepted(check(echo(ADDRESS, tls={**pki.keys, "crl": str(pki.ca)})), 1)
    assert_warned(check(forward(ADDRESS, ("db", 8), upstream_tls={"ca": str(pki.ca)})),
                  "only clients are checked for revocation")


def test_mistakes(check, pki, directory):
    def refused(tls, words):
        result = check(echo(ADDRESS, tls=tls))
        assert_refused(result, result.stderr.split(": ")[0], words)

    refused({**identity().files, "crl": str(pki.crl)}, "has no use alone; add client_ca")
    refused([pki.keys, {**identity().files, "client_ca": str(pki.ca)}], "crl differs")
    der = directory / "list.der"
    subprocess.run(["openssl", "crl", "-in", pki.crl, "-outform", "der", "-out", der], check=True)
    refused({**pki.keys, "crl": str(der)}, "openssl crl -inform der")
    pki.crl.write_bytes(pki.crl.read_bytes()[:-60])
    refused(pki.keys, "is damaged at list 3")
