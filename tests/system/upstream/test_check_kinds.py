"""What a health check asks: another port, HTTP, DNS, steps and TLS."""

import contextlib
import json
import struct

import pytest

from harness.config_check import FORWARD, LISTEN, assert_refused, endpoints, run_check
from harness.network import IPV4, IPV6, UNIX, address_text
from harness.proxy import NAMELESS, header
from harness.streams import KIB, expect, expect_end
from harness.tls import as_server, identity, server_context, trusting
from harness.waiting import wait_until

QUICK = {"interval": "5ms", "timeout": "5m", "rise": 1, "fall": 1}
SECRET = "hunter2"
OK = b"HTTP/1.1 200 OK\r\n"
NOERROR, SERVFAIL, NXDOMAIN, REFUSED = 0, 2, 3, 5


class Checked:
    """An upstream whose checks the test answers. `connection` is the check that is waiting."""

    def __init__(self, balancer, net, check, udp=False, host=IPV4, **keys):
        self._net = net
        self._udp = udp
        self.address = net.address(host)
        self._socket = (net.udp if udp else net.listen)(self.address)
        self.db = balancer([self.address], check={**QUICK, **check}, **keys)
        self.await_check()

    def await_check(self):
        if self._udp:
            self.request, self._checker = self._socket.recvfrom(KIB)
        else:
            self.connection = self._net.accept(self._socket)
            self.request = self.connection.recv(4 * KIB)

    def send(self, *pieces):
        # A check that has its verdict may leave the rest unread.
        with contextlib.suppress(ConnectionError):
            for piece in pieces:
                if self._udp:
                    self._socket.sendto(piece, self._checker)
                else:
                    self.connection.sendall(piece)

    def answer(self, *pieces, close=False):
        """Why the check failed, or None, once the next check shows that this one is over."""
        self.send(*pieces)
        if close:
            self.connection.close()
        self.await_check()
        status = self.db.status(self.address)
        assert (status["state"] == "down") == bool(status.get("check_failure"))
        return status.get("check_failure")


@pytest.fixture
def checked(balancer, net):
    return lambda check, **keys: Checked(balancer, net, check, **keys)


def bytewise(data):
    return [bytes([byte]) for byte in data]


def test_port_is_checked_without_the_proxy_header_and_tls(balancer, net):
    address, agent = net.address(), net.listen()
    check = {**QUICK, "port": agent.getsockname()[1], "send": "ping", "expect": "pong"}
    db = balancer([address], check=check, send_proxy="v2", upstream_tls=trusting())
    connection = net.accept(agent)
    expect(connection, b"ping")
    connection.sendall(b"pong")
    db.wait_for(address, state="up")


@pytest.mark.parametrize("serves, checks, after", [("tcp", "udp", "up"), ("both", "tcp", "down")])
def test_failed_connect_overrules_only_a_check_over_tcp(balancer, net, serves, checks, after):
    address, agent = net.address(), (net.udp if checks == "udp" else net.listen)()
    db = balancer([address], serves, check={"interval": "5m", "protocol": checks, "send": "a",
                                            "expect": "b", "port": agent.getsockname()[1]})
    if checks == "udp":
        agent.sendto(b"b", agent.recvfrom(KIB)[1])
    else:
        net.accept(agent).sendall(b"b")
    db.wait_for(address, state="up")
    assert net.is_refused(db.address)
    assert db.state(address) == after


