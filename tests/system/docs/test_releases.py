"""What each release had is still there. A folder samples/release-VERSION never changes.

Its names.json holds the lists of that release's manuals. test_manuals.py holds today's manuals to
the programs.
"""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness.manuals import ROOT, names
from harness.tls import authority, identity
from harness.waiting import TIMEOUT_S

pytestmark = pytest.mark.parametrize(
    "release", sorted(ROOT.glob("tests/system/samples/release-*")), ids=lambda path: path.name)


def lists_of(release):
    return json.loads((release / "names.json").read_text())


def test_no_name_has_gone(release):
    for manual, sections in lists_of(release).items():
        for title, released in sections.items():
            assert set(released) <= set(names(manual, title)), f"{manual}, {title}"


def test_its_configurations_have_every_key(release):
    text = "".join(path.read_text() for path in release.glob("*.conf"))
    for keys in lists_of(release)["arknetd.conf"].values():
        for key in keys:
            assert re.search(".*".join(rf"\b{part} = " for part in key.split(".")), text, re.S), key


def test_its_configurations_pass_the_check(release, directory):
    shutil.copytree(release, directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    directory.chmod(0o700)
    identity().bundle(directory / "site.pem")
    shutil.copyfile(authority().certificate, directory / "ca.pem")
    (directory / "crl.pem").write_bytes(authority().revocation_list())
    paths = sorted(directory.glob("*.conf"))
    assert paths
    for path in paths:
        result = subprocess.run([os.environ["ARKNETD"], "--check", "-c", path],
                                capture_output=True, text=True, timeout=TIMEOUT_S)
        assert (result.returncode, result.stderr) == (0, ""), path.name
