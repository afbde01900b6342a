"""Holds the manuals, the programs and every example to one another.

A new key, option, command, metric, field or reason needs only its entry in a manual. Beyond that:
a key table that is not a group's `.members` goes in KEY_SECTIONS, a bound in BOUND_PLACES, and
whatever the daemon needs before it emits a new metric or field in the `daemon` fixture.

Examples are only ever given to --check, since their addresses are not ours to use.
"""

import json
import os
import re
import select
import shlex
import signal
import subprocess
from collections import namedtuple
from pathlib import Path

import pytest

from harness.daemon import echo, forward
from harness.manuals import MANUALS, ROOT, items, names, source
from harness.metrics import fetch
from harness.network import address_text
from harness.streams import transfer
from harness.tls import as_client, identity
from harness.waiting import TIMEOUT_S, wait_until

GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
KEYS_SOURCE = "src/config/sections/keys.c"
OPTION_SOURCES = {
    "arknetd": "src/daemon/options.c",
    "arknetctl": "src/ctl/options.c",
    "arknet-bench": "src/bench/options.c",
}

KEY_SECTIONS = {
    "TOP-LEVEL KEYS": "keys_main",
    "ENDPOINT KEYS": "keys_endpoint",
    "UPSTREAM KEYS": "keys_upstream",
}

# The key whose limit states each bound, or the row of LIMITS that does.
BOUND_PLACES = {
    "SOURCES": "source", "REPLIES": "replies", "QUEUE": "queue_size",
    "TEXT_MIB": "all configuration files together",
    "LIST_MIB": "all list files together",
    "LIST_ENTRIES": "entries in all list files together",
    "LIST_FILES": "list files in one list of sources",
    "PEM_MIB": "a PEM file",
    "VALUES": "values in a file",
    "DEPTH": "levels of nesting",
    "GROUP_KEYS": "keys in a group",
    "KEY_BYTES": "a key",
    "STRING_BYTES": "a string",
    "PIPE_WAIT_S": "wait for a main file that is a pipe",
    "ERRORS": "problems listed",
    "PATTERNS": "include",
    "FILES": "include",
    "ENDPOINTS": "endpoints",
    "SOCKETS": "listen",
    "UPSTREAMS": "forward",
    "ROUTES": "routes.server_name",
    "START_BYTES": "routes.starts_with",
    "CERTIFICATES": "tls.certificate",
    "PROTOCOLS": "tls.alpn",
    "WEIGHT": "weight",
    "CHECK_BYTES": "check.send",
    "CHECK_STEPS": "check.steps.send",
    "CHECK_STREAK": "check.rise",
    "NAMESERVERS": "nameservers",
    "RATE": "session_rate_per_source",
    "NAME_BYTES": "name",
    "LANES": "io.lanes",
    "THREADS": "io.threads",
    "SESSIONS": "max_sessions",
    "DURATION_DAYS": "drain_timeout",
}

# Objects of an endpoint's status that are keyed by reason, and where those are listed.
REASON_SECTIONS = {
    "closed": "Close reasons",
    "refused": "Refusal reasons",
    "dropped": "Drop reasons",
    "not_offloaded": "Offload reasons",
}

UNIT_MS = {"ms": 1, "s": 1000, "m": 60000, "h": 3600000, "d": 86400000}
LITERAL = re.compile(r"(?ms)^\.Bd -literal.*?\n(.*?)^\.Ed$")
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")

Entry = namedtuple("Entry", "meaning default limit example")


def key_entries(title):
    entries = {}
    for tag, body in items("arknetd.conf", title):
        parts = re.match(r"(?s)(.+)\.Pp\nDefault:(.+)\.br\nLimit:(.+?)\.Bd ", body)
        assert parts, f"{tag} needs a meaning, a default, a limit and an example, in that order"
        entries[tag.split()[0]] = Entry(*(" ".join(part.split()) for part in parts.groups()),
                                        LITERAL.search(body)[1])
    return entries


def key_rows(table, prefix=""):
    """The C of each supported key by its dotted name. A row with only `.name` is unsupported."""
    body = re.search(rf"(?s)struct key {table}\[\] = \{{(.*?)\n\}};", source(KEYS_SOURCE))
    rows = {}
    for name, row in re.findall(r'\{"(\w+)",([^}]*)\}', body[1]):
        members = re.search(r"\.members = (?!keys_included)(\w+)", row)
        rows |= key_rows(members[1], f"{prefix}{name}.") if members else {prefix + name: row}
    # A route has these keys too, but they are described once.
    if table == "keys_endpoint":
        rows |= key_rows("keys_route_settings")
    return rows


