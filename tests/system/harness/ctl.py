"""Running arknetctl."""

import os
import subprocess
from pathlib import Path

from .waiting import TIMEOUT_S

BUILD = Path(os.environ["ARKNET_BUILD"]).resolve()


def run(path, *arguments, prefix=(), stdout=subprocess.PIPE):
    return subprocess.run([*prefix, BUILD / "arknetctl", "-s", path, *arguments], stdout=stdout,
                          stderr=subprocess.PIPE, encoding="utf-8", timeout=TIMEOUT_S,
                          env={**os.environ, "LC_ALL": "C", "POSIXLY_CORRECT": "1"})


def output(result):
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout
