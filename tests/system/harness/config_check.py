"""Running `arknetd --check`, and what it must say."""

import os
import re
import subprocess

from .daemon import SANITIZER
from .tls import authority

LISTEN = 'listen = "127.0.0.1:7"; '
FORWARD = LISTEN + 'forward = "127.0.0.1:8"; '
ECHO = 'endpoints = ({ listen = "127.0.0.1:7"; echo = true; });\n'

# A sanitizer reserves terabytes of address space.
CAPS = [] if SANITIZER else [f"--as={512 << 20}", "--cpu=10"]


def run_check(path, environment=None, **options):
    """The system has a CA, whatever is installed, unless `environment` says otherwise."""
    variables = {**os.environ, "SSL_CERT_FILE": authority().certificate, **(environment or {})}
    return subprocess.run(["prlimit", *CAPS, os.environ["ARKNETD"], "--check", "-c", path],
                          capture_output=True, encoding="utf-8", timeout=60, env=variables,
                          **options)


def endpoints(*bodies):
    """The first endpoint is on line 2, and each has one line."""
    return "endpoints = (\n" + "".join("{ %s },\n" % body for body in bodies) + ");\n"


def assert_accepted(result, count):
    assert (result.returncode, result.stderr) == (0, "")
    assert re.fullmatch(rf".*: OK, {count} endpoints?\n", result.stdout)


def assert_refused(result, place, words):
    assert (result.returncode, result.stdout) == (78, "")
    [line] = result.stderr.splitlines()
    assert line.startswith(f"{place}: ") and words in line and "; " in line