def every_key():
    """Name, row of the parser and entry of the manual."""
    for title, table in KEY_SECTIONS.items():
        entries = key_entries(title)
        for name, row in key_rows(table).items():
            yield name, row, entries[name]


def keys_with(text):
    keys = [key for key in every_key() if text in key[1]]
    assert keys
    return keys


def blocks(language):
    return [text for guide in GUIDES for found, text in FENCE.findall(source(guide))
            if found == language]


def numbers(text):
    return [int(number.replace(",", "")) for number in re.findall(r"\d+(?:,\d{3})*", text)]


def milliseconds(text):
    return [int(count) * UNIT_MS[unit] for count, unit in re.findall(r"(\d+)(ms|[smhd])\b", text)]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S, **options)


def program(name):
    return Path(os.environ["ARKNETD"]).with_name(name)


def output(name, *arguments):
    result = run(program(name), *arguments)
    assert (result.returncode, result.stderr) == (0, ""), arguments
    return result.stdout


@pytest.fixture
def problems(directory):
    """What --check says against a whole file, a lone endpoint or some top-level keys."""
    def check(text):
        if text.startswith("{"):
            text = f"endpoints = ( {text} );"
        elif not re.search(r"(?m)^endpoints\b", text):
            text += 'endpoints = { listen = "127.0.0.1:7"; echo = true; };'
        (directory / "example.conf").write_text(text)
        for path in re.findall(r'"(\w[\w./]*\.pem)"', text):
            (directory / path).parent.mkdir(exist_ok=True)
            identity().bundle(directory / path)
            if "crl" in path:
                (directory / path).write_bytes(identity().issuer.revocation_list())
        for path in re.findall(r'file = "(.*?)"', text):
            entry = "192.0.2.10:80" if "upstreams" in path else "192.0.2.0/24"
            (directory / path).write_text(entry)
        result = run(program("arknetd"), "--check", "-c", directory / "example.conf")
        assert result.returncode == (78 if result.stderr else 0), result.stderr
        return result.stderr
    return check


@pytest.fixture
def takes(problems):
    """Whether a key's example passes with another value."""
    def check(name, entry, value):
        leaf = name.split(".")[-1]
        text, count = re.subn(rf"\b{leaf} = [^;]*", f"{leaf} = {json.dumps(value)}", entry.example)
        assert count == 1
        return not problems(text)
    return check


@pytest.fixture
def daemon(pool_arknetd, net, dns):
    """Has everything that there is a metric or a field for, and one session open."""
    upstream, address, metrics, secure = net.listen(), net.address(), net.address(), net.address()
    started = pool_arknetd(forward(address, upstream.getsockname()),
                           echo(net.address(), protocol="both"),
                           {"listen": net.address(), "forward": [{"srv": "_a._tcp.absent.test"}]},
                           {"listen": secure, "tls": identity().files, "routes": [
                               {"detect": "tls", "forward": net.listen().getsockname()}]},
                           settings={"metrics": metrics, **dns.settings})
    transfer(net.connect(address), net.accept(upstream), b"x")
    started.metrics_address, started.tls_address = metrics, secure
    return started


def ask(daemon, *arguments):
    return output("arknetctl", "-s", daemon.control.path, *arguments)


@pytest.fixture
def upgraded(daemon, net):
    """The same after an upgrade, which left it with a TLS session."""
    as_client(net.connect(daemon.tls_address))
    wait_until(lambda: daemon.control.status()["sessions"] == 2, "the second session")
    successor = os.pidfd_open(int(re.search(r"pid (\d+)", ask(daemon, "upgrade"))[1]))
    try:
        wait_until(lambda: daemon.control.status()["predecessors"], "the predecessor")
        yield daemon
    finally:
        signal.pidfd_send_signal(successor, signal.SIGTERM)
        assert select.select([successor], [], [], TIMEOUT_S)[0]
        os.close(successor)
    daemon.expect_exit()


@pytest.mark.parametrize("manual", MANUALS)
def test_mandoc_finds_nothing(manual):
    # In that directory it finds the pages that this one refers to.
    result = run("mandoc", "-Tlint", MANUALS[manual].name, cwd=ROOT / "man")
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize("title", KEY_SECTIONS)
def test_the_manual_has_the_keys_of_the_parser(title):
    assert names("arknetd.conf", title) == sorted(key_rows(KEY_SECTIONS[title]))


def test_no_key_table_is_left_out():
    text = source(KEYS_SOURCE)
    reached = {*KEY_SECTIONS.values(), "keys_source_file",
               *re.findall(r"\.members = (\w+)", text)}
    assert set(re.findall(r"struct key (\w+)\[\]", text)) == reached


