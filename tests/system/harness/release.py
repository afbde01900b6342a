"""The last release, built from git."""

import subprocess
from pathlib import Path

import pytest

NO_HISTORY = 2


def last_release(name):
    """The path of its "arknetd" or its "arknetd.deb". A tree without history skips the test."""
    script = Path(__file__).resolve().parents[2] / "build-release.sh"
    built = subprocess.run([script, name], capture_output=True, text=True)
    if built.returncode == NO_HISTORY:
        pytest.skip(built.stderr.strip())
    assert built.returncode == 0, built.stderr
    return Path(built.stdout.strip())
