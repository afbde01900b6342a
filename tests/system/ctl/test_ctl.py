"""arknetctl and its bash completion, against a scripted socket and against the daemon."""

import contextlib
import json
import os
import re
import select
import subprocess
from pathlib import Path

import pytest

from harness.ctl import BUILD, output, run
from harness.daemon import echo
from harness.network import UNIX, address_text
from harness.streams import background, receive_until_reset, transfer
from harness.waiting import TIMEOUT_S, Stopwatch, ticks

UPSTREAM = {"address": "127.0.0.1:5432", "weight": 1, "backup": False, "state": "up",
            "sessions": 3, "sessions_total": 9, "failures": 0,
            "addresses": [{"address": "127.0.0.1:5432", "up": True}]}
UPSTREAMS = [UPSTREAM,
             {**UPSTREAM, "address": "db.test:5432", "weight": 1000, "failures": 12,
              "addresses": [{"address": "[::1]:5432", "up": False}, *UPSTREAM["addresses"]]},
             {**UPSTREAM, "address": "new.test:5432", "backup": True, "state": "unresolved",
              "addresses": []}]
ENDPOINT = {"name": "db", "removed": False, "listen": ["127.0.0.1:6432", "[::1]:6432"],
            "protocols": ["tcp"], "echo": False, "balance": "source-hash", "upstreams": UPSTREAMS,
            "sessions": 3, "sessions_total": 10, "bytes_in": 1536, "bytes_out": 5 << 30,
            "datagrams_in": 0, "datagrams_out": 0, "closed": {"finished": 7, "killed": 0},
            "refused": {"max_sessions": 12}, "dropped": {"overflow": 0}}
STATUS = {"version": "9.9", "pid": 123, "state": "running", "uptime_ms": 3720000, "config": None,
          "model": "pool", "threads": 2, "sessions": 6, "descriptors": {"capacity": 90, "left": 78},
          "reloads": {"succeeded": 1, "failed": 2, "last_failed": True}, "from_the_future": [1],
          "upgrades": {"succeeded": 3, "failed": 0},
          "predecessors": [{"pid": 99, "version": "9.8", "sessions": 4}],
          "lanes": [{"lane": 0, "sessions": 6, "busy_ms": 12}],
          "endpoints": [ENDPOINT, {**ENDPOINT, "name": "old", "removed": True, "listen": [],
                                   "protocols": ["tcp", "udp"], "echo": True, "upstreams": [],
                                   "balance": None, "closed": {}, "refused": {},
                                   "dropped": {"overflow": 4}}]}
SESSION = {"id": 1, "endpoint": "db", "protocol": "tcp", "state": "open", "client": "unix",
           "upstream": None, "lane": 1, "age_ms": 5, "idle_ms": 2, "bytes_in": 1, "bytes_out": 2}


def assert_fails(result, words, status=1):
    assert result.returncode == status and words in result.stderr, result
    assert result.stderr.startswith("arknetctl: ") and "Sanitizer" not in result.stderr


def framed(body, verdict="ok"):
    data = (body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)).encode()
    return f"{verdict} {len(data)}\n".encode() + data


def sessions(*changes):
    return framed({"sessions": [{**SESSION, **change} for change in changes]})


class FakeDaemon:
    """A control socket that gives the replies it is told to, and keeps the requests."""

    def __init__(self, net):
        self.path = net.address(UNIX)
        self.listener = net.listen(self.path)
        self.requests = []

    def answer(self, reply, times=1):
        for _ in range(times):
            with self.listener.accept()[0] as client, client.makefile("rb") as stream:
                self.requests.append(json.loads(stream.readline()))
                client.sendall(reply)

    def run(self, reply, *arguments, **options):
        answering = background(self.answer, reply)
        result = run(self.path, *arguments, **options)
        answering.result()
        return result


@pytest.fixture
def fake(net):
    return FakeDaemon(net)


@pytest.fixture
def absent(net):
    return net.address(UNIX)


def test_help_and_version(absent):
    assert output(run(absent, "-h")) == output(run(absent, "kill", "--help"))
    assert "\n  sessions [ENDPOINT] " in output(run(absent, "-h"))
    for option in "-V", "--version":
        assert re.fullmatch(r"arknetctl \d\S*\n", output(run(absent, option)))


