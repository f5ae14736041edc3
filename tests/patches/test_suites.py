"""PostgreSQL's own suites. tests/server runs the regression suite at default settings."""

from tests.patches.lab import AGGRESSIVE
from tests.patches.vacuum_lab import WORKERS
from tests.support.upstream import run_regress


def test_regression_suite_with_aggressive_knobs(patched_prefix):
    report = run_regress(patched_prefix, AGGRESSIVE | WORKERS)
    assert " tuple_queue " in report
    assert " vacuum_heap_workers " in report


def test_feedback_module(patched_prefix):
    tests = ["test_feedback", "queue", "scan_chunks", "btree_marks"]
    report = run_regress(patched_prefix, tests=tests, suite="src/test/modules/test_feedback")
    assert f"All {len(tests)} tests passed" in report
