"""The long suites with aggressive knobs: `make test-upstream`."""

from tests.patches.lab import AGGRESSIVE
from tests.support.upstream import run_isolation, run_regress


def test_isolation(patched_prefix):
    assert "tests passed" in run_isolation(patched_prefix, AGGRESSIVE)


def test_regression_with_every_safe_query_in_a_worker(patched_prefix):
    """Sends every data type and kind of slot through batches and the spill list."""
    settings = AGGRESSIVE | {"debug_parallel_query": "regress"}
    assert "tests passed" in run_regress(patched_prefix, settings)
