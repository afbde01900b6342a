"""The key environment."""

import pytest

from harness.config_check import (ECHO, FORWARD, LISTEN, assert_accepted, assert_refused,
                                  endpoints, run_check)
from harness.daemon import echo
from harness.streams import transfer

ON = "environment = true;\n"
SECRET = "hunter2//hunter3"


@pytest.fixture
def check(directory):
    def run(text, **variables):
        (directory / "a.conf").write_text(text)
        return run_check("a.conf", variables, cwd=directory)
    return run


def test_what_strings_become(pool_arknetd, net):
    syntax = 'x"; echo = false; \\n ${A} #'
    names = {"${A}-${A}": "a-a", "${UNSET:-b:-c}": "b:-c", "${EMPTY:-d}": "d", "e${EMPTY}": "e",
             "${A:-f}": "a", "$${A}": "${A}", "$A $$ $": "$A $$ $", "g${UNSET:-}": "g",
             "${SYNTAX}": syntax}
    daemon = pool_arknetd(*(echo(net.address(), name=name) for name in names),
                          settings={"environment": True},
                          environment={"A": "a", "EMPTY": "", "UNSET": None, "SYNTAX": syntax})
    assert set(daemon.control.endpoints()) == set(names.values())


def test_without_the_key_strings_stay_as_written(pool_arknetd, net):
    daemon = pool_arknetd(echo(net.address(), name="${A} $${A}"), environment={"A": "a"})
    assert list(daemon.control.endpoints()) == ["${A} $${A}"]


def test_it_holds_for_every_file_wherever_it_stands(check, directory):
    (directory / "b.conf").write_text(endpoints(LISTEN + 'forward = "${DB}:5432";'))
    text = 'include = "${PART}*.conf"; defaults = { idle_timeout = "${IDLE}"; };\n' + ON
    assert_accepted(check(text, PART="b", DB="db", IDLE="30"), 1)
    assert_refused(check(text, PART="b", IDLE="30"), f"{directory}/b.conf:2", "DB is not set")


@pytest.mark.parametrize("value, words", [
    ("${ARKNET_UNSET}", "ARKNET_UNSET is not set"),
    ("${A", "begins no variable"), ("${}", "begins no variable"), ("${1}", "begins no variable"),
    ("${A-b}", "begins no variable"), ("${A:-b", "begins no variable"),
    ("${A:-${B}}", "cannot hold another variable"),
    ("${LONG}${LONG}", "at most 4096 bytes"),
])
def test_a_mistake_is_reported_once(check, value, words):
    assert_refused(check(endpoints(LISTEN + f'forward = "{value}";') + ON, LONG="x" * 2049),
                   "a.conf:2", words)


def test_expansion_counts_towards_the_size(check):
    result = check(ON + ECHO + "x = [%s];" % ('"${LONG}",' * 5000), LONG="x" * 4096)
    assert result.returncode == 78 and "within 16 MiB" in result.stderr


@pytest.mark.parametrize("value, words", [
    ("12", None), ("0", "out of range"), ("", "whole number"), ("012", "leading zero"),
    ("1 2", "whole number"), ("-1", "whole number"), ("9" * 30, "whole number"),
])
def test_numbers(check, value, words):
    result = check(endpoints(FORWARD + 'max_sessions = "${N}";') + ON, N=value)
    assert_refused(result, "a.conf:2", words) if words else assert_accepted(result, 1)


@pytest.mark.parametrize("keys", [
    'check = "${S}";', 'check = { send_hex = "${S}"; };', 'check = { http = "${S}"; };',
    'check = { steps = "${S}"; };', 'check = { dns = "${S}"; };', 'check = { port = "${S}"; };',
    'check = { send = ["${S}"]; };', 'check = { send = "${S} ${"; };',
    'check = { protocol = "${S}"; };',
    'check = { tls = { ca = "${S}"; }; };', 'tls = { certificate = "${S}"; };',
    'tls = "${S}";', 'upstream_tls = "${S}";',
])
def test_no_message_shows_a_secret(check, keys):
    for secret in SECRET, f'"{SECRET}', SECRET * 30:
        result = check(endpoints(FORWARD + keys) + ON, S=secret)
        assert result.returncode == 78 and "hunter" not in result.stderr


def test_no_route_is_named_after_a_secret(pool_arknetd, net):
    routes = [{key: value, "forward": net.address()} for key, value in [
        ("starts_with", "${S}"), ("starts_with_hex", "${H}"), ("server_name", "${N}")]]
    daemon = pool_arknetd({"name": "a", "listen": net.address(), "routes": routes},
                          settings={"environment": True},
                          environment={"S": SECRET, "H": "c0ffee", "N": "a.test"})
    assert [each["name"] for each in daemon.control.endpoints()["a"]["routes"]] == [
        "${S}", "${H}", "a.test"]


@pytest.mark.parametrize("text", [
    endpoints(LISTEN + 'forward = "${DB}:5432";'),
    endpoints('listen = "*:${PORT}"; echo = true;'),
    endpoints(FORWARD + 'allow = "${NET}";'),
    endpoints(FORWARD + 'max_sessions = "${N}";'),
    endpoints(FORWARD + "max_sessions = ${N};"),
    endpoints(FORWARD + 'deny = { file = "${LIST}"; };'),
    ECHO + 'include = "${DIR}/b.conf";',
])
def test_a_refused_variable_points_to_the_key(check, text):
    assert_refused(check(text), "a.conf:2", "set environment = true;")


def test_reloads_and_upgrades_have_the_same_environment(service, net):
    address = net.address()
    point = {"name": "${NAME}", "listen": "127.0.0.1:${PORT}", "echo": True}
    daemon = service(point, settings={"environment": True},
                     environment={"NAME": "a", "PORT": address[1]})
    client = net.connect(address)
    daemon.reload(point)
    assert "UNSET is not set" in str(daemon.refused_reload({**point, "name": "${ARKNET_UNSET}"}))
    daemon.upgrade(point)
    assert list(daemon.control.endpoints()) == ["a"]
    transfer(client, client, b"x")