@pytest.mark.parametrize("line, words", [
    ("", "command is missing"),
    ("stats\x1b[2J", 'unknown command "stats\\x1b[2J"'),
    ("status --bogus", 'unknown option "--bogus"'),
    ("status -s", "-s needs a value"),
    ("status --socket=", "has 0 bytes"),
    ("status -s " + "x" * 108, "has 108 bytes"),
    ("status db", "status takes none"),
    ("sessions a b", "sessions takes only one"),
    ("sessions \udcff", '"\\xff" is not an ENDPOINT'),
    ("sessions " + "x" * 4096, "too long"),
    ("reload --json", "reload has no JSON form"),
    ("kill", "kill needs ID"),
    ("disable", "disable needs ENDPOINT"),
    ("enable db", "enable needs UPSTREAM"),
    ("disable db a b", "disable takes only two"),
    ("enable db \udcff", '"\\xff" is not an UPSTREAM'),
    *((f"kill -- {word}", "is not an ID") for word in ("0", "-1", "+1", "1x", 1 << 63)),
    *((f"status --timeout {word}", "1 to 86400 seconds") for word in ("0", "1.5", "86401")),
], ids=lambda value: ascii(value[:30]))
def test_wrong_command_line(absent, line, words):
    result = run(absent, *line.split())
    assert_fails(result, words, status=2)
    assert result.stdout == "" and result.stderr.endswith("Try 'arknetctl --help'.\n")


@pytest.mark.parametrize("line, fields", [
    ("metrics", {}),
    ("reload", {}),
    ("upgrade", {}),
    ("disable db [::1]:80", {"endpoint": "db", "upstream": "[::1]:80"}),
    ("enable db unix:/é", {"endpoint": "db", "upstream": "unix:/é"}),
    (f"kill {(1 << 63) - 1}", {"id": (1 << 63) - 1}),
])
def test_text_replies_are_printed(fake, line, fields):
    assert output(fake.run(framed("a\n\né\x07\n"), *line.split())) == "a\n\né\\x07\n"
    assert fake.requests == [{"command": line.split()[0], **fields}]


@pytest.mark.parametrize("line, endpoint", [
    ("--json sessions db", "db"),
    ('sessions --json "é\\', '"é\\'),
    ("sessions db --json", "db"),
    ("sessions --json -- --json", "--json"),
])
def test_json_goes_anywhere_and_is_the_daemons(fake, line, endpoint):
    body = {"sessions": [{**SESSION, "endpoint": "日本\x9b\u202e", "bytes_in": (1 << 63) - 1}]}
    text = output(fake.run(framed(body), *line.split()))
    assert json.loads(text) == body and text.isascii() and text.endswith("}\n")
    assert fake.requests == [{"command": "sessions", "endpoint": endpoint}]


def test_status(fake):
    assert output(fake.run(framed(STATUS), "status")) == """\
Version        9.9
PID            123
State          running
Uptime         1h02m
Configuration  -
Reloads        1 succeeded, 2 failed; the last one failed
Upgrades       3 succeeded, 0 failed
Model          pool
Threads        2
Sessions       6
Descriptors    78 of 90 left

PREDECESSOR  VERSION  SESSIONS
         99  9.8             4

LANE  SESSIONS  BUSY
   0         6  12ms

ENDPOINT       PROTOCOL  LISTEN                     MODE
db             tcp       127.0.0.1:6432,[::1]:6432  source-hash
old (removed)  tcp,udp   -                          echo

ENDPOINT  UPSTREAM        STATE       ROLE     WEIGHT  SESSIONS  TOTAL  FAILURES  RESOLVED
db        127.0.0.1:5432  up          primary       1         3      9         0  -
db        db.test:5432    up          primary    1000         3      9        12  \
[::1]:5432 (down),127.0.0.1:5432
db        new.test:5432   unresolved  backup        1         3      9         0  -

ENDPOINT  SESSIONS  TOTAL       IN      OUT  DATAGRAMS-IN  DATAGRAMS-OUT
db               3     10  1.5 KiB  5.0 GiB             0              0
old              3     10  1.5 KiB  5.0 GiB             0              0

ENDPOINT  EVENT    REASON        COUNT
db        closed   finished          7
db        refused  max_sessions     12
old       dropped  overflow          4
"""


