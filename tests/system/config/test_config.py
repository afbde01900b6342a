"""What `arknetd --check` makes of configuration files. Nothing here binds or sends."""

import os
import random
import re

import pytest

from harness.config_check import (ECHO, FORWARD, LISTEN, assert_accepted, assert_refused,
                                  endpoints, run_check)
from harness.manuals import ROOT
from harness.tls import identity


@pytest.fixture
def check(directory):
    def run(text):
        (directory / "a.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        return run_check("a.conf", cwd=directory)
    return run


@pytest.mark.parametrize("text", [
    "\ufeff" + ECHO,
    "# a\r\n" + ECHO.replace(" ", "\r\n"),
    "# a\r" + ECHO,
    ECHO + "# no newline",
    ECHO + "// no newline",
    ECHO.replace(" ", "\u00a0"),
    ECHO.replace(" ", "").replace(";", ","),
    ECHO.replace(" =", ":"),
    ECHO.replace(" ", "\t").replace(";", ""),
    b"# caf\xe9\n" + ECHO.encode(),
    '/* include = "conf.d/*.conf"; it\'s "\n@include "/" */' + ECHO,
    'endpoints = [{ listen = ["127.0.0.1:7",]; forward = ("127.0.0.1:8",); },];',
    'endpoints = { listen = "*:7"; protocol = "both"; forward = { address = "[::1]:8"; }; };',
    endpoints('listen = "127.0.0.1:7"; echo = false; forward = "127.0.0.1:8";'),
    endpoints('listen = "systemd:web"; protocol = ["tcp", "udp"]; echo = true;'),
    ECHO + 'control = "control.sock"; metrics = "*:9";',
    ECHO + 'control = false; metrics = "unix:metrics.sock";',
    ECHO + 'metrics = "systemd:metrics";',
    endpoints('listen = "*:7"; forward = ["unix:a", "db:7", "db:8"]; source = "::1";'),
    endpoints('listen = "*:7-8"; forward = ["db:7-8", "db:9"]; deny = []; allow = "UNIX";'),
    endpoints('listen = "*:7"; protocol = "udp"; forward = "db:7"; send_proxy = "v2";'
              'check = { send_hex = "%s"; expect = ""; };' % ("00 " * 1024)),
])
def test_ways_of_writing(check, text):
    assert_accepted(check(text), 1)


@pytest.mark.parametrize("text, words", [
    ("io = { lanes = 4294967297; };", "io.lanes: 4294967297 is out of range"),
    ("io = { lanes = 0x100000001; };", "4294967297 is out of range"),
    ("io = { lanes = 18446744073709551617; };", "too long"),
    ("io = { lanes = 010; };", "leading zero"),
    ("io = { lanes = 0; };", "use 1 to 256"),
    ("io = { lanes = 2.5; };", "a whole number"),
    ('io = { lanes = "2"; };', "without quotes"),
    ('io = { model = "poll"; };', 'did you mean "pool"?'),
    ('io = { model = "manual"; };', "single, shared, pool"),
    ("io = { model = pool; };", 'double quotes: "pool"'),
    ("io = { model = 'pool'; };", "straight double quotes"),
    ("io = { model = \u201cpool\u201d; };", "straight double quotes"),
    ("io = { model = \u00abpool\u00bb; };", "straight double quotes"),
    ('log = { level = "info\u201d; }; metrics = "*:9";', "text follows a closing quote"),
    ('control = "a"b";', "text follows a closing quote"),
    ("\u2003io = {};", "invisible space"),
    ("io = { lanes\u200b = 2; };", "not ASCII after lanes"),
    ('metrics = "*:9\u00a0";', "character 4 of the value is not ASCII"),
    ("drain_timeout = 1,000;", "no comma or space"),
    ('io = { model = "single"; threads = 2; };', "one thread"),
    ("io = { threads = 2; };", "a thread for each lane"),
    ('io = { model = "shared"; threads = 3; lanes = 2; };', "at most 2"),
    ('io = "pool";', "a group"),
    ("io.lanes = 2;", "io = { lanes = ...; };"),
    ("io { lanes = 2; };", 'no = after "io"'),
    ("io = { lanes = 2; );", "close the { of line 2"),
    ("io = { lanes = 2;\n", "never closed"),
    ("io = { lanes = ; };", "a value belongs here"),
    ("};", "no bracket is open"),
    ("lanes = 2;", "put it in io"),
    ("Drain-Timeout = 2;", 'did you mean "drain_timeout"?'),
    ("colour = 2;", "the keys here are endpoints, io"),
    ("endpoints = ();", "already set on line 1"),
    ('log = { level = "warn"; };', 'did you mean "warning"?'),
    ("log = { sessions = yes; };", "write true"),
    ("log = { sessions = 1; };", "true or false"),
    ("drain_timeout = 30s;", 'double quotes: "30s"'),
    ("drain_timeout = -1;", "out of range"),
    ("drain_timeout = 3000000000;", "out of range"),
    ("drain_timeout = 0.0001;", "out of range"),
    ("drain_timeout = 1e999;", "out of range"),
    ('drain_timeout = "1,5s";', "a duration"),
    ('drain_timeout = "1m30";', "a duration"),
    ('drain_timeout = "nan";', "a duration"),
    ('drain_timeout = "";', "a duration"),
    ("/* open\nlog = {};", "not closed"),
    ("/* open\nlog = {};\n/* closed */", "not closed"),
    ('"\nlog = {};', "not closed"),
    ('include = ["x" "y"];', "comma"),
    ('include = "x", "y";', "brackets"),
    ('include = "x\\x00y";', "NUL"),
    ('include = "x\0y";', "NUL"),
    ('include = "c:\\all";', "unknown escape"),
    ('@include "/"', 'include = "FILE"'),
    ('include = "absent.conf";', "No such file"),
    ('include = ".";', "directory"),
    ('include = "/dev/zero";', "not a regular file"),
    ("nameservers = [];", "empty list"),
    ('nameservers = "fe80::1%1";', "not link-local"),
    ('nameservers = "dns.test:53";', "an IP address"),
    ('nameservers = "127.0.0.1:53-54";', "an IP address"),
    ('nameservers = "0.0.0.0";', "one host"),
    ("nameservers = [%s];" % ('"::1",' * 9), "at most 8"),
    ("control = true;", "path"),
    ("control = 7;", "path"),
    ('control = "";', "path"),
    ('control = "/%s";' % ("s" * 107), "at most 107"),
    ("metrics = 9;", "an address"),
    ('metrics = ["127.0.0.1:8", "127.0.0.1:9"];', "an address"),
    ('metrics = "127.0.0.1";', "port"),
    ('metrics = "127.0.0.1:8-9";', "range"),
    ('metrics = "localhost:9";', "IP address"),
    ('metrics = "unix:/%s";' % ("s" * 107), "at most 107"),
])
def test_wrong_settings(check, text, words):
    assert_refused(check(ECHO + text), "a.conf:2", words)


@pytest.mark.parametrize("body, words", [
    (LISTEN + 'name = "db"; foward = "127.0.0.1:8";',
     'endpoint "db": unknown key "foward"; did you mean "forward"?'),
    (LISTEN, "neither echo nor forward"),
    (LISTEN + 'echo = true; forward = "127.0.0.1:8";', "keep one"),
    (LISTEN + 'echo = true; protocol = "upd";', 'did you mean "udp"?'),
    (LISTEN + "echo = true; protocol = [];", "empty list"),
    (LISTEN + 'echo = true; name = "";', "empty"),
    (LISTEN + 'echo = true; name = "a\\nb\x1b";', '"a\\x0ab\\x1b": name: holds a control'),
    (LISTEN + 'echo = true; name = "caf\\xe9";', "invalid UTF-8"),
    (LISTEN + 'echo = true; name = "%s";' % ("n" * 129), "too long"),
    (LISTEN + 'echo = true; source = "127.0.0.2";', "no use with echo"),
    (LISTEN + 'forward = "unix:/a"; source = "127.0.0.2";', "no use with a unix upstream"),
    (LISTEN + 'forward = "[::1]:8"; source = "127.0.0.2";', "give an IPv6 one"),
    (LISTEN + 'forward = "127.0.0.1:8"; source = "127.0.0.2:9";', "no port"),
    (LISTEN + 'forward = ["127.0.0.1:8", "[::1]:8"]; source = "::1";', "give an IPv4 one"),
    (LISTEN + 'forward = ["127.0.0.1:8", "[::ffff:127.0.0.1]:8"];', "repeats"),
    (LISTEN + 'forward = ["db:8", { address = "DB:8"; backup = true; }];', "repeats"),
    (LISTEN + 'forward = ["unix:a", "unix:./a"];', "repeats"),
    (LISTEN + 'forward = { address = "db:8"; backup = true; };', "every upstream is a backup"),
    (LISTEN + 'forward = { address = "db:8"; weight = 0; };', "use 1 to 1000"),
    (LISTEN + 'forward = { address = "db:8"; wieght = 2; };', 'did you mean "weight"?'),
    (LISTEN + "forward = [%s];" % ('"db:8",' * 257), "at most 256"),
    (LISTEN + 'forward = ["db:8", "db:8-9"];', "same length"),
    (LISTEN + 'forward = ["db:8", "127.0.0.1:8", "127.0.0.1:7"];', '"127.0.0.1:7" is the'),
    (FORWARD + "weight = 2;", "put it in an upstream"),
    (FORWARD + "rise = 2;", "put it in check"),
    (FORWARD + "timeout = 2;", "idle_timeout"),
    (FORWARD + 'balance = "roundrobin";', 'did you mean "round-robin"?'),
    (FORWARD + "send_proxy = true;", "v1, v2"),
    (FORWARD + 'send_proxy = "v1"; protocol = "both";', 'write "v2"'),
    (FORWARD + "check = true;", "a group"),
    (FORWARD + "check = { interval = 0; };", "check.interval: out of range"),
    (FORWARD + "check = { timeout = 0; };", "check.timeout: out of range"),
    (FORWARD + "check = { fall = 0; };", "use 1 to 1000"),
    (FORWARD + 'check = { send = "a"; send_hex = "61"; };', "send and send_hex"),
    (FORWARD + 'check = { expect_hex = ""; expect = ""; };', "expect and expect_hex"),
    (FORWARD + 'check = { send = "\\x00"; };', "send_hex"),
    (FORWARD + 'check = { send_hex = "abc"; };', "pairs of hexadecimal digits"),
    (FORWARD + 'check = { send_hex = "a b"; };', "pairs of hexadecimal digits"),
    (FORWARD + 'check = { send = "%s"; };' % ("a" * 1025), "at most 1024"),
    (FORWARD + 'check = { expect_hex = "%s"; };' % ("aa" * 1025), "at most 1024"),
    (FORWARD + 'protocol = "udp"; check = { send = "a"; };', "add expect"),
    (FORWARD + 'protocol = "both"; check = { expect = "a"; };', "add send"),
    (FORWARD + "source = [];", "list 1 to 256"),
    (FORWARD + 'source = ["127.0.0.2", "::ffff:127.0.0.2"];', "listed twice"),
    (FORWARD + 'source = ["::1", "::2"];', "give an IPv4 one"),
    (FORWARD + "replies = 1;", "no use without udp"),
    (FORWARD + "keep_tos = true;", "no use without udp"),
    (FORWARD + 'protocol = "udp"; replies = -1;', "use 0 to 65535"),
    (LISTEN + 'protocol = "udp"; echo = true; replies = 1;', "no use with echo"),
    (FORWARD + "datagram_rate_per_source = 5;", "no use without udp"),
    (FORWARD + "session_rate_per_source = 0;", "leave the key out"),
    (FORWARD + "allow = [];", "refuse every client"),
    (FORWARD + "accept_proxy = [];", "refuse every client"),
    (FORWARD + "accept_proxy = true;", "an address or a block"),
    (FORWARD + 'deny = ["::1", "10.1.2.3/8"];', 'deny: "10.1.2.3/8": bits are set'),
    (LISTEN + 'echo = true; balance = "source-hash";', "no use with echo"),
    (LISTEN + 'echo = true; protocol = "udp"; check = {};', "no use with echo"),
    (LISTEN + 'echo = true; send_proxy = "v2";', "no use with echo"),
    (LISTEN + "forward = {};", "no address"),
    (LISTEN + "forward = [];", "empty list"),
    (LISTEN + 'forward = "0.0.0.0:8";', "wildcard"),
    (LISTEN + 'forward = "*:8";', "wildcard"),
    (LISTEN + 'forward = "127.0.0.1:0";', "1 to 65535"),
    (LISTEN + 'forward = "127.0.0.1:8-9";', "same length"),
    ('listen = ["*:1-2", "*:3-4", "*:5-7"]; forward = "db:1-2";', '"*:5-7" has 3'),
    (LISTEN + 'forward = "unix:/a"; protocol = "udp";', "cannot carry udp"),
    ("echo = true;", "listens nowhere"),
    ("echo = true; listen = 7;", "an address such as"),
    ('echo = true; listen = "localhost:7";', "write an IP address"),
    ('echo = true; listen = "systemd:";', "name"),
    ('echo = true; listen = "systemd:web"; reuseport = true;', "reuseport"),
    ('echo = true; listen = ["systemd:web", "systemd:web"];', "clashes"),
    (LISTEN + 'forward = "systemd:web";', "systemd"),
    ('echo = true; listen = "224.0.0.1:7";', "multicast"),
    ('echo = true; listen = "unix:/a"; protocol = "udp";', "cannot carry udp"),
    ('echo = true; listen = "unix:/a"; reuseport = true;', "remove reuseport"),
    ('echo = true; listen = "unix:%s";' % ("s" * 100), "at most 107"),
    ('echo = true; listen = ["*:7", "[::1]:7"];', "clashes"),
    (LISTEN + 'forward = "127.0.0.1:7";', "own address"),
    (LISTEN + 'forward = "[::ffff:127.0.0.1]:7";', "own address"),
    ('listen = "0.0.0.0:7"; forward = "127.0.0.2:7";', "own address"),
    ('listen = "*:7"; protocol = "udp"; forward = "[::1]:7";', "own address"),
    ('listen = "127.0.0.1:7-9"; forward = "127.0.0.1:8";', "own address"),
    ('listen = "unix:a"; forward = "unix:./a";', "own address"),
])
def test_wrong_endpoints(check, body, words):
    assert_refused(check(endpoints(body)), "a.conf:2", words)


@pytest.mark.parametrize("first, second, protocol, clash", [
    ("127.0.0.1:7", "127.0.0.1:7", "tcp", True),
    ("127.0.0.1:7", "0.0.0.0:7", "tcp", True),
    ("*:7", "[::1]:7", "tcp", True),
    ("*:1-100", "*:100-200", "tcp", True),
    ("unix:s", "unix:link/s", "tcp", True),
    ("127.0.0.1:7", "127.0.0.1:7", "udp", False),
    ("127.0.0.1:7", "127.0.0.2:7", "tcp", False),
    ("0.0.0.0:7", "[::]:7", "tcp", False),
    ("*:1-100", "*:101-200", "tcp", False),
    ("unix:s", "unix:t", "tcp", False),
    ("systemd:web", "systemd:web", "tcp", True),
    ("systemd:web", "systemd:web", "udp", False),
    ("systemd:web", "systemd:mail", "tcp", False),
])
def test_clashing_listeners(check, directory, first, second, protocol, clash):
    (directory / "link").symlink_to(".")
    result = check(endpoints(
        f'name = "a"; listen = "{first}"; echo = true;',
        f'name = "b"; listen = "{second}"; protocol = "{protocol}"; echo = true;'))
    if clash:
        assert_refused(result, "a.conf:3", 'of endpoint "a" at a.conf:2')
    else:
        assert_accepted(result, 2)


@pytest.mark.parametrize("metrics, listen, protocol, clash", [
    ("127.0.0.1:7", "127.0.0.1:7", "tcp", True),
    ("*:7", "[::1]:7", "tcp", True),
    ("127.0.0.1:7", "0.0.0.0:1-100", "tcp", True),
    ("unix:s", "unix:./s", "tcp", True),
    ("systemd:web", "systemd:web", "tcp", True),
    ("127.0.0.1:7", "127.0.0.1:7", "udp", False),
    ("127.0.0.1:7", "127.0.0.2:7", "tcp", False),
])
def test_metrics_address_clashing_with_a_listener(check, metrics, listen, protocol, clash):
    result = check(f'metrics = "{metrics}"; endpoints = ('
                   f'{{ listen = "{listen}"; protocol = "{protocol}"; echo = true; }});')
    if clash:
        assert_refused(result, "a.conf:1", "metrics")
    else:
        assert_accepted(result, 1)


def test_a_cycle_is_refused_and_a_chain_is_not(check):
    chain = ['listen = "127.0.0.1:1"; forward = "127.0.0.1:12";',
             'listen = "*:11-13"; forward = "[::1]:21-23";']
    back = 'forward = "127.0.0.1:1";'
    assert_refused(check(endpoints(*chain, 'listen = "[::1]:22";' + back)), "a.conf:2", "loop")
    assert_accepted(check(endpoints(*chain, 'listen = "[::1]:23";' + back)), 3)
    assert_accepted(check(endpoints(*chain, 'listen = "[::1]:22"; protocol = "udp";' + back)), 3)


@pytest.mark.parametrize("seed", range(40))
def test_loops_among_random_upstreams(check, seed):
    """Each endpoint has two ports. Ports that lead nowhere are struck out, and loops remain."""
    draw = random.Random(seed)
    bodies, leads_to = [], {}
    for n in range(6):
        others = draw.sample([m for m in range(12) if m != n], draw.randint(1, 3))
        ranges = [(10 * m + draw.randint(0, 2), draw.randint(0, 1)) for m in others]
        forward = ", ".join(f'"[::1]:{100 + port}-{100 + port + more}"' for port, more in ranges)
        bodies.append(f'listen = "*:{10 * n + 101}-{10 * n + 102}"; forward = [{forward}];')
        for offset in (0, 1):
            leads_to[10 * n + 1 + offset] = {port + offset * more for port, more in ranges}
    for _ in range(len(leads_to)):
        leads_to = {port: ends for port, ends in leads_to.items() if ends & leads_to.keys()}

    result = check(endpoints(*bodies))
    if leads_to:
        assert result.returncode == 78
        assert all("would loop" in line for line in result.stderr.splitlines())
    else:
        assert_accepted(result, 6)


def test_a_loop_is_reported_at_the_upstream_that_closes_it(check):
    result = check('endpoints = ({ listen = "[::1]:1"; forward = (\n"[::1]:3",\n'
                   '{ address = "[::1]:2"; backup = true; },\n"[::1]:4"); },\n'
                   '{ listen = "[::1]:2"; forward = ["[::1]:3", "[::1]:1"]; });')
    assert_refused(result, "a.conf:3", "at a.conf:5, which leads back here")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_problem_is_reported_on_its_line(check, newline):
    result = check(newline.join([
        "/* a", "comment */ io = { lanes = 0; };",
        'endpoints = ({ name = "a"; echo = true; listen = [',
        '  "127.0.0.1:7",',
        '  "127.0.0.1"', "",
        "]; }, {",
        '  name = "a";',
        '  listen = "*:7";',
        "  ecko = true; });"]))
    lines = [int(line.split(":")[1]) for line in result.stderr.splitlines()]
    assert sorted(lines) == [2, 5, 8, 9, 10]


def test_includes_start_at_their_file(directory):
    home = directory / "odd [name]*"
    (home / "d").mkdir(parents=True)
    (home / "a.conf").write_text('include = ["d/*.conf", "d/b.conf", "*.conf", "absent/*"];')
    (home / "d/b.conf").write_text(endpoints('listen = "unix:s"; echo = true;'))
    (home / "d/empty.conf").write_text("")
    assert_accepted(run_check(home / "a.conf"), 1)

    (home / "c.conf").write_text(endpoints('name = "c"; listen = "unix:d/s"; echo = true;'))
    assert_refused(run_check(home / "a.conf"), home / "c.conf:2", f"{home}/d/b.conf:2")


@pytest.mark.parametrize("pattern, odd", [
    ("*.conf ", " "), ("*.conf,d/*.conf", ","), (r"d\\*.conf", "\\"), ("$HOME/*.conf", "$"),
])
def test_a_mistyped_pattern_gets_a_warning(check, pattern, odd):
    result = check(ECHO + f'include = "{pattern}";')
    assert result.returncode == 0
    assert result.stderr.startswith("warning: a.conf:2: include: ")
    assert f"matches no file, perhaps because of the '{odd}'" in result.stderr


def with_setting(key, value):
    if key in ("drain_timeout", "linger_timeout"):
        return ECHO + f"{key} = {value};"
    group, _, name = key.rpartition(".")
    setting = f"{name} = {value};"
    return endpoints(FORWARD + (f"{group} = {{ {setting} }};" if group else setting))


@pytest.mark.parametrize("key, number, length", [
    ("connect_timeout", 5000, "1h23m20s"),
    ("handshake_timeout", 500, "8m20s"),
    ("check.interval", 2000, "33m20s"),
    ("check.timeout", 250, "4m10s"),
    ("drain_timeout", 30000, "8h20m"),
    ("linger_timeout", 3600000, "41d16h"),
    ("idle_timeout", 50000, "13h53m20s"),
    ("half_close_timeout", 1000, "16m40s"),
])
def test_milliseconds_without_a_unit_get_a_warning(check, key, number, length):
    for value in number, f'"{number}"':
        result = check(with_setting(key, value))
        [line] = result.stderr.splitlines()
        assert result.returncode == 0 and line.startswith("warning: a.conf:2: ")
        assert f'{key}: the unit is seconds, so {number} means {length}; write "{number}ms"' in line
    for value in 30, 3600, 86400, f'"{number}ms"', f'"{number}s"', f'"{length}"':
        assert_accepted(check(with_setting(key, value)), 1)


@pytest.mark.parametrize("text", ["io = {};", 'include = "a.conf";'])
def test_included_files_hold_only_endpoints(check, directory, text):
    (directory / "b.conf").write_text(text)
    assert_refused(check(ECHO + 'include = "b.conf";'), directory / "b.conf:1", "the main file")


def test_what_is_not_a_file(directory):
    os.mkfifo(directory / "fifo")
    for path, words in [(directory, "directory"), (directory / "fifo", "nothing writes"),
                        (directory / "absent", "No such file"), ("/dev/zero", "regular file")]:
        assert_refused(run_check(path), path, words)


def test_a_pipe_with_a_writer_is_read():
    assert_accepted(run_check("/dev/stdin", input=ECHO), 1)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_wide_encodings(check, encoding):
    assert_refused(check(ECHO.encode(encoding)), "a.conf:1", "UTF-8")


@pytest.mark.parametrize("text", ["", "# nothing", "endpoints = ();"])
def test_no_endpoints(check, text):
    assert_refused(check(text), "a.conf:1", "no endpoints")


def test_the_shipped_file_and_its_examples(check, directory):
    text = (ROOT / "conf/arknetd.conf").read_text()
    assert_accepted(check(text), 1)
    (directory / "tls").mkdir()
    for path in re.findall(r'"(tls/\w+\.pem)"', text):
        identity().bundle(directory / path)
    uncommented = re.sub(r"(?m)^( *)#(?=[a-z{]|  )", r"\1", text)
    assert_accepted(check(uncommented), uncommented.count("listen = "))
