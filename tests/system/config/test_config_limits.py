"""The limits on a configuration's size, under the caps on memory and CPU time of `run_check`.

Those of single keys are tried with the keys, and in test_manuals.py.
"""

import os

import pytest

from harness.daemon import SANITIZER
from harness.tls import identity
from harness.config_check import (ECHO, FORWARD, assert_accepted, assert_refused, endpoints,
                                  run_check)


@pytest.fixture
def check(directory):
    """Writes the main file, and others by name."""
    def run(text, **others):
        for name, content in {"a.conf": text, **others}.items():
            (directory / name).write_text(content)
        return run_check(directory / "a.conf")
    return run


def sockets(count):
    ranges = (f'"127.0.0.{1 + first // 50000}:1-{min(50000, count - first)}",'
              for first in range(0, count, 50000))
    return endpoints(f"listen = [{''.join(ranges)}]; echo = true;")


@pytest.mark.parametrize("limit, make, words", [
    (16 << 20, ECHO.ljust, "within 16 MiB"),
    (16, lambda n: "a = " + "(" * n + ")" * n, "at most 16 levels"),
    (64, lambda n: "".join(f"k{each} = 1;" for each in range(n)), "too many keys"),
    (64, lambda n: "k" * n + " = 1;", "key is too long; use at most 64 bytes"),
    (1000000, lambda n: "a = (" + "1," * (n - 1) + ")", "too many values"),
    (4096, lambda n: 'a = "%s"' % ("x" * n), "at most 4096 bytes"),
    (256, lambda n: "include = [" + '"x*",' * n + "]", "at most 256"),
    (50000, lambda n: endpoints(*[""] * n), "at most 50000"),
    (300000, sockets, "at most 300000"),
], ids=["size", "depth", "keys", "key", "values", "string", "patterns", "endpoints", "sockets"])
def test_a_limit_is_exact(check, directory, limit, make, words):
    # libconfig grows a list by small steps, and under a sanitizer each step copies it.
    if not SANITIZER or limit < 1000000:
        within = check(make(limit))
        assert within.returncode in (0, 78) and words not in within.stderr
    past = check(make(limit + 1))
    assert_refused(past, past.stderr.split(": ")[0], words)
    assert past.stderr.startswith(f"{directory}/a.conf:")


@pytest.mark.parametrize("make, place, words", [
    (lambda: "a = " + "(" * 100000, 1, "16 levels"),
    (lambda: "".join(f"k{n} = 1;" for n in range(100000)), 1, "at most 64"),
    (lambda: "\n" * 70000 + "colour = 1;", 70001, "unknown key"),
], ids=["depth", "keys", "lines"])
def test_far_more_than_usual(check, directory, make, place, words):
    assert_refused(check(make()), directory / f"a.conf:{place}", words)


def test_size_and_endpoints_count_over_all_files(check, directory):
    main = ECHO + 'include = "b";'
    assert_refused(check(main, b=" " * ((16 << 20) + 1 - len(main))), directory / "a.conf:2",
                   "within 16 MiB")
    assert_refused(check(main, b=endpoints(*[""] * 50000)), directory / "b:1", "at most 50000")


def test_included_files(check, directory):
    files = {f"b{n}": "" for n in range(100)}
    main = ECHO + "include = [" + '"b*",' * 200
    assert_accepted(check(main + "];", **files), 1)
    assert_refused(check(main + '"b0"];'), directory / "a.conf:2", "include at most 20000")


def test_size_of_a_pem_file(check, directory):
    identity().bundle(directory / "pem")
    pem = (directory / "pem").read_text()
    main = endpoints(FORWARD + 'tls = { certificate = "pem"; };')
    assert_accepted(check(main, pem=pem.ljust(4 << 20, "\n")), 1)
    assert_refused(check(main, pem=pem.ljust((4 << 20) + 1, "\n")), directory / "a.conf:2",
                   "within 4 MiB")


def test_a_pipe_that_never_ends():
    reading, writing = os.pipe()
    with open(reading) as pipe, open(writing, "w"):
        assert_refused(run_check("/dev/stdin", stdin=pipe), "/dev/stdin", "within 5 s")


def test_the_list_of_problems_is_capped(check):
    lines = check(endpoints(*["x = 1;"] * 500)).stderr.splitlines()
    assert len(lines) == 101 and "more than 100 problems" in lines[-1]


def test_ten_thousand_endpoints(check):
    bodies = (f'listen = "127.0.0.1:{n}"; forward = "127.0.0.1:{n + 1}";' for n in range(1, 10001))
    assert_accepted(check(endpoints(*bodies)), 10000)


def test_a_hundred_thousand_blocks(check):
    blocks = "".join(f'"10.{n >> 16}.{n >> 8 & 255}.{n & 255}", "fd00:{n >> 8:x}:{n & 255:x}::/48",'
                     for n in range(0, 100000, 2))
    assert_accepted(check(endpoints(FORWARD + f"deny = [{blocks}];")), 1)


def host(network, n):
    return f"{network}.1.{n >> 8}.{n & 255}"


def routes(upstreams):
    return "routes = (%s);" % "".join(f'{{ server_name = "n{n}"; forward = "{upstream}"; }},'
                                      for n, upstream in enumerate(upstreams))


def shifted(n):
    return f"127.0.0.2:{n + 1}-{n + 30000}"


@pytest.mark.parametrize("upstream, listen, forward, loops", [
    (lambda n: f"{host(10, n)}:80", "127.0.0.2:1", "db:1", False),
    (lambda n: f"{host(10, n)}:1-30000", "127.0.0.2:1", "db:1", False),
    (lambda n: f"{host(127, n)}:30001-60000", "*:30001-60000", "db:1", False),
    (lambda n: "127.0.0.2:1-30000", "127.0.0.2:1-30000", "127.0.0.1:2-30001", False),
    (shifted, "127.0.0.2:1-65000", "db:1", False),
    (shifted, "127.0.0.2:1-65000", "127.0.0.1:30000", True),
], ids=["ports", "ranges", "wildcard", "there_and_back", "shifted", "loop"])
def test_many_routes_from_many_ports(check, directory, upstream, listen, forward, loops):
    result = check(endpoints('listen = "127.0.0.1:1-30000";' + routes(map(upstream, range(30000))),
                             f'listen = "{listen}"; forward = "{forward}";'))
    if loops:
        assert_refused(result, directory / "a.conf:3", "would loop")
    else:
        assert_accepted(result, 2)


def test_many_ranges_from_many_addresses(check):
    listen = "".join(f'"{host(127, n)}:1-2",' for n in range(50000))
    upstreams = (f"{host(10, n)}:1-2" for n in range(50000))
    assert_accepted(check(endpoints(f"listen = [{listen}];" + routes(upstreams))), 1)