def test_each_example_shows_its_key():
    for name, _, entry in every_key():
        assert re.search(".*".join(rf"\b{part} = " for part in name.split(".")), entry.example,
                         re.DOTALL), name


def test_limits_of_numbers(takes):
    for name, _, entry in keys_with("value_count"):
        least, most = numbers(entry.limit)[:2]
        verdicts = [takes(name, entry, value) for value in (least - 1, least, most, most + 1)]
        assert verdicts == [False, True, True, False], name


def test_limits_of_durations(takes):
    for name, _, entry in keys_with("value_duration") + keys_with("endpoint_read_idle"):
        least, most = milliseconds(entry.limit)
        verdicts = [takes(name, entry, f"{ms}ms") for ms in (least / 2, least, most, most + 1)]
        assert verdicts == [False, True, True, False], name
        assert takes(name, entry, 0) == ("or 0" in entry.limit), name


def test_keywords(takes):
    code = "".join(map(source, ROOT.glob("src/**/*.c")))
    for name, row, entry in keys_with(".keywords"):
        array = re.search(r"\.keywords = (\w+)", row)[1]
        known = re.search(rf"\b{array}\[\] = \{{([^}}]*)", code)[1]
        listed = re.fullmatch(r"(?:one|any) of (.*)\.", entry.limit)[1].split(", ")
        assert listed == re.findall(r'"(.*?)"', known)
        assert all(takes(name, entry, keyword) for keyword in listed), name


def test_default_durations():
    code = "".join(map(source, ROOT.glob("src/config/**/*.c")))
    defaults = {field: int(ms) for field, ms in re.findall(r"\.(\w+_ms) = (\d+),", code)}
    for name, row, entry in keys_with("value_duration"):
        field = re.search(r"\w+_ms", row)[0]
        # A default that is another key's value is no number, in the code or in the manual.
        assert milliseconds(entry.default) == ([defaults[field]] if field in defaults else []), name
    [(_, _, idle)] = keys_with("endpoint_read_idle")
    assert milliseconds(idle.default) == [defaults["tcp_idle_ms"], defaults["udp_idle_ms"],
                                          defaults["exchange_idle_ms"]]


def test_every_bound_is_stated():
    stated = {name: entry.limit for name, _, entry in every_key()}
    stated.update(tag.split(" Ta ") for tag, _ in items("arknetd.conf", "LIMITS"))
    bounds = dict(re.findall(r"BOUND_(\w+) = (\d+)", source("src/config/reader/schema.h")))
    assert bounds.keys() == BOUND_PLACES.keys()
    for bound, place in BOUND_PLACES.items():
        assert int(bounds[bound]) in numbers(stated[place]), bound


def test_configurations_in_the_manuals_and_guides(problems):
    in_manuals = [text.replace(r"\e", "\\") for path in MANUALS.values()
                  for text in LITERAL.findall(source(path))]
    assert in_manuals and blocks("libconfig")
    assert blocks("") == [], "name each block's language; configurations are libconfig"
    for text in in_manuals + blocks("libconfig"):
        assert problems(text) == "", text


def test_each_commented_setting_of_the_shipped_file_works_alone(problems):
    text = source("conf/arknetd.conf")
    settings = re.findall(r"(?m)^ *#[a-z{].*\n(?: *#  .*\n)*", text)
    assert settings
    for setting in settings:
        assert problems(text.replace(setting, re.sub(r"(?m)^ *#", "", setting))) == "", setting


def test_command_lines_in_the_manuals_and_guides():
    lines = "".join(blocks("sh")).replace("./dev run -", "arknetd -").splitlines()
    for path in MANUALS.values():
        lines += re.findall(r"(?m)^\.Dl (.*)", source(path).replace(r"\(aq", "'"))
    commands = [shlex.split(re.split("[|&#]", line.removeprefix("sudo "))[0]) for line in lines]

    served = [words[1:] for words in commands if words[:2] == ["arknetd", "--listen"]]
    asked = {words[1] for words in commands if words[:1] == ["arknetctl"]}
    assert served and asked
    for arguments in served:
        assert "OK" in output("arknetd", "--check", *arguments)
    assert asked <= set(names("arknetctl", "COMMANDS"))


def test_prometheus_examples(directory):
    assert blocks("yaml")
    for text in blocks("yaml"):
        (directory / "example.yml").write_text(text)
        kind = "rules" if text.startswith("groups:") else "config"
        result = run("promtool", "check", kind, directory / "example.yml")
        assert result.returncode == 0, result.stderr

    families = {name.split("{")[0] for name in names("arknetd", "Metrics")}
    used = re.findall(r"\b(arknetd_\w+?)(?:_bucket)?\b", "".join(map(source, GUIDES)))
    assert used and set(used) <= families


