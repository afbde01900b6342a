"""Fixtures of the package tests, which `./dev test package` runs with these variables:

ARKNET_DEBS               the directory in which the package was built
ARKNET_ROOT               where the container's root is kept between runs
ARKNET_REQUIRE_CONTAINER  optional: fail, rather than skip, if no container can be had
"""

import contextlib
import os
from pathlib import Path

import pytest

from container import Container, why_unavailable
from service import Service


@pytest.fixture(scope="session")
def deb():
    [path] = Path(os.environ["ARKNET_DEBS"]).glob("arknetd_*.deb")
    return path


@pytest.fixture(scope="session")
def container(deb):
    if reason := why_unavailable():
        (pytest.fail if os.environ.get("ARKNET_REQUIRE_CONTAINER") else pytest.skip)(reason)
    with contextlib.closing(Container(Path(os.environ["ARKNET_ROOT"]), [deb])) as booted:
        yield booted


@pytest.fixture
def service(container, deb):
    """The package, newly installed. A test that fails shows the journal."""
    with contextlib.closing(Service(container)) as installed:
        container.install(deb)
        yield installed
        print(installed.journal())
