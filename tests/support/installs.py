"""The install prefix of each kind of server. A missing one fails the test."""

import os
from pathlib import Path

import pytest

from pgservo.server.build import build_server

TIERS = ("stock", "extension", "patched")


def _built(variable, **variant):
    if prefix := os.environ.get(variable):
        return Path(prefix).resolve()
    return build_server(print, **variant)


@pytest.fixture(scope="session")
def patched_prefix():
    """18 with the patch series, the extension and assertions."""
    return _built("PGSERVO_TEST_PATCHED", assertions=True)


@pytest.fixture(scope="session")
def extension_prefix():
    """Unpatched 18 with the extension."""
    return _built("PGSERVO_TEST_STOCK18", stock=True)


@pytest.fixture(scope="session")
def stock_prefix():
    """The oldest PostgreSQL, from 15 up, that the machine's own packages provide."""
    if prefix := os.environ.get("PGSERVO_TEST_STOCK"):
        return Path(prefix).resolve()
    for major in range(15, 30):
        for prefix in (Path(f"/usr/lib/postgresql/{major}"), Path(f"/usr/pgsql-{major}")):
            if (prefix / "bin" / "postgres").exists():
                return prefix
    return pytest.fail("install postgresql-15 or later, or set PGSERVO_TEST_STOCK to its prefix")


@pytest.fixture(params=TIERS)
def tier(request):
    """Runs the test once on each kind of server. To choose: parametrize("tier", [...])."""
    return request.param