def test_status_has_no_table_for_no_predecessors(fake):
    assert "PREDECESSOR" not in output(fake.run(framed({**STATUS, "predecessors": []}), "status"))


def test_wide_combining_and_hostile_names_stay_aligned(fake):
    reply = sessions({"endpoint": "日本語の名前"}, {"endpoint": "cafe\u0301", "id": 100},
                     {"endpoint": "\x1b[m\n%s"})
    assert output(fake.run(reply, "sessions")) == """\
 ID  ENDPOINT      PROTOCOL  STATE  CLIENT  UPSTREAM  LANE  AGE  IDLE   IN  OUT
  1  日本語の名前  tcp       open   unix    -            1  5ms   2ms  1 B  2 B
100  cafe\u0301          tcp       open   unix    -            1  5ms   2ms  1 B  2 B
  1  \\x1b[m\\x0a%s  tcp       open   unix    -            1  5ms   2ms  1 B  2 B
"""


@pytest.mark.parametrize("key, column, cases", [
    ("bytes_in", 9, {0: "0 B", 1023: "1023 B", 1024: "1.0 KiB", (1 << 20) - 1: "1.0 MiB",
                     3 << 39: "1.5 TiB", (1 << 63) - 1: "8.0 EiB"}),
    ("age_ms", 7, {0: "0ms", 999: "999ms", 1000: "1s", 59999: "59s", 60000: "1m00s",
                   3599999: "59m59s", 3600000: "1h00m", 86399999: "23h59m", 90000000: "1d01h"}),
])
def test_units(fake, key, column, cases):
    text = output(fake.run(sessions(*({key: value} for value in cases)), "sessions"))
    shown = [re.split("  +", line.strip())[column] for line in text.splitlines()[1:]]
    assert shown == list(cases.values())


@pytest.mark.parametrize("count", [0, 9000])
def test_every_session_is_listed(fake, count):
    text = output(fake.run(sessions(*({"id": n} for n in range(count))), "sessions"))
    assert [line.split()[0] for line in text.splitlines()] == ["ID", *map(str, range(count))]


def test_the_daemons_reason_goes_to_stderr(fake):
    result = fake.run(framed("failed:\na.conf:7: \x1b[2J\n", "error"), "reload")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "arknetctl: failed:\na.conf:7: \\x1b[2J\n"


@pytest.mark.parametrize("reply, words", [
    *((cut, "ended before the reply was complete") for cut in (b"", b"ok 1", b"ok 9\n{}")),
    (b"more 2\n{}", "ended before the reply was complete"),
    (b"more 1\n{error 4\nwhy\n", "arknetctl: why"),
    *((other, "starts with neither")
      for other in (b"HTTP/1.1 400 Bad\r\n", b"ok\n", b"ok -1\n", b"\0" * 99)),
    *((b"ok " + length + b"\n", "its length") for length in (b"2x", b"1073741825", b"9" * 30)),
    (b"error 0\n", "gave no reason"),
    (b"ok 3\n{}\0", "NUL byte"),
    (b"ok 3\n[\xff]", "malformed"),
    (framed('{"sessions":['), "malformed"),
    (framed([]), "a list is missing"),
    (sessions({}, {"bytes_in": -1}), "no usable value for IN"),
    (sessions({"client": 7}), "no usable value for CLIENT"),
], ids=lambda value: ascii(value[:24]))
def test_bad_reply(fake, reply, words):
    result = fake.run(reply, "sessions")
    assert_fails(result, words)
    assert result.stdout == ""


@pytest.mark.parametrize("key", ["pid", "reloads", "upgrades", "descriptors", "predecessors",
                                 "lanes", "endpoints"])
def test_status_with_a_part_missing(fake, key):
    assert_fails(fake.run(framed({**STATUS, key: None}), "status"), "malformed")


