"""List files, in forward and in lists of sources."""

import os

import pytest

from harness.config_check import (FORWARD, LISTEN, assert_accepted, assert_refused,
                                  endpoints, run_check)
from harness.daemon import SANITIZER, echo
from harness.proxy import header
from harness.streams import exchange, transfer

FILE = '{ file = "list"; }'
DENY = FORWARD + f"deny = {FILE};"
TO_LIST = LISTEN + f"forward = {FILE};"
HOSTS = [f"127.0.0.{number}" for number in range(2, 7)]


@pytest.fixture
def check(directory):
    def run(entries, *bodies):
        if entries is not None:
            data = entries.encode() if isinstance(entries, str) else entries
            (directory / "list").write_bytes(data)
        (directory / "a.conf").write_text(endpoints(*bodies))
        return run_check("a.conf", cwd=directory)
    return run


def listed(path, text):
    path.write_bytes(text.encode())
    return {"file": str(path)}


def is_echoed(net, address, source):
    try:
        client = net.connect(address, source=source)
        client.sendall(b"x")
        return client.recv(1) == b"x"
    except ConnectionError:
        return False


def served(net, address):
    return [host for host in HOSTS if is_echoed(net, address, host)]


def test_a_file_as_people_save_it_is_read_at_each_reload(pool_arknetd, net, directory):
    address = net.address()
    messy = ("\ufeff127.0.0.2\r\n\r\n# 127.0.0.6\r \t127.0.0.3\u00a0 # caf\u00e9, 127.0.0.6\n"
             "\ufeff127.0.0.3#again\n127.0.0.4")
    point = echo(address, allow=[listed(directory / "allow", messy), "127.0.0.5"],
                 deny=listed(directory / "deny", ""))
    daemon = pool_arknetd(point)
    assert served(net, address) == HOSTS[:4]

    listed(directory / "deny", "127.0.0.2/31\n")
    daemon.reload(point)
    assert served(net, address) == HOSTS[2:4]

    listed(directory / "deny", "127.0.0.4\nnonsense\n")
    assert f"{directory}/deny:2: " in str(daemon.refused_reload(point))
    assert served(net, address) == HOSTS[2:4]


def test_an_empty_file_lets_nobody_in(pool_arknetd, net, directory):
    empty, addresses = listed(directory / "list", "# nobody\n"), [net.address(), net.address()]
    daemon = pool_arknetd(echo(addresses[0], allow=empty), echo(addresses[1], accept_proxy=empty))
    assert served(net, addresses[0]) == served(net, addresses[1]) == []
    assert daemon.log().count("no client matches") == 2


def test_trusted_proxies(pool_arknetd, net, directory):
    address = net.address()
    pool_arknetd(echo(address, accept_proxy=listed(directory / "list", HOSTS[0])))
    client = net.connect(address, source=HOSTS[0])
    client.sendall(header("v1", ("127.0.0.9", 4000)))
    transfer(client, client, b"x")
    assert net.is_refused(address, source=HOSTS[1])


@pytest.mark.parametrize("padding", [0, 70000], ids=["indexed", "long"])
def test_routes(pool_arknetd, net, directory, padding):
    address, chosen, other = net.address(), net.listen(), net.listen()
    clients = "".join(f"10.{i >> 16}.{i >> 8 & 255}.{i & 255}\n" for i in range(padding)) + HOSTS[0]
    routes = [{"client": listed(directory / "none", ""), "forward": other.getsockname()},
              {"client": [listed(directory / "a", clients), HOSTS[1],
                          listed(directory / "b", f"{HOSTS[0]}\n{HOSTS[2]}")],
               "forward": listed(directory / "c", "%s:%d\r\n" % chosen.getsockname())}]
    pool_arknetd({"listen": address, "routes": routes, "forward": other.getsockname()})
    for host, server in zip(HOSTS, [chosen, chosen, chosen, other]):
        exchange(net.connect(address, source=host), net.accept(server))


