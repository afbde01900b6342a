"""What can be told from the built package without installing it."""

import re
from pathlib import Path

import pytest

from container import run

SOURCE = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def unpacked(deb, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unpacked")
    run("dpkg-deb", "--extract", deb, directory)
    return directory


def test_lintian_has_no_error_or_warning(deb):
    [changes] = deb.parent.glob("*.changes")
    run("lintian", "--fail-on", "error,warning", "--no-cfg", "--allow-root", changes)


@pytest.mark.parametrize("path", [
    "etc/arknetd/arknetd.conf",
    "usr/bin/arknet-bench",
    "usr/sbin/arknetd",
    "usr/sbin/arknetctl",
    "usr/share/bash-completion/completions/arknetctl",
    "usr/share/doc/arknetd/README.md",
    "usr/share/man/man1/arknet-bench.1.gz",
    "usr/share/man/man5/arknetd.conf.5.gz",
    "usr/share/man/man8/arknetctl.8.gz",
    "usr/share/man/man8/arknetd.8.gz",
])
def test_the_package_holds(unpacked, path):
    assert (unpacked / path).is_file()


def test_the_unit_has_an_exposure_of_at_most_1_5(unpacked):
    [unit] = unpacked.glob("**/arknetd.service")
    run("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)


def test_build_depends_names_every_library_of_dependencies_txt():
    """The build alone would not show one missing, since ./dev has installed them all."""
    libraries = {word for line in (SOURCE / "dependencies.txt").read_text().splitlines()
                 if line.startswith("build ") for word in line.split() if word.endswith("-dev")}
    declared = re.findall(r"^ ([\w.+-]+-dev)\b", (SOURCE / "debian/control").read_text(), re.M)
    assert libraries - set(declared) == {"libc6-dev"}
