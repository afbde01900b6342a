"""The check of the folders' order finds each kind of wrong include."""

import subprocess
import sys
from pathlib import Path

import pytest


def check(directory, name, header):
    path = directory / "src" / name
    path.parent.mkdir(parents=True)
    path.write_text(f'#include <stdio.h>\n#include "{header}"\n')
    return subprocess.run([sys.executable, Path(__file__).with_name("layers.py"), f"src/{name}"],
                          cwd=directory, capture_output=True, text=True)


@pytest.mark.parametrize("name, header", [
    ("session/tcp/a.c", "session/session.h"),
    ("session/tcp/a.c", "session/tcp/b.h"),
    ("server/a.c", "server/internal.h"),
    ("config/load/a.c", "config/sections/keys.h"),
])
def test_allowed(tmp_path, name, header):
    result = check(tmp_path, name, header)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("name, header, words", [
    ("server/a.c", "session/session.h", "comes after"),
    ("session/a.c", "session/tcp/relay.h", "comes after"),
    ("config/syntax/a.h", "config/sections/keys.h", "comes after"),
    ("config/tls/a.c", "net/tls/record.h", "know nothing"),
    ("session/udp/a.c", "session/tcp/flow.h", "know nothing"),
    ("admin/a.c", "server/internal.h", "private"),
    ("base/a.c", "../daemon/daemon.h", "by its path"),
    ("session/quic/a.c", "base/list.h", "no place"),
])
def test_refused(tmp_path, name, header, words):
    result = check(tmp_path, name, header)
    assert result.returncode == 1 and words in result.stderr