def test_upstreams_take_the_keys_beside_the_file(pool_arknetd, net, directory):
    (directory / "sub").mkdir()
    spares = listed(directory / "sub/list", "127.0.0.1:2\nunix:a b.sock # beside the list\n")
    daemon = pool_arknetd({"name": "a", "listen": net.address(), "forward": [
        listed(directory / "none", ""), "127.0.0.1:1", {**spares, "backup": True, "weight": 3}]})
    assert [(each["address"], each["weight"], each["backup"])
            for each in daemon.control.endpoints()["a"]["upstreams"]] == [
        ("127.0.0.1:1", 1, False), ("127.0.0.1:2", 3, True),
        (f"unix:{directory}/sub/a b.sock", 3, True)]


@pytest.mark.parametrize("body, entries, line, words", [
    (DENY, "::1\r\n\r\n10.0.0.1/8\r\n", 3, "bits are set after the prefix"),
    (DENY, "::1\r::2, ::3", 2, "a line of its own"),
    (DENY, '"::1"', 1, "no quotes"),
    (DENY, "${NET}", 1, "does not expand"),
    (DENY, "\x1b[2J", 1, r"\x1b"),
    (DENY, "::1\n".encode("utf-16"), 1, "UTF-16"),
    (DENY, "::1\n\0", 2, "NUL"),
    (TO_LIST, "a:1\n\nb\n", 3, "port"),
    (TO_LIST, "a:1\na:1", 2, "repeats"),
])
def test_a_mistake_is_reported_once_at_its_line(check, directory, body, entries, line, words):
    assert_refused(check(entries, body, body.replace(":7", ":9")),
                   f"{directory}/list:{line}", words)


@pytest.mark.parametrize("keys, entry, words", [
    ("", "127.0.0.1:7", "would loop"), ('protocol = "udp";', "unix:/a", "cannot carry udp")])
def test_so_is_an_upstream_that_does_not_fit(check, directory, keys, entry, words):
    assert_refused(check(f"a:1\n{entry}", TO_LIST + keys), f"{directory}/list:2", words)


@pytest.mark.parametrize("body, entries, words", [
    (TO_LIST, "# none\n", "no entries"),
    (TO_LIST, "".join(f"a:{port}\n" for port in range(1, 258)), "at most 256"),
    (LISTEN + 'forward = { file = "list"; backup = true; };', "a:1", "every upstream is a backup"),
    (LISTEN + 'forward = { file = "list"; address = "a:2"; };', "a:1", "cannot go with file"),
    (FORWARD + "deny = {};", "", "a list file"),
    (FORWARD + 'deny = { file = ""; };', "", "the path of a file"),
    (FORWARD + "deny = (%s);" % (f"{FILE}," * 257), "", "at most 256"),
    (DENY, None, "No such file"),
], ids=range(8))
def test_a_mistake_in_naming_a_file(check, body, entries, words):
    assert_refused(check(entries, body), "a.conf:2", words)


def make_huge(path):
    path.touch()
    os.truncate(path, 1 << 40)


@pytest.mark.parametrize("make, words", [
    (os.mkfifo, "not a regular file"), (os.mkdir, "a directory"), (make_huge, "too large"),
    (lambda path: path.symlink_to("/dev/zero"), "not a regular file"),
    (lambda path: path.write_text("::\n" * 4000001), "4000000 entries"),
])
def test_what_cannot_be_a_list(check, directory, make, words):
    make(directory / "list")
    assert_refused(check(None, DENY), "a.conf:2", words)


@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer's address space is not capped")
def test_a_million_blocks_are_held_once(check, directory):
    """A copy for each would take gigabytes, and run_check caps the memory and the CPU time."""
    blocks = "".join(f"10.{i >> 15}.{i >> 7 & 255}.{i << 1 & 255}\n" for i in range(1000000))
    for i in range(100):
        (directory / f"link{i}").symlink_to("list")
    bodies = [f'listen = "*:{1000 + i}"; echo = true; deny = ({{ file = "link{i}"; }}, "::{i}");'
              for i in range(100)]
    assert_accepted(check(blocks, *bodies), 100)
