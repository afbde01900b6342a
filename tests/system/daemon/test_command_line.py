"""Options, exit codes, and the form with no file."""

import os
import re
import socket
import subprocess

import pytest


def run(*arguments, stdout=subprocess.PIPE, **options):
    return subprocess.run([os.environ["ARKNETD"], *arguments], stdout=stdout,
                          stderr=subprocess.PIPE, encoding="utf-8", timeout=60, **options)


@pytest.mark.parametrize("option", ["-h", "--help"])
def test_help(option):
    result = run(option)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("Usage: arknetd") and "/arknetd/arknetd.conf" in result.stdout


@pytest.mark.parametrize("option", ["-V", "--version"])
def test_version(option):
    result = run(option)
    assert result.returncode == 0 and re.fullmatch(r"arknetd \d\S*\n", result.stdout)


def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        assert run("--version", stdout=full).returncode == 1


@pytest.mark.parametrize("line, words", [
    ("--bogus", 'unknown option "--bogus"'),
    ("-tx", 'unknown option "-tx"'),
    ("--\x1b[2J", "\\x1b[2J"),
    ("-c", "-c needs a value"),
    ("--config=", "empty"),
    ("a.conf", "put -c before a file"),
    ("-c a -c b", "twice"),
    ("--echo", "add --listen"),
    ("-c a --udp", "add --listen"),
    ("--metrics 127.0.0.1:9", "set the key metrics"),
    ("--listen 127.0.0.1:7 --echo --metrics 127.0.0.1:8 --metrics 127.0.0.1:9", "twice"),
    ("--listen 127.0.0.1:7 --echo --metrics 9", 'command line: metrics: "9": the host is missing'),
    ("--listen 127.0.0.1:7 --echo --metrics 127.0.0.1:7", '"metrics" at command line; give'),
    ("--listen 127.0.0.1:7", "either --echo or --forward"),
    ("--listen 127.0.0.1:7 --echo --forward 127.0.0.1:8", "either --echo or --forward"),
    ("--listen 127.0.0.1:7 --echo -c a", "either -c or --listen"),
    ("--listen 127.0.0.1:7 --listen 127.0.0.1:8 --echo", "twice"),
    ("--listen 7 --echo", 'command line: listen: "7": the host is missing'),
    ("--listen unix:s --echo --udp", "cannot carry udp"),
    ("--listen 127.0.0.1:7 --forward 127.0.0.1:7", "own address"),
    ("--listen 127.0.0.1:7 --forward 127.0.0.1:8 --forward 127.0.0.1:8", "repeats"),
])
def test_a_wrong_command_line_exits_2(line, words):
    result = run("-t", *line.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


@pytest.mark.parametrize("action", ["--echo", "--echo --udp", "--forward=[::1]:8",
                                    "--forward db.test:8 --forward 127.0.0.1:9"])
def test_check_binds_nothing(action):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("--check", "--listen", "%s:%d" % taken.getsockname(), *action.split())
    assert (result.returncode, result.stdout) == (0, "command line: OK, 1 endpoint\n")


def test_relative_paths_start_at_the_working_directory(directory):
    result = run("-t", "--listen", "unix:s", "--forward", f"unix:{directory}/s", cwd=directory)
    assert result.returncode == 2 and "own address" in result.stderr


def test_a_bad_file_exits_78_with_nothing_bound(directory):
    (directory / "a.conf").write_text('endpoints = ({ listen = "unix:s"; echo = true; }, 5);')
    result = run("-c", "a.conf", cwd=directory)
    assert result.returncode == 78 and result.stderr.startswith("a.conf:1: ")
    assert not (directory / "s").exists()
