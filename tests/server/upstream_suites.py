"""PostgreSQL's long suites, on the patched assertion build: `make test-upstream`."""

import pytest

from tests.support.upstream import run_isolation, run_tap

LOADED = {"shared_preload_libraries": "pgservo"}


def test_isolation(patched_prefix):
    assert "tests passed" in run_isolation(patched_prefix, LOADED)


@pytest.mark.parametrize(
    "suite",
    ["src/test/recovery", "src/bin/pg_rewind", "src/bin/scripts", "contrib/amcheck"],
)
def test_tap(patched_prefix, suite):
    assert "Result: PASS" in run_tap(patched_prefix, suite).report