@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.name)
def test_links_lead_somewhere(guide):
    assert guide.name == "README.md" or f"(docs/{guide.name})" in source("README.md")
    for path, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", source(guide)):
        assert (guide.parent / path).is_file()
        text = source(guide.parent / path) if anchor else ""
        headings = re.findall(r"(?m)^#+ (.*)", text.lower())
        assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", OPTION_SOURCES)
def test_options(name):
    documented = {f"-{flag}" for flag in names(name, "OPTIONS")}
    rows = re.findall(r"""\{"([\w-]+)", \w+_argument, NULL, (?:'(\w)')?""",
                      source(OPTION_SOURCES[name]))
    parsed = {f"--{long}" for long, _ in rows} | {f"-{short}" for _, short in rows if short}
    assert documented == parsed
    assert documented == set(re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*", output(name, "--help")))


def test_commands():
    assert names("arknetctl", "COMMANDS") == sorted(output("arknetctl", "--list").split())


def field_paths(value, path=""):
    """As the manual writes them: `lanes[].sessions`."""
    if isinstance(value, list):
        return {found for element in value for found in field_paths(element, f"{path}[]")}
    if isinstance(value, dict) and path.removeprefix("endpoints[].") not in REASON_SECTIONS:
        return {found for key in value
                for found in field_paths(value[key], f"{path}.{key}".lstrip("."))}
    return {path}


@pytest.mark.parametrize("command, title", [("status", "Status fields"),
                                            ("sessions", "Session fields")])
def test_json_fields(upgraded, command, title):
    emitted = field_paths(json.loads(ask(upgraded, command, "--json")))
    assert names("arknetctl", title) == sorted(emitted)


def test_modes_defaults_and_json_fields_of_the_bench(pool_arknetd, net):
    address = net.address()
    pool_arknetd(echo(address, protocol="both"))
    modes = re.search(r"mode_names\[\] = \{(.*)\}", source(OPTION_SOURCES["arknet-bench"]))[1]
    assert names("arknet-bench", "MODES") == sorted(re.findall(r'"(\w+)"', modes))

    rows = [tag.split(" Ta ") for tag, _ in items("arknet-bench", "Defaults")[1:]]
    assert sorted(row[0] for row in rows) == names("arknet-bench", "MODES")
    for mode, *defaults, _ in rows:
        length = "-t1ms" if mode == "idle" else "-n100"
        result = run(program("arknet-bench"), mode, address_text(address), length, "--json")
        emitted = json.loads(result.stdout)
        assert names("arknet-bench", "JSON") == sorted(field_paths(emitted))
        assert [emitted[key] for key in ("connections", "size", "depth")] == numbers(str(defaults))


def test_reasons(daemon):
    endpoint = daemon.control.status()["endpoints"][0]
    for event, title in REASON_SECTIONS.items():
        assert names("arknetd", title) == sorted(endpoint[event])


def test_log_fields(daemon, net):
    as_client(net.connect(daemon.tls_address))
    daemon.stop()
    session, named = sorted(daemon.sessions(2), key=len)
    assert names("arknetd", "Log fields") == sorted(named)
    [example] = [text for text in blocks("text") if text.startswith("session ")]
    assert re.findall(r"(\w+)=", example) == list(session)


def test_metrics_with_their_labels_and_types(daemon):
    text = ask(daemon, "metrics")
    emitted = {}
    for family, kind in re.findall(r"(?m)^# TYPE (\w+) (\w+)$", text):
        suffix = "_count" if kind == "histogram" else ""
        sample = re.search(rf"(?m)^{family}{suffix}[{{ ].*", text)
        assert sample, f"the daemon fixture gives {family} no sample"
        labels = ",".join(re.findall(r'(\w+)="', sample[0]))
        emitted[f"{family}{{{labels}}}" if labels else family] = kind
    assert {tag: body.split(".")[0].lower() for tag, body in items("arknetd", "Metrics")} == emitted


def test_routes(daemon, net):
    routes = names("arknetd", "Routes")
    code = "".join(map(source, ROOT.glob("src/admin/*.c")))
    assert routes == sorted(set(re.findall(r'"(/[\w.]*)"', code)))
    for route in routes:
        assert fetch(net.connect(daemon.metrics_address), route).status == 200


def test_keys_that_a_route_may_set():
    section = re.search(r"(?s)in place of the endpoint's:(.*?)The route's value",
                        source(MANUALS["arknetd.conf"]))[1]
    keys = {name.split(".")[0] for name in key_rows("keys_route_settings")}
    assert set(re.findall(r"\.Ic (\w+)", section)) == keys
