"""A part of PostgreSQL's recovery suite with both settings on. `make test-upstream` runs it all."""

import pytest

from tests.patches.pipeline import FORCED, counters
from tests.support.upstream import run_tap

SCRIPTS = [
    "004_timeline_switch",
    "026_overwrite_contrecord",
    "028_pitr_timelines",
    "039_end_of_wal",
    "043_no_contrecord_switch",
    "101_pipeline",
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_recovery_script(patched_prefix, script):
    run = run_tap(patched_prefix, "src/test/recovery", FORCED, [f"t/{script}.pl"])
    assert "Result: PASS" in run.report
    assert counters(run.server_logs)["pipelined_records"] > 0