@pytest.mark.parametrize("upstream", [7, *({**UPSTREAM, key: 1.5} for key in UPSTREAM)])
def test_status_with_a_bad_upstream(fake, upstream):
    status = {**STATUS, "endpoints": [{**ENDPOINT, "upstreams": [upstream]}]}
    assert_fails(fake.run(framed(status), "status"), "malformed")


def test_missing_stale_and_mistaken_sockets(fake, absent):
    assert_fails(run(absent, "status"), f"{absent} does not exist; start arknetd")
    Path(absent).touch()
    assert_fails(run(absent, "status"), "is not a socket")
    fake.listener.close()
    assert_fails(run(fake.path, "status"), "arknetd is not running")


def test_missing_permission(fake):
    os.chmod(fake.path, 0)
    prefix = ("setpriv", "--bounding-set=-all", "--inh-caps=-all") if os.geteuid() == 0 else ()
    assert_fails(run(fake.path, "status", prefix=prefix), "run as root or as a member")


@pytest.mark.parametrize("backlog_is_full", [False, True])
def test_a_silent_daemon_meets_the_deadline(net, absent, backlog_is_full):
    net.listen(absent, backlog=0)
    if backlog_is_full:
        net.connect(absent)
    stopwatch = Stopwatch()
    assert_fails(run(absent, "--timeout=1", "reload"), f"did not answer on {absent} within 1 s")
    assert stopwatch.reached(1)


def test_a_trickle_does_not_extend_the_deadline(net, fake):
    running = background(run, fake.path, "--timeout=1", "metrics")
    client = net.accept(fake.listener)
    with contextlib.suppress(ConnectionError):
        client.sendall(b"ok 99999\n")
        for _ in ticks(TIMEOUT_S):
            client.sendall(b"x")
    assert_fails(running.result(), "did not answer")


@pytest.mark.parametrize("lines", [1, 99999])
def test_output_that_cannot_be_written_is_a_failure(fake, lines):
    with open("/dev/full", "w") as full:
        assert_fails(fake.run(framed("a\n" * lines), "metrics", stdout=full),
                     "cannot write to standard output: No space left")


def complete(path, *typed):
    """Type each text after "arknetctl -s PATH" in a real bash, and return the resulting words."""
    keys = f"source '{BUILD}/src/ctl/arknetctl'; show() {{ printf '%s\\n' \"${{@:4}}\"; }}\n"
    keys += "".join(f"arknetctl -s {path} {text}\x01show \n" for text in typed)
    home = Path(path).parent
    result = subprocess.run(["bash", "--norc", "-i"], input=keys, capture_output=True, cwd=home,
                            encoding="utf-8", timeout=TIMEOUT_S, start_new_session=True,
                            env={"PATH": f"{BUILD}:{os.environ['PATH']}", "HOME": home,
                                 "LC_ALL": "C.UTF-8", "INPUTRC": "/dev/null", "TERM": "dumb"})
    print(result.stderr)
    assert "bash: " not in result.stderr.partition("show()")[2]
    return result.stdout.splitlines()


INSERT_ALL = "\x1b*"


def test_completion_offers_what_the_help_names(absent):
    text = output(run(absent, "--help"))
    assert complete(absent, INSERT_ALL) == sorted(re.findall(r"(?m)^  (\w+)", text))
    assert complete(absent, "-" + INSERT_ALL) == sorted(set(re.findall(r"--\w+", text)))
    assert complete(absent, "--json se\t--j\t") == ["--json", "sessions", "--json"]


def test_completion_is_quiet_with_nothing_to_offer(absent):
    for line in "kill ", "sessions ", "enable db ", "status ", "--timeout ", "--help ", "bogus ":
        assert complete(absent, line + INSERT_ALL) == line.split()


def test_completion_of_socket_paths(fake):
    assert complete(fake.path, "-s 0.\t", "--socket=0.\t") == ["-s", "0.sock", "--socket=0.sock"]


def test_completion_of_ids_runs_no_command(fake):
    answering = background(fake.answer, sessions({"id": 7}, {"id": 12}, {"id": 13}))
    assert complete(fake.path, "--socket ~/0.sock kill 1" + INSERT_ALL)[3:] == ["12", "13"]
    answering.result()
    assert complete(fake.path, "kill 12 \t", "reload \t") == ["kill", "12", "reload"]
    assert fake.requests == [{"command": "sessions"}]
    assert not select.select([fake.listener], [], [], 0)[0]