def test_http_status_decides(checked):
    server = checked({"http": f"/primary?token={SECRET}"}, protocol="both")
    assert server.request.decode().split("\r\n") == [
        f"GET /primary?token={SECRET} HTTP/1.1", f"Host: {address_text(server.address)}",
        "User-Agent: arknetd", "Connection: close", "", ""]
    invalid = "a reply that is not valid HTTP from /primary"
    for reply, failure in [
            (OK + b"Content-Length: 2\r\n\r\nok", None),
            (b"HTTP/1.1 503 \x1b[2J\r\nContent-Length: 0\r\n\r\n", "503 from /primary"),
            (b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n", None),
            (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 400 Bad\r\nContent-Length: 0\r\n\r\n",
             "400 from /primary"),
            (b"HTTP/1.0 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204 None\r\n\r\n", None),
            (b"HTTP/1.1 101 Switching\r\nUpgrade: a\r\nConnection: upgrade\r\n\r\n",
             "101 from /primary"),
            (b"SSH-2.0-OpenSSH\r\n", invalid),
            (OK + b"A: b\r\n" * 11 * KIB, "no expected reply in the first 64 KiB from /primary"),
            (OK + b"\r\n" + b"x" * 65 * KIB, None)]:
        assert server.answer(reply) == failure, reply[:80]
    assert server.answer(OK, close=True) == "no response from /primary"
    assert server.answer(*bytewise(b"HTTP/1.0 200 OK\r\n\r\n"), close=True) is None
    assert server.db.changes(server.address, 1)[0] == "is down: 503 from /primary"


def test_http_verdict_does_not_wait_for_the_body(checked):
    server = checked({"http": "/"})
    server.send(OK + b"Content-Length: 2\r\n\r\n")
    server.db.wait_for(server.address, state="up")
    server.connection.sendall(b"ok")
    expect_end(server.connection)


def test_http_expect_looks_at_the_body(checked):
    server = checked({"http": "/", "host": "db.test", "status": [200, "418-420"],
                      "expect": "primary"})
    assert b"\r\nHost: db.test\r\n" in server.request
    chunked = OK + b"Transfer-Encoding: chunked\r\n\r\n3\r\npri\r\n4\r\nmary\r\n0\r\n\r\n"
    assert server.answer(*bytewise(chunked)) is None
    assert server.answer(OK + b"Role: primary\r\nContent-Length: 7\r\n\r\nreplica") == (
        "an unexpected body from /")
    assert server.answer(b"HTTP/1.0 419 A\r\n\r\n", b"x" * 60 * KIB, b"primary", close=True) is None
    assert server.answer(b"HTTP/1.0 201 A\r\n\r\nprimary", close=True) == "201 from /"


@pytest.mark.parametrize("host", [IPV6, UNIX])
def test_http_host_by_default(checked, host):
    server = checked({"http": "/"}, host=host)
    wanted = "localhost" if host == UNIX else address_text(server.address)
    assert f"\r\nHost: {wanted}\r\n" in server.request.decode()


@pytest.mark.parametrize("check, failure", [
    ({"http": "/a"}, "no response in time from /a"),
    ({"dns": "a.test"}, "no reply in time for a.test"),
    ({"steps": [{"send": "a"}, {"expect": "b"}]},
     "step 2: the check got no expected reply in time")])
def test_silence_fails(balancer, net, check, failure):
    address = net.listen().getsockname()
    db = balancer([address], check={"interval": "50ms", **check})
    db.wait_for(address, state="down", check_failure=failure)


def test_dns_response_code_decides(checked, protocol):
    udp = protocol == "udp"
    server = checked({"dns": "Example.test."}, udp=udp, protocol=protocol)
    question = b"\7Example\4test\0\0\1\0\1"
    ids = set()

    def reply(code, question=question.lower(), id_offset=0, flags=0x8180, records=b""):
        query_id, = struct.unpack_from("!H", server.request, 0 if udp else 2)
        ids.add(query_id)
        message = struct.pack("!6H", query_id ^ id_offset, flags | code, bool(question), 0, 0, 0)
        message += question + records
        return message if udp else struct.pack("!H", len(message)) + message

    assert server.request.endswith(struct.pack("!5H", 0x100, 1, 0, 0, 0) + question)
    assert udp or server.request[:2] == struct.pack("!H", len(server.request) - 2)
    assert server.answer(reply(REFUSED)) == "REFUSED for Example.test."
    assert server.answer(reply(NOERROR, records=bytes(5000))) is None
    assert server.answer(reply(REFUSED, question=b"")) == "REFUSED for Example.test."
    assert server.answer(
        reply(NOERROR, id_offset=1, records=bytes(5000)), reply(NOERROR, flags=0x100),
        reply(NOERROR, b"\5other\4test\0\0\1\0\1"), reply(NOERROR, question[:-4] + b"\0\2\0\1"),
        reply(NOERROR, question[:-1]), reply(NOERROR, b"\xc0\x0c\0\1\0\1"), reply(NOERROR, b""),
        b"\0\0", reply(NXDOMAIN)) == "NXDOMAIN for Example.test."
    last = reply(SERVFAIL)
    assert server.answer(*([last] if udp else bytewise(last))) == "SERVFAIL for Example.test."
    assert len(ids) > 1


def test_steps_take_turns_and_keep_their_password(checked):
    steps = [{"send": f"AUTH {SECRET}\n", "expect": "+OK"},
             {"send_hex": b"ROLE\n".hex(), "expect": "master"}, {"expect_hex": "00"}]
    server = checked({"steps": steps}, settings={"log": {"level": "debug"}})
    assert server.request == f"AUTH {SECRET}\n".encode()
    server.send(b"+OK")
    expect(server.connection, b"ROLE\n")
    assert server.answer(b"master\0") is None

    unexpected = "the check got an unexpected reply"
    server.send(b"master +OK")
    expect(server.connection, b"ROLE\n")
    assert server.answer(b"slave\0", close=True) == f"step 2: {unexpected}"
    assert server.answer(b"-ERR " + server.request, close=True) == f"step 1: {unexpected}"
    daemon = server.db.daemon
    wait_until(lambda: "step 1" in daemon.log(), "the log")
    assert SECRET not in daemon.log() + json.dumps(daemon.control.status())


def test_steps_over_udp_are_datagrams(checked):
    steps = [{"send": "a", "expect": "1"}, {"send": "b", "expect": "2"}]
    server = checked({"protocol": "udp", "steps": steps}, udp=True)
    server.send(b"12")
    server.await_check()
    assert server.request == b"b"
    assert server.answer(b"3") == "step 2: the check got an unexpected reply"


def test_tls_is_for_the_check_alone(balancer, net):
    listener = net.listen()
    address = listener.getsockname()
    check = {"interval": "5m", "http": "/", "tls": trusting(server_name="db.test")}
    db = balancer([address], check=check, send_proxy="v2")
    connection, context = net.accept(listener), server_context(own=identity("db.test"))
    expect(connection, NAMELESS["v2"])
    secure = as_server(connection, context)
    expect(secure, b"GET / ")
    secure.sendall(OK + b"\r\n")
    db.wait_for(address, state="up")
    assert context.names == ["db.test"]
    client = db.client()
    client.sendall(b"plain")
    expect(net.accept(listener), header("v2", client.getsockname(), db.address) + b"plain")


@pytest.mark.parametrize("verify", [True, False])
def test_tls_verifies_unless_told_not_to(balancer, net, verify):
    listener = net.listen()
    address = listener.getsockname()
    db = balancer([address], check={"interval": "5m",
                                    "tls": trusting() if verify else {"verify": False}})
    with contextlib.suppress(OSError):
        as_server(net.accept(listener), server_context(own=identity("other.test")))
    db.wait_for(address, state="down" if verify else "up")
    assert not verify or "certificate" in db.status(address)["check_failure"]


def test_tls_false_checks_without_upstream_tls(checked):
    assert checked({"tls": False, "send": "a"}, upstream_tls=trusting()).request == b"a"


def test_reload_restarts_the_check_if_a_key_changes(checked):
    check = {"http": "/a"}
    server = checked(check)
    for change in [{"http": "/b"}, {"host": "a"}, {"status": 200}, {"status": [200, 201]},
                   {"expect": "a"}, {"port": server.address[1]}, {"fall": 2}]:
        check |= change
        server.db.reload([server.address], check={**QUICK, **check})
        expect_end(server.connection)
        server.await_check()
    server.db.reload([server.address], check=dict(reversed({**QUICK, **check}.items())))
    assert server.answer(OK + b"Content-Length: 1\r\n\r\na") is None
    assert server.db.state(server.address) == "up"


ON_UNIX = LISTEN + 'forward = "unix:/a"; '
MISTAKES = [
    (FORWARD, 'http = "/"; dns = "a";', "dns: cannot go with http"),
    (FORWARD, 'http = "/"; send = "a";', "send: cannot go with http"),
    (FORWARD, 'dns = "a"; expect = "a";', "expect: cannot go with dns"),
    (FORWARD, 'steps = { send = "a"; }; send = "a";', "move it into a step"),
    (FORWARD, "status = 200;", "no use without http"),
    (FORWARD, 'host = "a";', "no use without http"),
    (FORWARD, 'http = "/"; protocol = "udp";', "http works over tcp only"),
    (FORWARD, 'dns = "a"; tls = true; protocol = "udp";', "tls works over tcp only"),
    (FORWARD, 'protocol = "udp"; steps = { send = "a"; };', "add expect"),
    (FORWARD + 'send_proxy = "v1"; ', 'protocol = "udp"; dns = "a";', "cannot carry udp"),
    (FORWARD, 'http = "health";', "starts with /"),
    (FORWARD, 'http = "/a\\r\\nB: c";', "starts with /"),
    (FORWARD, 'http = "/"; host = "a\\r\\nB: c";', "a host name"),
    (FORWARD, 'http = "/"; status = 199;', "use 200 to 599"),
    (FORWARD, 'http = "/"; status = "2xx";', '"200-299"'),
    (FORWARD, 'http = "/"; status = "299-200";', '"200-299"'),
    (FORWARD, 'dns = "a..b";', "not a DNS name"),
    (FORWARD, "steps = ();", "a list of groups"),
    (FORWARD, "steps = ({});", "a step is empty"),
    (FORWARD, "steps = (%s);" % ('{ send = "a"; },' * 17), "at most 16"),
    (FORWARD, 'tls = { verify = false; ca = "a.pem"; };', "no use with verify = false"),
    (ON_UNIX, "port = 80;", "has no ports"),
    (ON_UNIX, 'protocol = "udp"; dns = "a";', "cannot carry udp"),
    (ON_UNIX, "tls = true;", "no name to verify"),
    (FORWARD, f'steps = ["AUTH {SECRET}"];', "a list of groups"),
    (FORWARD, f'steps = {{ send_hex = "{SECRET}"; }};', "byte 1 is not hexadecimal"),
]


def test_mistakes_are_named(directory):
    path = directory / "a.conf"
    path.write_text(endpoints(*(keys.replace(":7", f":{100 + i}") + "check = { %s };" % check
                                for i, (keys, check, _) in enumerate(MISTAKES))))
    errors = run_check(path).stderr
    assert SECRET not in errors
    assert len(errors.splitlines()) == len(MISTAKES), errors
    for number, (line, (_, _, words)) in enumerate(zip(errors.splitlines(), MISTAKES), 2):
        assert line.startswith(f"{path}:{number}: ") and words in line


def test_upstream_tls_always_verifies(directory):
    path = directory / "a.conf"
    path.write_text(endpoints(FORWARD + "upstream_tls = { verify = false; };"))
    assert_refused(run_check(path), f"{path}:2", "only a check")


def test_syntax_errors_do_not_repeat_what_is_sent(directory):
    path = directory / "a.conf"
    for step in ["send = %s;", "send = AUTH %s;", "send = 'AUTH %s';", 'send = "AUTH " "%s";',
                 'send = "AUTH", "%s";', "send = %s\u00e9;", '"AUTH %s"', "send = AUTH %s.a;"]:
        path.write_text(endpoints(FORWARD + "check = { steps = ({ %s }); };" % (step % SECRET)))
        result = run_check(path)
        assert result.returncode == 78 and SECRET not in result.stderr, step
