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
    "usr/bin/arknetctl",
    "usr/sbin/arknetd",
    "usr/sbin/arknetctl",
    "usr/share/bash-completion/completions/arknetctl",
    "usr/share/doc/arknetd/README.md",
    "usr/share/doc/arknetd/examples/arknetd-transparent.service",
    "usr/share/doc/arknetd/examples/transparent.conf",
    "usr/share/doc/arknetd/examples/transparent.nft",
    "usr/share/man/man1/arknet-bench.1.gz",
    "usr/share/man/man5/arknetd.conf.5.gz",
    "usr/share/man/man8/arknetctl.8.gz",
    "usr/share/man/man8/arknetd.8.gz",
])
def test_the_package_holds(unpacked, path):
    assert (unpacked / path).is_file()


def test_the_package_recommends_the_cas_that_upstream_tls_trusts(deb):
    assert "ca-certificates" in run("dpkg-deb", "--field", deb, "Recommends").strip().split(", ")


@pytest.mark.parametrize("layout", ["empty", "arknetctl in sbin", "sbin links to bin", "no sbin"])
def test_make_installs_and_uninstalls_arknetctl_under_both_paths(deb, tmp_path, layout):
    [build] = deb.parent.glob("arknetd-*/debian/build")
    sbindir = "usr/bin" if layout == "no sbin" else "usr/sbin"
    make = ("make", "-C", build, f"DESTDIR={tmp_path}", f"sbindir=/{sbindir}")
    program, alias = tmp_path / "usr/bin/arknetctl", tmp_path / sbindir / "arknetctl"
    program.parent.mkdir(parents=True)
    if layout == "arknetctl in sbin":
        alias.parent.mkdir()
        alias.write_text("an older version")
    elif layout == "sbin links to bin":
        alias.parent.symlink_to("bin")

    for _ in range(2):
        run(*make, "install")
        assert alias.resolve() == program
        assert "arknetctl" in run(alias, "--version")

    run(*make, "uninstall")
    assert run("find", tmp_path, "!", "-type", "d", "!", "-name", "sbin") == ""


def test_the_unit_has_an_exposure_of_at_most_1_5(unpacked):
    [unit] = unpacked.glob("**/arknetd.service")
    run("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)


def test_systemd_accepts_the_routing_unit(unpacked):
    unit = unpacked / "usr/share/doc/arknetd/examples/arknetd-transparent.service"
    assert unit.name not in run("systemd-analyze", "verify", "--man=no", unit)


def test_build_depends_names_every_library_of_dependencies_txt():
    """The build alone would not show one missing, since ./dev has installed them all."""
    libraries = {word for line in (SOURCE / "dependencies.txt").read_text().splitlines()
                 if line.startswith("build ") for word in line.split() if word.endswith("-dev")}
    declared = re.findall(r"^ ([\w.+-]+-dev)\b", (SOURCE / "debian/control").read_text(), re.M)
    assert libraries - set(declared) == {"libc6-dev"}