ALL_ADDRESSES = {each["address"] for upstream in UPSTREAMS
                 for each in (upstream, *upstream["addresses"])}


def test_completion_of_an_endpoint_and_then_its_upstreams(fake):
    other = {"name": "my app", "upstreams": [{"address": "[::1]:80"}, {"address": "unix:/a b"}]}
    cases = {"disable d\t1\t": ["db", "127.0.0.1:5432"],
             "enable m\t\\[::\t": ["my app", "[::1]:80"],
             "enable 'my app' unix:\t": ["my app", "unix:/a b"],
             "disable db " + INSERT_ALL: ["db", *sorted(ALL_ADDRESSES)],
             "disable unheard-of \t": ["unheard-of"]}
    for typed, words in cases.items():
        asks = typed.count("\t") + typed.count(INSERT_ALL)
        answering = background(fake.answer, framed({"endpoints": [ENDPOINT, other]}), asks)
        assert complete(fake.path, typed)[1:] == words
        answering.result()
    assert complete(fake.path, "disable db a \t") == ["disable", "db", "a"]
    assert all(request == {"command": "status"} for request in fake.requests)


def test_completion_of_odd_names(fake):
    odd = ["a $(echo b) `c`;!d\\e*", "b'\"x'", "c'\"x\"", "日本 語", "!e"]
    cases = {quote + name[0]: name for name in odd for quote in ("", "'", '"')}
    cases.update({"127.0.0.1:": "127.0.0.1:7", "\\[::1\\]:8": "[::1]:80", "'*:": "*:80",
                  "k=v@h": "k=v@host", "a\\ ": odd[0], "'a '": odd[0], '"a \\$': odd[0]})
    endpoints = [{"name": name} for name in set(cases.values())]
    answering = background(fake.answer, framed({"endpoints": endpoints}), len(cases))
    words = complete(fake.path, *(f"sessions {start}\t" for start in cases))
    assert words[1::2] == list(cases.values())
    answering.result()


def test_against_the_daemon(arknetd, net):
    address, path = net.address(), net.address(UNIX)
    daemon = arknetd(echo(address, name="my echo"), settings={"control": path})
    client = net.connect(address)
    transfer(client, client, bytes(2048))

    assert json.loads(output(run(path, "status", "--json")))["pid"] == daemon.pid
    assert re.search(r"(?m)^my echo +1 +1 +2.0 KiB +2.0 KiB ", output(run(path, "status")))
    assert 'arknetd_sessions{endpoint="my echo"' in output(run(path, "metrics"))
    assert "reloaded" in output(run(path, "reload"))

    _, row = output(run(path, "sessions", "my echo")).splitlines()
    assert address_text(client.getsockname()) in row
    number = row.split()[0]
    assert complete(path, "sessions \t", "kill \t") == ["sessions", "my echo", "kill", number]
    assert number in output(run(path, "kill", number))
    assert receive_until_reset(client) == b""
    assert_fails(run(path, "kill", number), number)
    assert_fails(run(path, "sessions", "unheard-of"), "unheard-of")

    daemon.stop()
    assert_fails(run(path, "status"), "start arknetd")


def test_disable_and_enable_against_the_daemon(pool_arknetd, net):
    address, primary, backup = net.address(), net.listen(), net.listen()
    first, second = (address_text(each.getsockname()) for each in (primary, backup))
    upstreams = [first, {"address": second, "backup": True}]
    path = pool_arknetd({"name": "db", "listen": address, "forward": upstreams}).control.path

    for command, state, chosen in ("disable", "disabled", backup), ("enable", "up", primary):
        assert first in output(run(path, command, "db", first))
        assert re.search(rf"(?m)^db +{first} +{state} +primary .* -$", output(run(path, "status")))
        transfer(net.connect(address), net.accept(chosen), b"x")
    assert output(run(path, "--list", "enable", "db")).split() == [first, second]
    assert_fails(run(path, "disable", "unheard-of", first), "unheard-of")
    assert_fails(run(path, "disable", "db", "127.0.0.1:1"), "127.0.0.1:1")
